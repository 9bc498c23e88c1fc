//! Tells when recording itself has taken a notable part of a thread's time.

use std::hint::black_box;

use opscope_format::clock::Rate;
use opscope_format::report::{Report, units};

use super::Recording;
use super::clock::Clock;

/// A plain scope's cost in readings of the clock, from `docs/performance.md`. Every other kind of call costs more.
const READINGS_IN_CALL: f64 = 3.0;
const NOTABLE_SHARE: f64 = 0.05;
/// A shorter time is not worth a warning, whatever its share.
const NOTABLE_NS: f64 = 10e6;
const OPERATORS_NAMED: usize = 3;

/// The least that a recorded call costs on this machine.
fn call_ns(clock: Clock, rate: Rate) -> f64 {
    const READINGS: u32 = 64;
    let batch = |_| {
        let first = clock.now();
        let last = (0..READINGS).fold(first, |_, _| black_box(clock.now()));
        rate.ns(last.saturating_sub(first))
    };
    READINGS_IN_CALL * (0..8).map(batch).min().unwrap_or(0) as f64 / f64::from(READINGS)
}

impl Recording {
    /// `calls` is the most that any one thread has ended in the report's time.
    pub(crate) fn overhead_warning(
        &self,
        report: &Report,
        calls: u64,
        rate: Rate,
    ) -> Option<String> {
        // No call costs a microsecond, so most reports need no readings at all.
        (calls as f64 * 1e3 >= NOTABLE_NS.max(NOTABLE_SHARE * report.wall_ns as f64))
            .then_some(())?;
        let each_ns = call_ns(self.clock, rate);
        let (ns, wall_ns) = (calls as f64 * each_ns, report.wall_ns.max(1) as f64);
        (ns >= NOTABLE_NS && ns > NOTABLE_SHARE * wall_ns).then_some(())?;
        let mut rows = Vec::from_iter(&report.rows);
        rows.sort_by_key(|row| std::cmp::Reverse(row.count));
        let most = rows.first()?.count;
        let frequent = rows.iter().take(OPERATORS_NAMED).filter(|row| row.count >= most / 10);
        let named = Vec::from_iter(frequent.map(|row| {
            format!("`{}` ({} calls of {})", row.name, row.count, units::time(row.mean_ns))
        }));
        Some(format!(
            "recording itself took about {:.0}% of a thread's time, at {each_ns:.0} ns or more for each call. Most calls were of {}: annotate their callers in their place, or leave them out with a filter",
            100.0 * (ns / wall_ns).min(1.0),
            named.join(", ")
        ))
    }
}
