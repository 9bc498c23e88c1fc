/* A stand-in for the CUDA driver, CUPTI and NVML, which a test or a benchmark steers.
 * It keeps CUPTI's rules: only what is enabled is delivered, one running kernel holds back
 * its buffer until a forced flush, and the last tool to register gets every buffer.
 * It also has the faults of the version that it claims to be. */
#include <pthread.h>
#include <signal.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

/* In the order of `Knob` in stand_in.rs. */
enum { VERSION, TAKEN, SUBSCRIBED, SYNCS, TEARDOWNS, DROPPED, USED_BYTES, HIDDEN, STREAM_NS,
       SYNC_STATUS, SLOW_SYNC, CAPTURING, DRIVER_VERSION, MIG, DECLINED, DISABLES, ABORT_IN,
       INIT_STATUS, SLOWDOWN, CLOCK_LEAD, CLOCKS_SET, HIDES_CLOCK, SLOW_TEARDOWN, FINALISERS, KNOBS };
uint64_t knobs[KNOBS] = {[VERSION] = 130001, [DRIVER_VERSION] = 13000};

enum { SLOT = 256, QUEUE = 4096, CALLS = 1024 };
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct { uint8_t bytes[SLOT]; int in_flight; uint64_t ends_at; pthread_t thread; } queue[QUEUE];
static size_t queued;
/* When the work that device.c runs will have ended, by the monotonic clock. */
static uint64_t busy_until;
static uint8_t enabled[7][CALLS], kinds[64], per_thread = 1, *held;
static size_t held_size;
static void (*callback)(void *, uint32_t, uint32_t, const void *);
static void (*request)(uint8_t **, size_t *, size_t *);
static void (*complete)(void *, uint32_t, uint8_t *, size_t, size_t);
static uint64_t (*timestamp)(void);
/* How often a timestamp callback has replaced another, and how many kernels will still get no times for that. */
static uint64_t replaced_clocks, kernels_to_spoil;
/* The sessions in which kernels have been traced, and whether a thread is finalising CUPTI. */
static uint64_t sessions, is_finalising;
static __thread uintptr_t current;
/* These are in device.c. */
static void note_ended_work(void), wait_for_device(void);
static uint64_t device_time(void);

/* For a program that knows nothing of the stand-in: STAND_IN_KNOB=4,1 sets knob 4 to 1. */
__attribute__((constructor)) static void set_knob(void) {
  char *setting = getenv("STAND_IN_KNOB");
  if (setting) knobs[atoi(setting)] = atoi(strchr(setting, ',') + 1);
}

void stand_in_call(uint32_t id, uint32_t site, const void *parameters, uint32_t status,
                   uintptr_t context, uint32_t correlation) {
  struct { uint32_t site; const void *function, *parameters, *status, *symbol; uintptr_t context;
           uint32_t uid; void *scratch; uint32_t correlation; }
      data = {site, 0, parameters, &status, 0, context, 0, 0, correlation};
  int was_finalising = __atomic_load_n(&is_finalising, __ATOMIC_SEQ_CST);
  if (knobs[SUBSCRIBED] && enabled[1][id]) callback(0, 1, id, &data);
  /* No thread may go on to submit more work while CUPTI is finalised. */
  if (site && was_finalising && __atomic_load_n(&is_finalising, __ATOMIC_SEQ_CST)) abort();
}

void stand_in_create(uintptr_t context) {
  if (knobs[SUBSCRIBED] && enabled[3][1]) callback(0, 3, 1, &context);
}

void stand_in_destroy(uintptr_t context) {
  if (knobs[SUBSCRIBED] && enabled[3][2]) callback(0, 3, 2, &context);
}

static void forget_clock(void) { timestamp = 0, replaced_clocks = kernels_to_spoil = 0; }

/* CUPTI says so, and then finalises itself. */
void stand_in_fail(void) {
  struct { uint32_t result; const char *message; } data = {999, "out of buffers"};
  if (knobs[SUBSCRIBED] && enabled[6][1]) callback(0, 6, 1, &data);
  memset(enabled, 0, sizeof enabled);
  memset(kinds, 0, sizeof kinds);
  queued = knobs[SUBSCRIBED] = 0;
  held = 0;
  forget_clock();
}

