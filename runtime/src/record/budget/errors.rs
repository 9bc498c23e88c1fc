//! Where the errors of estimates are charged, and what a thread does when the pulses come late.

use opscope_format::totals::EstimateTotals;

use super::ThreadBudget;
use super::sampler::Edge;
use crate::record::Recorder;
use crate::record::statistics::{Arena, NodeLines};

/// After time that late pulses may have missed, a thread times every call for this many times as long.
const DISTRUST_FACTOR: u64 = 100;

impl Edge {
    /// Adds to the error of a call on this edge, whose path has these lines.
    pub(super) fn add_error(self, statistics: &Arena, lines: NodeLines, error: EstimateTotals) {
        // The errors of a direct recursion cancel, since what one call gains in self time its caller loses.
        let untimed = EstimateTotals { untimed: error.untimed, ..EstimateTotals::default() };
        statistics
            .add_estimate(lines, if self == Self::DirectRecursion { &untimed } else { &error });
    }
}

impl Recorder {
    /// Takes a reading of the clock that is the start or the end of a span on the stack.
    #[inline(always)]
    pub(in crate::record) fn note_time(&mut self, now: u64) {
        let before = std::mem::replace(&mut self.known_time, now);
        if self.has_untimed_calls {
            self.check_pulses(before, now);
        }
    }

    /// The pulses' thread may have to wait for a core, and may get this thread's only when it sleeps. A slow untimed call
    /// would then never see a pulse. But it always leaves a long gap between two of this thread's readings of the clock.
    #[inline(never)]
    fn check_pulses(&mut self, before: u64, now: u64) {
        self.has_untimed_calls = false;
        let progress = self.progress();
        let Some(ThreadBudget { given, plans, samplers, trusts_pulses_from, .. }) =
            &mut self.budget
        else {
            return;
        };
        let gap = now.saturating_sub(before);
        let late = if gap > given.held_limit { given.pulse.time_overdue(before, now) } else { 0 };
        if late == 0 {
            return;
        }
        let unseen = gap.min(late + given.period);
        *trusts_pulses_from = now.saturating_add(unseen.saturating_mul(DISTRUST_FACTOR));
        for sampler in samplers {
            let Some(plan) = plans.get_mut(sampler.key, 0) else { continue };
            if sampler.has_left_untimed(plan) {
                let error = EstimateTotals { bias: unseen, ..EstimateTotals::default() };
                sampler.edge.add_error(&self.statistics, plan.lines, error);
            }
            sampler.restart(plan, progress);
        }
    }
}
