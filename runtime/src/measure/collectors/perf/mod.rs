//! The CPU's and the kernel's event counters.

#[cfg_attr(all(feature = "perf", target_os = "linux"), path = "linux.rs")]
#[cfg_attr(not(all(feature = "perf", target_os = "linux")), path = "absent.rs")]
mod counter;

use counter::Counter;

use crate::Error;
use crate::measure::{Covers, Device, MetricCollector, Reading, Unavailable, Value};

/// An event's type and number, as in the kernel's `perf_event.h`.
#[derive(Clone, Copy, Debug, PartialEq)]
struct Event(u32, u64);

const HARDWARE: u32 = 0;
const SOFTWARE: u32 = 1;
const CACHE: u32 = 3;
const RAW: u32 = 4;
/// Added to a cache's number.
const READ_MISSES: u64 = 1 << 16;

const CYCLES: Event = Event(HARDWARE, 0);
const INSTRUCTIONS: Event = Event(HARDWARE, 1);
const TASK_CLOCK: Event = Event(SOFTWARE, 1);
const MIGRATIONS: Event = Event(SOFTWARE, 4);

/// A metric is one event, or the ratio of two.
const METRICS: &[(&str, &[Event])] = &[
    ("cycles", &[CYCLES]),
    ("instructions", &[INSTRUCTIONS]),
    ("ipc", &[INSTRUCTIONS, CYCLES]),
    ("cache_references", &[Event(HARDWARE, 2)]),
    ("cache_misses", &[Event(HARDWARE, 3)]),
    ("branches", &[Event(HARDWARE, 4)]),
    ("branch_misses", &[Event(HARDWARE, 5)]),
    ("stalled_cycles_frontend", &[Event(HARDWARE, 7)]),
    ("stalled_cycles_backend", &[Event(HARDWARE, 8)]),
    ("l1_dcache_load_misses", &[Event(CACHE, READ_MISSES)]),
    ("llc_load_misses", &[Event(CACHE, READ_MISSES + 2)]),
    ("dtlb_load_misses", &[Event(CACHE, READ_MISSES + 3)]),
    ("task_clock", &[TASK_CLOCK]),
    ("cpu_migrations", &[MIGRATIONS]),
    ("minor_faults", &[Event(SOFTWARE, 5)]),
    ("major_faults", &[Event(SOFTWARE, 6)]),
];

pub(super) fn names() -> impl Iterator<Item = &'static str> {
    METRICS.iter().map(|&(name, _)| name)
}

pub(super) fn knows(name: &str) -> bool {
    !events(name).is_empty()
}

fn events(name: &str) -> Vec<Event> {
    let digits = name.strip_prefix('r').filter(|digits| !digits.starts_with('+'));
    let raw = digits.and_then(|digits| u64::from_str_radix(digits, 16).ok());
    let named = METRICS.iter().filter(|metric| metric.0 == name).flat_map(|metric| metric.1);
    named.copied().chain(raw.map(|number| Event(RAW, number))).collect()
}

/// Collects Linux's performance counters, for code outside the kernel. It needs the `perf` feature.
///
/// ```
/// use opscope::measure::PerfCounters;
///
/// let counters = PerfCounters::new(["cycles", "ipc", "cache_misses", "branch_misses"])?;
/// # Ok::<(), opscope::Error>(())
/// ```
///
/// It covers the threads that exist when a measurement begins, and the threads and processes that
/// those start. Events that have to take turns on the CPU's counters are scaled up and marked. One
/// that the machine lacks or forbids is shown as unavailable.
#[derive(Debug)]
pub struct PerfCounters {
    names: Vec<String>,
    covers: Covers,
    counters: Vec<(Event, Result<Counter, Unavailable>)>,
}

impl PerfCounters {
    /// Takes the names of events, and raw ones in `perf`'s form, such as `r01c2`.
    ///
    /// # Errors
    /// If a name is unknown. The error lists the valid ones.
    pub fn new(metrics: impl IntoIterator<Item = impl AsRef<str>>) -> Result<Self, Error> {
        Ok(Self::of(super::checked(metrics, names)?, Covers::AllThreads))
    }

    /// Covers the calling thread alone.
    #[must_use]
    pub fn calling_thread(self) -> Self {
        Self { covers: Covers::CallingThread, ..self }
    }

    pub(super) fn of(names: Vec<String>, covers: Covers) -> Self {
        Self { names, covers, counters: Vec::new() }
    }

    fn open(&mut self) -> impl DoubleEndedIterator<Item = &mut Counter> {
        self.counters.iter_mut().filter_map(|(_, counter)| counter.as_mut().ok())
    }
}

impl MetricCollector for PerfCounters {
    fn init(&mut self, _: &[Device]) {
        for event in self.names.iter().flat_map(|name| events(name)) {
            if self.counters.iter().all(|known| known.0 != event) {
                self.counters.push((event, Counter::open(event, self.covers)));
            }
        }
    }

    fn start(&mut self, device: Device) -> bool {
        if device == Device::Host {
            self.open().for_each(Counter::start);
        }
        device == Device::Host
    }

    fn stop(&mut self, _: Device) {
        self.open().rev().for_each(Counter::stop);
    }

