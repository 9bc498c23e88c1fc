// A scope and a task from C, beside the floor: two clock reads and a store into a reused buffer.

#define _POSIX_C_SOURCE 199309L
#include <opscope.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

enum { CALLS = 500000, ROUNDS = 15, CASES = 3 };

static opscope_handle event, task;
static volatile uint64_t buffer[1024][2];
static int failed;

static uint64_t now_ns(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return now.tv_sec * 1000000000ull + now.tv_nsec;
}

#ifdef __x86_64__
#define ticks __builtin_ia32_rdtsc
#else
#define ticks now_ns
#endif

static void floor_span(int index) {
  buffer[index % 1024][0] = ticks();
  buffer[index % 1024][1] = ticks();
}

static void scope(int index) {
  opscope_guard guard;
  (void)index;
  failed |= opscope_scope_begin(event, &guard);
  failed |= opscope_end(guard);
}

static void start_and_stop(int index) {
  (void)index;
  failed |= opscope_duration_start(task);
  failed |= opscope_duration_stop(task);
}

static int ascending(const void *left, const void *right) {
  return (*(const double *)left > *(const double *)right) - (*(const double *)left < *(const double *)right);
}

static void measure(const char *state) {
  void (*volatile cases[CASES])(int) = {floor_span, scope, start_and_stop};
  double ns[CASES][ROUNDS];
  for (int round = 0; round < ROUNDS; round++) {
    for (int which = 0; which < CASES; which++) {
      void (*call)(int) = cases[which];
      const uint64_t start = now_ns();
      for (int index = 0; index < CALLS; index++) call(index);
      ns[which][round] = (double)(now_ns() - start) / CALLS;
      failed |= opscope_dump();  // so that no round finds the buffer full
    }
  }
  for (int which = 0; which < CASES; which++) qsort(ns[which], ROUNDS, sizeof(double), ascending);
  const double least = ns[0][ROUNDS / 2], span = ns[1][ROUNDS / 2];
  printf("%-12s floor %5.1f ns   scope %5.1f ns (%.2f x floor)   task %5.1f ns\n", state, least, span,
         span / least, ns[2][ROUNDS / 2]);
}

int main(void) {
  const char *keys[] = {"gpu", "on_full", "trace"}, *values[] = {"off", "wait", "/dev/null"};
  opscope_handle domain;

  failed |= opscope_domain_create("bench", &domain);
  failed |= opscope_event_create_in(domain, "scope", &event);
  failed |= opscope_task_create(domain, "task", &task);
  measure("idle");
  for (int traced = 0; traced < 2; traced++) {
    failed |= opscope_start(2 + traced, keys, values);
    measure(traced ? "trace" : "statistics");
    failed |= opscope_finish();
  }
  if (failed) fprintf(stderr, "%s\n", opscope_last_error());
  return failed != 0;
}