/* Another tool, which traces without subscribing. Its buffer is as large as opscope's, and must not be freed. */
static uint64_t others_buffer[1 << 17];
static void others_request(uint8_t **buffer, size_t *size, size_t *most) {
  *buffer = (uint8_t *)others_buffer;
  *size = sizeof others_buffer;
}
static void others_complete(void *context, uint32_t stream, uint8_t *buffer, size_t size, size_t valid) {}
void stand_in_intrude(void) {
  request = others_request;
  complete = others_complete;
  kinds[10] = 1;
  request(&held, &held_size, 0);
}

/* Another tool sets a clock of its own, as torch.profiler does each time it starts. */
static uint64_t others_clock(void) { return 1ull << 60; }
void stand_in_set_clock(void) {
  replaced_clocks += !!timestamp;
  timestamp = others_clock;
}

/* Before 12.9, whose version is 27, CUPTI crashes if it is given no buffer. */
static void hold_a_buffer(void) {
  size_t most;
  if (held) return;
  request(&held, &held_size, &most);
  if (!held && knobs[VERSION] < 27) signal(SIGSEGV, SIG_DFL), raise(SIGSEGV);
}

/* Delivers the records from the one at `first` on that share its buffer, and marks them with -1. */
static void deliver(size_t first, int forced) {
  int split = per_thread && knobs[VERSION] >= 130000;
#define EACH for (size_t i = first; i < queued; i++) \
  if (!split || pthread_equal(queue[i].thread, queue[first].thread))
  EACH if (queue[i].in_flight == 1 && !forced) return;
  hold_a_buffer();
  uint8_t *buffer = held;
  size_t size = held_size, valid = 0;
  held = 0;
  EACH {
    if (queue[i].in_flight) memset(queue[i].bytes + 16, 0, 16);
    if (buffer) memcpy(buffer + valid, queue[i].bytes, SLOT);
    valid += SLOT;
    queue[i].in_flight = -1;
  }
  if (buffer) complete(0, 0, buffer, size, valid); else knobs[DECLINED]++;
}

int cuptiActivityFlushAll(uint32_t forced) {
  if (forced && knobs[ABORT_IN] == 1) abort();
  pthread_mutex_lock(&lock);
  note_ended_work();
  size_t kept = 0;
  for (size_t i = 0; i < queued; i++) {
    int is_first = queue[i].in_flight != -1;
    for (size_t k = 0; is_first && k < i; k++)
      is_first = per_thread && knobs[VERSION] >= 130000 && !pthread_equal(queue[k].thread, queue[i].thread);
    if (is_first) deliver(i, forced);
  }
  for (size_t i = 0; i < queued; i++) if (queue[i].in_flight != -1) queue[kept++] = queue[i];
  queued = kept;
  pthread_mutex_unlock(&lock);
  return 0;
}

/* `in_flight` is 1 for work that ends at a synchronisation, and 2 for work that ends at `busy_until`. */
void stand_in_record(const uint8_t *bytes, size_t size, int in_flight) {
  /* A record with no kind is one that CUPTI has not finished writing. */
  if (bytes[0] && !kinds[bytes[0]]) return;
  if (queued == QUEUE) wait_for_device(), cuptiActivityFlushAll(0);
  pthread_mutex_lock(&lock);
  if (queued == QUEUE) abort();
  hold_a_buffer();
  memcpy(queue[queued].bytes, bytes, size);
  if (bytes[0] == 10 && kernels_to_spoil) kernels_to_spoil--, memset(queue[queued].bytes + 16, 0, 16);
  queue[queued].ends_at = in_flight > 1 ? busy_until : 0;
  queue[queued].thread = pthread_self();
  queue[queued++].in_flight = !!in_flight;
  pthread_mutex_unlock(&lock);
}

