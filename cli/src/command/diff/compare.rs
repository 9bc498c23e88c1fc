//! The changes between the old runs and the new, and whether they fail. These types are `--format json`.

use std::cmp::Reverse;

use opscope_format::Report;
use serde::Serialize;

use super::figures::{CALLS_PER_TAIL, Choice, Figures, Runs, Sample, Samples, Unit};
use super::noise::{Model, median};

const LEAST_TIME_FLOOR_NS: u64 = 100_000;
/// The default floor is the baseline's time divided by this.
const TIME_FLOOR_PARTS: u64 = 200;
/// The chance that noise alone makes any row read as slower.
pub const RISK: f64 = 0.05;
/// Without `--fail-above`, a row is the same if it is known to be within this many percent.
const SAME_PERCENT: f64 = 5.0;
/// With one run a side, a row that differs by less than one part in this many is the same.
const SAME_PARTS: u128 = 200;
/// The most time that is attributed to stray calls, which are a row's few outliers. If the whole baseline took longer
/// than this, its time is the limit.
const LONG_STALL_NS: u64 = 100_000_000;
/// A median comes from a histogram, so two that are alike may be a bucket apart.
const MEDIAN_STEP: f64 = 1.05;
/// With one run a side, a tail fails only if it has grown to this many times its length, and by at least a time slice.
/// Being preempted in a few calls does less than that.
const TAIL_FACTOR: u64 = 3;
const TIME_SLICE_NS: i128 = 10_000_000;

#[derive(Clone, Copy)]
pub struct Gate {
    pub percent: Option<f64>,
    pub time_floor: Option<u64>,
    pub memory_floor: u64,
    pub risk: f64,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    /// For memory, `Slower` means more and `Faster` means less.
    Slower,
    Faster,
    Same,
    CannotTell,
    /// With one run a side: it would fail, but for the time of a few calls.
    StrayCalls,
}

#[derive(Clone, Serialize)]
pub struct Change {
    pub name: String,
    pub domain: String,
    /// The median of a side's runs. None on the side that lacks the row.
    pub old: Option<u64>,
    pub new: Option<u64>,
    pub old_count: Option<u64>,
    pub new_count: Option<u64>,
    pub fails: bool,
    pub verdict: Verdict,
    /// The least and the greatest change that the runs allow.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub interval_percent: Option<[f64; 2]>,
    /// The gain over the whole run. Rows are ranked by it, and it is compared with the floor.
    #[serde(skip)]
    weight: i128,
    /// The row's value in each old run and each new run. `size` is the greater of the two sides' median sums.
    #[serde(skip)]
    values: [Vec<u64>; 2],
    #[serde(skip)]
    size: u64,
    /// The row's value in each run if every call had taken the median time. It is empty unless that is known for all
    /// runs.
    #[serde(skip)]
    typical: [Vec<u64>; 2],
    /// The part of `weight` that comes from a few outlying calls.
    #[serde(skip)]
    stray: u64,
    /// The sum of the two sides' errors, if they are estimates.
    #[serde(skip)]
    pub error: u64,
    /// Whether it is a new row that has only taken over the work of others.
    #[serde(skip)]
    is_excused: bool,
}

