//! The changes between two reports, and whether they fail. These types are `--format json`.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use clap::ValueEnum;
use foldhash::HashSet;
use opscope_format::Report;
use opscope_format::names::DEFAULT_DOMAIN;
use opscope_format::report::Row;
use opscope_format::text::{with_module, with_variant};
use serde::Serialize;

const LEAST_TIME_FLOOR_NS: u64 = 100_000;
/// The default floor is the baseline's time over this.
const TIME_FLOOR_PARTS: u64 = 200;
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
}

pub struct Gate {
    pub percent: Option<f64>,
    pub time_floor: Option<u64>,
    pub memory_floor: u64,
}

#[derive(Clone, Default, Serialize)]
pub struct Change {
    pub name: String,
    pub domain: String,
    /// None on the side that lacks the row.
    pub old: Option<u64>,
    pub new: Option<u64>,
    pub old_count: Option<u64>,
    pub new_count: Option<u64>,
    pub fails: bool,
    /// The gain over the whole run. It ranks rows, and is held against the floor.
    #[serde(skip)]
    weight: i128,
}

impl Change {
    pub fn gain(&self) -> i128 {
        i128::from(self.new.unwrap_or(0)) - i128::from(self.old.unwrap_or(0))
    }

    fn add(&mut self, side: usize, amount: u64, count: Option<u64>) {
        let (sum, calls) = if side == 0 {
            (&mut self.old, &mut self.old_count)
        } else {
            (&mut self.new, &mut self.new_count)
        };
        (*sum, *calls) = (Some(sum.unwrap_or(0).saturating_add(amount)), count);
        self.weight = self.gain();
    }

    /// From sums to amounts for each call. The weight is what the new calls would have saved.
    fn per_call(&mut self) {
        let calls = |count: Option<u64>| count.unwrap_or(1).max(1);
        let (old_calls, new_calls) = (calls(self.old_count), calls(self.new_count));
        if let (Some(old), Some(new)) = (self.old, self.new) {
            self.weight = (new as f64 - old as f64 * new_calls as f64 / old_calls as f64) as i128;
        }
        (self.old, self.new) =
            (self.old.map(|ns| ns / old_calls), self.new.map(|ns| ns / new_calls));
    }

    fn judge(&mut self, percent: Option<f64>, floor: u64) {
        let is_over = |percent| self.gain() as f64 * 100.0 > self.old.unwrap_or(0) as f64 * percent;
        self.fails = self.weight > floor.into() && percent.is_some_and(is_over);
    }
}

#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Unit {
    Ns,
    Bytes,
}

#[derive(Serialize)]
pub struct Section {
    pub title: String,
    pub unit: Unit,
    pub floor: u64,
    /// The greatest gain or loss first.
    pub rows: Vec<Change>,
    /// All rows together, where they add up.
    pub all: Option<Change>,
    /// Rows that `--top` left out.
    pub omitted: usize,
}

impl Section {
    fn new(
        title: String,
        unit: Unit,
        floor: u64,
        gate: &Gate,
        mut rows: Vec<Change>,
        mut all: Option<Change>,
    ) -> Self {
        rows.iter_mut().chain(&mut all).for_each(|change| change.judge(gate.percent, floor));
        rows.sort_by_key(|change| (Reverse(change.weight.abs()), change.weight < 0));
        Self { title, unit, floor, rows, all, omitted: 0 }
    }

    pub fn changes(&self) -> impl Iterator<Item = &Change> {
        self.rows.iter().chain(&self.all)
    }
}

#[derive(Serialize)]
pub struct Comparison {
    pub files: [String; 2],
    pub wall_ns: [u64; 2],
    pub fail_above_percent: Option<f64>,
    pub failed: bool,
    pub sections: Vec<Section>,
    pub warnings: Vec<String>,
}

type Accepts<'a> = &'a dyn Fn(&str, &str) -> bool;

impl Comparison {
    pub fn new(reports: [&Report; 2], by: Measure, gate: &Gate, accepts: Accepts<'_>) -> Self {
        let mut warnings = Vec::new();
        // A section that one run did not record would look all new, or all gone.
        let mut in_both = |what: &str, has: fn(&Report) -> bool| {
            let [old, new] = reports.map(has);
            if old != new {
                let side = if old { "old" } else { "new" };
                warnings
                    .push(format!("only the {side} run recorded {what}, so that is not compared"));
            }
            old && new
        };
        let mut sections = times(reports, by, false, gate, accepts);
        if in_both("GPU time", |report| report.gpu.is_some()) {
            sections.extend(times(reports, by, true, gate, accepts));
        }
        if in_both("memory", |report| report.memory.is_some()) {
            sections.extend(peaks(reports, gate, accepts));
        }
        sections.retain(|section| section.changes().next().is_some());
        let failed = sections.iter().flat_map(Section::changes).any(|change| change.fails);
        let (files, wall_ns) = (Default::default(), reports.map(|report| report.wall_ns));
        Self { files, wall_ns, fail_above_percent: gate.percent, failed, sections, warnings }
    }

    /// Side 0 is the old.
    pub fn has_rows(&self, side: usize) -> bool {
        self.sections
            .iter()
            .flat_map(Section::changes)
            .any(|change| [change.old, change.new][side].is_some())
    }

    pub fn shorten(&mut self, top: usize) {
        for section in &mut self.sections {
            let (before, mut places) = (section.rows.len(), 0..);
            section.rows.retain(|change| places.next() < Some(top) || change.fails);
            section.omitted = before - section.rows.len();
        }
    }
}

fn named(name: impl Into<String>, domain: &str) -> Change {
    Change { name: name.into(), domain: domain.to_owned(), ..Change::default() }
}

