//! Prometheus's text format.

use std::collections::BTreeMap;
use std::fmt::{Display, Write};

use opscope_format::Report;
use opscope_format::report::editing::{calls_within, latencies_within};
use opscope_format::report::{Latency, Number, Row};
use opscope_format::text::printable;

pub const CONTENT_TYPE: &str = "text/plain; version=0.0.4; charset=utf-8";
/// The default cap on series, and the lowest that can be asked for.
pub const MOST_SERIES: u32 = 20_000;
pub const FEWEST_SERIES: u32 = 100;

/// The buckets' bounds are 1, 2.5 and 5 times each power of ten, from 1 µs to 100 s.
const BOUNDS: usize = 25;
/// An operator's buckets, `+Inf`, count and sum, and its other counters.
const SERIES_OF_OPERATOR: usize = BOUNDS + 3 + SUMS.len() - 1;
/// The series that are there whatever the cap: `[other]`, the processes, and a few totals.
const FIXED_SERIES: usize = SERIES_OF_OPERATOR + 13;
/// Longer label values are cut, and then add up with any that begin alike.
const LABEL_CHARS: usize = 200;

/// A metric's name, its help, whether its figure is in nanoseconds, and that figure.
type Sum = (&'static str, &'static str, bool, fn(&Row) -> Option<u128>);

/// The sums that each operator has. The first is the histogram's `_sum`.
const SUMS: [Sum; 6] = [
    (
        "opscope_call_duration_seconds",
        "The time of each call that has ended. For a future, the time in its polls.",
        true,
        |row| Some(row.sum_ns().into()),
    ),
    (
        "opscope_self_seconds_total",
        "Time in an operator, without the scopes inside it.",
        true,
        |row| Some(row.self_ns.into()),
    ),
    (
        "opscope_gpu_seconds_total",
        "The time of the GPU work that an operator launched itself.",
        true,
        |row| row.gpu_self_ns.map(u128::from),
    ),
    (
        "opscope_flops_total",
        "The floating-point operations that calls have declared.",
        false,
        |row| row.flops,
    ),
    ("opscope_moved_bytes_total", "The bytes that calls have declared.", false, |row| row.bytes),
    (
        "opscope_self_error_seconds_total",
        "How far an operator's self time may be out, if a budget for overhead has made it an estimate.",
        true,
        |row| row.estimate.map(|estimate| estimate.self_error_ns.into()),
    ),
];

fn bound_ns(index: usize) -> u64 {
    [1000, 2500, 5000][index % 3] * 10u64.pow(index as u32 / 3)
}

/// One operator's counters.
#[derive(Clone, Default)]
struct Counters {
    /// The calls within each bound, and then all of them.
    calls: [u64; BOUNDS + 1],
    sums: [Option<u128>; SUMS.len()],
}

impl Counters {
    fn add(&mut self, row: &Row) {
        for (index, calls) in self.calls.iter_mut().enumerate() {
            let within = if index < BOUNDS { calls_within(row, bound_ns(index)) } else { u64::MAX };
            *calls = calls.saturating_add(within.min(row.count));
        }
        for (sum, (.., of)) in self.sums.iter_mut().zip(SUMS) {
            *sum = of(row).into_iter().chain(*sum).reduce(u128::saturating_add);
        }
    }

    /// For the histogram of a future's calls from start to end.
    fn add_latencies(&mut self, latency: &Latency, elapsed_ns: u64) {
        for (index, calls) in self.calls.iter_mut().enumerate() {
            let within =
                if index < BOUNDS { latencies_within(latency, bound_ns(index)) } else { u64::MAX };
            *calls = calls.saturating_add(within.min(latency.count));
        }
        *self.sums[0].get_or_insert(0) += u128::from(elapsed_ns);
    }

    /// Raises each counter to its value in `now`, and never lowers one. Prometheus takes any decrease for a restart,
    /// and a small correction to the clock's rate could cause a decrease.
    fn raise_to(&mut self, now: &Self) {
        self.calls.iter_mut().zip(now.calls).for_each(|(old, new)| *old = new.max(*old));
        self.sums.iter_mut().zip(now.sums).for_each(|(old, new)| *old = new.max(*old));
    }
}

