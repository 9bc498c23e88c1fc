//! Chooses which calls of one caller and callee are timed, and what the others are taken to have lasted.
//!
//! A call that is not timed is charged the duration of the last one that was. The number of such calls is random and does
//! not depend on that duration, so the sum is unbiased, and a periodic load cannot lock on to a phase.

use opscope_format::totals::EstimateTotals;

use super::Budget;
use super::plan::{Charge, Plan};

/// A round ends after this many timed calls at the latest. The first round times every call, so rare calls are exact.
const TIMED_IN_ROUND: u32 = 256;
/// Where all calls are to be timed, this many pass before the next round looks at them again.
const ORDINARY_CALLS: u32 = 4096;
/// A round that leaves calls untimed also ends after this time, so that a thread which has turned idle times them all again.
const PULSES_IN_ROUND: u64 = 1000;
/// Past this, timing costs far less than counting does, and fewer timed calls would only add error.
const MOST_ONE_IN: f64 = 256.0;
/// A path is left exact while timing all its calls takes less than this part of the budget.
const NEGLIGIBLE_PART: f64 = 0.001;

/// What a thread has done so far: the clock's tick, and the number of frames that it has opened.
#[derive(Clone, Copy, Default)]
pub(super) struct Progress {
    pub(super) time: u64,
    pub(super) frames: u64,
    /// False for a while after the pulses have come late.
    pub(super) trusts_pulses: bool,
}

/// How a caller and callee stand to the calls around them.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Edge {
    Outermost,
    /// The caller has the same path.
    DirectRecursion,
    /// It runs inside another call of its row, with others between them. Each self time would then be a small difference of
    /// large estimates, so every call is timed.
    OtherRecursion,
}

/// A run of calls with one rate of timing. It gives the rate for the next.
#[derive(Default)]
struct Round {
    began: Progress,
    timed: u32,
    calls: u64,
    ticks: u64,
}

pub(super) struct Sampler {
    /// The key of its plan.
    pub(super) key: u64,
    pub(super) edge: Edge,
    /// The plan's countdown when the sampler last saw it.
    gap: u32,
    one_in: u32,
    /// The most ticks that one timed call is known to be able to stand for.
    largest_step: u64,
    round: Round,
    /// In a direct recursion, the last few timed calls. The oldest is first.
    recent: [Charge; 8],
}

impl Sampler {
    pub(super) fn new(index: usize, key: u64, edge: Edge, now: Progress) -> Self {
        Self {
            key,
            edge,
            gap: 0,
            one_in: 1,
            largest_step: 0,
            recent: [Charge::new(index, 0, 0); 8],
            round: Round { began: now, ..Round::default() },
        }
    }

    /// Times every call for a while.
    pub(super) fn restart(&mut self, plan: &mut Plan, now: Progress) {
        *self = Self::new(plan.charge.sampler(), self.key, self.edge, now);
        (plan.countdown, plan.ordinary_calls) = (0, ORDINARY_CALLS);
    }

    /// Whether there has been an untimed call since the last timed one.
    pub(super) fn has_left_untimed(&self, plan: &Plan) -> bool {
        self.gap != plan.countdown
    }

    /// Takes a timed call, and returns what it adds to the path's error. `random` is any 32 random bits.
    #[inline]
    pub(super) fn add_timed(
        &mut self,
        plan: &mut Plan,
        budget: &Budget,
        (duration, bucket_at): (u64, Option<u32>),
        now: Progress,
        random: u32,
    ) -> EstimateTotals {
        let untimed = self.end_gap(plan);
        // Pulses measure the calls that are longer than their period, and estimate what others take past `held_limit`.
        // Such time must not be counted here as well.
        let is_long = duration > budget.period + budget.held_limit;
        let held = if is_long { plan.charge.ticks() } else { duration.min(budget.held_limit) };
        // The square of a difference of two draws has twice their variance as its mean. That allows for the gaps' spread.
        let step = held.abs_diff(plan.charge.ticks()) as f64;
        let variance = step * step * f64::from(self.one_in * (self.one_in - 1));
        // The round ends before this call is added, so that its duration does not choose its own weight.
        let was_one_in = self.one_in;
        self.end_round_if_due(plan, budget, now);
        // At a change of rate, this call was chosen at one rate and stands for calls at another.
        let bias =
            untimed * budget.timing_bias + u64::from(was_one_in.abs_diff(self.one_in)) * held;
        self.round.timed += 1;
        self.round.calls += 1;
        self.round.ticks = self.round.ticks.saturating_add(duration);
        let bucket_at = bucket_at.filter(|&at| !is_long && at <= Charge::LAST_BUCKET);
        let bucket_at = bucket_at.unwrap_or(plan.charge.bucket_at());
        let charge = Charge::new(plan.charge.sampler(), held, bucket_at);
        if self.edge == Edge::DirectRecursion {
            self.recent.rotate_left(1);
            self.recent[7] = charge;
        } else {
            self.begin_gap(plan, charge, random);
        }
        EstimateTotals { variance, bias, ..EstimateTotals::default() }
    }

