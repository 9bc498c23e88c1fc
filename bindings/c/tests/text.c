// Uses each argument as every kind of name. It prints MXNet's aggregates as JSON.

#define _GNU_SOURCE
#include <math.h>
#include <opscope.h>
#include <pthread.h>

#include "check.h"

static void *work(void *domain) {
  OK(pthread_setname_np(pthread_self(), "\"t\\\n\xff"));
  OK(opscope_mark(domain, "named", "thread"));
  return NULL;
}

int main(int count, char **names) {
  const char *keys[] = {"filename", "aggregate_stats", "report"}, *text;
  const char *values[] = {"\xff.json", "1", "report.json"};
  opscope_handle domain, made;
  opscope_guard scope, tag;
  pthread_t thread;

  OK(opscope_mx_set_config(3, keys, values));
  OK(opscope_mx_set_state(1));
  for (int i = 1; i < count; i++) {
    char brief[256];
    snprintf(brief, sizeof brief, "%s", names[i]);
    const opscope_argument arguments[] = {{brief, names[i], 0}, {"n", NULL, 3}, {"x", NULL, NAN}};
    const opscope_details details = {0, 0, 3, arguments}, no_number = {0, NAN, 3, arguments};
    OK(opscope_domain_create(brief, &domain));
    OK(opscope_event_create_in(domain, names[i], &made));
    OK(opscope_tag_begin(names[i], &tag));
    FAILS(opscope_scope_begin_with(made, &no_number, &scope), "invalid bytes");
    OK(opscope_scope_begin_with(made, &details, &scope));
    OK(opscope_pool_allocated(OPSCOPE_HOST, 0x1000 * i, 8, 8, 0));
    OK(opscope_mark(domain, names[i], "thread"));
    OK(opscope_end(scope));
    OK(opscope_end(tag));
  }
  OK(opscope_domain_create("d", &domain));
  OK(pthread_create(&thread, NULL, work, domain));
  OK(pthread_join(thread, NULL));
  OK(opscope_counter_create(domain, "loss", &made));
  OK(opscope_counter_set_double(made, 1.5));
  OK(opscope_counter_add_double(made, INFINITY));
  OK(opscope_counter_set_double(made, NAN));
  OK(opscope_mx_print(&text, 0, 1, 0, 0));
  puts(text);
  return 0;  // The end of the process completes the files.
}
