//! The figures that are compared, from each run's report.

use std::collections::BTreeMap;

use clap::ValueEnum;
use foldhash::HashSet;
use opscope_format::Report;
use opscope_format::names::DEFAULT_DOMAIN;
use opscope_format::report::editing::{stray_latency_ns, stray_ns};
use opscope_format::report::{DeviceMemory, Row};
use opscope_format::text::{with_module, with_variant};
use serde::Serialize;

use crate::read::tools::grouped_name;

const MEMORY_DOMAIN: &str = "memory";

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Measure {
    /// Summed self time, which points at the operator and not at its callers
    #[value(name = "self")]
    SelfTime,
    /// Summed total time
    Total,
    /// Self time for each call, for runs of different lengths
    Mean,
    /// The 99th percentile of a call's time, which for a future is its latency
    P99,
}

/// A tail is the slowest of this many calls.
pub const CALLS_PER_TAIL: u64 = 100;
/// Unless `--by p99` asks for all, a tail is compared only where it has at least two calls in every run.
const LEAST_CALLS_FOR_TAIL: u64 = 2 * CALLS_PER_TAIL;

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Unit {
    Ns,
    Bytes,
}

/// One row's figure in one run.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Sample {
    pub amount: u64,
    pub calls: Option<u64>,
    /// The part of the amount by which a few calls stand out from the rest.
    pub stray: u64,
    /// The amount if every call took as long as the median one. It is 0 where that is not known.
    pub typical: u64,
    /// How far the amount may be out, if it is an estimate.
    pub error: u64,
}

impl Sample {
    fn of(amount: u64) -> Self {
        Self { amount, ..Self::default() }
    }

    fn of_row(row: &Row, amount: u64, stray: u64) -> Self {
        Self { amount, calls: Some(row.count), stray: stray.min(amount), ..Self::default() }
    }

    /// The histogram holds whole calls' durations, so `typical` is known only if `amount` is the sum of those
    /// durations.
    fn on_host(row: &Row, amount: u64) -> Self {
        let typical = if amount == row.sum_ns() { row.p50_ns.saturating_mul(row.count) } else { 0 };
        let error = row.estimate.map_or(0, |it| {
            if amount == row.self_ns { it.self_error_ns } else { it.total_error_ns }
        });
        Self { typical, error, ..Self::of_row(row, amount, stray_ns(row)) }
    }

    fn add(&mut self, other: Self) {
        self.amount = self.amount.saturating_add(other.amount);
        self.stray = self.stray.saturating_add(other.stray);
        self.error = self.error.saturating_add(other.error);
        self.typical = self.typical.saturating_add(other.typical);
        self.calls = self.calls.into_iter().chain(other.calls).reduce(u64::saturating_add);
    }
}

/// The old runs' samples, and the new runs'. A run that lacks the row has none.
pub type Samples = [Vec<Option<Sample>>; 2];
/// By name and domain.
type Rows = BTreeMap<(String, String), Samples>;

/// One table's figures.
pub struct Figures {
    pub title: String,
    pub unit: Unit,
    pub is_per_call: bool,
    /// Whether an amount is the 99th percentile times the number of calls.
    pub is_tail: bool,
    /// The baseline's time, from which the default floor is computed.
    pub baseline_ns: u64,
    pub rows: Rows,
    /// All rows together, where they add up.
    pub all: Rows,
    /// What a new row may have taken its share of. It is empty where the runs' sums cannot be compared.
    pub whole: Rows,
}

/// What is compared.
pub struct Choice<'a> {
    pub by: Measure,
    pub accepts: &'a dyn Fn(&str, &str) -> bool,
    pub is_filtered: bool,
    pub keeps_exact_names: bool,
}

/// The old runs, and the new ones.
pub struct Runs<'a> {
    sides: [&'a [Report]; 2],
    choice: &'a Choice<'a>,
    /// The domains and names that several rows of one report share.
    colliding: HashSet<(&'a String, &'a String)>,
}

