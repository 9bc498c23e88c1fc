//! One recording in a live folder. Its files are not trusted: they may be damaged, or changing.

use std::fs::{File, TryLockError};
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use anyhow::{Result, anyhow, bail};
use opscope_format::live::BlackBox;
use opscope_format::live::folder::{BLACK_BOX, REPORT, Status};
use opscope_format::report::Process;
use opscope_format::report::editing::with_host_figures;
use opscope_format::{Report, limits};

const SECOND_NS: u64 = 1_000_000_000;

#[derive(Clone, Copy, PartialEq)]
pub enum State {
    Running,
    /// The process exists, but its heartbeat has stopped, as under SIGSTOP or a debugger.
    Stopped,
    Finished,
    /// It has ended without finishing its recording.
    Died,
    /// Its reports have stopped, and it has no black box that would tell why.
    Silent,
}

impl State {
    pub fn has_ended(self) -> bool {
        matches!(self, Self::Finished | Self::Died)
    }

    pub fn is_alive(self) -> bool {
        matches!(self, Self::Running | Self::Stopped)
    }
}

#[derive(Clone)]
pub struct Member {
    /// The path that its files share, without their suffixes.
    stem: PathBuf,
    pub process: Process,
    pub state: State,
    pub status: Status,
    pub report: Report,
    /// Whether the host's figures are up to the moment, and not those of a periodic report.
    pub is_exact: bool,
    /// How much older the periodic report's figures are than the host's exact ones.
    pub report_lag_ns: u64,
    /// Whether reading it again could give nothing new.
    pub is_final: bool,
}

pub fn unix_ns() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos() as u64
}

/// Opens a regular file, or returns `None` if it does not exist. A pipe would block, and so is refused.
pub(super) fn open_regular(path: &Path) -> Result<Option<File>> {
    let opened = match path.metadata() {
        Ok(status) if !status.is_file() => bail!("it is not a regular file"),
        status => status.and_then(|_| File::open(path)),
    };
    match opened {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        opened => Ok(Some(opened?)),
    }
}

fn read_report(path: &Path) -> Result<Option<(Report, Status)>> {
    let Some(file) = open_regular(path)? else { return Ok(None) };
    let text = io::read_to_string(file.take(limits::REPORT_BYTES as u64))?;
    Ok(Some((Report::from_json(&text)?, Status::of_report(&text))))
}

/// A black box, or why it cannot be used, and whether its process exists.
pub(super) fn read_black_box(path: &Path) -> Option<(Result<BlackBox<File>>, bool)> {
    let file = match open_regular(path) {
        Ok(file) => file?,
        Err(error) => return Some((Err(error), false)),
    };
    let is_alive = matches!(file.try_lock_shared(), Err(TryLockError::WouldBlock));
    Some((BlackBox::read(file, is_alive.then(unix_ns)).map_err(Into::into), is_alive))
}

impl Member {
    pub(super) fn read(folder: &Path, name: &str) -> Result<Self> {
        let [report_path, box_path] =
            [REPORT, BLACK_BOX].map(|it| folder.join(format!("{name}{it}")));
        // The report is read first, so that the black box has every call that the report has.
        let mut periodic = read_report(&report_path);
        let is_final =
            |it: &Result<_>| matches!(it, Ok(Some((Report { unfinished: false, .. }, _))));
        let mut black_box = (!is_final(&periodic)).then(|| read_black_box(&box_path)).flatten();
        if !is_final(&periodic) && black_box.as_ref().is_none_or(|(_, is_alive)| !is_alive) {
            // The process may have finished meanwhile, or have written one more report before it died.
            periodic = read_report(&report_path);
            black_box = black_box.filter(|_| !is_final(&periodic));
        }
        let mut faults = Vec::new();
        let periodic = periodic.unwrap_or_else(|error| {
            faults.push(format!("{name}{REPORT} cannot be used: {error:#}"));
            None
        });
        let (is_alive, has_report) = (black_box.as_ref().map(|it| it.1), periodic.is_some());
        let (mut report, mut status) = periodic.unwrap_or_default();
        let (periodic_wall_ns, mut heartbeat_unix_ns) = (report.wall_ns, None);
        let exact = black_box.map(|(black_box, _)| {
            let black_box = black_box?;
            let host = black_box.report()?;
            let exact = if has_report { with_host_figures(&report, &host) } else { Some(host) };
            report = exact
                .ok_or_else(|| anyhow!("it is damaged: it has fewer calls than the last report"))?;
            status.program.clone_from(&black_box.start().program);
            heartbeat_unix_ns = Some(black_box.heartbeat_unix_ns());
            anyhow::Ok(())
        });
        let fault = exact.and_then(Result::err);
        faults.extend(
            fault.map(|error| format!("the black box {name}{BLACK_BOX} cannot be used: {error:#}")),
        );
        let is_exact = heartbeat_unix_ns.is_some();
        if !has_report && !is_exact {
            faults.extend(
                faults.is_empty().then(|| format!("the files of {name} have been removed")),
            );
            bail!(faults.join("; "));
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
        let state = match (is_alive, is_late) {
            _ if !report.unfinished => State::Finished,
            (Some(false), _) => State::Died,
            (_, false) => State::Running,
            (Some(true), true) => State::Stopped,
            (None, true) => State::Silent,
        };
        let (process, report_lag_ns) =
            (report.process.clone().unwrap_or_default(), report.wall_ns - periodic_wall_ns);
        // A daemon that closes all its descriptors loses its lock until its next heartbeat. So a process is not finally
        // dead until its heartbeat is late too.
        let is_final = state == State::Finished || state == State::Died && is_late;
        Ok(Self {
            is_final,
            stem: folder.join(name),
            process,
            state,
            status,
            report,
            is_exact,
            report_lag_ns,
        })
    }

    /// The path of the recording's file with this suffix.
    pub fn file(&self, suffix: &str) -> PathBuf {
        let mut path = self.stem.clone().into_os_string();
        path.push(suffix);
        path.into()
    }

    pub fn label(&self) -> String {
        match self.process.rank {
            Some(rank) => format!("rank {rank}, pid {}", self.process.pid),
            None => format!("pid {}", self.process.pid),
        }
    }

    /// For how long no call has ended, if that is long enough to be remarked on.
    pub fn quiet_ns(&self) -> Option<u64> {
        let quiet_ns = self.status.written_unix_ns.saturating_sub(self.status.progress_unix_ns);
        Some(quiet_ns).filter(|&ns| ns >= 3 * SECOND_NS)
    }
}