/* CUPTI. A context is its device's number plus one. */
int cuptiGetVersion(uint32_t *version) { *version = knobs[VERSION]; return 0; }
int cuptiGetResultString(uint32_t result, const char **text) { *text = "AN_ERROR"; return 0; }
int cuptiSubscribe(uintptr_t *handle, void *function, void *data) {
  if (knobs[TAKEN] || knobs[SUBSCRIBED]) return 39;
  callback = function;
  *handle = knobs[SUBSCRIBED] = 1;
  return 0;
}
int cuptiUnsubscribe(uintptr_t handle) {
  if (!knobs[SUBSCRIBED]) abort();
  memset(enabled, 0, sizeof enabled);
  return knobs[SUBSCRIBED] = 0;
}
/* The first thread to come does the work, and any others wait for it. */
int cuptiFinalize(void) {
  if (knobs[ABORT_IN] == 2) abort();
  int is_first = !__atomic_exchange_n(&is_finalising, 1, __ATOMIC_SEQ_CST);
  __atomic_add_fetch(&knobs[FINALISERS], 1, __ATOMIC_SEQ_CST);
  while (__atomic_load_n(is_first ? &knobs[SLOW_TEARDOWN] : &is_finalising, __ATOMIC_SEQ_CST)) usleep(100);
  if (!is_first) return 0;
  knobs[TEARDOWNS]++;
  forget_clock();
  cuptiUnsubscribe(1);
  __atomic_store_n(&is_finalising, 0, __ATOMIC_SEQ_CST);
  return 0;
}
int cuptiEnableDomain(uint32_t on, uintptr_t handle, uint32_t domain) {
  if (!knobs[SUBSCRIBED]) abort();
  memset(enabled[domain], on, CALLS);
  return 0;
}
/* A stream of 256 or more belongs to the context in its second byte, and any other to the first. */
int cuptiGetStreamIdEx(uintptr_t context, uintptr_t stream, uint8_t per_thread, uint32_t *id) {
  *id = stream;
  return context == (stream >> 8 ?: 1) ? 0 : 22;
}
int cuptiEnableCallback(uint32_t on, uintptr_t handle, uint32_t domain, uint32_t id) {
  if (!knobs[SUBSCRIBED]) abort();
  enabled[domain][id] = on;
  return 0;
}
int cuptiGetDeviceId(uintptr_t context, uint32_t *device) { *device = context - 1; return 0; }
int cuptiActivityRegisterTimestampCallback(void *function) {
  knobs[CLOCKS_SET]++;
  replaced_clocks += !!timestamp;
  timestamp = function;
  return 0;
}
int cuptiGetTimestamp(uint64_t *ns) {
  *ns = timestamp && !knobs[HIDES_CLOCK] ? timestamp() : time(0) * 1000000000ull;
  return 0;
}
int cuptiActivityRegisterCallbacks(void *first, void *second) { request = first; complete = second; return 0; }
int cuptiActivitySetAttribute(uint32_t attribute, size_t *size, uint8_t *value) {
  if (attribute != 9 || *size != 1) abort();
  per_thread = *value;
  return 0;
}
/* From 12.6 Update 2 to 13.0, each replaced clock spoils one more kernel at the start of all later tracing. */
int cuptiActivityEnable(uint32_t kind) {
  if (kind == 10 && knobs[VERSION] >= 24 && knobs[VERSION] < 130100) kernels_to_spoil = replaced_clocks;
  sessions += kind == 10;
  kinds[kind] = 1;
  return 0;
}
int cuptiActivityDisable(uint32_t kind) { knobs[DISABLES]++; return kinds[kind] = 0; }
int cuptiActivityGetNextRecord(uint8_t *buffer, size_t valid, uint8_t **record) {
  *record = *record ? *record + SLOT : buffer;
  return *record < buffer + valid ? (**record ? 0 : 21) : 12;
}
int cuptiActivityGetNumDroppedRecords(void *context, uint32_t stream, size_t *dropped) {
  *dropped = knobs[DROPPED];
  return knobs[DROPPED] = 0;
}

