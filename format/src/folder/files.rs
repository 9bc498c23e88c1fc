//! The names of a live folder's files, and the small ones' contents. The files of one recording all begin with one
//! name.

use std::io::{self, Read, Seek};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::Report;
use crate::report::Process;

/// The file that holds the [`Summary`](super::Summary).
pub const SUMMARY: &str = "ended.summary.json";
/// The folder inside a live folder that keeps the traces and black boxes of folded recordings. Their figures are in the
/// summary, so any of its files may be deleted at any time.
pub const ENDED: &str = "ended";
/// The file that holds the [`Request`] of the running `opscope capture`, for processes that start meanwhile. The
/// command holds a lock on it.
pub const STANDING_REQUEST: &str = "capture.request";

/// The variable in which `opscope run` names a folder of its own. Each recording that the command's program makes
/// leaves a link to its live folder there.
pub const LAUNCH_VARIABLE: &str = "OPSCOPE_LAUNCH";
/// The suffix of such a link.
pub const LINK: &str = ".link";
/// The file name that `opscope run --trace` gives in `OPSCOPE_TRACE`. It stands for a trace under the recording's own
/// name, since containers can have the same host name and process id.
pub const LAUNCH_TRACE: &str = "trace-{host}-{pid}.opscope";

/// The suffix of the report's file. That report includes a [`Status`].
pub const REPORT: &str = ".live.json";
/// The suffix of the black box's file. The process holds a lock on this file for as long as it lives.
pub const BLACK_BOX: &str = ".box";
/// The suffix of a trace that was given no path.
pub const TRACE: &str = ".opscope";
/// The suffix of a file that holds a [`Request`].
pub const REQUEST: &str = ".request";
/// The part of a capture's file names that comes just before the request's id.
pub const CAPTURE: &str = ".capture-";

/// The suffix of a file that is being made.
pub const DRAFT: &str = ".draft";

/// The longest capture.
pub const MOST_CAPTURE_MS: u64 = 3_600_000;

/// How many unfinished traces are kept beside the trace that has taken their name.
pub const UNFINISHED_TRACES: u32 = 3;

/// Where an unfinished trace goes when a later recording wants its name. The newest has the number 1. The extension
/// comes first, so that a pattern such as `*.json` does not add a crash to the run after it.
pub fn unfinished_trace(path: &Path, number: u32) -> PathBuf {
    let mut path = path.as_os_str().to_owned();
    path.push(format!(".unfinished-{number}"));
    path.into()
}

/// An open file of a live folder. The command reads plain files, and the runtime reads through descriptors that its
/// host may close at any time.
pub trait FolderFile: Read + Seek + Sized {
    /// Opens a regular file, without waiting.
    ///
    /// # Errors
    /// If it is missing, is something else, or may not be read.
    fn open(path: &Path) -> io::Result<Self>;

    /// The names of the files in a folder.
    ///
    /// # Errors
    /// If the folder cannot be read.
    fn list(folder: &Path) -> io::Result<Vec<String>>;

    /// Whether a process holds the lock on it.
    fn is_locked(&self) -> bool;

    /// Whether it has been removed or replaced since it was opened.
    fn is_removed(&self) -> bool;
}

/// What the name of a recording's file says.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct FileName<'a> {
    /// The part that all the recording's files share.
    pub recording: &'a str,
    /// The rest.
    pub suffix: &'a str,
    /// The id of the process.
    pub pid: u32,
    /// When the recording opened its folder, which is just before its start.
    pub start_unix_ns: u64,
}

impl<'a> FileName<'a> {
    /// The name for the files of a recording. No other recording has it, on any machine.
    pub fn for_process(process: &Process) -> String {
        let is_plain = |c: char| c.is_ascii_alphanumeric() || c == '-';
        let host = process.host.chars().take(64).map(|c| if is_plain(c) { c } else { '_' });
        format!("{}-{}-{:x}", String::from_iter(host), process.pid, process.start_unix_ns / 1000)
    }

