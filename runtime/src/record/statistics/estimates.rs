//! What an arena holds only under a budget for overhead: untimed calls, and each path's line of estimates.

use opscope_format::live::arena::{LINE_WORDS, estimate, path, row};
use opscope_format::totals::EstimateTotals;

use super::{Arena, NodeLines, TotalsBefore, count_and_charge, page_and_bucket};
use crate::record::stack::Timing;

/// A path's estimates are in the line after its own.
#[inline(always)]
fn estimates_at(lines: NodeLines) -> u32 {
    lines.path_at() + LINE_WORDS as u32
}

impl Arena {
    /// Counts a call that was not timed, and charges it an estimate. It leaves the minimum and the maximum.
    ///
    /// # Safety
    /// The lines are a node's of this arena, which has estimates, and `bucket_at` is from its [`Self::bucket_at`].
    #[inline(always)]
    pub(in crate::record) unsafe fn close_untimed(
        &self,
        lines: NodeLines,
        bucket_at: u32,
        before: impl FnOnce() -> TotalsBefore,
        timing: Timing,
    ) {
        // SAFETY: as the caller promises.
        let ([path, estimates, row], bucket) = unsafe {
            let offsets = [lines.path_at(), estimates_at(lines), lines.row_at()];
            (offsets.map(|at| self.line_unchecked(at)), &*self.words.add(bucket_at as usize))
        };
        bucket.increment();
        row.0[row::SUM].add_saturating(timing.duration);
        count_and_charge(path, row, before(), timing);
        estimates.0[estimate::UNTIMED].increment();
    }

    /// The offset of the bucket that a row has for a duration, if it has that page.
    #[inline]
    pub(in crate::record) fn bucket_at(&self, row_at: u32, ticks: u64) -> Option<u32> {
        let (page, bucket) = page_and_bucket(ticks);
        let page_at = self.page_at(row_at as usize, page);
        (page_at != 0).then_some(page_at + bucket as u32)
    }

    /// The arena must have estimates.
    #[inline]
    pub(in crate::record) fn add_estimate(&self, lines: NodeLines, more: &EstimateTotals) {
        let line = &self.line(estimates_at(lines)).0;
        let variance = f64::from_bits(line[estimate::VARIANCE].get()) + more.variance;
        line[estimate::VARIANCE].set(variance.to_bits());
        line[estimate::BIAS].add_saturating(more.bias);
        line[estimate::UNTIMED].add_saturating(more.untimed);
    }

    /// Lowers a path's self time and its row's, and keeps what the path does not have as its excess. A reader never lets
    /// a figure fall, so it takes a fall from its later readings. The arena must have estimates.
    pub(in crate::record) fn take_back_self_time(&self, lines: NodeLines, ticks: u64) {
        let own = &self.line(lines.path_at()).0[path::SELF];
        let row_own = &self.line(lines.row_at()).0[row::SELF];
        let excess = &self.line(estimates_at(lines)).0[estimate::EXCESS];
        let owed = excess.get().saturating_add(ticks);
        let paid = owed.min(own.get());
        own.set(own.get() - paid);
        row_own.set(row_own.get().saturating_sub(paid));
        excess.set(owed - paid);
    }
}
