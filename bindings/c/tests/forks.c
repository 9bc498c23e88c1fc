// A child that is forked while other threads use handles can use those handles too.

#include <opscope.h>
#include <pthread.h>
#include <signal.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

#include "check.h"

static opscope_handle domain, counter, task;
static int is_over;

static void use_handles(void) {
  opscope_handle another;
  OK(opscope_counter_add(counter, 1));
  OK(opscope_duration_start(task));
  OK(opscope_duration_stop(task));
  OK(opscope_counter_create(domain, "another", &another));
  OK(opscope_destroy(another));
  FAILS(opscope_counter_add(another, 1), "");
}

// The program has a lock of its own, which it holds across each fork.
static pthread_mutex_t own = PTHREAD_MUTEX_INITIALIZER;
static void take(void) { pthread_mutex_lock(&own); }
static void give(void) { pthread_mutex_unlock(&own); }

static void *spin(void *unused) {
  while (!__atomic_load_n(&is_over, __ATOMIC_RELAXED)) {
    use_handles();
    take();
    OK(opscope_counter_add(counter, 1));
    give();
  }
  return unused;
}

static void fork_often(void) {
  for (int round = 0, status; round < 50; round++) {
    if (fork() == 0) {
      alarm(20);
      use_handles();
      _exit(0);
    }
    EXPECT(wait(&status) > 0 && status == 0);
  }
}

// The call that the handler interrupts may hold the counter's lock. It then gets an error, and no wait.
static volatile sig_atomic_t ticks;
static void tick(int signal) {
  opscope_counter_add(counter, signal);
  ticks++;
}

static void count_under_signals(void) {
  struct sigaction action = {.sa_handler = tick};
  struct itimerval often = {{0, 500}, {0, 500}}, never = {{0, 0}, {0, 0}};
  FAILS(opscope_counter_add(NULL, 1), "null");
  OK(sigaction(SIGALRM, &action, NULL));
  OK(setitimer(ITIMER_REAL, &often, NULL));
  while (ticks < 300) OK(opscope_counter_add(counter, 1));
  OK(setitimer(ITIMER_REAL, &never, NULL));
}

int main(void) {
  pthread_t thread;
  OK(pthread_atfork(take, give, give));
  OK(opscope_domain_create("forks", &domain));
  OK(opscope_counter_create(domain, "counter", &counter));
  OK(opscope_task_create(domain, "task", &task));
  OK(pthread_create(&thread, NULL, spin, NULL));
  fork_often();
  OK(opscope_start(0, NULL, NULL));
  fork_often();
  __atomic_store_n(&is_over, 1, __ATOMIC_RELAXED);
  OK(pthread_join(thread, NULL));
  OK(opscope_finish());
  count_under_signals();
  return 0;
}
