// Calls from destructors and exit handlers, which run after the library's own.

#include <opscope.hpp>
#include <opscope_mxnet.h>

#include <initializer_list>
#include <thread>

#include "check.h"

static const char *early_text;

struct Late {
  ~Late() {
    OPSCOPE_TAG("late");
    OPSCOPE_SCOPE("outer");
    OPSCOPE_SCOPE("inner");
    const char *text;
    if (!early_text) OK(opscope_report("csv", 0, &text));
    FAILS(opscope_end(1), "not open");
  }
};

static void work() {
  // Made first, so that it is destroyed last.
  thread_local Late late;
  const char *text;
  OK(MXSetProfilerScope("work"));
  OPSCOPE_SCOPE("work");
  OK(opscope_report("csv", 0, &text));
  FAILS(opscope_end(1), "not open");
}

// Runs after the recording has finished.
static void print() {
  const char *text;
  OK(MXSetProfilerScope("late"));
  OK(opscope_report("json", 0, &text));
  printf("[%s,", text);
  for (int reset : {0, 1, 0}) {
    OK(MXAggregateProfileStatsPrint(&text, reset, 1, 0, 0));
    printf("%s,", *text ? text : "null");
  }
  OK(MXDumpProfile(1));
  printf("null]");
}

int main(int count, char **) {
  atexit(print);
  if (count > 1) {
    const char *keys[] = {"aggregate_stats", "report"}, *values[] = {"1", "report.json"};
    OK(MXSetProfilerConfig(2, keys, values));
    OK(MXSetProfilerState(1));
  }
  std::thread(work).join();
  work();
  static Late late;
  OK(opscope_report("csv", 0, &early_text));
  atexit([] { EXPECT(strstr(early_text, "work") != NULL); });
}
