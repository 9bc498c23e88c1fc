//! The first pass over a trace: when it began, by the wall clock.

use anyhow::Result;

use crate::chrome::{Event, Phase, pytorch_rank, scaled, text};
use crate::input::Visitor;
use crate::parts::Part;

/// The year 2001. No clock that counts from boot has run this long.
const SINCE_1970_NS: i64 = 1_000_000_000_000_000_000;

#[derive(Default)]
pub struct Survey {
    /// The wall-clock time at which the file's own is zero.
    anchor_unix_ns: Option<i64>,
    first_time: Option<i64>,
    /// Whether opscope wrote it. Such a file counts from its own start, and says so at once.
    is_own: bool,
    rank: Option<u32>,
    pub part: Option<Part>,
    /// Whether it has keys beside `traceEvents`.
    pub has_members: bool,
}

impl Visitor for Survey {
    fn event(&mut self, event: &Event<'_>, _: &str) -> Result<()> {
        if event.phase()? != Phase::Metadata {
            let time = event.ts.map(|_| event.time()).transpose()?;
            self.first_time = self.first_time.into_iter().chain(time).min();
        } else if matches!(&*text(event.name)?, "opscope" | "opscope_merge") {
            (self.anchor_unix_ns, self.first_time, self.is_own) =
                (event.anchor_unix_ns()?, Some(0), true);
            self.part = Part::of(event)?;
        }
        Ok(())
    }

    fn member(&mut self, key: &str, value: &str) {
        self.has_members = true;
        if key == "baseTimeNanoseconds" {
            self.anchor_unix_ns = scaled(value.trim_matches('"'), 0);
        }
        self.rank = pytorch_rank(key, value).or(self.rank);
    }

    fn has_enough(&self) -> bool {
        self.is_own
    }
}

impl Survey {
    pub fn first_time(&self) -> i64 {
        self.first_time.unwrap_or(0)
    }

    /// MXNet's times, and those of older PyTorch, are the wall clock's already.
    pub fn start_unix_ns(&self) -> Option<i64> {
        match self.first_time() {
            first @ SINCE_1970_NS.. => Some(first),
            first => self.anchor_unix_ns?.checked_add(first),
        }
    }

    /// What to add to its processes' names. opscope's have their rank already.
    pub fn label(&self, file: &str) -> Option<String> {
        (!self.is_own).then(|| self.rank.map_or(file.to_owned(), |rank| format!("rank {rank}")))
    }
}
