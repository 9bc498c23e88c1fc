//! One recording in a live folder. Its files are not trusted: they may be damaged, or changing.

use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use serde::{Deserialize, Serialize};

use super::{BLACK_BOX, FileName, FolderFile, REPORT, Status};
use crate::live::{BlackBox, BoxError};
use crate::report::Process;
use crate::report::editing::with_host_figures;
use crate::{Report, limits};

const SECOND_NS: u64 = 1_000_000_000;

/// What has become of a recording's process.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum State {
    /// It exists, and shows signs of life.
    Running,
    /// It exists, but its heartbeat has stopped, as under SIGSTOP or a debugger.
    Stopped,
    /// It has finished its recording, or is a worker that ended with no scope open. Workers end by `_exit` or SIGTERM as
    /// a matter of course, and nothing records their exit status.
    Finished,
    /// It has ended in any other way.
    Died,
    /// Its reports have stopped, and it holds no lock that would tell why.
    Silent,
}

impl State {
    /// Whether the process is known to be gone.
    pub fn has_ended(self) -> bool {
        matches!(self, Self::Finished | Self::Died)
    }

    /// Whether the process is known to exist.
    pub fn is_alive(self) -> bool {
        matches!(self, Self::Running | Self::Stopped)
    }
}

/// A recording that has not been folded.
#[derive(Clone)]
pub struct Member {
    /// The folder that its files are in.
    pub folder: PathBuf,
    /// The name that its files share.
    pub name: String,
    /// Its process.
    pub process: Process,
    /// What has become of that.
    pub state: State,
    /// What its last report says of it.
    pub status: Status,
    /// Its figures.
    pub report: Report,
    /// Whether the process has written its final report.
    pub has_final_report: bool,
    /// Whether the host's figures are up to the moment, and not those of a periodic report.
    pub is_exact: bool,
    /// How much older the periodic report's figures are than the host's exact ones.
    pub report_lag_ns: u64,
    /// When the process last showed that it runs.
    pub last_seen_unix_ns: u64,
    /// Whether it should have shown that again by now. A daemon that closes all its descriptors may lose its lock until
    /// then, so a free lock alone does not prove that it has ended.
    pub is_late: bool,
    /// Whether one of its files is damaged, or of a newer version.
    pub has_unusable_file: bool,
}

/// The wall clock.
pub fn unix_ns() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos() as u64
}

/// Gives nothing if the file does not exist.
pub(super) fn open_if_there<F: FolderFile>(path: &Path) -> io::Result<Option<F>> {
    match F::open(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        opened => opened.map(Some),
    }
}

pub(super) fn read_text(file: &mut impl Read) -> io::Result<String> {
    io::read_to_string(file.take(limits::REPORT_BYTES as u64))
}

/// Reads a recording's report, and whether its process may still hold the lock on it.
///
/// # Errors
/// If the file exists and is no report.
pub fn read_report<F: FolderFile>(path: &Path) -> io::Result<Option<(Report, Status, bool)>> {
    let Some(mut file) = open_if_there::<F>(path)? else { return Ok(None) };
    // The process gives up the lock on a report when it has replaced that with a newer one.
    let is_held = file.is_locked() || file.is_removed();
    let text = read_text(&mut file)?;
    let report = Report::from_json(&text).map_err(io::Error::other)?;
    Ok(Some((report, Status::of_report(&text), is_held)))
}

/// A black box, or why it cannot be used, and whether its process exists.
fn read_black_box<F: FolderFile>(path: &Path) -> Option<(Result<BlackBox<F>, BoxError>, bool)> {
    let file = match open_if_there::<F>(path) {
        Ok(file) => file?,
        Err(error) => return Some((Err(error.into()), false)),
    };
    let is_alive = file.is_locked();
    Some((BlackBox::read(file, is_alive.then(unix_ns)), is_alive))
}

