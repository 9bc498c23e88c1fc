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

mod closing;
mod errors;
mod plan;
pub(crate) mod pulse;
mod sampler;

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use opscope_format::limits::PULSE_NS;
use opscope_format::record::ArgsWriter;
use opscope_format::record::form::MOST_VALUES;

use self::plan::{Charge, Plan};
use self::pulse::{Pulse, STOPPED};
use self::sampler::{Edge, Progress, Sampler};
use super::children::Children;
use super::clock::Clock;
use super::place::Place;
use super::stack::Frame;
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
    /// The most that a call which is timed at random includes, and an untimed one lacks: a reading of the clock, and as much
    /// again for a mispredicted branch.
    timing_bias: u64,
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
            pulse: Pulse::new(rate.ticks(PULSE_NS)),
            affordable: READINGS_FOR_TIMING * reading / share,
            timing_bias: if is_tests_clock { 0 } else { (2.0 * reading) as u64 },
            period: rate.ticks(PULSE_NS),
            seeds: Arc::new(clock.now().into()),
            held_limit: rate.ticks(HELD_LIMIT_NS).min(Charge::MOST_TICKS),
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

/// One thread's part of a budget.
pub(super) struct ThreadBudget {
    given: Budget,
    /// One for each caller and callee. So a path may have several, and the outermost calls of a recursion are not estimated
    /// from the inner ones.
    plans: Children<Plan>,
    samplers: Vec<Sampler>,
    random: Random,
    /// Until this tick, every call is timed.
    trusts_pulses_from: u64,
}

impl ThreadBudget {
    pub(super) fn new(given: &Budget) -> Self {
        let seed = given.seeds.fetch_add(1, Relaxed).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        Self {
            given: given.clone(),
            plans: Children::new(),
            samplers: Vec::new(),
            random: Random(seed),
            trusts_pulses_from: 0,
        }
    }

    /// The sampler of a budgeted frame, and its plan.
    #[inline]
    fn parts(&mut self, charge: Charge) -> Option<(&mut Sampler, &mut Plan, &Budget)> {
        let sampler = self.samplers.get_mut(charge.sampler())?;
        let plan = self.plans.get_mut(sampler.key, 0)?;
        Some((sampler, plan, &self.given))
    }
}

/// A linear congruential generator, with Knuth's constants.
struct Random(u64);

impl Random {
    #[inline]
    fn next(&mut self) -> u32 {
        self.0 =
            self.0.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        (self.0 >> 32) as u32
    }
}

/// Stores more in a frame that is being opened. It is given the recorder's `values`, and the arguments in its `payload`.
pub(super) trait Describe: Fn(&Frame, Token, &[u64; MOST_VALUES], &ArgsWriter) {}

impl<F: Fn(&Frame, Token, &[u64; MOST_VALUES], &ArgsWriter)> Describe for F {}

impl Recorder {
    /// Opens a scope that has a sampler, if this thread has a budget. The fast path's mode must apply.
    #[inline(always)]
    pub(super) fn try_open_budgeted(
        &mut self,
        name: u32,
        describe: impl Describe + Copy,
    ) -> Option<Token> {
        self.try_open_untimed(name, describe).or_else(|| self.try_open_timed(name, describe))
    }

    /// As [`Self::try_open_budgeted`], if the scope is not to be timed.
    #[inline(always)]
    fn try_open_untimed(&mut self, name: u32, describe: impl Describe) -> Option<Token> {
        let budget = self.budget.as_mut()?;
        let pulse = Some(budget.given.pulse.now()).filter(|&pulse| pulse != STOPPED)?;
        let plan = budget.plans.get_mut(self.stack.top().place.key(), name)?;
        let countdown = plan.countdown.checked_sub(1)?;
        // SAFETY: a plan's lines are from this recorder's cache.
        let (node, before) = unsafe { self.statistics.enter_cached(plan.lines) };
        let token = self.stack.push_shallow(
            Place::Timed(node),
            before,
            #[inline(always)]
            |frame, token| {
                describe(frame, token, &self.values, &self.payload.args);
                plan.countdown = countdown;
                frame.call.set(plan.charge.0);
                self.has_untimed_calls = true;
                pulse.max(self.known_time)
            },
        );
        Some(token?.budgeted(false))
    }

    #[inline(never)]
    fn try_open_timed(&mut self, name: u32, describe: impl Describe) -> Option<Token> {
        let (clock, budget) = (self.clock(), self.budget.as_mut()?);
        let plan = budget.plans.get_mut(self.stack.top().place.key(), name)?;
        let is_ordinary = plan.ordinary_calls > 0;
        let word = if is_ordinary {
            plan.ordinary_calls -= 1;
            0
        } else {
            budget.samplers.get_mut(plan.charge.sampler())?.begin_timed(plan, budget.random.next());
            plan.charge.for_timed_call().0
        };
        // SAFETY: a plan's lines are from this recorder's cache.
        let (node, before) = unsafe { self.statistics.enter(plan.lines) };
        let token = self.stack.push_shallow(
            Place::Timed(node),
            before,
            #[inline(always)]
            |frame, token| {
                describe(frame, token, &self.values, &self.payload.args);
                frame.call.set(word);
                clock.now()
            },
        )?;
        self.note_time(self.stack.top().start.get());
        Some(if is_ordinary { token.with_other_clock() } else { token.budgeted(true) })
    }

    /// Gives the scopes of `name` under the top frame a sampler, if the fast path can open them.
    pub(super) fn add_sampler(&mut self, name: NameId) {
        let (key, progress) = (self.stack.top().place.key(), self.progress());
        if let Some(budget) = self.budget.as_mut()
            && let Some(lines) = self.children.get(key, name.0)
            && budget.plans.get(key, name.0).is_none()
            && budget.samplers.len() < limits::PATHS
            && !crate::os::interrupts_allocator()
        {
            let mut open = self.stack.above(0).iter().filter_map(|frame| frame.place().node());
            let row_at = self.statistics.node_of(lines).row_at;
            let edge = if self.stack.top().place().node().is_some_and(|node| node.lines() == lines)
            {
                Edge::DirectRecursion
            } else if open.any(|node| node.row_at == row_at) {
                Edge::OtherRecursion
            } else {
                Edge::Outermost
            };
            let charge = Charge::new(budget.samplers.len(), 0, 0);
            let sampler = Sampler::new(charge.sampler(), key | u64::from(name.0), edge, progress);
            budget.samplers.push(sampler);
            budget.plans.insert(
                key,
                name.0,
                Plan { lines, charge, countdown: 0, ordinary_calls: 0 },
            );
        }
    }

    #[inline]
    fn progress(&self) -> Progress {
        let time = self.known_time;
        let trusts_pulses = self.budget.as_ref().is_some_and(|it| time >= it.trusts_pulses_from);
        Progress { time, frames: self.stack.frames_opened(), trusts_pulses }
    }
}
