// A producer and a worker, with scopes, a ticket, a counter and a tagged buffer.
//
//   cc pipeline.c $(pkg-config --cflags --libs opscope) -pthread && ./a.out

#include <opscope.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

#define CHECK(call)                                             \
  do {                                                          \
    if ((call) != 0) {                                          \
      fprintf(stderr, "%s: %s\n", #call, opscope_last_error()); \
      exit(1);                                                  \
    }                                                           \
  } while (0)

enum { LENGTH = 100000 };

static opscope_handle step, sum, in_flight;

struct job {
  opscope_handle ticket;
  const double *values;
  double result;
};

static void *work(void *argument) {
  struct job *job = argument;
  const opscope_argument length = {"length", NULL, LENGTH};
  const opscope_details details = {LENGTH, LENGTH * sizeof(double), 1, &length};
  opscope_guard entered, scope;

  CHECK(opscope_ticket_enter(job->ticket, &entered));  // from here on, this thread is under "step"
  CHECK(opscope_scope_begin_with(sum, &details, &scope));
  for (int i = 0; i < LENGTH; i++) job->result += job->values[i];
  CHECK(opscope_end(scope));
  CHECK(opscope_end(entered));
  CHECK(opscope_counter_add(in_flight, -1));
  return NULL;
}

static double *allocate(const char *tag_name) {
  const size_t size = LENGTH * sizeof(double);
  double *values = calloc(1, size);
  opscope_guard tag;

  if (values == NULL) exit(1);
  CHECK(opscope_tag_begin(tag_name, &tag));
  CHECK(opscope_pool_allocated(OPSCOPE_HOST, (uintptr_t)values, size, size, 0));
  CHECK(opscope_end(tag));
  return values;
}

int main(void) {
  const char *keys[] = {"trace", "gpu"}, *values[] = {"trace.json", "off"}, *text;
  opscope_handle domain;

  CHECK(opscope_domain_create("pipeline", &domain));
  CHECK(opscope_event_create_in(domain, "step", &step));
  CHECK(opscope_event_create_in(domain, "sum", &sum));
  CHECK(opscope_counter_create(domain, "in_flight", &in_flight));
  CHECK(opscope_start(2, keys, values));

  for (int i = 0; i < 5; i++) {
    opscope_guard scope, wait;
    pthread_t worker;

    CHECK(opscope_scope_begin(step, &scope));
    double *batch = allocate("batch");
    struct job job = {NULL, batch, 0};
    CHECK(opscope_ticket_create(&job.ticket));
    CHECK(opscope_counter_add(in_flight, 1));
    if (pthread_create(&worker, NULL, work, &job) != 0) return 1;

    CHECK(opscope_wait_begin(&wait));
    pthread_join(worker, NULL);
    CHECK(opscope_end(wait));
    CHECK(opscope_pool_freed(OPSCOPE_HOST, (uintptr_t)batch));
    free(batch);
    CHECK(opscope_end(scope));
  }

  CHECK(opscope_finish());
  CHECK(opscope_report("table", 0, &text));
  puts(text);
  return 0;
}
