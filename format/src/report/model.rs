//! The report's data. These fields are the stored JSON format, to which keys may only be added.

use serde::{Deserialize, Serialize};

use super::{Column, Estimate, Gpu, Memory, Number, Order, Row};

/// The version of the stored format.
pub(super) const VERSION: u32 = 1;

/// What a recording measured.
///
/// ```
/// let profiler = opscope::Config::new().start()?;
/// let report = profiler.finish()?;
/// println!("{report}");        // the tables, in one screen
/// println!("{report:100.30}"); // or in 100 columns and 30 lines
/// println!("{report:#}");      // everything, with the sites that were never reached
/// assert_eq!(opscope::Report::from_json(&report.to_json())?, report);
/// # Ok::<(), opscope::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Report {
    /// The version of the stored format.
    pub version: u32,
    /// The time covered: since the start, or since the last reset.
    pub wall_ns: u64,
    /// When that time began, from the start of the recording. It tells a later period from a copy. A merged report has
    /// none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub from_ns: Option<u64>,
    /// The process that recorded it. A merged report has none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub process: Option<Process>,
    /// Whether it was stored while its recording still ran. If the process has ended, later calls may be missing.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub unfinished: bool,
    /// Present if it was read from a live folder that holds several runs.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub runs: Option<Runs>,
    /// In a report that joins a black box's figures to a periodic report: when that report was made, from the start of
    /// the recording. GPU work, memory, counters and the open scopes on no thread are as they were then.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub periodic_at_ns: Option<u64>,
    /// One for each operator, by descending total until sorted otherwise.
    pub rows: Vec<Row>,
    /// By domain and name.
    #[serde(default)]
    pub counters: Vec<CounterRow>,
    /// The call tree. A parent comes before its children.
    #[serde(default)]
    pub paths: Vec<PathRow>,
    /// Present when work ran on a GPU.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub gpu: Option<Gpu>,
    /// Present when allocations were seen, or a `TrackingAllocator` is installed. A reset leaves it as it is.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub memory: Option<Memory>,
    /// Present when the command took stack samples.
    #[cfg(feature = "samples")]
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub sampling: Option<super::sampled::Sampling>,
    /// Scopes that had not ended, oldest first. They are in no row.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub open: Vec<OpenScope>,
    /// The newest calls that passed a limit of `dump_on`, newest first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub slow_calls: Vec<SlowCall>,
    /// Annotations that the process has never run.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub unreached: Vec<UnreachedSite>,
    /// What the trace lacks.
    #[serde(default)]
    pub lost: Lost,
    /// Anything else that makes the figures incomplete.
    #[serde(default)]
    pub warnings: Vec<String>,
    #[serde(default, skip_serializing_if = "LeftOut::is_nothing")]
    pub(crate) left_out: LeftOut,
    #[serde(skip)]
    pub(crate) view: View,
}

/// The sums of the rows that the command's `--top` and `--filter` have left out. They still count in
/// the number of calls, and in the shares of self time.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct LeftOut {
    pub(super) rows: u64,
    pub(super) count: u64,
    pub(super) self_ns: u64,
    /// The time of the kernels that a filter has left out.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub(super) kernel_ns: u64,
}

impl LeftOut {
    fn is_nothing(&self) -> bool {
        *self == Self::default()
    }

    pub(super) fn add(&mut self, other: Self) {
        super::merge::add([
            (&mut self.rows, other.rows),
            (&mut self.count, other.count),
            (&mut self.self_ns, other.self_ns),
            (&mut self.kernel_ns, other.kernel_ns),
        ]);
    }
}

/// How a report is being shown. It is not stored, and is ignored when reports are compared.
#[derive(Clone, Debug)]
pub(crate) struct View {
    /// Rows that are left out.
    pub(super) hidden: Vec<Row>,
    /// How many rows were asked for, and those of the futures that came after them.
    pub(super) top: Option<usize>,
    pub(super) past_top: Vec<Row>,
    /// How many counters and holders of memory a filter has left out.
    pub(super) hidden_counters: usize,
    pub(super) hidden_holders: usize,
    /// The call tree from before any rows were left out. It is kept only if split rows or groups may need it.
    pub(super) whole_tree: Option<Vec<PathRow>>,
    /// Whether it has only some of its run's calls.
    pub(super) is_part: bool,
    /// The last sort.
    pub(super) order: (Column, Order),
}

impl Default for View {
    fn default() -> Self {
        Self {
            hidden: Vec::new(),
            top: None,
            past_top: Vec::new(),
            hidden_counters: 0,
            hidden_holders: 0,
            whole_tree: None,
            is_part: false,
            order: (Column::Total, Order::Descending),
        }
    }
}

impl PartialEq for View {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

/// Where and when a recording ran.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Process {
    /// The process id.
    pub pid: u32,
    /// The machine's name.
    pub host: String,
    /// The rank that a launcher gave it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rank: Option<u32>,
    /// The start of the recording, by the wall clock.
    pub start_unix_ns: u64,
}

impl Process {
    /// What tables and warnings call it.
    #[doc(hidden)]
    pub fn label(&self) -> String {
        match self.rank {
            Some(rank) => format!("rank {rank}, pid {}", self.pid),
            None => format!("pid {}", self.pid),
        }
    }
}