/// Renders the metrics, and remembers what it has shown. So no counter decreases, and an operator that has its own
/// series keeps them when the cap is reached.
pub struct Metrics {
    most_series: usize,
    /// By their labels.
    operators: BTreeMap<String, Counters>,
    /// The histograms of futures' latencies. Each counts against the cap as much as one more operator.
    latencies: BTreeMap<String, Counters>,
    lost_events: u64,
    crashes: u64,
}

/// What has become of a live folder's processes.
pub struct Processes {
    /// How many are in each state.
    pub states: Vec<(&'static str, u64)>,
    pub crashes: u64,
}

/// The metrics of a report from a file.
pub fn of_report(report: &Report) -> String {
    let rank = report.process.as_ref().and_then(|process| process.rank);
    let mut of_calls = report.clone();
    opscope_format::report::sampled::remove_unscoped_rows(&mut of_calls);
    Metrics::new(MOST_SERIES).render(&[(rank, of_calls)].into(), &[(None, report)], None)
}

/// The labels that have values, without the braces.
fn labels<const N: usize>(pairs: [(&str, Option<&str>); N]) -> String {
    let pair = |(key, value): (&str, Option<&str>)| {
        let value = String::from_iter(value.filter(|it| !it.is_empty())?.chars().take(LABEL_CHARS));
        // The format has an escape for a newline, and none for other control codes.
        let lines = value
            .split('\n')
            .map(|line| printable(line).replace('\\', "\\\\").replace('"', "\\\""));
        Some(format!("{key}=\"{}\"", Vec::from_iter(lines).join("\\n")))
    };
    Vec::from_iter(pairs.into_iter().filter_map(pair)).join(",")
}

struct Text(String);

impl Text {
    /// Writes nothing if there are no samples. Each has the end of its name, its labels and its value.
    fn family<V: Display>(
        &mut self,
        (name, kind, help): (&str, &str, &str),
        samples: impl IntoIterator<Item = (&'static str, String, V)>,
    ) {
        for (index, (suffix, labels, value)) in samples.into_iter().enumerate() {
            if index == 0 {
                let _ = writeln!(self.0, "# HELP {name} {help}\n# TYPE {name} {kind}");
            }
            let labels = if labels.is_empty() { labels } else { format!("{{{labels}}}") };
            let _ = writeln!(self.0, "{name}{suffix}{labels} {value}");
        }
    }

    fn single(&mut self, family: (&str, &str, &str), value: impl Display) {
        self.family(family, [("", String::new(), value)]);
    }
}

fn seconds(ns: u128) -> String {
    (ns as f64 / 1e9).to_string()
}

fn number(value: Number) -> String {
    value.as_f64().to_string().replace("inf", "Inf")
}

impl Metrics {
    pub fn new(most_series: u32) -> Self {
        let (operators, latencies) = Default::default();
        Self { most_series: most_series as usize, operators, latencies, lost_events: 0, crashes: 0 }
    }

    /// The counters come from the calls of each of the `ranks`. The gauges come from the `living` processes, each with
    /// the name of its recording.
    pub fn render(
        &mut self,
        ranks: &BTreeMap<Option<u32>, Report>,
        living: &[(Option<&str>, &Report)],
        processes: Option<Processes>,
    ) -> String {
        let mut text = Text(String::new());
        let left_out = self.count(ranks);
        self.write_operators(&mut text);
        let room = self.most_series - FIXED_SERIES - self.places_taken() * SERIES_OF_OPERATOR;
        let left_out = left_out + write_gauges(&mut text, living, room);
        if let Some(Processes { states, crashes }) = processes {
            let states =
                states.iter().map(|&(state, count)| ("", labels([("state", Some(state))]), count));
            text.family(("opscope_processes", "gauge", "The recordings in the folder."), states);
            self.crashes = self.crashes.max(crashes);
            let help =
                "Processes that have died. A worker that ends with no scope open is not one.";
            text.single(("opscope_crashes_total", "counter", help), self.crashes);
        }
        text.single(
            (
                "opscope_lost_events_total",
                "counter",
                "Events that traces lack. The other metrics include them.",
            ),
            self.lost_events,
        );
        text.single(
            ("opscope_series_limit", "gauge", "The cap on the series of this page."),
            self.most_series,
        );
        let help =
            "Rows that are added up as [other], and gauges that are left out, because of the cap.";
        text.single(("opscope_over_series_limit", "gauge", help), left_out);
        text.0
    }

