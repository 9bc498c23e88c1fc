//! Closes the frames that were opened under a budget.
#![allow(unsafe_code)]

use std::ops::RangeInclusive;

use opscope_format::totals::EstimateTotals;

use super::plan::Charge;
use crate::record::event::Event;
use crate::record::stack::Timing;
use crate::record::statistics::NodeLines;
use crate::record::{Recorder, Token};

impl Recorder {
    /// Closes the top frame if `token` is its own, it has seen no pulse, and the estimates inside it fit in it. The token
    /// must be budgeted and untimed.
    #[inline(always)]
    pub(in crate::record) fn try_close_untimed(
        &mut self,
        token: Token,
        has_work: bool,
    ) -> Option<()> {
        let (budget, frame) = (self.budget.as_ref()?, self.stack.top());
        (frame.is_flagged(token) && budget.given.pulse.now() <= frame.start.get()).then_some(())?;
        let duration = Charge(frame.call.get()).ticks();
        let own = duration.checked_sub(self.stack.inner_time(frame))?;
        self.charge_untimed(has_work, Timing { duration, own });
        Some(())
    }

    /// Counts the top frame, which must be budgeted and untimed, and pops it.
    #[inline(always)]
    fn charge_untimed(&mut self, has_work: bool, timing: Timing) {
        let frame = self.stack.top();
        let (lines, bucket_at) = (frame.place.lines(), Charge(frame.call.get()).bucket_at());
        // SAFETY: the frame is this recorder's, and a plan with no bucket leaves no call untimed.
        unsafe {
            self.statistics.close_untimed(lines, bucket_at, || frame.before(), timing);
            if has_work {
                self.statistics.add_work_unchecked(lines, frame.work());
            }
        }
        self.stack.pop(timing.own);
    }

    /// Closes any frame whose token is budgeted.
    pub(in crate::record) fn close_budgeted(&mut self, token: Token) {
        // The clock is read first, since all that a timed call includes is multiplied.
        let end = token.is_timed().then(|| self.read_clock());
        let frame = self.stack.top();
        let Some(budget) = self.budget.as_ref().filter(|_| frame.is_flagged(token)) else {
            return self.close_in_general(token, end);
        };
        let charge = Charge(frame.call.get());
        if let Some(end) = end {
            self.close_timed(token, charge, end);
        } else if budget.given.pulse.now() > frame.start.get() {
            self.close_after_pulse(token, charge);
        } else {
            self.close_estimated(token, charge.ticks());
        }
    }

    /// Closes the top frame, which is untimed, as if it had lasted for `duration`.
    fn close_estimated(&mut self, token: Token, duration: u64) {
        let frame = self.stack.top();
        let (lines, inner) = (frame.place.lines(), self.stack.inner_time(frame));
        self.charge_untimed(
            token.has_work(),
            Timing { duration, own: duration.saturating_sub(inner) },
        );
        if inner > duration {
            self.take_back(lines, inner - duration);
        }
    }

    /// The estimates inside a call that has closed add up to `ticks` more than the call. Leaving that unpaid would bias
    /// its self time upwards, so it is taken from the self time of the path's other calls.
    pub(in crate::record) fn take_back(&mut self, lines: NodeLines, ticks: u64) {
        self.stack.cover(ticks.wrapping_neg());
        self.statistics.take_back_self_time(lines, ticks);
    }

    #[inline(never)]
    fn close_timed(&mut self, token: Token, charge: Charge, end: u64) {
        let (progress, frame) = (self.progress(), self.stack.top());
        let (node, duration) = (frame.place.timed(), end.saturating_sub(frame.start.get()));
        self.close_measured(token, duration);
        let Some(budget) = self.budget.as_mut() else { return };
        let (random, bucket_at) =
            (budget.random.next(), self.statistics.bucket_at(node.row_at, duration));
        let Some((sampler, plan, given)) = budget.parts(charge) else { return };
        let error = sampler.add_timed(plan, given, (duration, bucket_at), progress, random);
        sampler.edge.add_error(&self.statistics, node.lines(), error);
        if plan.countdown > 0 {
            given.pulse.ask_for_more();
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
    fn close_after_pulse(&mut self, token: Token, charge: Charge) {
        let end = self.read_clock();
        let (progress, frame) = (self.progress(), self.stack.top());
        let (start, lines) = (frame.start.get(), frame.place.lines());
        let Some((sampler, plan, given)) = self.budget.as_mut().and_then(|it| it.parts(charge))
        else {
            return self.close_estimated(token, charge.ticks());
        };
        let (last_pulse, next_pulse) = given.pulse.around(start, given.period);
        let period = next_pulse - last_pulse;
        // The call began between the frame's start and the next pulse. Only a busy thread leaves calls untimed, and it reads
        // the clock often, so the former is nearly always the closer one. It also encloses any spans inside the call.
        let (least, most) = (end.saturating_sub(next_pulse), end.saturating_sub(start));
        let (mut error, edge) = (EstimateTotals::default(), sampler.edge);
        if least <= given.held_limit {
            error.variance = sampler.allow_for(least);
            self.close_estimated(token, charge.ticks());
        } else if most <= period + given.held_limit {
            let calls = period as f64 / most as f64;
            error.variance = (period as f64).powi(2) + sampler.variance_of_held_part(given, calls);
            sampler.add_slow(plan, given, period, progress);
            self.close_estimated(token, charge.ticks() + period);
        } else {
            (error.untimed, error.bias) = (1, most - least);
            sampler.add_slow(plan, given, most, progress);
            self.close_measured(token, most);
        }
        edge.add_error(&self.statistics, lines, error);
    }

    /// Hands the frames at these depths to the general path, which times an untimed one from its earliest possible start.
    /// Their paths are then timed in full for a while, so a path that often comes here stays exact.
    pub(in crate::record) fn leave_budget(&mut self, depths: RangeInclusive<usize>) {
        let (clock, progress) = (self.clock(), self.progress());
        let Some(budget) = self.budget.as_mut() else { return };
        // Under a budget, every frame that has a row stores its own `call` word, so none of these is left over.
        for frame in self.stack.frames()[depths].iter().filter(|it| it.place().node().is_some()) {
            let Some(charge) = Charge::of_word(frame.call.get()) else { continue };
            frame.leave_fast_path();
            frame.call.set(0);
            let Some((sampler, plan, given)) = budget.parts(charge) else { continue };
            sampler.restart(plan, progress);
            if charge.is_untimed() {
                let (_, next_pulse) = given.pulse.around(frame.start.get(), given.period);
                let bias = next_pulse.min(clock.now()).saturating_sub(frame.start.get());
                let error = EstimateTotals { untimed: 1, bias, ..EstimateTotals::default() };
                sampler.edge.add_error(&self.statistics, frame.place.lines(), error);
            }
        }
    }
}
