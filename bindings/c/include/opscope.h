// opscope for C and C++. Generated, in bindings/, by `cargo run -p opscope-header`.
//
// Every function but opscope_last_error returns 0, or -1 with a message for that one. A null
// pointer is an error, and so is a handle that is null, destroyed or of the wrong kind. After a
// failure a result is NULL, 0 or "". Any thread may call any function.

#ifndef OPSCOPE_H
#define OPSCOPE_H

#include <stdint.h>

// The device of ordinary host memory. A CUDA device is its ordinal.
#define OPSCOPE_HOST -1

// The device of pinned host memory.
#define OPSCOPE_PINNED -2

// Text that ends with a NUL. It is copied, and invalid UTF-8 in it is replaced.
typedef const char *opscope_string;

// Something that is open on one thread until `opscope_end`. It is never 0.
typedef uint64_t opscope_guard;

// An object. It may be used on any thread, and is never dereferenced.
typedef void *opscope_handle;

// One argument of a scope: `text`, or `number` if that is null.
typedef struct opscope_argument {
  opscope_string key;
  opscope_string text;
  double number;
} opscope_argument;

// The work and the arguments of one scope. What is 0 is left out.
typedef struct opscope_details {
  double flops;
  double bytes;
  int argument_count;
  const struct opscope_argument *arguments;
} opscope_details;