impl Change {
    /// When amounts are per call, `weight` is the time that the new calls would have saved at the old time per call.
    fn new((name, domain): (String, String), samples: &Samples, is_per_call: bool) -> Self {
        let middle = |of: fn(Sample) -> Option<u64>| {
            samples.each_ref().map(|side| {
                side.iter().flatten().find_map(|&it| of(it))?;
                median(side.iter().map(|it| it.and_then(of).unwrap_or(0)).collect())
            })
        };
        let (sums, [old_count, new_count]) = (middle(|it| Some(it.amount)), middle(|it| it.calls));
        let by_run = |of: fn(Sample) -> u64| {
            let value = |sample: &Option<Sample>| match is_per_call {
                true => sample.map(|it| of(it) / it.calls.unwrap_or(1).max(1)),
                false => Some(sample.map_or(0, of)),
            };
            samples.each_ref().map(|side| Vec::from_iter(side.iter().filter_map(value)))
        };
        let (values, typical) = (by_run(|it| it.amount), by_run(|it| it.typical));
        let has_typical = typical.iter().flatten().all(|&it| it > 0);
        let [old, new] = [0, 1].map(|side| sums[side].and(median(values[side].clone())));
        let calls = |count: Option<u64>| count.unwrap_or(1).max(1) as f64;
        let scale = if is_per_call { calls(new_count) / calls(old_count) } else { 1.0 };
        let gain = |[old, new]: [Option<u64>; 2]| {
            let old = old.unwrap_or(0);
            i128::from(new.unwrap_or(0))
                - if is_per_call { (old as f64 * scale) as i128 } else { old.into() }
        };
        Self {
            name,
            domain,
            old,
            new,
            old_count,
            new_count,
            fails: false,
            is_excused: false,
            verdict: Verdict::CannotTell,
            interval_percent: None,
            weight: gain(sums),
            values,
            typical: if has_typical { typical } else { Default::default() },
            size: sums[0].max(sums[1]).unwrap_or(0),
            error: middle(|it| Some(it.error)).into_iter().flatten().fold(0, u64::saturating_add),
            stray: gain(middle(|it| Some(it.stray))).max(0).try_into().unwrap_or(u64::MAX),
        }
    }

    pub fn gain(&self) -> i128 {
        i128::from(self.new.unwrap_or(0)) - i128::from(self.old.unwrap_or(0))
    }

    /// Whether the gain, multiplied by `share`, is over both the threshold `percent` and the floor.
    fn is_over(&self, share: f64, percent: Option<f64>, floor: u64) -> bool {
        let is_over =
            |percent| self.gain() as f64 * share * 100.0 > self.old.unwrap_or(0) as f64 * percent;
        self.weight as f64 * share > floor as f64 && percent.is_some_and(is_over)
    }

    fn judge_one_run(&mut self, percent: Option<f64>, floor: u64) {
        // With several runs a side, their spread shows the errors of estimates.
        let floor = floor.max(self.error);
        let steady_share = (1.0 - self.stray as f64 / self.weight.max(1) as f64).max(0.0);
        // A new row has no old calls to compare with, so its stray calls are not excused.
        self.fails =
            self.is_over(if self.old.is_some() { steady_share } else { 1.0 }, percent, floor);
        let is_same = self.old.is_some() == self.new.is_some()
            && self.gain().unsigned_abs() * SAME_PARTS <= self.old.unwrap_or(0).into();
        self.verdict = match self.is_over(1.0, percent, floor) {
            true if self.fails => Verdict::Slower,
            true => Verdict::StrayCalls,
            false if is_same => Verdict::Same,
            false => Verdict::CannotTell,
        };
    }

    /// The interval for the ratio of new to old. A busy machine inflates a sum far more than it moves the median call,
    /// so a shift in the median can prove a change that the sums leave in doubt. The median never disproves a change,
    /// because the change may be in the slowest calls.
    fn interval(&self, model: &Model, risk: f64) -> Option<[f64; 2]> {
        let Some([least, most]) = model.interval(&self.typical, risk / 2.0) else {
            return model.interval(&self.values, risk);
        };
        let [least, most] = [least / MEDIAN_STEP, most * MEDIAN_STEP];
        let [low, high] = model.interval(&self.values, risk / 2.0)?;
        Some([
            if least > 1.0 { low.max(least) } else { low },
            if most < 1.0 { high.min(most) } else { high },
        ])
    }

    fn judge(&mut self, model: &Model, risk: f64, percent: Option<f64>, floor: u64) {
        let (old, new) = (self.old.unwrap_or(0).max(1) as f64, self.new.unwrap_or(0).max(1) as f64);
        // When amounts are per call, a row that one side lacks has no values there, and so no interval. It is then
        // judged by its size alone.
        let [low, high] = self.interval(model, risk).unwrap_or([new / old; 2]);
        let [low, high] =
            [low.min(new / old), high.max(new / old)].map(|ratio| 100.0 * (ratio - 1.0));
        self.interval_percent =
            self.old.and(self.new).map(|_| [low, high].map(|it| it.min(f64::MAX)));
        let (reach, is_over_floor) = (high.max(-low), self.weight.unsigned_abs() > floor.into());
        let is_near = 100.0 * (new / old - 1.0).abs() <= SAME_PERCENT;
        self.verdict = match is_over_floor {
            true if low > 1e-9 => Verdict::Slower,
            true if high < -1e-9 => Verdict::Faster,
            _ if is_near && reach <= percent.unwrap_or(SAME_PERCENT) => Verdict::Same,
            false if self.size as f64 * (reach / 100.0).min(1.0) <= floor as f64 => Verdict::Same,
            _ => Verdict::CannotTell,
        };
        self.fails = self.verdict == Verdict::Slower && self.is_over(1.0, percent, floor);
    }

