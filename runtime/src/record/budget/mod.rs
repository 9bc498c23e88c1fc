//! Recording under a budget for overhead: every call is counted, but short ones are timed only at random.
//!
//! An untimed call has a frame like any other, so its path, its work and all that it owns stay exact. It is charged an
//! estimate in place of a measured duration, and the estimate has two parts:
//!
//! - Time up to `held_limit` comes from the last timed call. `sampler` chooses those.
//! - Time past that comes from `pulse`. A call that is longer than the pulses' period always sees one, and is then
//!   measured from the last time that its thread knew before it. A shorter call sees one with a chance that is in
//!   proportion to its length, and then stands for a whole period.
//!
//! Without the second part, one preempted call would be counted a hundred times, and a rare slow call not at all.
#![allow(unsafe_code)]

pub(crate) mod pulse;
mod sampler;

use std::ops::RangeInclusive;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use opscope_format::limits::PULSE_NS;
use opscope_format::record::ArgsWriter;
use opscope_format::totals::EstimateTotals;

use self::pulse::{Pulse, STOPPED};
use self::sampler::{Progress, Sampler};
use super::children::Children;
use super::clock::Clock;
use super::event::Event;
use super::place::Place;
use super::stack::{Frame, Timing};
use super::statistics::NodeLines;
use super::{Busy, Recorder, Token};
use crate::catalog::NameId;
use crate::limits;

/// The longest that an untimed call is taken to be without a pulse to show it. It is well above the time for which the
/// pulses' own thread can preempt a call.
const HELD_LIMIT_NS: u64 = 100_000;

/// Timing a call at random reads the clock twice. Its mispredicted branches and its bookkeeping cost two more readings.
const READINGS_FOR_TIMING: f64 = 4.0;

/// A recording's budget. Its times are in ticks.
#[derive(Clone)]
pub(crate) struct Budget {
    pub(crate) pulse: Arc<Pulse>,
    /// The shortest call that can be timed every time within the budget.
    affordable: f64,
    /// One reading of the clock. A timed call includes about that much that an untimed one lacks.
    reading: u64,
    period: u64,
    held_limit: u64,
    /// Each thread takes the next of these as the seed of its random numbers.
    seeds: Arc<AtomicU64>,
}

impl Budget {
    /// `share` is the part of a call's time that timing may add to it. A test's clock stands still while it is read, so
    /// its readings get a usual cost, and add no error.
    pub(crate) fn new(share: f64, clock: Clock, is_tests_clock: bool) -> Self {
        let rate = clock.rough_rate();
        let reading = if is_tests_clock { 10.0 } else { super::overhead::reading_ticks(clock) };
        Self {
            pulse: Arc::default(),
            affordable: READINGS_FOR_TIMING * reading / share,
            reading: if is_tests_clock { 0 } else { reading.round() as u64 },
            period: rate.ticks(PULSE_NS),
            seeds: Arc::new(clock.now().into()),
            held_limit: rate.ticks(HELD_LIMIT_NS),
        }
    }
}

/// For tests on an injected clock, which have no thread for it: makes a pulse in this thread's recording.
pub fn make_pulse() {
    if let Some(recorder) = Busy::enter().as_mut().and_then(Busy::recorder)
        && let Some(budget) = &recorder.budget
    {
        budget.given.pulse.beat(recorder.clock().now());
    }
}

/// No pulse has this time.
const TIMED: u64 = u64::MAX;

/// What a frame whose token has the `BUDGETED` flag keeps until it closes.
#[derive(Clone, Copy, Default)]
struct OpenCall {
    /// The frame that it was stored for. If that has closed, it is left over.
    frame: Option<Token>,
    /// The last pulse before the call began, or [`TIMED`].
    pulse: u64,
    /// An index into the thread's samplers.
    sampler: u32,
}

/// One thread's part of a budget.
pub(super) struct ThreadBudget {
    given: Budget,
    /// One more than the index of each caller and callee's sampler. A path may have several, so that the outermost calls
    /// of a recursion are not estimated from the inner ones.
    places: Children<u32>,
    samplers: Vec<Sampler>,
    /// By depth. The fast path goes no deeper than a byte can count.
    open: [OpenCall; 256],
    random: u64,
}

const _: () = assert!(limits::PLAIN_DEPTH < 256);

impl ThreadBudget {
    pub(super) fn new(given: &Budget) -> Box<Self> {
        let seed = given.seeds.fetch_add(1, Relaxed).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        let (given, places, open) = (given.clone(), Children::new(), [OpenCall::default(); 256]);
        Box::new(Self { given, places, samplers: Vec::new(), open, random: seed })
    }