/// Which of a live folder's runs a report covers.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Runs {
    /// How many runs the folder has seen.
    pub count: u64,
    /// The number of the one that was chosen, from 1. Without one, the report adds them all up.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub chosen: Option<u64>,
}

/// One counter. With no finite update, its extremes and its mean are its last value.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct CounterRow {
    /// Its name.
    pub name: String,
    /// Its domain.
    pub domain: String,
    /// Updates while the recording ran and was not paused.
    pub updates: u64,
    /// Its value when the report was taken.
    pub last: Number,
    /// The least finite value after an update.
    pub min: Number,
    /// The greatest.
    pub max: Number,
    /// Their mean, per update.
    pub mean: Number,
    /// Updates that left it infinite or NaN.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub non_finite: u64,
}

/// An operator under one chain of callers.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct PathRow {
    /// The caller's index in [`Report::paths`].
    pub parent: Option<usize>,
    /// As in its [`Row`].
    pub name: String,
    /// As in its [`Row`].
    pub domain: String,
    /// As in its [`Row`].
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub module: Option<String>,
    /// As in its [`Row`].
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub variant: Option<String>,
    /// Calls on this path.
    pub count: u64,
    /// Their time. Children that ran on other threads may add up to more.
    pub total_ns: u64,
    /// Their self time.
    pub self_ns: u64,
    /// As in its [`Row`], for this path alone.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub estimate: Option<Estimate>,
    /// The self time of the paths under it that the command's `--filter` or `--top` has left out.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub left_out_ns: u64,
    /// Older reports kept the time under `bind_each` here. Reading one moves it to the self time.
    #[serde(default, skip_serializing)]
    pub(crate) bound_ns: u64,
    /// The time of the GPU work launched in it, and under it on any thread.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub gpu_ns: Option<u64>,
    /// The part of `gpu_ns` that it launched itself.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub gpu_self_ns: Option<u64>,
    /// The functions that its self time was in, if the command took stack samples.
    #[cfg(feature = "samples")]
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub stacks: Vec<super::sampled::StackFrame>,
}

/// A scope that had begun and not ended.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct OpenScope {
    /// Its name.
    pub name: String,
    /// Its domain.
    pub domain: String,
    /// Its thread. A custom operator has none, and a future has one only while it is polled.
    pub thread: Option<String>,
    /// The system's id for that thread, where it is known.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub thread_id: Option<u32>,
    /// The index in [`Report::open`] of the scope that it stands inside.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub parent: Option<usize>,
    /// Its arguments, as `m=2, n=3`, if it began while they were recorded. Long ones are cut.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub args: Option<String>,
    /// The time since it began.
    pub age_ns: u64,
}

/// A call that took longer than a rule of `dump_on` allows.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct SlowCall {
    /// Its name.
    pub name: String,
    /// Its domain.
    pub domain: String,
    /// When it began, by the wall clock.
    pub start_unix_ns: u64,
    /// Its time from start to end.
    pub elapsed_ns: u64,
    /// The process that made it.
    pub pid: u32,
}

/// An annotation that has never run.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[non_exhaustive]
pub struct UnreachedSite {
    /// Its source file.
    pub file: String,
    /// Its line there.
    pub line: u32,
    /// Its name, unless that is known only at run time.
    pub name: Option<String>,
    /// Its domain.
    pub domain: String,
}

/// What was lost, in the time that the report covers.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Lost {
    /// Spans, markers and counter values that the trace lacks. The statistics include them.
    pub events: u64,
    /// GPU work whose record was dropped, or never came. It is in no figure.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub gpu_records: u64,
    /// GPU work whose record had no times, or ended before it began. It is in no figure.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub invalid_gpu_records: u64,
}

pub(super) fn is_zero(value: &u64) -> bool {
    *value == 0
}

impl Default for Report {
    fn default() -> Self {
        Self {
            version: VERSION,
            wall_ns: 0,
            from_ns: None,
            process: None,
            unfinished: false,
            runs: None,
            periodic_at_ns: None,
            rows: Vec::new(),
            counters: Vec::new(),
            paths: Vec::new(),
            gpu: None,
            memory: None,
            #[cfg(feature = "samples")]
            sampling: None,
            open: Vec::new(),
            slow_calls: Vec::new(),
            unreached: Vec::new(),
            lost: Lost::default(),
            warnings: Vec::new(),
            left_out: LeftOut::default(),
            view: View::default(),
        }
    }
}

impl Report {
    /// The first row with this name, in any domain.
    pub fn row(&self, name: &str) -> Option<&Row> {
        self.rows.iter().find(|row| row.name == name)
    }

    /// The first row with this name in this domain. A site that names no domain is in `"default"`.
    /// There are several only where functions of two modules share a name, or a row is split.
    pub fn row_in(&self, domain: &str, name: &str) -> Option<&Row> {
        self.rows.iter().find(|row| row.domain == domain && row.name == name)
    }

    /// The first counter with this name, in any domain.
    pub fn counter(&self, name: &str) -> Option<&CounterRow> {
        self.counters.iter().find(|counter| counter.name == name)
    }

    /// The counter with this name in this domain.
    pub fn counter_in(&self, domain: &str, name: &str) -> Option<&CounterRow> {
        self.counters.iter().find(|counter| counter.domain == domain && counter.name == name)
    }
}
