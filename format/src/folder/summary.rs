//! The figures of every recording that has been folded. This is a stored format.

use serde::{Deserialize, Serialize};

use super::{FileName, Member, Run};
use crate::Error;
use crate::report::read_versioned;
use crate::sorting::Arrange;

/// The version of the stored format.
const VERSION: u32 = 1;
/// How many runs are kept apart. Older ones are added up.
const RUNS_APART: usize = 16;
/// Past this size the summary keeps fewer runs apart, since each fold reads and writes all of it.
const USUAL_BYTES: usize = 2 << 20;

/// Which files of a folded recording are kept for a while. Its traces in the folder are kept in any case.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Kept {
    /// The black box and the report of a process that died with no trace.
    Crash,
    /// The same two, because they have the last events of its trace, or say where that is.
    Trace,
    /// Neither, but it has left a ring as a trace, and rings must not add up without end.
    Ring,
}

/// A recording whose figures are in the summary.
#[derive(Clone, Serialize, Deserialize)]
pub struct Folded {
    /// The name that its files share.
    pub name: String,
    /// Which of its files are kept for a while, if any.
    pub kept: Option<Kept>,
    /// The room that its files took.
    pub bytes: u64,
}

/// The runs of a live folder.
#[derive(Clone, Serialize, Deserialize)]
pub struct Summary {
    version: u32,
    /// When the first fold was, or zero. It tells a summary from one that was made after the folder had been emptied.
    pub created_unix_ns: u64,
    /// The recordings of the last fold. That fold may have been killed before it removed their files, and readers must
    /// then ignore those. The next fold removes them first.
    pub last_fold: Vec<Folded>,
    /// The folded recordings whose files are kept for a while, oldest first.
    pub kept: Vec<Folded>,
    /// The sum of the runs before `runs`.
    earlier: Run,
    /// Oldest first. No two overlap.
    runs: Vec<Run>,
}

impl Default for Summary {
    fn default() -> Self {
        Self {
            version: VERSION,
            created_unix_ns: 0,
            last_fold: Vec::new(),
            kept: Vec::new(),
            earlier: Run::default(),
            runs: Vec::new(),
        }
    }
}

impl Summary {
    /// # Errors
    /// If the text is no summary, or is of a newer version.
    pub fn from_json(text: &str) -> Result<Self, Error> {
        read_versioned(text, VERSION)
    }

    /// Adds a recording to the run that it overlaps, which joins runs if it overlaps several. Recordings must be added
    /// in the order in which they ended. `is_trace_kept` says whether a fold is moving its trace aside.
    pub fn add(&mut self, member: &Member, is_trace_kept: bool) {
        self.add_run(Run::of(member, is_trace_kept));
    }

    fn add_run(&mut self, new: Run) {
        let alive = new.alive;
        let overlapping = self.runs.extract_if(.., |run| run.alive.overlaps(alive));
        let joined = overlapping.chain([new]).reduce(|mut joined, run| {
            joined.join(run);
            joined
        });
        self.runs.extend(joined);
        self.runs.arrange_by_key(|run| run.alive.from_unix_ns);
    }

    /// Adds the figures of another summary.
    pub fn add_all(&mut self, other: Self) {
        self.earlier.follow_with(other.earlier);
        for run in other.runs {
            self.add_run(run);
        }
    }

    /// Brings the summary within its bounds, and gives its text. `living` names the recordings that are still to be
    /// folded.
    pub fn compact(&mut self, living: &[&str]) -> String {
        let starts = living.iter().filter_map(|name| Some(FileName::parse(name)?.start_unix_ns));
        let mut starts = Vec::from_iter(starts);
        starts.arrange();
        let mut apart = RUNS_APART;
        loop {
            for run in self.runs.drain(..self.runs.len().saturating_sub(apart)) {
                self.earlier.follow_with(run);
            }
            self.earlier.compact(living, &[]);
            for run in &mut self.runs {
                run.compact(living, &starts);
            }
            // Plain data with string keys always serialises.
            let text = serde_json::to_string(self).unwrap_or_default();
            if text.len() <= USUAL_BYTES || self.runs.len() <= 2 {
                return text + "\n";
            }
            apart = self.runs.len() - 1;
        }
    }

    /// Leaves out the processes that were not started by the command `launch`, which began at `began_unix_ns`.
    pub fn keep_launch(&mut self, launch: &str, began_unix_ns: u64) {
        for run in self.runs.iter_mut().chain([&mut self.earlier]) {
            run.keep_launch(launch, began_unix_ns);
        }
        self.runs.retain(|run| !run.subtotals.is_empty());
        if self.earlier.subtotals.is_empty() {
            self.earlier = Run::default();
        }
    }

    /// How many runs there have been.
    pub fn run_count(&self) -> u64 {
        self.earlier.runs.saturating_add(self.runs.len() as u64)
    }

    /// The number of the oldest run that is kept apart. The first run has the number 1.
    pub fn first_apart(&self) -> u64 {
        self.earlier.runs.saturating_add(1)
    }

    /// The run with this number, if it is kept apart.
    pub fn run(&self, number: u64) -> Option<&Run> {
        self.runs.get(usize::try_from(number.checked_sub(self.first_apart())?).ok()?)
    }

    /// The sum of the oldest runs, and then each later run.
    pub fn all_runs(&self) -> impl Iterator<Item = &Run> {
        [&self.earlier].into_iter().chain(&self.runs)
    }

    /// The sum of all the runs.
    pub fn total(&self) -> Run {
        let mut total = Run::default();
        for run in self.all_runs() {
            total.follow_with(run.clone());
        }
        total
    }
}