#ifdef __cplusplus
extern "C" {
#endif // __cplusplus

// Why this thread's last failed call failed, or "" if none has. The text stays valid until the
// next failure on this thread.
const char *opscope_last_error(void);

// Names this thread's allocations until `opscope_end`. Tags nest, as "outer:inner".
int opscope_tag_begin(opscope_string name, opscope_guard *guard);

// Names the block that begins at `address`, and moves it to the current tag. A block that the
// recording has not seen is left alone.
int opscope_memory_name(int device, uint64_t address, opscope_string name);

// Makes each device's peak what is live now.
int opscope_memory_reset_peak(void);

// Call this before a pool takes a block from the driver, so that the block is not counted twice.
// End it with `opscope_pool_reserved`, or with `opscope_end` if the driver gave none.
int opscope_pool_grow(int device, opscope_guard *guard);

// The driver has given the growing pool this block.
int opscope_pool_reserved(opscope_guard guard, uint64_t address, uint64_t size);

// A pool or an allocator has handed out `actual` bytes for a request of `requested`; `reused` is
// not 0 if they came from its cache.
int opscope_pool_allocated(int device,
                           uint64_t address,
                           uint64_t requested,
                           uint64_t actual,
                           int reused);

// Those bytes have come back. Call it before another thread can be given them.
int opscope_pool_freed(int device, uint64_t address);

// The pool is giving a block back to the driver.
int opscope_pool_released(int device, uint64_t address);

// The pool could not meet a request. The report keeps its size and the top holders.
int opscope_pool_failed(int device, uint64_t requested);

// Sets `count` of MXNet's keys, and gives the others their defaults.
int opscope_mx_set_config(int count, const opscope_string *keys, const opscope_string *values);

// Runs with 1, and stops with 0.
int opscope_mx_set_state(int state);

// Brings the trace up to date, and completes it unless `finished` is 0.
int opscope_mx_dump(int finished);

// The aggregates as MXNet's table (`format` 0) or JSON (1), by total (`sort_by` 0), average (1),
// minimum (2), maximum (3) or count (4). The text stays valid as that of `opscope_report` does.
int opscope_mx_print(const char **text, int reset, int format, int sort_by, int ascending);

// Sets this thread's whole memory tag, such as "net:layer1:", until the next call. "<unk>:"
// stands for none.
int opscope_mx_set_scope(opscope_string scope);

// Internal, for opscope_mxnet.h. Fails unless `process` is 0: there is no parameter server.
int opscope_mx_check_process(int process);

// Internal, for opscope_mxnet.h. Always fails, as MXNet's calls to CUDA's profiler do without it.
int opscope_mx_cuda_profiler(void);

// A group of names. Its name must not be empty, and it lasts as long as the process.
int opscope_domain_create(opscope_string name, opscope_handle *domain);

// Work that may overlap other work, and stop on another thread.
int opscope_task_create(opscope_handle domain, opscope_string name, opscope_handle *task);

// One turn of a loop, in the category "domain,frame".
int opscope_frame_create(opscope_handle domain, opscope_string name, opscope_handle *frame);

// The name of a scope, in the category "event". It can also be started and stopped as a task is.
int opscope_event_create(opscope_string name, opscope_handle *event);

// As `opscope_event_create`, in a domain.
int opscope_event_create_in(opscope_handle domain, opscope_string name, opscope_handle *event);

// An event for a custom operator T. Its scope gives the rows T, T::body and T::subop.
int opscope_custom_create(opscope_string name, opscope_handle *event);

// A value that changes over time: an int64_t or a double, by its first update.
int opscope_counter_create(opscope_handle domain, opscope_string name, opscope_handle *counter);

// A name for moments, in the category "domain,instant_marker".
int opscope_marker_create(opscope_handle domain, opscope_string name, opscope_handle *marker);

// Ends any handle, and stops what it has started. On a domain it does nothing.
int opscope_destroy(opscope_handle handle);

// Starts a run of a task, frame or event. Several may be running.
int opscope_duration_start(opscope_handle handle);

// Stops this thread's newest run, or else the oldest of another thread. With none, it fails.
int opscope_duration_stop(opscope_handle handle);

// Sets a counter.
int opscope_counter_set(opscope_handle counter, int64_t value);

// Internal, for opscope_mxnet.h. As `opscope_counter_set`; a value above INT64_MAX is an error.
int opscope_counter_set_unsigned(opscope_handle counter, uint64_t value);

// Sets a counter of doubles. On one of integers, a fraction is an error.
int opscope_counter_set_double(opscope_handle counter, double value);

// Raises or lowers a counter, atomically.
int opscope_counter_add(opscope_handle counter, int64_t amount);

// Raises or lowers a counter of doubles. On one of integers, a fraction is an error.
int opscope_counter_add_double(opscope_handle counter, double amount);

// Marks this moment for the "thread", the "process" or everything ("global").
int opscope_marker_mark(opscope_handle marker, opscope_string scope);

// As `opscope_marker_mark`, with no handle to keep.
int opscope_mark(opscope_handle domain, opscope_string name, opscope_string scope);

// Starts a recording with `count` options, such as "trace" and "trace.json". With none, it keeps
// statistics only. The end of the process finishes it.
int opscope_start(int count, const opscope_string *keys, const opscope_string *values);

// Ends the recording of `opscope_start` and completes its files. `opscope_report` then gives its
// report, even if a file could not be written.
int opscope_finish(void);

// The statistics so far as a "table", a "tree", "json" or "csv", which are then reset if `reset`
// is not 0. The text stays valid until this thread's next call that gives text.
int opscope_report(opscope_string format, int reset, const char **text);

// Puts all that has ended in the trace. The recording goes on.
int opscope_dump(void);

// Completes the trace file and goes on in a new one.
int opscope_switch_trace(opscope_string path);

// Begins a trace in a recording that keeps only statistics.
int opscope_begin_trace(opscope_string path);

// Completes the trace file. The statistics go on.
int opscope_end_trace(void);

// Stops timing new scopes on all threads, or with 0 goes on. It does not nest or take a lock.
int opscope_pause(int paused);

// Ends one step of the "schedule".
int opscope_step(void);

// Gives 1 if a recording is running, paused or not, and else 0.
int opscope_is_recording(int *is_recording);

// Times this thread until `opscope_end`. Scopes, kernels and allocations meanwhile stand under
// the event. It takes no lock.
int opscope_scope_begin(opscope_handle event, opscope_guard *guard);

// As `opscope_scope_begin`, with work and arguments.
int opscope_scope_begin_with(opscope_handle event,
                             const struct opscope_details *details,
                             opscope_guard *guard);

// As `opscope_scope_begin`, for a name that changes. It looks the name up under a lock.
int opscope_scope_begin_named(opscope_string domain, opscope_string name, opscope_guard *guard);

// As `opscope_scope_begin_named`, with work and arguments.
int opscope_scope_begin_named_with(opscope_string domain,
                                   opscope_string name,
                                   const struct opscope_details *details,
                                   opscope_guard *guard);

// Gives more work and arguments to the innermost scope called `name` that is open on this thread.
int opscope_amend(opscope_string name, const struct opscope_details *details);

// Marks a wait until `opscope_end`, which keeps it out of the caller's self time.
int opscope_wait_begin(opscope_guard *guard);

// Ends any guard, in any order. On another thread than its own it fails, and the guard stays open.
int opscope_end(opscope_guard guard);

// Notes the current path and tag, for work that runs later on any thread.
int opscope_ticket_create(opscope_handle *ticket);

// Notes that the work's dependencies are met: from now on it waits for a worker.
int opscope_ticket_ready(opscope_handle ticket);

// Makes the ticket's path and tag this thread's until `opscope_end`, and uses the ticket up.
int opscope_ticket_enter(opscope_handle ticket, opscope_guard *guard);

// As `opscope_ticket_enter`, for work that serves `count` tickets at once. It counts under the first.
int opscope_ticket_enter_all(int count,
                             const opscope_handle *tickets,
                             opscope_guard *guard);

#ifdef __cplusplus
}  // extern "C"
#endif  // __cplusplus

#endif  /* OPSCOPE_H */
