// A program that uses both opscope_start and MXNet's calls.

#include <opscope_mxnet.h>
#include <sys/wait.h>
#include <unistd.h>

#include "check.h"

static void work(const char *name) {
  opscope_guard scope;
  OK(opscope_scope_begin_named("", name, &scope));
  OK(opscope_end(scope));
}

static int is_recording(void) {
  int answer;
  OK(opscope_is_recording(&answer));
  return answer;
}

static int is_reported(const char *name) {
  const char *text;
  OK(opscope_report("csv", 0, &text));
  return strstr(text, name) != NULL;
}

static int is_aggregated(const char *name) {
  const char *text;
  OK(MXAggregateProfileStatsPrint(&text, 0, 1, 0, 0));
  return strstr(text, name) != NULL;
}

// Runs after the end of the process has finished the recording that main left running.
static void at_exit(void) {
  EXPECT(!is_recording() && is_reported("left_running"));
  OK(MXSetProfilerState(1));
  OK(opscope_finish());
  EXPECT(is_recording());
  OK(MXSetProfilerState(0));
  OK(MXDumpProfile(1));
}

int main(void) {
  const char *keys[] = {"aggregate_stats"}, *values[] = {"1"};
  int status;
  atexit(at_exit);

  OK(MXSetProfilerConfig(1, keys, values));
  OK(MXSetProfilerState(1));
  work("by_mxnet");
  FAILS(opscope_start(0, NULL, NULL), "already running");
  FAILS(opscope_finish(), "no recording");
  OK(MXSetProfilerState(0));
  FAILS(opscope_finish(), "no recording");
  EXPECT(is_recording());

  OK(opscope_start(0, NULL, NULL));
  FAILS(MXSetProfilerState(1), "already running");
  OK(MXDumpProfile(1));
  work("by_native");
  if (fork() == 0) {
    FAILS(opscope_finish(), "no recording");
    _exit(0);
  }
  EXPECT(wait(&status) > 0 && status == 0);
  OK(opscope_finish());
  FAILS(opscope_finish(), "no recording");
  EXPECT(is_reported("by_native") && !is_reported("by_mxnet"));
  EXPECT(is_aggregated("by_mxnet") && !is_aggregated("by_native"));

  OK(opscope_start(0, NULL, NULL));
  work("left_running");
  return 0;
}
