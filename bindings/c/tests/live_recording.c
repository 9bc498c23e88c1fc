// Records in a live folder: a trace of one part of a run, and then a ring that a slow call writes
// out. It is linked to the stand-in for NVIDIA's libraries, and ends as a killed program does.

#include <opscope.h>
#include <time.h>
#include <unistd.h>

#include "check.h"

// The stand-in's settings and counts. TEARDOWNS is the place of its count of CUPTI's tear-downs.
extern uint64_t knobs[];
enum { TEARDOWNS = 4 };
int cuCtxSetCurrent(uintptr_t context);
int cuMemAlloc_v2(uint64_t *address, size_t size);

static void sleep_ms(long ms) {
  const struct timespec time = {0, ms * 1000000};
  nanosleep(&time, NULL);
}

static void work(const char *name, long ms) {
  opscope_guard scope;
  OK(opscope_scope_begin_named("", name, &scope));
  sleep_ms(ms);
  OK(opscope_end(scope));
}

static int file_contains(const char *path, const char *words) {
  static char text[1 << 16];
  FILE *file = fopen(path, "r");
  EXPECT(file != NULL);
  text[fread(text, 1, sizeof text - 1, file)] = '\0';
  fclose(file);
  return strstr(text, words) != NULL;
}

static void trace_a_part(void) {
  const char *keys[] = {"dir"}, *values[] = {"finished"};

  FAILS(opscope_begin_trace("early.json"), "no recording");
  OK(opscope_start(1, keys, values));
  work("before", 0);
  FAILS(opscope_end_trace(), "no trace");
  FAILS(opscope_begin_trace("missing/part.json"), "missing/part.json");
  OK(opscope_begin_trace("part.json"));
  FAILS(opscope_begin_trace("second.json"), "already");
  work("during", 0);
  OK(opscope_end_trace());
  work("after", 0);
  OK(opscope_finish());
}

// CUPTI is torn down only in a program that has used a GPU, so this allocates on one.
static uint64_t teardowns_with(const char *value) {
  const char *key = "gpu_teardown";
  const uint64_t before = knobs[TEARDOWNS];
  uint64_t address;

  OK(opscope_start(1, &key, &value));
  OK(cuCtxSetCurrent(1));
  OK(cuMemAlloc_v2(&address, 1024));
  OK(opscope_finish());
  return knobs[TEARDOWNS] - before;
}

static void tear_down_on_request(void) {
  const char *key = "gpu_teardown", *wrong = "soon";

  FAILS(opscope_start(1, &key, &wrong), "gpu_teardown");
  EXPECT(teardowns_with("0") == 0);
  EXPECT(teardowns_with("1") == 1);
}

static void catch_a_slow_call(void) {
  const char *keys[] = {"dump_on", "dir", "trace", "on_full"};
  const char *values[] = {"request > 20ms", "killed", "slow.json", "ring"};

  FAILS(opscope_start(3, keys, values), "ring");
  OK(opscope_start(4, keys, values));
  work("not_in_the_rule", 30);
  work("request", 30);
  for (int tries = 0; !file_contains("slow.json", "slow call"); tries++) {
    EXPECT(tries < 3000);
    sleep_ms(10);
  }
  work("last", 0);
}

int main(void) {
  trace_a_part();
  tear_down_on_request();
  catch_a_slow_call();
  _exit(0);
}
