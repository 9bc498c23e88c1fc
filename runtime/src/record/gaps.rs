//! Keeps the processor's counter and the monotonic clock in step across a suspend.
//!
//! An anchor is a reading of both clocks at one moment, and ticks become nanoseconds at the rate between two
//! anchors. If the counter runs on while the monotonic clock stands, that rate is wrong for every call of the
//! recording. So each interval between two anchors is compared with a rate measured over a few milliseconds at
//! most. An interval that disagrees has a *gap*, and is given the time that the counter says it took. Calls outside
//! the gap then stay right, and calls across it include it.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use opscope_format::clock::{Anchor, Rate};

use super::clock::read_both;

/// An interval of fewer ticks is not checked, since any gap in it is too small to matter.
const SHORT_TICKS: u64 = 1 << 20;
/// An interval agrees with the measured rate if it is within one part in this many, plus `SLACK_NS`. That leaves
/// room for the system's slewing of its clock, and for the error of the measurement.
const TOLERANCE: u64 = 500;
const SLACK_NS: u64 = 50_000;

pub(super) struct Gaps {
    /// The end of the last interval that was checked, without the gaps added.
    checked: Anchor,
    /// The time that the counter has run and the clock has not. It is negative for the reverse.
    pub(super) ns: i64,
}

impl Gaps {
    pub(super) fn new(start: Anchor) -> Self {
        Self { checked: start, ns: 0 }
    }

    /// The present moment, with all gaps so far added to its nanoseconds.
    pub(super) fn anchor(&mut self) -> Anchor {
        let (now, _) = read_both();
        let ticks = now.ticks.saturating_sub(self.checked.ticks);
        if ticks >= SHORT_TICKS {
            let ns = now.ns.saturating_sub(self.checked.ns);
            self.ns = self.ns.saturating_add(gap_ns(ticks, ns));
            self.checked = now;
        }
        Anchor { ns: now.ns.saturating_add_signed(self.ns), ..now }
    }
}

/// The process's last measurement of the rate, or zero. It orders no other memory, so accesses are relaxed.
static KNOWN: AtomicU64 = AtomicU64::new(0);

/// The counter's rate to about 0.1%, for those who cannot wait for a recording's anchors to give a
/// better one. The first call takes a fraction of a millisecond.
pub(super) fn rough_rate() -> Rate {
    if KNOWN.load(Relaxed) == 0 {
        KNOWN.store(measure_rate(2 * TOLERANCE).0, Relaxed);
    }
    Rate(KNOWN.load(Relaxed))
}

fn gap_ns(ticks: u64, ns: u64) -> i64 {
    let agrees = |rate: Rate| rate.ns(ticks).abs_diff(ns) <= ns / TOLERANCE + SLACK_NS;
    // A rough rate is enough to confirm that there is no gap. A precise one is measured only to size a gap.
    let mut rate = Rate(KNOWN.load(Relaxed));
    for readings in [2 * TOLERANCE, 40 * TOLERANCE] {
        if rate.0 != 0 && agrees(rate) {
            break;
        }
        rate = measure_rate(readings);
        KNOWN.store(rate.0, Relaxed);
    }
    if agrees(rate) { 0 } else { (rate.ns(ticks) as i64).wrapping_sub(ns as i64) }
}

/// Measures the rate over `readings` times as long as one reading of both clocks takes, and so to about one part in
/// `readings`. It returns the median of three measurements, in case one of them spans a gap.
fn measure_rate(readings: u64) -> Rate {
    const LONGEST_NS: u64 = 5_000_000;
    let mut rates = [(); 3].map(|()| {
        let (from, width) = read_both();
        loop {
            let (to, _) = read_both();
            let is_enough =
                to.ticks.wrapping_sub(from.ticks) >= width.max(1).saturating_mul(readings);
            if is_enough || to.ns.saturating_sub(from.ns) >= LONGEST_NS {
                return Rate::between(from, to).0;
            }
        }
    });
    rates.sort_unstable();
    Rate(rates[1])
}
