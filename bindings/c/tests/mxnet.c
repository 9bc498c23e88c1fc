// Every name of MXNet's C API. It prints the aggregates as JSON.

#include <opscope_mxnet.h>

#include "check.h"

int main(void) {
  const char *keys[] = {"filename", "aggregate_stats", "profile_all", "profile_process"};
  const char *values[] = {"mx.json", "True", "1", "server"}, *text;
  ProfileHandle domain, timed[3], counter;

  FAILS(MXDumpProfile(1), "no trace to dump");
  FAILS(MXSetProcessProfilerConfig(4, keys, values, NULL), "parameter server");
  FAILS(MXSetProcessProfilerState(1, 1, NULL), "parameter server");
  FAILS(MXProcessProfilePause(1, 1, NULL), "parameter server");
  FAILS(MXDumpProcessProfile(1, 1, NULL), "parameter server");
  FAILS(MXSetProfilerState(2), "0 (stop) or 1 (run)");
  FAILS(MXAggregateProfileStatsPrint(&text, 0, 2, 0, 0), "1 (json)");
  FAILS(MXAggregateProfileStatsPrint(&text, 0, 0, -1, 0), "4 (count)");
  FAILS(MXCUDAProfilerStart(), "cudaProfilerStart");
  FAILS(MXCUDAProfilerStop(), "cudaProfilerStop");
  EXPECT(strstr(MXGetLastError(), "CUDA") != NULL);

  OK(MXSetProfilerConfig(3, keys, values));
  OK(MXSetProcessProfilerState(1, 0, NULL));
  OK(MXProfileCreateDomain("Dom", &domain));
  OK(MXProfileCreateTask(domain, "task", &timed[0]));
  OK(MXProfileCreateFrame(domain, "frame", &timed[1]));
  OK(MXProfileCreateEvent("event", &timed[2]));
  for (int paused = 1; paused >= 0; paused--) {
    OK(paused ? MXProfilePause(1) : MXProcessProfilePause(0, 0, NULL));
    for (int i = 0; i < 3; i++) {
      OK(MXProfileDurationStart(timed[i]));
      OK(MXProfileDurationStop(timed[i]));
    }
  }
  OK(MXProfileDestroyHandle(domain));  // which does nothing
  OK(MXProfileCreateCounter(domain, "ctr", &counter));
  OK(MXProfileSetCounter(counter, 5000));
  OK(MXProfileAdjustCounter(counter, 3000));
  OK(MXProfileAdjustCounter(counter, -1000));
  FAILS(MXProfileSetCounter(counter, UINT64_MAX), "INT64_MAX");
  OK(MXProfileSetMarker(domain, "moment", "global"));
  FAILS(MXProfileSetMarker(domain, "moment", "galaxy"), "marker scope");

  // More calls than a stack of tags has places.
  for (int i = 0; i < 100; i++) OK(MXSetProfilerScope("other:"));
  OK(MXSetProfilerScope("net:"));
  OK(opscope_pool_allocated(0, 0x1000, 400, 4096, 1));
  OK(opscope_memory_name(0, 0x1000, "in_arg:weight"));
  OK(MXSetProfilerScope("<unk>:"));
  OK(opscope_pool_allocated(0, 0x2000, 8, 4096, 0));

  OK(MXDumpProcessProfile(0, 0, NULL));
  OK(MXSetProfilerState(0));
  OK(MXDumpProfile(1));
  OK(MXAggregateProfileStatsPrint(&text, 0, 0, 4, 1));
  EXPECT(strstr(text, "Profile Statistics:") != NULL);
  OK(MXAggregateProfileStatsPrint(&text, 1, 1, 0, 0));
  puts(text);
  OK(MXAggregateProfileStatsPrint(&text, 0, 1, 0, 0));
  EXPECT(strstr(text, "Dom") == NULL);
  for (int i = 0; i < 3; i++) OK(MXProfileDestroyHandle(timed[i]));
  FAILS(MXProfileDestroyHandle(NULL), "null");
  return 0;
}
