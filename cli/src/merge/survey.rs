//! The first pass over a trace: when it began, by the wall clock.

use anyhow::Result;
use foldhash::HashSet;

use crate::analysis::anchor_unix_ns;
use crate::chrome::{Event, Phase, pytorch_rank, text};
use crate::input::Visitor;
use crate::parts::Part;

/// The year 2001. No clock that counts from boot has run this long.
const SINCE_1970_NS: i64 = 1_000_000_000_000_000_000;

#[derive(Default)]
pub struct Survey {
    /// The wall-clock time at which the file's timeline is zero.
    anchor_unix_ns: Option<i64>,
    first_time: Option<i64>,
    /// Whether opscope wrote it. Such a file's first event gives its start, so the survey can stop there.
    pub is_own: bool,
    /// Whether to read to the end even if opscope wrote the file.
    reads_all: bool,
    pub last_time: Option<i64>,
    /// For another tool's trace: its host if it names one, and the processes that have spans.
    pub host: Option<String>,
    pub pids: HashSet<String>,
    pub rank: Option<u32>,
    pub part: Option<Part>,
    /// Whether it has keys beside `traceEvents`.
    pub has_members: bool,
}

impl Visitor for Survey {
    fn event(&mut self, event: &Event<'_>, _: &str) -> Result<()> {
        if event.phase()? != Phase::Metadata {
            let time = event.ts.map(|_| event.time()).transpose()?;
            self.first_time = self.first_time.into_iter().chain(time).min();
            let end = event.dur.and_then(|_| event.interval().ok()?.1);
            self.last_time = self.last_time.max(end.or(time));
            let pid = text(event.pid)?;
            if !self.pids.contains(&*pid) && self.pids.len() < crate::limits::NAMES {
                self.pids.insert(pid.into_owned());
            }
        } else if text(event.name)? == "opscope_end" {
            self.last_time = self.last_time.max(event.time().ok());
        } else if matches!(&*text(event.name)?, "opscope" | "opscope_merge") {
            (self.anchor_unix_ns, self.first_time, self.is_own) =
                (event.anchor_unix_ns()?, Some(0), true);
            self.part = Part::of(event)?;
            self.rank = event.count("rank").and_then(|rank| rank.try_into().ok());
        }
        Ok(())
    }

    fn member(&mut self, key: &str, value: &str) {
        self.has_members = true;
        self.anchor_unix_ns = anchor_unix_ns(key, value).or(self.anchor_unix_ns);
        if key == "host_name" {
            self.host = serde_json::from_str(value).ok();
        }
        self.rank = pytorch_rank(key, value).or(self.rank);
    }

    fn has_enough(&self) -> bool {
        self.is_own && !self.reads_all
    }
}

impl Survey {
    /// One that reads opscope's files to their ends too.
    pub fn of_all() -> Self {
        Self { reads_all: true, ..Self::default() }
    }

    /// From its first event to its last, by the wall clock.
    pub fn extent_unix_ns(&self) -> Option<(i64, i64)> {
        let start = self.start_unix_ns()?;
        Some((start, start.saturating_add(self.last_time?.saturating_sub(self.first_time()))))
    }

    pub fn first_time(&self) -> i64 {
        self.first_time.unwrap_or(0)
    }

    /// The wall-clock time at which the file begins. The times of MXNet and of older PyTorch are wall-clock times
    /// already.
    pub fn start_unix_ns(&self) -> Option<i64> {
        match self.first_time() {
            first @ SINCE_1970_NS.. => Some(first),
            first => self.anchor_unix_ns?.checked_add(first),
        }
    }

    /// The label to add to the names of the file's processes. opscope's own files need none, as their names include the
    /// rank.
    pub fn label(&self, file: &str) -> Option<String> {
        (!self.is_own).then(|| self.rank.map_or(file.to_owned(), |rank| format!("rank {rank}")))
    }
}
