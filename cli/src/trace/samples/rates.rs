//! The time on a core that a row's declared work is divided by.

use opscope_format::report::Row;

use super::sums::Sums;
use crate::trace::tally::add;

/// The times with no core in a row and under it, on all threads.
#[derive(Clone, Copy, Default)]
pub struct Pauses {
    /// In self time, and so not in marked waits.
    off_cpu_ns: u64,
    /// These two include marked waits.
    asleep_ns: u64,
    unscoped_meanwhile_ns: u64,
    waited_ns: u64,
}

impl Pauses {
    pub fn add(&mut self, sums: &Sums, is_wait: bool) {
        if is_wait {
            add(&mut self.waited_ns, sums.off_cpu_ns().saturating_add(sums.sampled_ns));
        } else {
            add(&mut self.off_cpu_ns, sums.off_cpu_ns());
        }
        add(&mut self.asleep_ns, sums.asleep_ns);
        add(&mut self.unscoped_meanwhile_ns, sums.unscoped_meanwhile_ns);
    }
}

/// Gives nothing if that time may lack some of the work, which would then seem to have been done in no time.
pub fn all_on_cpu_ns(row: &Row, own: &Sums, mut under: Pauses) -> Option<u64> {
    let is_near = |ns: u64, other: u64| ns <= other.saturating_add(other / 50);
    let all_ns = match row.all_threads_ns {
        Some(ns) => ns,
        // The tree does not say what ran under a row that the command has split.
        None if is_near(row.total_ns.saturating_sub(row.waited_ns), row.self_ns) => {
            under = Pauses { waited_ns: row.waited_ns, ..Pauses::default() };
            under.add(own, false);
            row.self_ns
        }
        None => return None,
    };
    let ns = all_ns.saturating_sub(under.off_cpu_ns);
    // A call that reaches outside the time covered counts with all its work.
    let has_whole_calls = is_near(row.sum_ns(), row.total_ns);
    let meanwhile_ns = under.unscoped_meanwhile_ns;
    let slept_beside_others = meanwhile_ns > ns / 10 && meanwhile_ns > under.asleep_ns / 4;
    // Work that is linked to the row runs for about as long as it is waited for.
    let waited_for_others = under.waited_ns / 2 > ns;
    (has_whole_calls && !slept_beside_others && !waited_for_others).then_some(ns)
}
