//! What the end-to-end tests share: a clock that they move, and a reader of traces.

pub mod clock;
#[cfg(unix)]
pub mod pipe;
pub mod trace;

use std::path::PathBuf;
use std::sync::{Mutex, MutexGuard, PoisonError};

use opscope::__tests::general_path_uses;
use opscope::{Config, Report};
use tempfile::TempDir;

pub use clock::advance;
pub use trace::Trace;

/// The process's one recording, and a folder for its files.
pub struct Bench {
    folder: TempDir,
    _turn: MutexGuard<'static, ()>,
}

impl Bench {
    /// Waits until no other test is recording.
    pub fn take() -> Self {
        static TURN: Mutex<()> = Mutex::new(());
        let turn = TURN.lock().unwrap_or_else(PoisonError::into_inner);
        clock::reset();
        Self { folder: TempDir::new().expect("a temporary folder"), _turn: turn }
    }

    /// A path in the folder.
    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// Runs `work` in a recording with a trace.
    pub fn record(&self, config: Config, work: impl FnOnce()) -> (Report, Trace) {
        let path = self.path("trace.json");
        let profiler = config.trace(&path).start().expect("the recording starts");
        work();
        (profiler.finish().expect("the recording finishes"), Trace::read(&path))
    }
}

/// Records `work` on the clock that [`advance`] moves.
pub fn record_exactly(work: impl FnOnce()) -> (Report, Trace) {
    Bench::take().record(clock::config(), work)
}

/// As [`record_exactly`], but the report is of a second run, which must keep to the fast path and give
/// the figures that the first gave through the general path. The trace has both runs.
#[track_caller]
pub fn record_on_the_fast_path(work: impl Fn()) -> (Report, Trace) {
    let mut runs = Vec::new();
    let (_, trace) = record_exactly(|| {
        for _ in 0..2 {
            let before = general_path_uses();
            work();
            runs.push((general_path_uses() - before, opscope::take_report()));
        }
    });
    let ((_, first), (general_uses, second)) = (runs.remove(0), runs.remove(0));
    assert_eq!(general_uses, 0, "the second run left the fast path");
    assert_eq!((&second.rows, &second.paths), (&first.rows, &first.paths));
    (second, trace)
}

/// Records `work` on the real clock.
pub fn record(work: impl FnOnce()) -> (Report, Trace) {
    Bench::take().record(Config::new(), work)
}

/// Each row's name and count, by name.
pub fn counts(report: &Report) -> Vec<(&str, u64)> {
    let mut counts: Vec<_> = report.rows.iter().map(|row| (row.name.as_str(), row.count)).collect();
    counts.sort_unstable();
    counts
}

/// The count, total and self time of a row that must exist.
#[track_caller]
pub fn times(report: &Report, name: &str) -> (u64, u64, u64) {
    let Some(row) = report.row(name) else { panic!("no row {name:?} in\n{report}") };
    (row.count, row.total_ns, row.self_ns)
}

/// Each path as `outer/inner`, with its count, by name.
pub fn paths(report: &Report) -> Vec<(String, u64)> {
    let mut paths: Vec<(String, u64)> = Vec::new();
    for path in &report.paths {
        let above = path.parent.map(|parent| format!("{}/", paths[parent].0)).unwrap_or_default();
        paths.push((above + &path.name, path.count));
    }
    paths.sort();
    paths
}

/// Waits for what another thread or process is about to do, and fails after a minute.
#[track_caller]
pub fn eventually(what: &str, mut is_so: impl FnMut() -> bool) {
    let start = std::time::Instant::now();
    while !is_so() {
        assert!(start.elapsed().as_secs() < 60, "waited in vain until {what}");
        std::thread::sleep(std::time::Duration::from_millis(2));
    }
}