    /// Gives nothing for a name that opscope would not give. Only files with such names are ever moved or deleted.
    pub fn parse(file: &'a str) -> Option<Self> {
        // The microseconds since 1970 have 13 hexadecimal digits from 1978 to 2112.
        const START_DIGITS: usize = 13;
        let (recording, suffix) = file.split_at(file.find('.').unwrap_or(file.len()));
        let mut fields = recording.rsplitn(3, '-');
        let start = fields.next().filter(|digits| digits.len() == START_DIGITS)?;
        let pid = fields.next()?.parse().ok()?;
        fields.next()?;
        let start_unix_ns = u64::from_str_radix(start, 16).ok()? * 1000;
        let is_known = ["", REPORT, BLACK_BOX, TRACE, REQUEST]
            .contains(&suffix.trim_end_matches(DRAFT))
            || suffix.starts_with(CAPTURE);
        is_known.then_some(Self { recording, suffix, pid, start_unix_ns })
    }
}

/// What a report in a live folder says about its process, under the key `live`.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Status {
    /// The file name of the program.
    pub program: String,
    /// When the report was made.
    pub written_unix_ns: u64,
    /// The time from this report until the next is due.
    pub period_ns: u64,
    /// When a report last had more calls than the one before it.
    pub progress_unix_ns: u64,
    /// The absolute path of the program's latest trace.
    pub trace: Option<String>,
    /// Whether the events of its traces wait in a ring.
    pub has_ring: bool,
    /// The start of the oldest recording that is known to have lived at the same time as this one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub together_since_unix_ns: Option<u64>,
    /// The name of the recording in this folder whose process started this one, directly or through its workers.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub parent: Option<String>,
    /// A rank that the process gave itself after the recording had begun.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub later_rank: Option<u32>,
    /// Whether it is a fork or a Python worker of its parent, or another child with its parent's rank.
    pub is_worker: bool,
    /// The value of [`LAUNCH_VARIABLE`], for a process under `opscope run`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub launch: Option<String>,
    /// Tells apart containers whose processes have the same ids.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pid_namespace: Option<String>,
    /// Whether the process holds a lock on this report for as long as it lives, where every reader can see that lock.
    pub is_locked: bool,
}

impl Status {
    /// The text of a report with this status.
    pub fn with_report(&self, report: &Report) -> String {
        let (report, status) = (report.to_json(), serde_json::to_string(self).unwrap_or_default());
        format!("{},\"live\":{status}}}\n", report.strip_suffix('}').unwrap_or_default())
    }

    /// Reads the status from the text of a report. Returns the default if the text has none.
    pub fn of_report(text: &str) -> Self {
        #[derive(Deserialize)]
        struct WithStatus {
            live: Status,
        }
        serde_json::from_str(text).map(|it: WithStatus| it.live).unwrap_or_default()
    }
}

/// Asks a process for a trace. It holds only numbers, so it cannot choose where anything is written.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Request {
    /// Tells this capture's files from those of others. The command uses the time at which it asks, by the wall clock.
    pub id: u64,
    /// How long to trace for.
    pub ms: u64,
    /// Whether the capture ends early once the [`STANDING_REQUEST`] with this id is gone, or has lost its lock.
    #[serde(default)]
    pub is_standing: bool,
}

impl Request {
    /// Gives nothing if the text is no request.
    pub fn from_json(text: &str) -> Option<Self> {
        serde_json::from_str(text).ok()
    }

    /// The request for what is left of a capture that the command has begun, unless its time is up.
    pub fn rest(self) -> Option<Self> {
        let passed_ms = super::unix_ns().saturating_sub(self.id) / 1_000_000;
        Some(Self { ms: self.ms.checked_sub(passed_ms)?, ..self })
    }

    /// The suffix of the captured trace's file.
    pub fn trace_suffix(self) -> String {
        format!("{CAPTURE}{}{TRACE}", self.id)
    }

    /// The suffix of the file that appears when the capture is over. That file is empty, or says what went wrong.
    pub fn answer_suffix(self) -> String {
        format!("{CAPTURE}{}.answer", self.id)
    }
}