    /// The high half of a linear congruential generator, with Knuth's constants.
    #[inline]
    fn random(&mut self) -> u32 {
        self.random = self
            .random
            .wrapping_mul(6_364_136_223_846_793_005)
            .wrapping_add(1_442_695_040_888_963_407);
        (self.random >> 32) as u32
    }
}

impl Recorder {
    /// Opens a scope that has a sampler, if this thread has a budget. The fast path's mode must apply. `describe` may store
    /// more in the frame, and is given the arguments in `self.payload`.
    #[inline(always)]
    pub(super) fn try_open_budgeted(
        &mut self,
        name: u32,
        describe: impl FnOnce(&Frame, Token, &ArgsWriter),
    ) -> Option<Token> {
        let (clock, budget) = (self.clock(), self.budget.as_deref_mut()?);
        let index = budget.places.get(self.stack.top().place.key(), name)? - 1;
        let sampler = budget.samplers.get_mut(index as usize)?;
        let open = &mut budget.open[(self.stack.depth() + 1) % 256];
        let (pulse, known_time) = (budget.given.pulse.now(), &mut self.known_time);
        // SAFETY: a sampler's lines are from this recorder's cache.
        let (node, before) = unsafe { self.statistics.enter(sampler.lines) };
        let token = self.stack.push_shallow(Place::Timed(node), before, |frame, token| {
            describe(frame, token, &self.payload.args);
            if sampler.countdown > 0 && pulse != STOPPED {
                sampler.countdown -= 1;
                *open = OpenCall { frame: Some(token), pulse, sampler: index };
                return pulse.max(*known_time);
            }
            crate::backports::cold_path();
            *open = OpenCall { frame: Some(token), pulse: TIMED, sampler: index };
            *known_time = clock.now();
            *known_time
        });
        Some(token?.budgeted())
    }

    /// Gives the scopes of `name` under the top frame a sampler, if the fast path can open them.
    pub(super) fn add_sampler(&mut self, name: NameId) {
        let (key, progress) = (self.stack.top().place.key(), self.progress());
        if let Some(budget) = self.budget.as_deref_mut()
            && let Some(lines) = self.children.get(key, name.0)
            && budget.places.get(key, name.0).is_none()
            && budget.samplers.len() < limits::PATHS
            && !crate::os::interrupts_allocator()
        {
            budget.samplers.push(Sampler::new(lines, progress));
            budget.places.insert(key, name.0, budget.samplers.len() as u32);
        }
    }

    #[inline]
    fn progress(&self) -> Progress {
        Progress { time: self.known_time, frames: self.stack.frames_opened() }
    }

    /// Closes a frame whose token has the `BUDGETED` flag.
    #[inline(always)]
    pub(super) fn close_budgeted(&mut self, token: Token) {
        if let Some(budget) = self.budget.as_deref()
            && self.stack.top().is(token.of_frame())
        {
            let call = &budget.open[self.stack.depth() % 256];
            match budget.samplers.get(call.sampler as usize) {
                Some(sampler) if call.pulse == budget.given.pulse.now() => {
                    self.close_untimed_call(token, sampler.held, sampler.bucket_at);
                }
                _ => self.close_on_clock(token),
            }
        } else {
            crate::backports::cold_path();
            self.close_in_general(token, None);
        }
    }

    #[inline(always)]
    fn close_untimed_call(&mut self, token: Token, duration: u64, bucket_at: u32) {
        let frame = self.stack.top();
        let (lines, inner) = (frame.place.lines(), self.stack.inner_time(frame));
        let timing = Timing { duration, own: duration.saturating_sub(inner) };
        // SAFETY: the frame and the sampler are this recorder's, and a sampler with no bucket leaves no call untimed.
        unsafe { self.statistics.close_untimed(lines, bucket_at, frame.before(), timing) };
        if token.has_work() {
            self.statistics.add_short_work(lines, frame.work());
        }
        self.stack.pop(timing.own);
        if inner > duration {
            self.take_back(lines, inner - duration);
        }
    }

    /// The estimates inside a call that has closed add up to `ticks` more than the call. Leaving that unpaid would bias
    /// its self time upwards, so it is taken from the self time of the path's other calls.
    #[cold]
    pub(super) fn take_back(&mut self, lines: NodeLines, ticks: u64) {
        self.stack.cover(ticks.wrapping_neg());
        self.statistics.take_back_self_time(lines, ticks);
    }