/// Rows that have time but no self time, as tasks and frames do, get a second section. There they
/// are judged, yet cannot outrank the operator that made them slower.
fn times(
    reports: [&Report; 2],
    by: Measure,
    on_gpu: bool,
    gate: &Gate,
    accepts: Accepts<'_>,
) -> Vec<Section> {
    let own = |row: &Row| if on_gpu { row.gpu_self_ns } else { Some(row.self_ns) };
    let total = |row: &Row| if on_gpu { row.gpu_ns } else { Some(row.total_ns) };
    let (mut changes, mut all) = (BTreeMap::new(), named("(all)", DEFAULT_DOMAIN));
    let mut totals = BTreeMap::new();
    let (nobody, colliding) = ("(unattributed)", colliding(reports));
    for (side, report) in reports.into_iter().enumerate() {
        for row in report.rows.iter().filter(|row| accepts(&row.domain, &row.name)) {
            let Some(ns) = (if by == Measure::Total { total(row) } else { own(row) }) else {
                continue;
            };
            // The module is part of the key only where it must be, so a moved function keeps its row.
            let name = match &row.module {
                Some(module) if colliding.contains(&(&row.domain, &row.name)) => {
                    with_module(&row.name, module)
                }
                _ => row.name.clone(),
            };
            let name = with_variant(name, row.variant.as_deref());
            for (changes, ns) in [(&mut changes, ns), (&mut totals, row.total_ns)] {
                let change = changes
                    .entry((name.clone(), &*row.domain))
                    .or_insert_with(|| named(&name, &row.domain));
                change.add(side, ns, Some(row.count));
            }
            all.add(side, own(row).unwrap_or(0), None);
        }
        let unattributed = report.gpu.as_ref().map_or(0, |gpu| gpu.unattributed_ns);
        if on_gpu && unattributed > 0 && accepts(DEFAULT_DOMAIN, nobody) && by != Measure::Mean {
            let change =
                changes.entry((nobody.into(), "")).or_insert_with(|| named(nobody, DEFAULT_DOMAIN));
            change.add(side, unattributed, None);
            all.add(side, unattributed, None);
        }
    }
    let has_time = |change: &Change| change.old.max(change.new) > Some(0);
    totals.retain(|key, total| !on_gpu && has_time(total) && !has_time(&changes[key]));
    changes.retain(|key, _| !totals.contains_key(key));
    let [mut rows, mut selfless] = [changes, totals].map(|map| Vec::from_iter(map.into_values()));
    if by == Measure::Mean {
        rows.iter_mut().chain(&mut selfless).for_each(Change::per_call);
    }
    let floor =
        gate.time_floor.unwrap_or(LEAST_TIME_FLOOR_NS.max(all.old.unwrap_or(0) / TIME_FLOOR_PARTS));
    let title = match (by, on_gpu) {
        (Measure::SelfTime, false) => "Self time",
        (Measure::SelfTime, true) => "GPU self time",
        (Measure::Total, false) => "Total time",
        (Measure::Total, true) => "GPU total time",
        (Measure::Mean, false) => "Self time per call",
        (Measure::Mean, true) => "GPU self time per call",
    };
    let all = (by == Measure::SelfTime && !rows.is_empty()).then_some(all);
    let second_title = if by == Measure::Mean {
        "Total time per call (no self time)"
    } else {
        "Total time (no self time)"
    };
    vec![
        Section::new(title.to_owned(), Unit::Ns, floor, gate, rows, all),
        Section::new(second_title.to_owned(), Unit::Ns, floor, gate, selfless, None),
    ]
}

/// The domains and names that several rows of one report share.
fn colliding<'a>(reports: [&'a Report; 2]) -> HashSet<(&'a String, &'a String)> {
    let repeats = reports.into_iter().flat_map(|report| {
        let mut seen = foldhash::HashMap::default();
        let is_repeat = move |row: &&'a Row| {
            *seen.entry((&row.domain, &row.name)).or_insert(&row.module) != &row.module
        };
        report.rows.iter().filter(is_repeat).map(|row| (&row.domain, &row.name))
    });
    repeats.collect()
}

/// A section for each device: what each holder held at its peak.
fn peaks(reports: [&Report; 2], gate: &Gate, accepts: Accepts<'_>) -> Vec<Section> {
    let mut devices: BTreeMap<&str, (BTreeMap<String, Change>, Change)> = BTreeMap::new();
    for (side, report) in reports.into_iter().enumerate() {
        for device in report.memory.iter().flat_map(|memory| &memory.devices) {
            let entry = devices.entry(&device.device);
            let (holders, all) =
                entry.or_insert_with(|| (BTreeMap::new(), named("(peak)", MEMORY_DOMAIN)));
            all.add(side, device.peak_bytes, None);
            for holder in device.holders.iter().filter(|holder| holder.at_peak_bytes > 0) {
                let label = Some(holder.label())
                    .filter(|label| !label.is_empty())
                    .unwrap_or("(untagged)".into());
                let name = if holder.path.is_empty() {
                    label
                } else {
                    format!("{label} in {}", holder.path)
                };
                let change =
                    holders.entry(name.clone()).or_insert_with(|| named(name, MEMORY_DOMAIN));
                change.add(side, holder.at_peak_bytes, None);
            }
        }
    }
    let is_wanted = |change: &Change| accepts(&change.domain, &change.name);
    let section = |(device, (holders, all)): (&str, (BTreeMap<_, _>, _))| {
        let rows = holders.into_values().filter(is_wanted).collect();
        let title = format!("Memory at the peak, {device}");
        Section::new(title, Unit::Bytes, gate.memory_floor, gate, rows, Some(all).filter(is_wanted))
    };
    devices.into_iter().map(section).collect()
}