    fn begin_gap(&mut self, plan: &mut Plan, charge: Charge, random: u32) {
        // A charge with no bucket could not be counted.
        let choices = if charge.bucket_at() == 0 { 0 } else { 2 * self.one_in - 1 };
        self.gap = ((u64::from(random) * u64::from(choices)) >> 32) as u32;
        (plan.charge, plan.countdown) = (charge, self.gap);
    }

    /// Takes the start of a timed call. In a recursion the next calls begin before it ends, so their gap begins now. Its
    /// longest calls end last, so the last timed call would be a biased choice, and one of the last few is taken.
    pub(super) fn begin_timed(&mut self, plan: &mut Plan, random: u32) {
        if self.edge == Edge::DirectRecursion && self.one_in > 1 {
            self.end_gap(plan);
            self.begin_gap(plan, self.recent[(random >> 8) as usize % self.recent.len()], random);
        }
    }

    /// Adds the untimed calls since the last timed one to the round, and returns their number.
    #[inline]
    fn end_gap(&mut self, plan: &Plan) -> u64 {
        let untimed = u64::from(self.gap - plan.countdown);
        self.gap = plan.countdown;
        self.round.calls += untimed;
        self.round.ticks = self.round.ticks.saturating_add(untimed * plan.charge.ticks());
        untimed
    }

    /// Takes an untimed call that was seen to last at least `ticks`, though not past `held_limit`. The timed calls may have
    /// missed all such calls. Returns the variance that allows for that.
    pub(super) fn allow_for(&mut self, ticks: u64) -> f64 {
        let (old, new) = (self.largest_step, ticks * u64::from(self.one_in - 1));
        self.largest_step = old.max(new);
        (self.largest_step as f64).powi(2) - (old as f64).powi(2)
    }

    /// The variance that timed calls of `held_limit` would add, if they stood for `calls` calls.
    pub(super) fn variance_of_held_part(&self, budget: &Budget, calls: f64) -> f64 {
        2.0 * calls * f64::from(self.one_in - 1) * (budget.held_limit as f64).powi(2)
    }

    /// Takes the time that pulses have shown an untimed call to have lasted. If the path has turned slow, its next call is timed.
    pub(super) fn add_slow(&mut self, plan: &mut Plan, budget: &Budget, ticks: u64, now: Progress) {
        self.end_gap(plan);
        self.round.ticks = self.round.ticks.saturating_add(ticks);
        self.end_round_if_due(plan, budget, now);
        if self.one_in == 1 {
            (self.gap, plan.countdown) = (0, 0);
        }
    }

    #[inline]
    fn end_round_if_due(&mut self, plan: &mut Plan, budget: &Budget, now: Progress) {
        // A round of the expected length takes half of this time, so a longer one shows that the calls have become slower.
        // In a recursion it shows only that some outer calls have ended.
        let is_slower = self.edge == Edge::Outermost
            && self.round.ticks as f64 > f64::from(2 * TIMED_IN_ROUND) * budget.affordable;
        let is_old =
            now.time.saturating_sub(self.round.began.time) > PULSES_IN_ROUND * budget.period;
        if self.round.timed >= TIMED_IN_ROUND || self.one_in > 1 && (is_slower || is_old) {
            self.end_round(budget, now);
            plan.ordinary_calls = if self.one_in == 1 { ORDINARY_CALLS } else { 0 };
        }
    }

    #[cold]
    fn end_round(&mut self, budget: &Budget, now: Progress) {
        let Round { began, calls, ticks, .. } = self.round;
        let elapsed = now.time.saturating_sub(began.time) as f64;
        let (frames, affordable_calls) =
            (now.frames.wrapping_sub(began.frames) as f64, elapsed / budget.affordable);
        let is_needed =
            frames > affordable_calls && calls as f64 > NEGLIGIBLE_PART * affordable_calls;
        let mean = ticks.max(1) as f64 / calls.max(1) as f64;
        // Each level of a recursion would spend the budget of the same time again, so it gets only an average call's.
        let time_for_each =
            if self.edge == Edge::Outermost { mean } else { mean.min(elapsed / frames) };
        let is_short = time_for_each < budget.held_limit as f64 / 2.0;
        let one_in = (budget.affordable / time_for_each).ceil().clamp(1.0, MOST_ONE_IN);
        self.one_in =
            if is_needed && is_short && now.trusts_pulses && self.edge != Edge::OtherRecursion {
                one_in as u32
            } else {
                1
            };
        self.round = Round { began: now, ..Round::default() };
    }
}