    /// Whether more runs might still make it fail.
    pub fn is_in_doubt(&self, percent: Option<f64>) -> bool {
        let could_fail =
            self.interval_percent.is_none_or(|[_, high]| high > percent.unwrap_or(SAME_PERCENT));
        could_fail
            && !self.is_excused
            && (self.verdict == Verdict::CannotTell
                || percent.is_some() && self.verdict == Verdict::Slower && !self.fails)
    }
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
    #[serde(skip)]
    pub is_tail: bool,
    #[serde(skip)]
    whole: Option<Change>,
}

impl Section {
    fn new(figures: Figures, gate: &Gate) -> Self {
        let Figures { title, unit, is_per_call, is_tail, baseline_ns, rows, all, whole } = figures;
        let change = |(key, samples)| Change::new(key, &samples, is_per_call);
        let mut rows = Vec::from_iter(rows.into_iter().map(change));
        let mut all = all.into_iter().map(change).next();
        for change in rows.iter_mut().chain(&mut all) {
            change.stray = change.stray.min(baseline_ns.max(LONG_STALL_NS));
            if is_tail {
                change.weight /= i128::from(CALLS_PER_TAIL);
                change.size /= CALLS_PER_TAIL;
            }
        }
        rows.sort_by_key(|change| (Reverse(change.weight.abs()), change.weight < 0));
        let floor = match unit {
            Unit::Ns => {
                gate.time_floor.unwrap_or(LEAST_TIME_FLOOR_NS.max(baseline_ns / TIME_FLOOR_PARTS))
            }
            Unit::Bytes => gate.memory_floor,
        };
        let whole =
            whole.into_iter().map(|(key, samples)| Change::new(key, &samples, false)).next();
        Self { title, unit, floor, rows, all, omitted: 0, is_tail, whole }
    }

    /// New rows may only have taken over the work of others, as when operators are fused. So they fail only if the
    /// whole has grown by at least half of their sum, or if it fails and no older row does.
    fn excuse_new_rows(&mut self, model: &Model, risk: f64) {
        let Some(whole) = &self.whole else { return };
        let has_older_cause = self.rows.iter().any(|it| it.fails && it.old.is_some());
        if self.all.as_ref().is_some_and(|all| all.fails) && !has_older_cause {
            return;
        }
        let new_rows = self.rows.iter().filter(|it| it.old.is_none());
        let is_shown = whole.interval(model, risk).is_none_or(|[low, _]| low > 1.0);
        if !is_shown || 2 * whole.weight < new_rows.map(|it| it.weight).sum() {
            for row in self.rows.iter_mut().filter(|it| it.old.is_none()) {
                (row.fails, row.is_excused) = (false, true);
            }
        }
    }

    fn excuse_unproven_tails(&mut self) {
        for row in self.rows.iter_mut().filter(|it| it.fails) {
            if row.new < row.old.map(|ns| ns.saturating_mul(TAIL_FACTOR))
                || row.gain() < TIME_SLICE_NS
            {
                (row.fails, row.verdict) = (false, Verdict::CannotTell);
            }
        }
    }

    pub fn changes(&self) -> impl Iterator<Item = &Change> {
        self.rows.iter().chain(&self.all)
    }
}

#[derive(Serialize)]
pub struct Comparison {
    pub files: [String; 2],
    pub runs: [usize; 2],
    pub wall_ns: [u64; 2],
    pub fail_above_percent: Option<f64>,
    pub failed: bool,
    pub sections: Vec<Section>,
    /// The runs that were not finished, or that lost data.
    pub incomplete: Vec<String>,
    pub warnings: Vec<String>,
}

