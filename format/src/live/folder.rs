//! The small files of a live folder. Those of one recording all begin with one name.

use serde::{Deserialize, Serialize};

use crate::Report;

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

/// The longest capture.
pub const MOST_CAPTURE_MS: u64 = 3_600_000;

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
    /// Tells this capture's files from those of others.
    pub id: u64,
    /// How long to trace for.
    pub ms: u64,
}

impl Request {
    /// Gives nothing if the text is no request.
    pub fn from_json(text: &str) -> Option<Self> {
        serde_json::from_str(text).ok()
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
