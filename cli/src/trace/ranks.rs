//! Which rank is the slowest at each operator.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::collections::btree_map::Entry;

use foldhash::HashMap;
use opscope_format::Report;
use opscope_format::report::Process;
use opscope_format::report::grid::{self, Grid};
use opscope_format::report::labeller;
use opscope_format::report::units::time;
use serde::{Deserialize, Serialize};

/// One of the reports that were merged. This is a stored format.
#[derive(Serialize, Deserialize)]
pub struct Rank {
    file: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    rank: Option<u32>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    process: Option<Process>,
    wall_ns: u64,
    rows: Vec<RankRow>,
}

#[derive(Serialize, Deserialize)]
struct RankRow {
    name: String,
    domain: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    module: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    variant: Option<String>,
    count: u64,
    total_ns: u64,
    self_ns: u64,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    gpu_ns: Option<u64>,
}

impl Rank {
    pub fn of(report: &Report, rank: Option<u32>, file: &str) -> Self {
        let rows = report.rows.iter().map(|row| RankRow {
            name: row.name.clone(),
            domain: row.domain.clone(),
            module: row.module.clone(),
            variant: row.variant.clone(),
            count: row.count,
            total_ns: row.total_ns,
            self_ns: row.self_ns,
            gpu_ns: row.gpu_ns,
        });
        let process = report.process.clone();
        let rank = process.as_ref().and_then(|process| process.rank).or(rank);
        Self { file: file.to_owned(), rank, process, wall_ns: report.wall_ns, rows: rows.collect() }
    }

    fn add(&mut self, other: Self) {
        (self.process, self.wall_ns) = (None, self.wall_ns.max(other.wall_ns));
        let key = |row: &RankRow| {
            (row.domain.clone(), row.name.clone(), row.module.clone(), row.variant.clone())
        };
        let places: HashMap<_, usize> = self.rows.iter().map(key).zip(0..).collect();
        for row in other.rows {
            let Some(&place) = places.get(&key(&row)) else {
                self.rows.push(row);
                continue;
            };
            let sum = &mut self.rows[place];
            sum.count = sum.count.saturating_add(row.count);
            sum.total_ns = sum.total_ns.saturating_add(row.total_ns);
            sum.self_ns = sum.self_ns.saturating_add(row.self_ns);
            sum.gpu_ns = sum.gpu_ns.into_iter().chain(row.gpu_ns).reduce(u64::saturating_add);
        }
    }

    pub fn label(&self) -> String {
        self.rank.map_or_else(|| self.file.clone(), |rank| format!("rank {rank}"))
    }
}

/// Makes a live folder's processes into its ranks. Those with one rank add up, and those with none are left out. One
/// rank alone needs no table.
pub fn keep_ranks(processes: &mut Vec<Rank>) {
    let mut ranks = BTreeMap::<u32, Rank>::new();
    for process in processes.drain(..) {
        let Some(number) = process.rank else { continue };
        match ranks.entry(number) {
            Entry::Vacant(place) => _ = place.insert(process),
            Entry::Occupied(sum) => sum.into_mut().add(process),
        }
    }
    if ranks.len() > 1 {
        processes.extend(ranks.into_values());
    }
}

/// One operator's totals over the ranks that ran it.
#[derive(Clone, Serialize)]
pub struct Lag {
    pub name: String,
    pub slowest: String,
    pub ranks: usize,
    pub slowest_ns: u64,
    pub median_ns: u64,
    pub fastest_ns: u64,
}

/// For each row of the report, the greatest lead over the median first. An operator with GPU time
/// has a second line for that.
pub fn lags(report: &Report, ranks: &[Rank]) -> Vec<Lag> {
    let mut times: HashMap<_, Vec<(u64, Reverse<usize>)>> = HashMap::default();
    for (index, rank) in ranks.iter().enumerate() {
        for row in &rank.rows {
            for (on_gpu, ns) in [(false, Some(row.total_ns)), (true, row.gpu_ns)] {
                let key = (&row.domain, &row.name, &row.module, &row.variant, on_gpu);
                times.entry(key).or_default().extend(ns.map(|ns| (ns, Reverse(index))));
            }
        }
    }
    let (label, mut lags) = (labeller(report), Vec::new());
    for (row, on_gpu) in report.rows.iter().flat_map(|row| [(row, false), (row, true)]) {
        let mut times = times
            .remove(&(&row.domain, &row.name, &row.module, &row.variant, on_gpu))
            .unwrap_or_default();
        times.sort_unstable();
        let Some(&(slowest_ns, Reverse(index))) = times.last() else { continue };
        let slowest = &ranks[index];
        let is_shared = ranks.iter().filter(|other| other.rank == slowest.rank).count() > 1;
        lags.push(Lag {
            name: label(&row.domain, &row.name, &row.module, &row.variant)
                + if on_gpu { " [GPU]" } else { "" },
            slowest: if is_shared { slowest.file.clone() } else { slowest.label() },
            ranks: times.len(),
            slowest_ns,
            median_ns: times[(times.len() - 1) / 2].0,
            fastest_ns: times[0].0,
        });
    }
    lags.sort_by_key(|lag| Reverse(lag.slowest_ns - lag.median_ns));
    lags
}

/// The table of ranks. It is empty for a report that was not merged.
pub fn table(report: &Report, ranks: &[Rank]) -> Grid {
    let line = |lag: Lag| {
        let lead = format!("+{}", time(lag.slowest_ns - lag.median_ns));
        let [slowest, median, fastest] = [lag.slowest_ns, lag.median_ns, lag.fastest_ns].map(time);
        [lag.name, lag.slowest, slowest, lead, median, fastest, lag.ranks.to_string()]
    };
    let lines: Vec<_> = lags(report, ranks).into_iter().map(line).collect();
    let headings = ["By rank", "Slowest", "Its total", "Over median", "Median", "Fastest", "Ranks"];
    grid::table(headings, 2, &lines)
}