    fn other() -> String {
        labels([("operator", Some("[other]"))])
    }

    fn places_taken(&self) -> usize {
        let other = usize::from(self.operators.contains_key(&Self::other()));
        self.operators.len() + self.latencies.len() - other
    }

    /// Gives the number of rows that went to `[other]`. Of new operators, those with the most time get their places first.
    fn count(&mut self, ranks: &BTreeMap<Option<u32>, Report>) -> usize {
        let lost = ranks.values().map(|it| it.lost.events).fold(0, u64::saturating_add);
        self.lost_events = self.lost_events.max(lost);
        let mut rows = Vec::from_iter(
            ranks.iter().flat_map(|(rank, report)| report.rows.iter().map(move |row| (rank, row))),
        );
        rows.sort_by_key(|(_, row)| std::cmp::Reverse(row.total_ns));
        // A tenth of the room is kept for the gauges.
        let mut places =
            ((self.most_series - FIXED_SERIES) / 10 * 9 / SERIES_OF_OPERATOR) - self.places_taken();
        let (mut now, mut left_out) = (BTreeMap::<String, Counters>::new(), 0);
        let mut latencies = BTreeMap::<String, Counters>::new();
        for (rank, row) in rows {
            let mut key = labels([
                ("operator", Some(&row.name)),
                ("domain", Some(&row.domain)),
                ("module", row.module.as_deref()),
                ("variant", row.variant.as_deref()),
                ("rank", rank.map(|it| it.to_string()).as_deref()),
            ]);
            if !self.operators.contains_key(&key) && !now.contains_key(&key) {
                match places.checked_sub(1) {
                    Some(left) => places = left,
                    None => (key, left_out) = (Self::other(), left_out + 1),
                }
            }
            if let Some(latency) = row.latency.as_ref().filter(|_| key != Self::other()) {
                let is_new = !self.latencies.contains_key(&key) && !latencies.contains_key(&key);
                match places.checked_sub(is_new.into()) {
                    Some(left) => {
                        places = left;
                        let counters = latencies.entry(key.clone()).or_default();
                        counters.add_latencies(latency, row.elapsed_ns.unwrap_or(0));
                    }
                    None => left_out += 1,
                }
            }
            now.entry(key).or_default().add(row);
        }
        for (key, now) in latencies {
            self.latencies.entry(key).or_default().raise_to(&now);
        }
        now.into_iter()
            .for_each(|(key, now)| self.operators.entry(key).or_default().raise_to(&now));
        left_out
    }

