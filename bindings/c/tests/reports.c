// Prints the report after a recording of each interface.

#include <opscope_mxnet.h>

#include "check.h"

static void work(const char *name) {
  opscope_guard scope;
  OK(opscope_scope_begin_named("", name, &scope));
  OK(opscope_end(scope));
}

static void print(const char *after) {
  const char *text;
  OK(opscope_report("json", 0, &text));
  printf("%s%s", text, after);
}

int main(void) {
  printf("[");
  OK(opscope_start(0, NULL, NULL));
  work("own");
  OK(opscope_finish());
  print(",");
  OK(MXSetProfilerState(1));
  work("mxnet");
  OK(MXDumpProfile(1));
  print("]");
  return 0;
}