impl Member {
    /// Reads the recording that has this name.
    ///
    /// # Errors
    /// If neither its report nor its black box can be used. The text says why.
    pub fn read<F: FolderFile>(folder: &Path, name: &str) -> Result<Self, String> {
        let [report_path, box_path] =
            [REPORT, BLACK_BOX].map(|it| folder.join(format!("{name}{it}")));
        // The report is read first, so that the black box has every call that the report has.
        let mut periodic = read_report::<F>(&report_path);
        let is_final =
            |it: &io::Result<_>| matches!(it, Ok(Some((Report { unfinished: false, .. }, _, _))));
        let mut black_box =
            (!is_final(&periodic)).then(|| read_black_box::<F>(&box_path)).flatten();
        if !is_final(&periodic) && black_box.as_ref().is_none_or(|(_, is_alive)| !is_alive) {
            // The process may have finished meanwhile, or have written one more report before it died.
            periodic = read_report::<F>(&report_path);
            black_box = black_box.filter(|_| !is_final(&periodic));
        }
        let has_final_report = is_final(&periodic);
        let mut has_unusable_file = periodic.is_err();
        let mut faults = Vec::new();
        let periodic = periodic.unwrap_or_else(|error| {
            faults.push(format!("{name}{REPORT} cannot be used: {error}"));
            None
        });
        let has_report = periodic.is_some();
        let (mut report, mut status, is_report_held) = periodic.unwrap_or_default();
        let mut is_alive = status.is_locked.then_some(is_report_held);
        let periodic_wall_ns = report.wall_ns;
        let mut heartbeat_unix_ns = None;
        if let Some((black_box, is_locked)) = black_box {
            is_alive = Some(is_locked || is_alive == Some(true));
            let exact = black_box.and_then(|black_box| {
                let host = black_box.report()?;
                let exact = if has_report { with_host_figures(&report, &host) } else { Some(host) };
                report = exact.ok_or(BoxError::FewerCalls)?;
                status.program.clone_from(&black_box.start().program);
                heartbeat_unix_ns = Some(black_box.heartbeat_unix_ns());
                Ok(())
            });
            if let Err(error) = exact {
                has_unusable_file |= !matches!(error, BoxError::Incomplete);
                faults.push(format!("the black box {name}{BLACK_BOX} cannot be used: {error}"));
            }
        }
        let is_exact = heartbeat_unix_ns.is_some();
        if !has_report && !is_exact {
            faults.extend(
                faults.is_empty().then(|| format!("the files of {name} have been removed")),
            );
            return Err(faults.join("; "));
        }
        report.warnings.extend(faults);
        // Making a report delays the heartbeat. A slow report also lengthens the period, so the allowance grows with
        // the period.
        let is_late = match heartbeat_unix_ns {
            Some(beat) => unix_ns().saturating_sub(beat) > SECOND_NS + status.period_ns / 20,
            None => {
                unix_ns().saturating_sub(status.written_unix_ns) / 3
                    > status.period_ns.max(SECOND_NS)
            }
        };
        let is_in_call = report.open.iter().any(|scope| scope.thread.is_some());
        let state = match (is_alive, is_late) {
            _ if has_final_report => State::Finished,
            (Some(false), _) if status.is_worker && !is_in_call => State::Finished,
            (Some(false), _) => State::Died,
            (_, false) => State::Running,
            (Some(true), true) => State::Stopped,
            (None, true) => State::Silent,
        };
        report.unfinished = state != State::Finished;
        if let Some(process) = &mut report.process {
            process.rank = process.rank.or(status.later_rank);
        }
        let process = report.process.clone().unwrap_or_default();
        let last_seen_unix_ns =
            heartbeat_unix_ns.unwrap_or(0).max(status.written_unix_ns).max(process.start_unix_ns);
        Ok(Self {
            folder: folder.to_owned(),
            name: name.to_owned(),
            report_lag_ns: report.wall_ns - periodic_wall_ns,
            process,
            state,
            status,
            report,
            has_final_report,
            is_exact,
            last_seen_unix_ns,
            is_late,
            has_unusable_file,
        })
    }

    /// Reads its black box again, to get at the events. Gives nothing if it has none, or needs none.
    pub fn black_box<F: FolderFile>(&self) -> Option<Result<BlackBox<F>, BoxError>> {
        let read = (!self.has_final_report).then(|| read_black_box(&self.file(BLACK_BOX)));
        Some(read??.0)
    }

    /// The path of the recording's file with this suffix.
    pub fn file(&self, suffix: &str) -> PathBuf {
        self.folder.join(format!("{}{suffix}", self.name))
    }

    /// When the recording opened its folder. Runs go by this time, since a file's name gives it without a reading.
    pub fn opened_unix_ns(&self) -> u64 {
        FileName::parse(&self.name).map_or(self.process.start_unix_ns, |it| it.start_unix_ns)
    }

    /// When the oldest recording that is known to have run beside it, or else it itself, opened the folder.
    pub fn together_since_unix_ns(&self) -> u64 {
        self.opened_unix_ns().min(self.status.together_since_unix_ns.unwrap_or(u64::MAX))
    }

    /// Whether reading it again could give nothing new.
    pub fn is_final(&self) -> bool {
        self.has_final_report || self.state.has_ended() && self.is_late
    }

    /// For how long no call has ended, if that is long enough to be remarked on.
    pub fn quiet_ns(&self) -> Option<u64> {
        let quiet_ns = self.status.written_unix_ns.saturating_sub(self.status.progress_unix_ns);
        Some(quiet_ns).filter(|&ns| ns >= 3 * SECOND_NS)
    }
}
