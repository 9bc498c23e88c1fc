// Null, stale and wrong arguments, and other threads. It prints the report as JSON.

#include <opscope.h>
#include <pthread.h>

#include "check.h"

static opscope_handle domain, task, event, counter, marker, ticket;
static opscope_guard guard;

static void *end_elsewhere(void *unused) {
  EXPECT(strcmp(opscope_last_error(), "") == 0);
  FAILS(opscope_end(guard), "another thread");
  OK(opscope_duration_stop(task));
  return unused;
}

static void *churn(void *unused) {
  for (int i = 0; i < 500; i++) {
    opscope_handle own;
    opscope_guard scope;
    OK(opscope_event_create_in(domain, "churn", &own));
    OK(opscope_scope_begin(own, &scope));
    OK(opscope_destroy(own));
    OK(opscope_end(scope));
    FAILS(opscope_scope_begin(own, &scope), "destroyed");
    OK(opscope_counter_add(counter, 1));
  }
  return unused;
}

static void options(void) {
  const char *unknown[] = {"colour"}, *trace[] = {"trace"}, *missing[] = {"no/folder/t.json"};
  const char *none[] = {NULL}, *text;
  FAILS(opscope_finish(), "no recording");
  FAILS(opscope_start(1, unknown, missing), "colour");
  FAILS(opscope_start(1, trace, missing), "no/folder/t.json");
  const char *split_by[] = {"split_by"}, *metrics[] = {"metrics"}, *rule[] = {"gemm=colour"};
  FAILS(opscope_start(1, split_by, unknown), "globs=names");
  FAILS(opscope_start(1, metrics, rule), "colour");
  FAILS(opscope_start(1, trace, none), "null");
  FAILS(opscope_start(1, NULL, NULL), "null");
  FAILS(opscope_start(-1, trace, missing), "count");
  FAILS(opscope_report("xml", 1, &text), "table, tree, json, csv");
  FAILS(opscope_report("json", 0, NULL), "null");
  FAILS(opscope_switch_trace("t.json"), "no trace");
}

static void handles(void) {
  opscope_handle made = &made, stale;
  FAILS(opscope_domain_create("", &made), "not empty");
  EXPECT(made == NULL);
  FAILS(opscope_domain_create(NULL, &made), "name is null");
  FAILS(opscope_event_create("event", NULL), "null");
  OK(opscope_domain_create("d", &made));
  EXPECT(made == domain);

  OK(opscope_event_create("stale", &stale));
  OK(opscope_destroy(stale));
  OK(opscope_event_create("in the same slot", &made));
  const opscope_handle bad[] = {NULL, stale, &made, (opscope_handle)UINTPTR_MAX, marker};
  const char *why[] = {"null", "destroyed", "never one", "never one", "is a marker, and not"};
  for (int i = 0; i < 5; i++) {
    FAILS(opscope_task_create(bad[i], "task", &made), why[i]);
    FAILS(opscope_duration_start(bad[i]), why[i]);
    FAILS(opscope_duration_stop(bad[i]), why[i]);
    FAILS(opscope_scope_begin(bad[i], &guard), why[i]);
    FAILS(opscope_counter_set(bad[i], 1), why[i]);
    FAILS(opscope_ticket_ready(bad[i]), why[i]);
    FAILS(opscope_ticket_enter(bad[i], &guard), why[i]);
    FAILS(opscope_mark(bad[i], "moment", "thread"), why[i]);
    if (bad[i] != marker) FAILS(opscope_destroy(bad[i]), why[i]);
  }
  OK(opscope_marker_mark(marker, "thread"));
  FAILS(opscope_marker_mark(task, "thread"), "is a task, and not a marker");
  FAILS(opscope_duration_stop(task), "not been started");

  OK(opscope_ticket_create(&ticket));
  OK(opscope_ticket_ready(ticket));
  OK(opscope_ticket_enter(ticket, &guard));
  FAILS(opscope_pool_reserved(guard, 0x1000, 64), "growing");
  OK(opscope_end(guard));
  FAILS(opscope_ticket_enter(ticket, &guard), "destroyed");
}

static void guards(void) {
  pthread_t other;
  opscope_guard inner;
  FAILS(opscope_end(0), "not open");
  FAILS(opscope_scope_begin(event, NULL), "null");
  FAILS(opscope_scope_begin_with(event, NULL, &guard), "null");
  OK(opscope_scope_begin(event, &guard));
  OK(opscope_duration_start(task));
  OK(pthread_create(&other, NULL, end_elsewhere, NULL));
  OK(pthread_join(other, NULL));
  EXPECT(strstr(opscope_last_error(), "details is null") != NULL);
  opscope_details negative = {-1, 0, 0, NULL};
  FAILS(opscope_scope_begin_with(event, &negative, &inner), "invalid flops");
  OK(opscope_scope_begin_named("d", "inner", &inner));
  OK(opscope_end(guard));
  OK(opscope_end(inner));
  FAILS(opscope_end(inner), "ended already");
}

static void pool(void) {
  FAILS(opscope_pool_freed(-3, 0x1000), "device");
  OK(opscope_pool_grow(1, &guard));
  OK(opscope_pool_reserved(guard, 0x1000, 4096));
  OK(opscope_pool_allocated(1, 0x1000, 1000, 1024, 0));
  OK(opscope_pool_grow(1, &guard));
  OK(opscope_pool_reserved(guard, 0x9000, 4096));
  OK(opscope_pool_released(1, 0x9000));
  OK(opscope_pool_failed(1, 1 << 30));
}

int main(void) {
  pthread_t threads[4];
  const char *text;
  int is_recording;

  options();
  OK(opscope_start(0, NULL, NULL));
  FAILS(opscope_start(0, NULL, NULL), "already running");
  OK(opscope_is_recording(&is_recording));
  EXPECT(is_recording == 1);
  OK(opscope_domain_create("d", &domain));
  OK(opscope_task_create(domain, "task", &task));
  OK(opscope_event_create_in(domain, "outer", &event));
  OK(opscope_counter_create(domain, "counter", &counter));
  OK(opscope_marker_create(domain, "marker", &marker));
  handles();
  guards();
  pool();
  for (int i = 0; i < 4; i++) OK(pthread_create(&threads[i], NULL, churn, NULL));
  for (int i = 0; i < 4; i++) OK(pthread_join(threads[i], NULL));
  FAILS(opscope_counter_set_double(counter, 0.25), "whole number");
  FAILS(opscope_counter_add_double(counter, 1.5), "whole number");
  OK(opscope_counter_set_double(counter, 2000.0));
  OK(opscope_finish());
  OK(opscope_report("json", 0, &text));
  puts(text);
  return 0;
}