    fn read(&mut self, _: Device) -> Vec<Reading> {
        let take = |(event, counter): &mut (Event, Result<Counter, Unavailable>)| {
            (*event, counter.as_mut().map_err(|why| why.clone()).and_then(Counter::take))
        };
        let counts: Vec<_> = self.counters.iter_mut().map(take).collect();
        let read = |name: &String| {
            reading(name, &counts).unwrap_or_else(|why| Reading::unavailable(name, why))
        };
        self.names.iter().map(read).collect()
    }

    fn finish(&mut self) {
        self.counters.clear();
    }

    fn covers(&self) -> Covers {
        self.covers
    }

    fn name(&self) -> &str {
        "PerfCounters"
    }
}

/// A counter's reading: the events seen, the time for which it was enabled, and the part of that time in which it
/// really counted.
#[derive(Clone, Copy, Debug, Default)]
struct Count {
    events: u64,
    enabled_ns: u64,
    running_ns: u64,
}

fn reading(
    name: &str,
    counts: &[(Event, Result<Count, Unavailable>)],
) -> Result<Reading, Unavailable> {
    let (events, mut share, mut estimates) = (events(name), 1_f64, Vec::new());
    for (_, count) in events.iter().filter_map(|&event| counts.iter().find(|it| it.0 == event)) {
        let count = count.clone()?;
        if count.running_ns == 0 {
            return Err(Unavailable::new(
                "the event never had its turn on one of the CPU's counters",
                "ask for fewer events at once, or raise `min_time`",
            ));
        }
        let counted = (count.running_ns as f64 / count.enabled_ns as f64).min(1.0);
        estimates.push(count.events as f64 / counted);
        share = share.min(counted);
    }
    let value = match estimates[..] {
        [ns] if events == [TASK_CLOCK] => Value::Duration(ns),
        [count] => Value::Count(count),
        [above, below] if below > 0.0 => Value::Ratio(above / below),
        _ => return Err(Unavailable::new("no cycles were counted", "raise `min_time`")),
    };
    Ok(Reading::new(name, value).scaled_from(share))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn count(events: u64, enabled_ns: u64, running_ns: u64) -> Result<Count, Unavailable> {
        Ok(Count { events, enabled_ns, running_ns })
    }

    #[test]
    fn events_that_took_turns_are_scaled_and_marked() {
        let counts = [(CYCLES, count(1000, 80, 80)), (INSTRUCTIONS, count(500, 80, 20))];
        let metric = |it| crate::metric::RowMetric::of(it, String::new(), Default::default());
        let read = |name| {
            reading(name, &counts).map(metric).map(|it| (it.value.unwrap(), it.counted_share))
        };
        assert_eq!(read("cycles"), Ok((Value::Count(1000.0), None)));
        assert_eq!(read("instructions"), Ok((Value::Count(2000.0), Some(0.25))));
        assert_eq!(read("ipc"), Ok((Value::Ratio(2.0), Some(0.25))));
    }

    #[test]
    fn an_event_that_never_ran_is_not_zero() {
        let counts = [(CYCLES, count(0, 80, 0)), (INSTRUCTIONS, count(500, 80, 80))];
        for name in ["cycles", "ipc"] {
            assert!(reading(name, &counts).unwrap_err().reason.contains("never had its turn"));
        }
    }

    #[cfg(all(feature = "perf", target_os = "linux"))]
    #[test]
    fn the_numbers_are_the_kernels() {
        use perf_event::Builder;
        use perf_event::events::{self, Cache, CacheId, CacheOp, CacheResult, Hardware, Software};

        fn of(event: impl events::Event) -> Vec<Event> {
            let attributes = *Builder::new(event).attrs();
            vec![Event(attributes.type_, attributes.config)]
        }
        let misses =
            |which| of(Cache { which, operation: CacheOp::READ, result: CacheResult::MISS });
        for (name, expected) in [
            ("cycles", of(Hardware::CPU_CYCLES)),
            ("instructions", of(Hardware::INSTRUCTIONS)),
            ("cache_references", of(Hardware::CACHE_REFERENCES)),
            ("cache_misses", of(Hardware::CACHE_MISSES)),
            ("branches", of(Hardware::BRANCH_INSTRUCTIONS)),
            ("branch_misses", of(Hardware::BRANCH_MISSES)),
            ("stalled_cycles_frontend", of(Hardware::STALLED_CYCLES_FRONTEND)),
            ("stalled_cycles_backend", of(Hardware::STALLED_CYCLES_BACKEND)),
            ("l1_dcache_load_misses", misses(CacheId::L1D)),
            ("llc_load_misses", misses(CacheId::LL)),
            ("dtlb_load_misses", misses(CacheId::DTLB)),
            ("task_clock", of(Software::TASK_CLOCK)),
            ("cpu_migrations", of(Software::CPU_MIGRATIONS)),
            ("minor_faults", of(Software::PAGE_FAULTS_MIN)),
            ("major_faults", of(Software::PAGE_FAULTS_MAJ)),
            ("r01c2", of(events::Raw::new(0x1c2))),
        ] {
            assert_eq!(super::events(name), expected, "{name}");
        }
    }
}
