//! Work that belongs to a path now, and gets its times later.

use std::fmt;
use std::ops::Range;
#[cfg(recording)]
use std::sync::{
    Arc,
    atomic::{AtomicU64, Ordering::Relaxed},
};

#[cfg(recording)]
use opscope_format::record::{GpuSize, GpuWork};

use super::Gpu;
#[cfg(recording)]
use crate::{
    catalog::NameId,
    os,
    record::gpu_work::{KERNELS, Launch, TimedWork, name_of_work},
    record::{Busy, Recording, mode::Mode},
};

/// One of a [`Gpu`]'s queues. Its clones are the same queue.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Queue {
    #[cfg(recording)]
    gpu: Gpu,
    #[cfg(recording)]
    number: u32,
    /// The end of the work that was reported last, in ticks. It follows a clock that has been reset.
    #[cfg(recording)]
    last_end: Arc<AtomicU64>,
}

/// Work whose times are still to come. If it is dropped without them, it is counted as lost.
#[must_use = "it has a time only once it is given to `Queue::report`"]
#[non_exhaustive]
pub struct Work {
    #[cfg(recording)]
    recording: Arc<Recording>,
    #[cfg(recording)]
    name: NameId,
    #[cfg(recording)]
    launch: Launch,
    /// It cannot start before this tick, by which earlier work was known to have ended.
    #[cfg(recording)]
    earliest_tick: u64,
    /// What the report will say if it is dropped now. None once it has been counted.
    #[cfg(recording)]
    reason: Option<&'static str>,
}

impl Queue {
    pub(super) fn new(gpu: &Gpu, number: u32) -> Self {
        if_recording!(Self { gpu: gpu.clone(), number, last_end: Arc::default() }, Self {})
    }

    /// Begins work that is charged to the current path, under a kernel's name. It gives nothing unless a recording is
    /// timing, and the work then needs no timestamps.
    #[inline]
    pub fn begin(&self, name: &str) -> Option<Work> {
        if_recording!(crate::is_recording().then(|| self.begin_in_recording(name))?, None)
    }

    #[cfg(recording)]
    fn begin_in_recording(&self, name: &str) -> Option<Work> {
        let mut busy = Busy::enter()?;
        let recorder = busy.recorder().filter(|it| it.recording().gpu.takes_work.load(Relaxed))?;
        if recorder.has_trace() {
            recorder.identify_innermost_scope();
        }
        let launch = recorder.launch_now()?;
        let recording = Arc::clone(recorder.recording());
        recording.gpu.pending.fetch_add(1, Relaxed);
        let name = if name.is_empty() { "(unnamed kernel)" } else { name };
        Some(Work {
            recording,
            name: name_of_work(KERNELS, name).unwrap_or_else(|overflow| overflow),
            launch,
            earliest_tick: self.last_end.load(Relaxed),
            reason: Some("it was never submitted"),
        })
    }

    /// Gives work its start and its end, in the device's ticks. Call it soon after the work has ended, with all that ended
    /// together.
    ///
    /// Stamps that are zero, that run backwards or that are longer than the host has waited are counted as invalid.
    #[inline]
    pub fn report(&self, ended: impl IntoIterator<Item = (Work, Range<u64>)>) {
        if_recording!(self.report_all(Vec::from_iter(ended)));
    }

    #[cfg(recording)]
    fn report_all(&self, mut ended: Vec<(Work, Range<u64>)>) {
        let _busy = Busy::enter();
        ended.retain_mut(|(work, _)| work.settle().is_some());
        let Some(recording) = ended.first().map(|(work, _)| Arc::clone(&work.recording)) else {
            return;
        };
        let now = recording.clock.ns();
        let mut clock = os::lock(&self.gpu.clock);
        let all = ended.len();
        ended.retain(|(work, ticks)| clock.is_possible(ticks, &(work.launch.ns..now)));
        if let Some(last_end) = ended.iter().map(|(_, ticks)| ticks.end).max() {
            self.last_end.store(last_end, Relaxed);
        }
        ended.retain(|(work, ticks)| ticks.start >= work.earliest_tick);
        let invalid = (all - ended.len()) as u64;
        recording.warning_counts.invalid_gpu_records.fetch_add(invalid, Relaxed);
        // The clock meets all the bounds first, so that the work keeps its spacing.
        for (work, ticks) in &ended {
            clock.fit(recording.epoch, ticks, &(work.launch.ns..now));
        }
        let mut batch = Vec::from_iter(ended.iter().map(|(work, ticks)| {
            let start = clock.fit(recording.epoch, ticks, &(work.launch.ns..now));
            TimedWork {
                name: work.name,
                device: GpuWork::FIRST_OTHER_DEVICE + u64::from(self.gpu.number),
                stream: self.number.into(),
                start,
                end: start + clock.duration_ns(ticks),
                size: GpuSize::Unknown,
                launch: Some(work.launch),
            }
        }));
        drop(clock);
        recording.add_gpu_work(&mut batch);
    }
}

impl Work {
    /// Call this just before the work is given to the device, if that is later than [`Queue::begin`]. The arrow in the
    /// trace then starts here, and the work stays charged to the path under which it began.
    #[inline]
    pub fn submit(&mut self) {
        #[cfg(recording)]
        {
            self.reason = Some("its times never came back, as when a device is lost");
            let mut busy = Busy::enter();
            if let Some(recorder) =
                busy.as_mut().and_then(|it| it.recorder_of(self.recording.epoch))
            {
                self.launch = recorder.launch_again(self.launch);
            }
        }
    }

    /// Counts it as lost. The report says "GPU work has no time in 3 cases, because", and then the reason.
    #[inline]
    pub fn lose(mut self, reason: &'static str) {
        if_recording!(self.reason = Some(reason));
    }

    /// Takes it out of its recording's pending work, once. It gives nothing if that recording has ended, since the finish
    /// counts all that is pending, or if this is a forked child, which must not touch its parent's.
    #[cfg(recording)]
    fn settle(&mut self) -> Option<&'static str> {
        let is_running = Mode::now().epoch() == Some(self.recording.epoch);
        let reason = self.reason.take().filter(|_| is_running)?;
        let pending = &self.recording.gpu.pending;
        pending.fetch_update(Relaxed, Relaxed, |count| count.checked_sub(1)).ok().map(|_| reason)
    }
}

impl Drop for Work {
    #[inline]
    fn drop(&mut self) {
        #[cfg(recording)]
        if let Some(reason) = self.settle() {
            let _busy = Busy::enter();
            self.recording.lose_gpu_work(1, reason);
        }
    }
}

impl fmt::Debug for Work {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Work").finish_non_exhaustive()
    }
}
