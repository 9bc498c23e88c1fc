// One piece of work for two tickets, which declares its FLOPs late.

#include <opscope.h>
#include <stddef.h>

int main(void) {
  opscope_handle tickets[3] = {NULL, NULL, NULL};
  opscope_guard outer, batch, work;
  const char *callers[2] = {"first", "second"};
  int failures = 0;
  for (int index = 0; index < 2; index++) {
    failures += opscope_scope_begin_named("d", callers[index], &outer) != 0;
    failures += opscope_ticket_create(&tickets[index]) != 0;
    failures += opscope_end(outer) != 0;
  }
  failures += opscope_ticket_enter_all(3, tickets, &batch) != -1;
  failures += opscope_ticket_enter_all(2, tickets, &batch) != 0;
  failures += opscope_scope_begin_named("d", "forward", &work) != 0;
  opscope_details late = {64, 0, 0, NULL};
  failures += opscope_amend("forward", &late) != 0;
  failures += opscope_amend("forward", NULL) != -1;
  failures += opscope_end(work) != 0;
  failures += opscope_end(batch) != 0;
  failures += opscope_ticket_ready(tickets[1]) != -1;
  return failures;
}