    fn write_operators(&self, text: &mut Text) {
        let histogram = |(key, it): (&String, &Counters)| {
            let comma = if key.is_empty() { "" } else { "," };
            let bound = |index| {
                if index < BOUNDS { seconds(bound_ns(index).into()) } else { "+Inf".to_owned() }
            };
            let bucket = |(index, calls): (usize, &u64)| {
                ("_bucket", format!("{key}{comma}le=\"{}\"", bound(index)), calls.to_string())
            };
            let totals = [
                ("_sum", seconds(it.sums[0].unwrap_or(0))),
                ("_count", it.calls[BOUNDS].to_string()),
            ];
            Vec::from_iter(
                it.calls
                    .iter()
                    .enumerate()
                    .map(bucket)
                    .chain(totals.map(|(end, value)| (end, key.clone(), value))),
            )
        };
        text.family((SUMS[0].0, "histogram", SUMS[0].1), self.operators.iter().flat_map(histogram));
        let help = "The time of each future that has ended, from its start to its end.";
        text.family(
            ("opscope_latency_seconds", "histogram", help),
            self.latencies.iter().flat_map(histogram),
        );
        for (index, (name, help, is_time, _)) in SUMS.into_iter().enumerate().skip(1) {
            let value = |sum: u128| if is_time { seconds(sum) } else { sum.to_string() };
            let samples = self
                .operators
                .iter()
                .filter_map(|(key, it)| Some(("", key.clone(), value(it.sums[index]?))));
            text.family((name, "counter", help), samples);
        }
    }
}

/// Writes at most `room` series, and gives the number that it left out.
fn write_gauges(text: &mut Text, living: &[(Option<&str>, &Report)], mut room: usize) -> usize {
    let [mut open, mut memory, mut resident, mut untracked] =
        [(); 4].map(|()| BTreeMap::<String, u64>::new());
    let mut counters = BTreeMap::new();
    for &(recording, report) in living {
        let rank = report.process.as_ref().and_then(|it| Some(it.rank?.to_string()));
        let pid = report.process.as_ref().map(|it| it.pid.to_string());
        let rank = ("rank", rank.as_deref());
        for scope in &report.open {
            let oldest = open
                .entry(labels([
                    ("operator", Some(&scope.name)),
                    ("domain", Some(&scope.domain)),
                    rank,
                ]))
                .or_default();
            *oldest = scope.age_ns.max(*oldest);
        }
        for device in report.memory.iter().flat_map(|memory| &memory.devices) {
            for (sums, bytes) in
                [(&mut resident, device.resident_bytes), (&mut untracked, device.untracked_bytes)]
            {
                if let Some(bytes) = bytes {
                    let sum =
                        sums.entry(labels([("device", Some(&device.device)), rank])).or_default();
                    *sum = sum.saturating_add(bytes);
                }
            }
            for holder in &device.holders {
                let tag = holder.tag.as_deref().and_then(|tag| tag.split(':').next());
                let live = memory
                    .entry(labels([("device", Some(&device.device)), ("tag", tag), rank]))
                    .or_default();
                *live = live.saturating_add(holder.live_bytes);
            }
        }
        // It may make no sense to add two processes' values of a counter, such as a training loss. So each process has
        // its own series, and the name of its recording tells it from another container's with the same id.
        for it in &report.counters {
            counters.insert(
                labels([
                    ("name", Some(&it.name)),
                    ("domain", Some(&it.domain)),
                    rank,
                    ("pid", pid.as_deref()),
                    ("recording", recording),
                ]),
                it.last,
            );
        }
    }
    let mut left_out = 0;
    let mut gauge = |name, help, samples: Vec<(String, String)>| {
        let shown = samples.len().min(room);
        (room, left_out) = (room - shown, left_out + samples.len() - shown);
        text.family(
            (name, "gauge", help),
            samples.into_iter().take(shown).map(|(key, value)| ("", key, value)),
        );
    };
    for (name, help, sizes) in [
        ("opscope_memory_resident_bytes", "The memory that the processes have in RAM.", resident),
        (
            "opscope_memory_untracked_bytes",
            "Memory in use that no holder or pool accounts for.",
            untracked,
        ),
        ("opscope_memory_live_bytes", "Memory that is allocated, by its top-level tag.", memory),
    ] {
        gauge(name, help, sizes.into_iter().map(|(key, bytes)| (key, bytes.to_string())).collect());
    }
    let open = open.into_iter().map(|(key, ns)| (key, seconds(ns.into())));
    gauge(
        "opscope_oldest_open_seconds",
        "The age of an operator's oldest call that has not ended.",
        open.collect(),
    );
    let counters = counters.into_iter().map(|(key, value)| (key, number(value)));
    gauge(
        "opscope_program_value",
        "The last value of one of the program's counters.",
        counters.collect(),
    );
    left_out
}
