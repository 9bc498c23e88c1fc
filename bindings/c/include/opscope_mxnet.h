// The profiler's part of MXNet's C API, on opscope. Include it in place of <mxnet/c_api.h>.

#ifndef OPSCOPE_MXNET_H
#define OPSCOPE_MXNET_H

#include "opscope.h"

typedef void *ProfileHandle;
// It is never used, since only the worker can be steered.
typedef void *KVStoreHandle;

static inline const char *MXGetLastError(void) {
  return opscope_last_error();
}

static inline int MXSetProfilerConfig(
    int count, const char *const *keys, const char *const *values) {
  return opscope_mx_set_config(count, keys, values);
}

static inline int MXSetProfilerState(int state) {
  return opscope_mx_set_state(state);
}

static inline int MXProfilePause(int paused) {
  return opscope_pause(paused);
}

static inline int MXDumpProfile(int finished) {
  return opscope_mx_dump(finished);
}

static inline int MXSetProcessProfilerConfig(
    int count, const char *const *keys, const char *const *values, KVStoreHandle store) {
  (void)store;
  return opscope_mx_set_config(count, keys, values);
}

static inline int MXSetProcessProfilerState(int state, int process, KVStoreHandle store) {
  (void)store;
  return opscope_mx_check_process(process) ? -1 : opscope_mx_set_state(state);
}

static inline int MXProcessProfilePause(int paused, int process, KVStoreHandle store) {
  (void)store;
  return opscope_mx_check_process(process) ? -1 : opscope_pause(paused);
}

static inline int MXDumpProcessProfile(int finished, int process, KVStoreHandle store) {
  (void)store;
  return opscope_mx_check_process(process) ? -1 : opscope_mx_dump(finished);
}

static inline int MXAggregateProfileStatsPrint(
    const char **text, int reset, int format, int sort_by, int ascending) {
  return opscope_mx_print(text, reset, format, sort_by, ascending);
}

static inline int MXSetProfilerScope(const char *scope) {
  return opscope_mx_set_scope(scope);
}

static inline int MXProfileCreateDomain(const char *name, ProfileHandle *out) {
  return opscope_domain_create(name, out);
}

static inline int MXProfileCreateEvent(const char *name, ProfileHandle *out) {
  return opscope_event_create(name, out);
}

static inline int MXProfileCreateTask(ProfileHandle domain, const char *name, ProfileHandle *out) {
  return opscope_task_create(domain, name, out);
}

static inline int MXProfileCreateFrame(ProfileHandle domain, const char *name, ProfileHandle *out) {
  return opscope_frame_create(domain, name, out);
}

static inline int MXProfileCreateCounter(
    ProfileHandle domain, const char *name, ProfileHandle *out) {
  return opscope_counter_create(domain, name, out);
}

static inline int MXProfileDestroyHandle(ProfileHandle handle) {
  return opscope_destroy(handle);
}

static inline int MXProfileDurationStart(ProfileHandle handle) {
  return opscope_duration_start(handle);
}

static inline int MXProfileDurationStop(ProfileHandle handle) {
  return opscope_duration_stop(handle);
}

static inline int MXProfileSetCounter(ProfileHandle counter, uint64_t value) {
  return opscope_counter_set_unsigned(counter, value);
}

static inline int MXProfileAdjustCounter(ProfileHandle counter, int64_t amount) {
  return opscope_counter_add(counter, amount);
}

static inline int MXProfileSetMarker(ProfileHandle domain, const char *name, const char *scope) {
  return opscope_mark(domain, name, scope);
}

static inline int MXCUDAProfilerStart(void) {
  return opscope_mx_cuda_profiler();
}

static inline int MXCUDAProfilerStop(void) {
  return opscope_mx_cuda_profiler();
}

#endif  // OPSCOPE_MXNET_H