fn key(name: impl Into<String>, domain: &str) -> (String, String) {
    (name.into(), domain.to_owned())
}

fn has_time(samples: &Samples) -> bool {
    samples.iter().flatten().flatten().any(|sample| sample.amount > 0)
}

/// Whether a run has anything that is compared.
pub fn has_rows(report: &Report, choice: &Choice<'_>) -> bool {
    let runs = Runs::new([std::slice::from_ref(report); 2], choice);
    runs.figures().0.iter().any(|figures| !figures.rows.is_empty() || !figures.all.is_empty())
}

impl<'a> Runs<'a> {
    pub fn new(sides: [&'a [Report]; 2], choice: &'a Choice<'a>) -> Self {
        let repeats = sides.into_iter().flatten().flat_map(|report| {
            let mut seen = foldhash::HashMap::default();
            let is_repeat = move |row: &&'a Row| {
                *seen.entry((&row.domain, &row.name)).or_insert(&row.module) != &row.module
            };
            report.rows.iter().filter(is_repeat).map(|row| (&row.domain, &row.name))
        });
        Self { sides, choice, colliding: repeats.collect() }
    }

    /// Every table, and a warning for each that is left out.
    pub fn figures(&self) -> (Vec<Figures>, Vec<String>) {
        let mut warnings = Vec::new();
        // What one run did not record would look all new, or all gone.
        let mut in_all = |what: &str, has: fn(&Report) -> bool| {
            let whole = self.sides.map(|side| side.iter().all(has));
            if whole != [true; 2] && self.sides.into_iter().flatten().any(has) {
                let who = match (whole, self.sides.map(<[_]>::len)) {
                    ([true, _], [1, 1]) => "the old run",
                    (_, [1, 1]) => "the new run",
                    _ => "some of the runs",
                };
                warnings.push(format!("only {who} recorded {what}, so that is not compared"));
            }
            whole == [true; 2]
        };
        let mut all = self.on_host();
        if self.choice.by != Measure::P99 && in_all("GPU time", |report| report.gpu.is_some()) {
            all.push(self.on_gpu());
        }
        if in_all("memory", |report| tracked_devices(report).next().is_some()) {
            all.extend(self.peaks());
        }
        (all, warnings)
    }

