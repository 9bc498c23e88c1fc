//! Puts a device's ticks on the host's clock.
//!
//! All work runs between its submission and the report of its end, and a calibration is such a pair of bounds too. The
//! clock keeps its offset until some bounds forbid it, and then moves by the least that they ask for. The true offset meets
//! all bounds, so every move is towards it. That follows a drift, and costs the device no work.

use std::ops::Range;

use crate::record::mode::Epoch;

/// Work may seem this much longer than its bounds allow, since some devices round their timestamps.
const ROUNDING_NS: u64 = 200_000;

#[derive(Debug)]
pub(super) struct DeviceClock {
    ns_per_tick: f64,
    /// One moment on both clocks, in the recording that it was found in.
    anchor: Option<(Epoch, u64, u64)>,
}

impl DeviceClock {
    pub(super) fn new(ns_per_tick: f64) -> Self {
        Self { ns_per_tick, anchor: None }
    }

    pub(super) fn duration_ns(&self, ticks: &Range<u64>) -> u64 {
        ((ticks.end - ticks.start) as f64 * self.ns_per_tick).round() as u64
    }

    /// Whether work with these stamps can have run within the bounds. A query that was never written reads zero.
    pub(super) fn is_possible(&self, ticks: &Range<u64>, bounds: &Range<u64>) -> bool {
        let room = bounds.end.saturating_sub(bounds.start);
        self.ns_per_tick > 0.0
            && (1..=ticks.end).contains(&ticks.start)
            && self.duration_ns(ticks) <= room + room / 100 + ROUNDING_NS
    }

    /// Moves the clock so that the ticks lie within the bounds, and gives the host's time of their start.
    pub(super) fn fit(&mut self, epoch: Epoch, ticks: &Range<u64>, bounds: &Range<u64>) -> u64 {
        let expected = match self.anchor {
            Some((known, anchor_ticks, anchor_ns)) if known == epoch => {
                let since = i128::from(ticks.start) - i128::from(anchor_ticks);
                anchor_ns.saturating_add_signed((since as f64 * self.ns_per_tick).round() as i64)
            }
            // The first work most likely finds its device idle, and starts at once.
            _ => 0,
        };
        let latest = bounds.end.saturating_sub(self.duration_ns(ticks));
        let start = expected.min(latest).max(bounds.start);
        // An anchor that stays in place gathers no errors of rounding.
        if start != expected || expected == 0 {
            self.anchor = Some((epoch, ticks.start, start));
        }
        start
    }
}
