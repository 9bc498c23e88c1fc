//! dial9's recorder without Tokio, writing one uncompressed file from its own thread.
//!
//! A span is one event, written at its end, with the duration, the thread, and any arguments as
//! named, typed fields. Each type of event has a wire slot, which is the encoder's fast path. A
//! run-time name is interned on every call, since dial9's handles last only for that call. It keeps
//! no statistics and no nesting. Idle is a disabled handle.

use std::hint::black_box;
use std::sync::{LazyLock, Mutex};

use dial9::core::{Encodable, ThreadLocalEncoder, clock_monotonic_ns, current_tid};
use dial9::format::{Decoder, InternedString, TraceEvent};
use dial9::{Dial9Handle, DiskBuffer, Recorder};
use opscope_peers::Setup;

// `current_tid` makes a system call.
thread_local!(static THREAD: u32 = current_tid());

#[derive(TraceEvent)]
#[traceevent(wire_slot)]
struct PlainSpan {
    #[traceevent(timestamp)]
    end: u64,
    #[traceevent(role = "span.duration", unit = "ns")]
    duration: u64,
    #[traceevent(role = "thread_id")]
    thread: u32,
}

#[derive(TraceEvent)]
#[traceevent(wire_slot)]
struct OperatorSpan {
    #[traceevent(timestamp)]
    end: u64,
    #[traceevent(role = "span.duration", unit = "ns")]
    duration: u64,
    #[traceevent(role = "thread_id")]
    thread: u32,
    m: u64,
    n: u64,
    k: u64,
    flops: u64,
}

#[derive(TraceEvent)]
#[traceevent(wire_slot)]
struct NamedSpan {
    #[traceevent(timestamp)]
    end: u64,
    #[traceevent(role = "span.duration", unit = "ns")]
    duration: u64,
    #[traceevent(role = "thread_id")]
    thread: u32,
    #[traceevent(role = "span.name")]
    name: InternedString,
    m: u64,
    n: u64,
    k: u64,
    flops: u64,
}

struct WithName(&'static str, OperatorSpan);

impl Encodable for WithName {
    fn encode(&self, encoder: &mut ThreadLocalEncoder<'_>) {
        let name = encoder.intern_string(self.0);
        let OperatorSpan { end, duration, thread, m, n, k, flops } = self.1;
        encoder.encode(&NamedSpan { end, duration, thread, name, m, n, k, flops });
    }
}

/// Times a body that returns `value`, and records what `event` makes of the times.
#[inline(always)]
fn timed<E: Encodable>(
    handle: &Dial9Handle,
    value: u64,
    event: impl FnOnce(PlainSpan) -> E,
) -> u64 {
    if !handle.is_enabled() {
        return black_box(value);
    }
    let start = clock_monotonic_ns();
    let value = black_box(value);
    let end = clock_monotonic_ns();
    let thread = THREAD.with(|thread| *thread);
    handle.record_event(event(PlainSpan { end, duration: end - start, thread }));
    value
}

fn with_arguments(span: PlainSpan, m: u64, n: u64, k: u64) -> OperatorSpan {
    let PlainSpan { end, duration, thread } = span;
    OperatorSpan { end, duration, thread, m, n, k, flops: 2 * m * n * k }
}

#[inline(never)]
fn operator(handle: &Dial9Handle, value: u64) -> u64 {
    timed(handle, value, |span| span)
}

static DISABLED: LazyLock<Dial9Handle> = LazyLock::new(Dial9Handle::disabled);

struct Dial9 {
    handle: Dial9Handle,
    recorder: Mutex<Recorder>,
}

impl opscope_peers::Peer for Dial9 {
    const IDLE_SPAN: Option<fn(u64) -> u64> = Some(|value| operator(&DISABLED, value));

    fn start(setup: &Setup) -> Self {
        let file = DiskBuffer::single_file(setup.folder.join("trace.bin"));
        let recorder = dial9::recorder(file.expect("the folder is writable")).build();
        Self { handle: recorder.handle().clone(), recorder: Mutex::new(recorder) }
    }

    fn span(&self, value: u64) -> u64 {
        operator(&self.handle, value)
    }

    #[inline(never)]
    fn operator(&self, m: u64, n: u64, k: u64) -> u64 {
        timed(&self.handle, m, |span| with_arguments(span, m, n, k))
    }

    #[inline(never)]
    fn named(&self, _: usize, name: &'static String, m: u64, n: u64, k: u64) -> u64 {
        timed(&self.handle, m, |span| WithName(name, with_arguments(span, m, n, k)))
    }

    fn finish(self) {
        drop(self.recorder);
    }

    fn kept(folder: &std::path::Path) -> Option<u64> {
        let trace = std::fs::read(folder.join("trace.0.bin")).expect("the file is sealed");
        let (mut decoder, mut spans) = (Decoder::new(&trace).expect("a trace"), 0);
        decoder
            .for_each_event(|event| spans += u64::from(event.name.ends_with("Span")))
            .expect("the trace is whole");
        Some(spans)
    }
}

fn main() {
    opscope_peers::main::<Dial9>();
}