/* The driver. */
static int is_shut_down;
static void shut_down(void) { stand_in_destroy(1); is_shut_down = 1; }
int cuInit(unsigned flags) { return knobs[INIT_STATUS] ?: atexit(shut_down); }
int cuDriverGetVersion(int *version) { *version = knobs[DRIVER_VERSION]; return 0; }
int cuDeviceGet(int *device, int ordinal) { *device = ordinal; return is_shut_down ? 4 : 0; }
int cuDeviceGetUuid_v2(uint8_t *uuid, int device) { for (int i = 0; i < 16; i++) uuid[i] = i; return 0; }
int cuDeviceGetAttribute(int *value, int attribute, int device) { *value = 1; return 0; }
int cuDevicePrimaryCtxRetain(uintptr_t *context, int device) { *context = device + 1; return 0; }
int cuDevicePrimaryCtxRelease_v2(int device) { return 0; }
int cuCtxGetCurrent(uintptr_t *context) {
  *context = current;
  stand_in_call(304, 1, 0, 0, current, 0);
  return 0;
}
int cuCtxSetCurrent(uintptr_t context) { current = context; return 0; }
int cuCtxPushCurrent_v2(uintptr_t context) { current = context; return is_shut_down ? 4 : 0; }
int cuCtxPopCurrent_v2(uintptr_t *context) { current = 0; return 0; }
int cuCtxSynchronize(void) {
  stand_in_call(17, 0, 0, 0, current, 0);
  wait_for_device();
  pthread_mutex_lock(&lock);
  for (size_t i = 0; i < queued; i++) queue[i].in_flight = 0;
  knobs[SYNCS]++;
  pthread_mutex_unlock(&lock);
  while (__atomic_load_n(&knobs[SLOW_SYNC], __ATOMIC_SEQ_CST)) usleep(100);
  if (knobs[CAPTURING]) knobs[CAPTURING] = 2;
  stand_in_call(17, 1, 0, knobs[SYNC_STATUS], current, 0);
  return knobs[SYNC_STATUS];
}
int cuStreamIsCapturing(void *stream, int *status) { return *status = 0; }
int cuStreamWaitEvent(void *stream, void *event, unsigned flags) { return 0; }
int cuEventCreate(uint64_t **event, unsigned flags) { *event = calloc(1, 8); return 0; }
int cuEventDestroy_v2(uint64_t *event) { free(event); return 0; }
int cuEventRecord(uint64_t *event, void *stream) { *event = knobs[STREAM_NS] + device_time(); return 0; }
static __thread int capture_mode;
int cuThreadExchangeStreamCaptureMode(int *mode) {
  int old = capture_mode;
  capture_mode = *mode;
  *mode = old;
  return 0;
}
int cuEventQuery(uint64_t *event) {
  if (knobs[CAPTURING] && capture_mode == 0) knobs[CAPTURING] = 2;
  return 0;
}
int cuEventElapsedTime(float *ms, uint64_t *start, uint64_t *end) { *ms = (*end - *start) / 1e6; return 0; }
int cuEventElapsedTime_v2(float *ms, uint64_t *start, uint64_t *end) { return cuEventElapsedTime(ms, start, end); }
int cuMemsetD8Async(uint64_t address, uint8_t value, size_t size, void *stream) { return 0; }
int cuMemAllocAsync(uint64_t *address, size_t size, void *stream) {
  static uint64_t next;
  uintptr_t parameters[] = {(uintptr_t)address, size, (uintptr_t)stream};
  int status = size >> 40 ? 2 : 0;
  *address = next += 1ull << 40;
  stand_in_call(598, 1, parameters, status, current, 0);
  return status;
}
int cuMemFreeAsync(uint64_t address, void *stream) { stand_in_call(600, 0, &address, 0, current, 0); return 0; }

/* NVML. */
int nvmlInit_v2(void) { return 0; }
int nvmlDeviceGetHandleByUUID(const char *uuid, void **device) {
  return strncmp(uuid, knobs[MIG] ? "MIG" : "GPU", 3) || strcmp(uuid + 3, "-00010203-0405-0607-0809-0a0b0c0d0e0f") ? 6 : 0;
}
int nvmlDeviceGetComputeRunningProcesses_v3(void *device, unsigned *count, uint64_t *processes) {
  unsigned room = *count;
  *count = 1;
  if (!room) return 7;
  processes[0] = getpid() + knobs[HIDDEN];
  processes[1] = knobs[USED_BYTES];
  return 0;
}

#include "device.c"
