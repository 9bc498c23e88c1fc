/* The part of the stand-in that runs work, for programs that are written for a real GPU. It is included
 * by nvidia.c. There is one stream, which one thread uses at a time. Every kernel is spin.ptx, and takes real time. */

static uint32_t correlation, last_launch;
static uint64_t worked, traced_in_graphs;
static struct graph { size_t count; uint64_t ns[1024]; } *capture;

static uint64_t now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return time.tv_sec * 1000000000ull + time.tv_nsec;
}

/* The caller holds the lock. */
static void note_ended_work(void) {
  uint64_t time = now();
  for (size_t i = 0; i < queued; i++)
    if (queue[i].ends_at && queue[i].ends_at <= time) queue[i].in_flight = 0;
}

static void wait_for_device(void) {
  for (uint64_t time; (time = now()) < busy_until;) usleep((busy_until - time) / 1000);
}

/* The time of all the work that has been given to it. */
static uint64_t device_time(void) { return worked; }

#define PUT(type, offset, value) memcpy(record + offset, &(type){value}, sizeof(type))

/* Runs a kernel, or a copy of `bytes` to the host, after the earlier work. Its record has the correlation `id`. */
static void run(uint64_t ns, uint64_t bytes, uint32_t id) {
  uint8_t record[SLOT] = {bytes ? 1 : 10};
  uint64_t time = now(), start = busy_until > time ? busy_until : time;
  busy_until = start + (ns += ns * knobs[SLOWDOWN] / 100 + 1);
  worked += ns;
  if (!kinds[record[0]]) return;
  /* Worked out once, since two readings of the clocks never differ by the same. It is a little behind. */
  static int64_t offset;
  if (!offset && timestamp) offset = timestamp(), offset -= now() + 5000;
  start += offset + knobs[CLOCK_LEAD];
  PUT(uint64_t, 16, start);
  PUT(uint64_t, 24, start + ns);
  PUT(uint32_t, (bytes ? 40 : 48), 7);
  PUT(uint32_t, (bytes ? 44 : 92), id);
  if (bytes) record[4] = 2, PUT(uint64_t, 8, bytes); else PUT(const char *, 104, "spin");
  stand_in_record(record, SLOT, 2);
}

/* Runs `work` between the two callbacks of the call `id`. */
#define WATCHED(id, parameters, work) \
  stand_in_call(id, 0, parameters, 0, current, ++correlation); \
  work; \
  stand_in_call(id, 1, parameters, 0, current, correlation); \
  return 0

int cuLaunchKernel(void *kernel, unsigned gx, unsigned gy, unsigned gz, unsigned bx, unsigned by,
                   unsigned bz, unsigned shared, void *stream, uint64_t **parameters, void *extra) {
  WATCHED(307, 0, if (capture) capture->ns[capture->count++] = **parameters; else run(**parameters, 0, last_launch = correlation));
}
int cuMemcpyDtoHAsync_v2(void *to, uint64_t from, size_t bytes, void *stream) {
  WATCHED(279, 0, (memset(to, 0, bytes), run(2000, bytes, correlation), wait_for_device()));
}
int cuStreamSynchronize(void *stream) { WATCHED(126, 0, wait_for_device()); }
int cuEventSynchronize(void *event) { WATCHED(121, 0, wait_for_device()); }
int cuStreamBeginCapture_v2(void *stream, int mode) { WATCHED(539, 0, capture = calloc(1, sizeof *capture)); }
int cuStreamEndCapture(void *stream, struct graph **graph) { WATCHED(497, 0, (*graph = capture, capture = 0)); }
/* Before 13.1 Update 1, a graph's kernels have a wrong id in every session but the first. */
int cuGraphLaunch(struct graph *graph, void *stream) {
  int is_confused = sessions > 1 && knobs[VERSION] < 130101;
  traced_in_graphs += kinds[10] * graph->count;
  WATCHED(514, 0, for (size_t i = 0; i < graph->count; i++) run(graph->ns[i], 0, is_confused ? last_launch : correlation));
}
/* CUPTI 13.0 keeps some of the device's memory for each kernel of a graph that it has traced. */
int cuMemGetInfo_v2(size_t *free, size_t *total) {
  *total = 80ull << 30;
  *free = *total - (knobs[VERSION] / 100 == 1300 ? 43 * traced_in_graphs : 0);
  return 0;
}
int cuMemAlloc_v2(uint64_t *address, size_t size) {
  uintptr_t parameters[] = {(uintptr_t)address, size};
  WATCHED(243, parameters, *address = (uint64_t)correlation << 32);
}
int cuMemFree_v2(uint64_t address) { WATCHED(245, &address, ); }

int cuGraphInstantiateWithFlags(struct graph **ready, struct graph *graph, uint64_t flags) { *ready = graph; return 0; }
int cuGraphExecDestroy(struct graph *ready) { return 0; }
int cuGraphDestroy(struct graph *graph) { free(graph); return 0; }
int cuGetErrorName(int status, const char **name) { *name = "CUDA_ERROR_OF_THE_STAND_IN"; return 0; }
int cuGetErrorString(int status, const char **text) { return cuGetErrorName(status, text); }
int cuDeviceGetCount(int *count) { *count = 1; return 0; }
int cuDeviceGetName(char *name, int room, int device) { strncpy(name, "A stand-in", room); return 0; }
int cuModuleLoadData(uintptr_t *module, const void *code) { *module = 1; return 0; }
int cuModuleUnload(uintptr_t module) { return 0; }
int cuModuleGetFunction(uintptr_t *kernel, uintptr_t module, const char *name) { *kernel = 1; return 0; }
int cuStreamCreate(uintptr_t *stream, unsigned flags) { *stream = 7; return 0; }
int cuStreamDestroy_v2(uintptr_t stream) { return 0; }