    /// Adds up what `of` gives for each run.
    fn gather<I: IntoIterator<Item = ((String, String), Sample)>>(
        &self,
        of: impl Fn(&'a Report) -> I,
    ) -> Rows {
        let mut rows = Rows::new();
        for (side, reports) in self.sides.into_iter().enumerate() {
            for (run, report) in reports.iter().enumerate() {
                for (key, sample) in of(report) {
                    let samples = rows
                        .entry(key)
                        .or_insert_with(|| self.sides.map(|it| vec![None; it.len()]));
                    samples[side][run].get_or_insert_default().add(sample);
                }
            }
        }
        rows
    }

    /// Gathers what `of` gives for each row that passes the filter, keyed by the row's name and domain.
    fn of_rows(&self, of: impl Fn(&Row) -> Option<Sample>) -> Rows {
        self.gather(|report| {
            self.wanted(report)
                .filter_map(|row| Some((self.key(row), of(row)?)))
                .collect::<Vec<_>>()
        })
    }

    fn wanted(&self, report: &'a Report) -> impl Iterator<Item = &'a Row> {
        report.rows.iter().filter(|row| (self.choice.accepts)(&row.domain, &row.name))
    }

    fn key(&self, row: &Row) -> (String, String) {
        let name = if self.choice.keeps_exact_names {
            (*row.name).into()
        } else {
            grouped_name(&row.name)
        };
        // The module is part of the key only where it must be, so a moved function keeps its row.
        let name = match &row.module {
            Some(module) if self.colliding.contains(&(&row.domain, &row.name)) => {
                with_module(&name, module)
            }
            _ => name.into_owned(),
        };
        key(with_variant(name, row.variant.as_deref()), &row.domain)
    }

    fn table(&self, title: &str, rows: Rows, all: &Rows) -> Figures {
        let old = all.values().flat_map(|samples| &samples[0]).flatten().map(|it| it.amount);
        let (title, is_per_call) = (title.to_owned(), self.choice.by == Measure::Mean);
        let baseline_ns = super::noise::median(old.collect()).unwrap_or(0);
        let whole = if is_per_call { Rows::new() } else { all.clone() };
        Figures {
            title,
            unit: Unit::Ns,
            is_per_call,
            is_tail: false,
            baseline_ns,
            rows,
            all: Rows::new(),
            whole,
        }
    }

    /// The table of self or total time, with its sum if that means anything.
    fn main_table(&self, titles: [&str; 3], rows: Rows, all: Rows) -> Figures {
        let has_sum = self.choice.by == Measure::SelfTime && !rows.is_empty();
        let table = self.table(titles[self.choice.by as usize], rows, &all);
        Figures { all: if has_sum { all } else { Rows::new() }, ..table }
    }

    /// The tables of time on the host. Self time cannot show that a call waited longer, so tasks, callers that wait and
    /// futures have tables of their own. There they are still judged, but cannot outrank the operator that made them
    /// slower.
    fn on_host(&self) -> Vec<Figures> {
        let by = self.choice.by;
        let own = |row: &Row| Sample::on_host(row, row.self_ns);
        let total = |row: &Row| Sample::on_host(row, row.total_ns);
        let all = self.gather(|report| {
            self.wanted(report).map(|row| {
                (key("(all)", DEFAULT_DOMAIN), Sample { calls: None, typical: 0, ..own(row) })
            })
        });
        if by == Measure::P99 {
            return vec![self.tails(1, &all)];
        }
        let mut rows =
            self.of_rows(|row| Some(if by == Measure::Total { total(row) } else { own(row) }));
        let mut totals = self.of_rows(|row| Some(total(row)));
        let selfless =
            Rows::from_iter(totals.extract_if(.., |key, it| has_time(it) && !has_time(&rows[key])));
        rows.retain(|key, _| !selfless.contains_key(key));

        let waiters = self.of_rows(|row| (row.waited_ns > 0).then(Sample::default));
        // A row whose total is what the main table shows needs no second line.
        totals.retain(|key, it| waiters.contains_key(key) && rows.get(key) != Some(it));
        // Where work goes to other threads and no scope waits for it, only the run's length shows that.
        let has_workers = |report: &Report| {
            // A future's queue is that of its executor.
            let is_queued = |row: &Row| row.queue.is_some() && row.latency.is_none();
            report.rows.iter().any(|row| is_queued(row) || row.self_ns > row.total_ns)
        };
        if waiters.is_empty()
            && by != Measure::Mean
            && !self.choice.is_filtered
            && self.sides.into_iter().flatten().any(has_workers)
        {
            totals =
                self.gather(|report| [(key("(wall)", DEFAULT_DOMAIN), Sample::of(report.wall_ns))]);
        }
        let latency = |row: &Row| {
            let stray = row.latency.as_ref().map_or(0, stray_latency_ns);
            let sample = Sample::of_row(row, row.elapsed_ns?, stray);
            Some(Sample { calls: Some(row.latency_count()), ..sample })
        };

        let each = if by == Measure::Mean { " per call" } else { "" };
        let selfless = self.table(&format!("Total time{each} (no self time)"), selfless, &all);
        let end_to_end = self.table(&format!("Time{each} from end to end"), totals, &all);
        let latencies = Figures {
            is_per_call: true,
            ..self.table("Latency per call", self.of_rows(latency), &all)
        };
        let tails = self.tails(LEAST_CALLS_FOR_TAIL, &all);
        let main = self.main_table(["Self time", "Total time", "Self time per call"], rows, all);
        vec![main, selfless, end_to_end, latencies, tails]
    }

    /// A few calls can become far slower while the sums hardly move.
    fn tails(&self, least_calls: u64, all: &Rows) -> Figures {
        let mut rows = self.of_rows(|row| {
            let p99_ns = row.latency.as_ref().map_or(row.p99_ns, |latency| latency.p99_ns);
            let calls = row.latency_count();
            Some(Sample { calls: Some(calls), ..Sample::of(p99_ns.saturating_mul(calls)) })
        });
        let has_calls = |run: &Option<Sample>| run.is_some_and(|it| it.calls >= Some(least_calls));
        rows.retain(|_, samples| samples.iter().flatten().all(has_calls));
        Figures { is_per_call: true, is_tail: true, ..self.table("p99 of a call", rows, all) }
    }

    fn on_gpu(&self) -> Figures {
        const NOBODY: &str = "(unattributed)";
        let by = self.choice.by;
        let unattributed = |report: &Report| {
            let ns = report.gpu.as_ref().map_or(0, |gpu| gpu.unattributed_ns);
            (ns > 0 && by != Measure::Mean && (self.choice.accepts)(DEFAULT_DOMAIN, NOBODY))
                .then_some(ns)
        };
        let of_row = |row: &Row| if by == Measure::Total { row.gpu_ns } else { row.gpu_self_ns };
        let mut rows = self.of_rows(|row| Some(Sample::of_row(row, of_row(row)?, 0)));
        rows.extend(self.gather(|report| {
            unattributed(report).map(|ns| (key(NOBODY, DEFAULT_DOMAIN), Sample::of(ns)))
        }));
        let all = self.gather(|report| {
            let times =
                self.wanted(report).filter_map(|row| row.gpu_self_ns).chain(unattributed(report));
            times.map(|ns| (key("(all)", DEFAULT_DOMAIN), Sample::of(ns)))
        });
        self.main_table(["GPU self time", "GPU total time", "GPU self time per call"], rows, all)
    }

    /// A table for each device: what each holder held at its peak.
    fn peaks(&self) -> Vec<Figures> {
        let names = self.sides.into_iter().flatten().flat_map(tracked_devices).map(|it| &it.device);
        let wanted = |name: String, bytes: u64| {
            (self.choice.accepts)(MEMORY_DOMAIN, &name)
                .then(|| (key(name, MEMORY_DOMAIN), Sample::of(bytes)))
        };
        let table = |name: &'a String| {
            let device = move |report| tracked_devices(report).filter(move |it| it.device == *name);
            let rows = self.gather(|report| {
                let holders =
                    device(report).flat_map(|it| &it.holders).filter(|it| it.at_peak_bytes > 0);
                holders.filter_map(|holder| {
                    let label = Some(holder.label())
                        .filter(|it| !it.is_empty())
                        .unwrap_or("(untagged)".into());
                    let name = if holder.path.is_empty() {
                        label
                    } else {
                        format!("{label} in {}", holder.path)
                    };
                    wanted(name, holder.at_peak_bytes)
                })
            });
            let all = self.gather(|report| {
                device(report).filter_map(|it| wanted("(peak)".into(), it.peak_bytes))
            });
            let title = format!("Memory at the peak, {name}");
            Figures {
                title,
                unit: Unit::Bytes,
                is_per_call: false,
                is_tail: false,
                baseline_ns: 0,
                rows,
                whole: all.clone(),
                all,
            }
        };
        std::collections::BTreeSet::from_iter(names).into_iter().map(table).collect()
    }
}

/// A report's devices, without a host that is listed only for its resident size. That size is too noisy to compare.
fn tracked_devices(report: &Report) -> impl Iterator<Item = &DeviceMemory> {
    let is_tracked = |device: &&DeviceMemory| {
        let figures =
            [device.peak_bytes, device.pooled_bytes, device.allocations, device.unknown_frees];
        device.resident_bytes.is_none() || figures != [0; 4]
    };
    report.memory.iter().flat_map(|memory| &memory.devices).filter(is_tracked)
}