impl Comparison {
    pub fn new(sides: [&[Report]; 2], choice: &Choice<'_>, gate: &Gate) -> Self {
        let (figures, warnings) = Runs::new(sides, choice).figures();
        let mut sections = Vec::from_iter(figures.into_iter().map(|it| Section::new(it, gate)));
        sections.retain(|section| section.changes().next().is_some());
        let runs = sides.map(<[_]>::len);
        judge(&mut sections, runs, gate);
        let failed = sections.iter().flat_map(Section::changes).any(|change| change.fails);
        let wall_ns =
            sides.map(|side| median(side.iter().map(|it| it.wall_ns).collect()).unwrap_or(0));
        let (files, incomplete) = Default::default();
        Self {
            files,
            runs,
            wall_ns,
            fail_above_percent: gate.percent,
            failed,
            sections,
            incomplete,
            warnings,
        }
    }

    pub fn has_one_run_each(&self) -> bool {
        self.runs == [1, 1]
    }

    pub fn in_doubt(&self) -> impl Iterator<Item = &Change> {
        let changes = self.sections.iter().flat_map(Section::changes);
        changes.filter(|change| {
            !self.has_one_run_each() && change.is_in_doubt(self.fail_above_percent)
        })
    }

    /// The rows that fail, table by table and from the one that cost most.
    pub fn failing(&self) -> impl Iterator<Item = (&Section, &Change)> {
        let changes =
            self.sections.iter().flat_map(|it| it.changes().map(move |change| (it, change)));
        changes.filter(|(_, change)| change.fails)
    }

    /// In the first table that fails: the row that has cost most, if the runs do not yet show that it fails too.
    pub fn costlier_in_doubt(&self) -> Option<&Change> {
        let (section, _) = self.failing().next()?;
        let has_grown = |it: &&Change| {
            !it.is_excused && it.is_over(1.0, self.fail_above_percent, section.floor)
        };
        section.rows.iter().find(has_grown).filter(|it| !self.has_one_run_each() && !it.fails)
    }

    /// Whether more runs could change neither the verdict nor the row that it names first.
    pub fn is_clear(&self) -> bool {
        if self.failed {
            self.costlier_in_doubt().is_none()
        } else {
            self.in_doubt().next().is_none()
        }
    }

    pub fn shorten(&mut self, top: usize) {
        for section in &mut self.sections {
            let (before, mut places) = (section.rows.len(), 0..);
            section.rows.retain(|change| places.next() < Some(top) || change.fails);
            section.omitted = before - section.rows.len();
        }
    }
}

/// Gives each row its verdict. Each row is another chance for noise to look like a change, so the risk is divided among
/// the rows that are over their floors. Most of the risk is divided in proportion to size, so that a hundred small rows
/// do not hide a change in a large one.
fn judge(sections: &mut [Section], runs: [usize; 2], gate: &Gate) {
    let size = |section: &Section, change: &Change| match section.unit {
        Unit::Ns if change.size > section.floor => change.size as f64,
        _ => 0.0,
    };
    let tested =
        sections.iter().flat_map(|it| it.changes().filter(|change| change.size > it.floor));
    let count = tested.count().max(1) as f64;
    let sizes =
        Vec::from_iter(sections.iter().flat_map(|it| it.changes().map(|change| size(it, change))));
    let (all, model) = (sizes.iter().sum::<f64>().max(1.0), Model::new(runs));
    let changes = sections
        .iter_mut()
        .flat_map(|it| it.rows.iter_mut().chain(&mut it.all).zip(std::iter::repeat(it.floor)));
    for ((change, floor), size) in changes.zip(sizes) {
        match runs {
            [1, 1] => change.judge_one_run(gate.percent, floor),
            _ => change.judge(
                &model,
                gate.risk * (0.75 * size / all + 0.25 / count),
                gate.percent,
                floor,
            ),
        }
    }
    for section in sections {
        section.excuse_new_rows(&model, gate.risk);
        if section.is_tail && runs == [1, 1] {
            section.excuse_unproven_tails();
        }
    }
}
