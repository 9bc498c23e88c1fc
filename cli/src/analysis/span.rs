//! What is kept of each event. These sizes are the reader's memory.

use opscope::report::Row;

use super::names::Names;

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    /// A call on a thread's stack.
    Call,
    /// One stretch of a call that is counted elsewhere.
    Poll,
    /// A custom operator's own code, or a stretch of that: its total is its self time.
    Body,
    BodyPoll,
    /// Nobody's self time.
    Wait,
    /// It has children, but no time.
    Unfinished,
    /// A call into CUDA, whose kernels belong to its caller.
    Launch,
    /// A custom operator, end to end, on no thread.
    Operator,
    /// Started and stopped by hand, on no thread: it has no self time.
    Task,
    /// The moment at which a future ended.
    Completion,
}

#[derive(Clone, Copy)]
pub struct Span {
    pub start: i64,
    pub end: i64,
    pub row: u32,
    /// A thread, or from `FIRST_ASYNC_TRACK` up an async id.
    pub track: u32,
    /// Its number among the spans. Of two with the same times, the lesser `rank` is outside.
    pub number: u32,
    pub kind: Kind,
    /// Whether it was written when it ended, and so after its children.
    pub is_written_last: bool,
    /// Whether it came through a queue, with an arrow from its push.
    pub was_pushed: bool,
    /// Whether it has the form in which MXNet repeats an operator, or that of the original.
    pub may_be_twin: bool,
}

const _: () = assert!(size_of::<Span>() == 32);

pub const FIRST_ASYNC_TRACK: u32 = 1 << 30;

impl Span {
    pub fn new(kind: Kind, row: u32, track: u32, (start, end): (i64, i64), number: u32) -> Self {
        let (is_written_last, was_pushed, may_be_twin) = (false, false, false);
        Self { start, end, row, track, number, kind, is_written_last, was_pushed, may_be_twin }
    }

    pub fn duration(&self) -> u64 {
        self.end.abs_diff(self.start)
    }

    pub fn is_async(&self) -> bool {
        self.track >= FIRST_ASYNC_TRACK
    }

    pub fn rank(&self) -> u32 {
        if self.is_written_last { !self.number } else { self.number }
    }
}

/// Where and when the span with this number was put in its queue.
#[derive(Clone, Copy)]
pub struct Push {
    pub time: i64,
    pub track: u32,
    pub number: u32,
}

/// A row for each (category, name).
#[derive(Default)]
pub struct Rows {
    names: Names,
    pub all: Vec<Row>,
}

impl Rows {
    #[inline]
    pub fn id(&mut self, domain: &str, name: &str) -> anyhow::Result<u32> {
        let domain = if domain.is_empty() { opscope::__command::DEFAULT_DOMAIN } else { domain };
        let id = self.names.id(domain, name)?;
        if id as usize == self.all.len() {
            let mut row = Row::default();
            (row.domain, row.name) = (domain.to_owned(), name.to_owned());
            self.all.push(row);
        }
        Ok(id)
    }

    #[inline]
    pub fn get(&mut self, id: u32) -> &mut Row {
        &mut self.all[id as usize]
    }

    /// The row `T`, for `T::body`.
    pub fn operator_of(&mut self, body: u32) -> Option<u32> {
        let row = &self.all[body as usize];
        self.names.find(&row.domain, row.name.rsplit_once("::")?.0)
    }
}

/// Adds without wrapping.
#[inline]
pub fn add(sum: &mut u64, amount: u64) {
    *sum = sum.saturating_add(amount);
}