    /// Closes the top frame, which is timed or has seen a pulse.
    #[inline(never)]
    fn close_on_clock(&mut self, token: Token) {
        let end = self.read_clock();
        let (progress, frame) = (self.progress(), self.stack.top());
        let Some(budget) = self.budget.as_deref_mut() else { return };
        let call = budget.open[self.stack.depth() % 256];
        if call.pulse != TIMED {
            return self.close_after_pulse(token, call, end);
        }
        let (node, duration) = (frame.place.timed(), end.saturating_sub(frame.start.get()));
        self.close_measured(token, duration);
        let Some(budget) = self.budget.as_deref_mut() else { return };
        let (random, bucket_at) =
            (budget.random(), self.statistics.bucket_at(node.row_at, duration));
        let sampler = &mut budget.samplers[call.sampler as usize];
        let error = sampler.add_timed(&budget.given, (duration, bucket_at), progress, random);
        self.statistics.add_estimate(node.lines(), &error);
        if sampler.countdown > 0 {
            budget.given.pulse.ask_for_more();
        }
    }

    /// Charges the top frame a duration that the trace may show.
    #[inline]
    fn close_measured(&mut self, token: Token, duration: u64) {
        let frame = self.stack.top();
        let (node, start) = (frame.place.timed(), frame.start.get());
        let inner = self.stack.inner_time(frame);
        let timing = Timing { duration, own: duration.saturating_sub(inner) };
        if self.try_count_top(timing).is_none() {
            self.statistics.add_time(node, frame.before(), duration, timing.own);
            self.count(node, duration);
        }
        if token.has_work() {
            self.statistics.add_short_work(node.lines(), self.stack.top().work());
        }
        if duration >= self.statistics.min_ticks().get() && self.follow_beginning_of_trace() {
            if token.has_work() {
                self.draw_with_work(duration);
            } else {
                self.emit(&Event::span(node.path.0, start, start + duration));
            }
        }
        self.stack.pop(timing.own);
        if inner > duration {
            self.take_back(node.lines(), inner - duration);
        }
    }

    /// Closes the top frame, which is untimed and has seen a pulse.
    #[cold]
    fn close_after_pulse(&mut self, token: Token, call: OpenCall, end: u64) {
        let (progress, frame) = (self.progress(), self.stack.top());
        let Some(ThreadBudget { given, samplers, .. }) = self.budget.as_deref_mut() else { return };
        let (sampler, lines) = (&mut samplers[call.sampler as usize], frame.place.lines());
        let (held, bucket_at, mut error) =
            (sampler.held, sampler.bucket_at, EstimateTotals::default());
        let next_pulse = given.pulse.after(call.pulse, given.period);
        let (period, certain) = (next_pulse - call.pulse, end.saturating_sub(next_pulse));
        if certain <= given.held_limit {
            error.variance = sampler.allow_for(certain);
            self.statistics.add_estimate(lines, &error);
            return self.close_untimed_call(token, held, bucket_at);
        }
        // The call began between the frame's start and the next pulse. Only a busy thread leaves calls untimed, and it reads
        // the clock often, so the former is nearly always the closer one. It also encloses any spans inside the call.
        let duration = end.saturating_sub(frame.start.get());
        if duration > period + given.held_limit {
            sampler.add_slow(given, duration, progress);
            (error.untimed, error.bias) = (1, next_pulse.saturating_sub(frame.start.get()));
            self.statistics.add_estimate(lines, &error);
            self.close_measured(token, duration);
        } else {
            let calls = period as f64 / duration.max(1) as f64;
            error.variance = (period as f64).powi(2) + sampler.variance_of_held_part(given, calls);
            sampler.add_slow(given, period, progress);
            self.statistics.add_estimate(lines, &error);
            self.close_untimed_call(token, held + period, bucket_at);
        }
    }

    /// Hands the frames at these depths to the general path, which times an untimed one from its earliest possible start.
    /// Their paths are then timed in full for a round, so a path that often comes here stays exact.
    #[inline]
    pub(super) fn leave_budget(&mut self, depths: RangeInclusive<usize>) {
        if self.budget.is_some() {
            self.time_in_general(depths);
        }
    }

    fn time_in_general(&mut self, depths: RangeInclusive<usize>) {
        let (clock, progress) = (self.clock(), self.progress());
        let Some(ThreadBudget { given, samplers, open, .. }) = self.budget.as_deref_mut() else {
            return;
        };
        let (frames, calls) =
            (&self.stack.frames()[depths.clone()], open.iter_mut().skip(*depths.start()));
        for (frame, call) in frames.iter().zip(calls) {
            if call.frame.take().is_none_or(|token| !frame.is(token)) {
                continue;
            }
            frame.leave_fast_path();
            samplers[call.sampler as usize].restart(progress);
            if call.pulse != TIMED {
                let latest_start = given.pulse.after(call.pulse, given.period).min(clock.now());
                let bias = latest_start.saturating_sub(frame.start.get());
                let error = EstimateTotals { untimed: 1, bias, ..EstimateTotals::default() };
                self.statistics.add_estimate(frame.place.lines(), &error);
            }
        }
    }
}
