//! Stream time from pairs of CUDA events, for where CUPTI is missing.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use cudarc::driver::sys::{CUevent_flags, CUstreamCaptureStatus};
use cudarc::driver::{CudaContext, CudaEvent, CudaStream};
use opscope_format::record::GpuSize;

use super::watch::end_before_the_driver;
use super::{Watch, current, unnoticed};
use crate::catalog::{IdMap, Name, names};
use crate::record::Busy;
use crate::record::gpu_work::{KERNELS, Launch, TimedWork};
use crate::{limits, os};

/// The most pairs of events that may be waiting for the GPU on one stream. More are dropped and counted.
const PENDING: usize = 4096;
/// The most streams that are remembered. Past this number, the idle ones are forgotten.
const STREAMS: usize = 1024;
/// `CU_STREAM_PER_THREAD`, a handle that means a different stream on each thread.
const PER_THREAD: usize = 2;

/// A stream's work is cut at every start and end of a timer, and each piece goes to the innermost
/// timer then running. So nested timers count nothing twice.
struct Stream {
    context: Arc<CudaContext>,
    number: u32,
    running: Vec<(u64, Launch)>,
    last_cut: Option<Arc<CudaEvent>>,
    pending: VecDeque<(Arc<CudaEvent>, Arc<CudaEvent>, Launch)>,
    /// Where the last piece ends in the trace. CUDA events give only durations, so a piece starts at its launch or
    /// here, whichever is later.
    drawn_until: u64,
}

#[derive(Default)]
pub(super) struct Timers {
    /// By context, handle and, for the per-thread stream, thread.
    streams: IdMap<(usize, usize, u32), Stream>,
    streams_seen: u32,
    started: u64,
}

pub(crate) struct Timer {
    watch: Arc<Watch>,
    stream: Arc<CudaStream>,
    id: u64,
}

/// Gives nothing where CUPTI times the kernels, or nothing is being timed.
pub(crate) fn start(stream: &Arc<CudaStream>) -> Option<Timer> {
    let mut busy = Busy::enter()?;
    let watch = current()
        .clone()
        .filter(|watch| watch.options.kernels && !watch.has_cupti.load(Relaxed))?;
    let launch = busy.recorder_of(watch.recording.epoch)?.launch_now()?;
    end_before_the_driver();
    let mut timers = os::lock(&watch.timers);
    timers.started += 1;
    let id = timers.started;
    let state = timers.cut(&watch, stream);
    state.running.push((id, launch));
    drop(timers);
    Some(Timer { watch, stream: Arc::clone(stream), id })
}

impl Drop for Timer {
    fn drop(&mut self) {
        let _busy = Busy::enter();
        if current().as_ref().is_some_and(|watch| Arc::ptr_eq(watch, &self.watch)) {
            let mut timers = os::lock(&self.watch.timers);
            let state = timers.cut(&self.watch, &self.stream);
            state.running.retain(|&(id, _)| id != self.id);
            state.collect(&self.watch);
        }
    }
}

impl Timers {
    fn cut(&mut self, watch: &Watch, stream: &CudaStream) -> &mut Stream {
        // The default streams have one handle in every context.
        let (context, handle) = (stream.context(), stream.cu_stream().addr());
        let thread = if handle == PER_THREAD { os::thread_id() } else { 0 };
        let key = (context.cu_ctx().addr(), handle, thread);
        if self.streams.len() >= STREAMS && !self.streams.contains_key(&key) {
            self.streams.retain(|_, stream| {
                stream.collect(watch);
                !stream.running.is_empty() || !stream.pending.is_empty()
            });
        }
        let state = self.streams.entry(key).or_insert_with(|| {
            let number = self.streams_seen;
            self.streams_seen = number.wrapping_add(1);
            Stream {
                context: Arc::clone(context),
                number,
                running: Vec::new(),
                last_cut: None,
                pending: VecDeque::new(),
                drawn_until: 0,
            }
        });
        unnoticed(context, || state.cut(watch, stream));
        state
    }
}

impl Stream {
    fn cut(&mut self, watch: &Watch, stream: &CudaStream) {
        // An event recorded during a capture would become part of the graph.
        let is_live =
            stream.capture_status() == Ok(CUstreamCaptureStatus::CU_STREAM_CAPTURE_STATUS_NONE);
        let event = is_live
            .then(|| stream.record_event(Some(CUevent_flags::CU_EVENT_DEFAULT)).ok())
            .flatten()
            .map(Arc::new);
        let last = std::mem::replace(&mut self.last_cut, event.clone());
        if let Some(&(_, launch)) = self.running.last().filter(|_| is_live) {
            match last.zip(event).filter(|_| self.pending.len() < PENDING) {
                Some((start, end)) => self.pending.push_back((start, end, launch)),
                None => _ = watch.dropped().fetch_add(1, Relaxed),
            }
        }
    }

    fn collect(&mut self, watch: &Watch) {
        unnoticed(&Arc::clone(&self.context), || self.take_completed(watch));
    }

    fn take_completed(&mut self, watch: &Watch) {
        let mut batch = Vec::new();
        while self.pending.front().is_some_and(|(_, end, _)| end.try_is_complete() != Ok(false))
            && let Some((start, end, launch)) = self.pending.pop_front()
        {
            let Ok(milliseconds) = start.elapsed_ms(&end) else {
                watch.dropped().fetch_add(1, Relaxed);
                continue;
            };
            let start = launch.ns.max(self.drawn_until).max(1);
            self.drawn_until = start + (f64::from(milliseconds) * 1e6).round() as u64;
            batch.push(TimedWork {
                name: names::constant(Name::plain(KERNELS, "(between CUDA events)")),
                device: self.context.ordinal() as u64,
                stream: self.number.into(),
                start,
                end: self.drawn_until,
                size: GpuSize::Unknown,
                launch: Some(launch),
            });
        }
        watch.recording.add_gpu_work(&mut batch);
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        let events = (self.last_cut.take(), std::mem::take(&mut self.pending));
        unnoticed(&self.context, || drop(events));
    }
}

/// Takes in the pairs that have completed, and gives the number that have not.
pub(super) fn collect(watch: &Watch) -> usize {
    let mut timers = os::lock(&watch.timers);
    timers.streams.values_mut().for_each(|stream| stream.collect(watch));
    timers.streams.values().map(|stream| stream.pending.len()).sum()
}

pub(super) fn finish(watch: &Watch) {
    let began = Instant::now();
    while collect(watch) > 0 && began.elapsed() < limits::STALL {
        std::thread::sleep(Duration::from_micros(200));
    }
    watch.dropped().fetch_add(collect(watch) as u64, Relaxed);
    *os::lock(&watch.timers) = Timers::default();
}
