//! Tells when recording itself has taken a notable part of a thread's time.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::hint::black_box;

use opscope_format::clock::Rate;
use opscope_format::report::{Report, units};
use opscope_format::sorting::Arrange;

use super::Recording;
use super::clock::Clock;

const NOTABLE_SHARE: f64 = 0.05;
/// A shorter time is not worth a warning, whatever its share.
const NOTABLE_NS: f64 = 10e6;
const OPERATORS_NAMED: usize = 3;

/// The ticks that one reading of the clock takes on this machine, at the least.
pub(super) fn reading_ticks(clock: Clock) -> f64 {
    const READINGS: u32 = 64;
    let batch = |_| {
        let first = clock.now();
        (0..READINGS).fold(first, |_, _| black_box(clock.now())).saturating_sub(first)
    };
    (0..8).map(batch).min().unwrap_or(0) as f64 / f64::from(READINGS)
}

impl Recording {
    /// `calls` is the most that any one thread has ended in the report's time, and it left `untimed` of them untimed.
    pub(crate) fn overhead_warning(
        &self,
        report: &Report,
        (calls, untimed): (u64, u64),
        rate: Rate,
    ) -> Option<String> {
        // No call costs a microsecond, so most reports need no readings at all.
        (calls as f64 * 1e3 >= NOTABLE_NS.max(NOTABLE_SHARE * report.wall_ns as f64))
            .then_some(())?;
        // A timed scope reads the clock twice. Counting it costs as much as a third reading of the processor's counter, as
        // `docs/performance.md` shows, and less than a reading of a slower clock. Every other kind of call costs more.
        let counting = if matches!(self.clock, Clock::Counter) { calls } else { 0 };
        let readings = 2.0 * calls.saturating_sub(untimed) as f64 + counting as f64;
        let ns = rate.ns((readings * reading_ticks(self.clock)) as u64) as f64;
        let (each_ns, wall_ns) = (ns / calls as f64, report.wall_ns.max(1) as f64);
        (ns >= NOTABLE_NS && ns > NOTABLE_SHARE * wall_ns).then_some(())?;
        // An operator that is split by an argument has many rows.
        let mut operators = BTreeMap::<_, (u64, f64)>::new();
        for row in &report.rows {
            let (count, ns) = operators.entry((&row.name, &row.domain, &row.module)).or_default();
            (*count, *ns) = (count.saturating_add(row.count), *ns + row.sum_ns() as f64);
        }
        let mut operators = Vec::from_iter(operators);
        operators.arrange_by_key(|&(_, (count, _))| Reverse(count));
        let &(_, (most, _)) = operators.first()?;
        let frequent =
            operators.iter().take(OPERATORS_NAMED).filter(|(_, (count, _))| *count > most / 10);
        let named = Vec::from_iter(frequent.map(|&((name, ..), (count, ns))| {
            format!("`{name}` ({count} calls of {})", units::time((ns / count as f64) as u64))
        }));
        Some(format!(
            "recording itself took about {:.0}% of a thread's time, at {each_ns:.0} ns or more for each call. Most calls were of {}: annotate their callers in their place, or leave them out with a filter{}",
            100.0 * (ns / wall_ns).min(1.0),
            named.join(", "),
            if self.budget.is_none() {
                ", or time fewer of them with OPSCOPE_OVERHEAD=1%"
            } else {
                ""
            }
        ))
    }
}
