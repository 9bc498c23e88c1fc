//! What is kept of each event. These types make up most of the reader's memory, so they are kept small.

use opscope_format::report::Row;

use crate::analysis::names::Names;

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    /// A call on a thread's stack.
    Call,
    /// One poll of a future. The call is counted by the future's `Completion`.
    Poll,
    /// A custom operator's own code, and one poll of such code. For both, the total is the self time.
    Body,
    BodyPoll,
    /// A marked wait, which is no scope's self time.
    Wait,
    /// A span that never ended. It can have children, but its time is not counted.
    Unfinished,
    /// A call into CUDA, whose kernels belong to its caller.
    Launch,
    /// A custom operator, end to end, on no thread.
    Operator,
    /// Started and stopped by hand, on no thread: it has no self time.
    Task,
    /// A future, from its start to its end.
    Completion,
}

#[derive(Clone, Copy)]
pub struct Span {
    pub start: i64,
    pub end: i64,
    pub row: u32,
    /// A thread, or from `FIRST_ASYNC_TRACK` up an async id.
    pub track: u32,
    /// The number of its first event. Of two spans with the same times, the one with the lesser `rank()` is the outer.
    pub number: u32,
    pub kind: Kind,
    /// Whether it was written when it ended, and so after its children.
    pub is_written_last: bool,
    /// Whether it came through a queue, with an arrow from its push.
    pub was_pushed: bool,
    /// Whether it could be one of a pair of MXNet's duplicates. See `pairs::drop_twins`.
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

/// A row for each (category, name), and for each of its variants.
#[derive(Default)]
pub struct Rows {
    names: Names,
    /// Ids for pairs of an unsplit row's index and a variant.
    variants: Names,
    /// The index in `all` for each id in `names`, and for each id in `variants`.
    places: [Vec<u32>; 2],
    pub all: Vec<Row>,
}

impl Rows {
    #[inline]
    pub fn id(&mut self, domain: &str, name: &str) -> anyhow::Result<u32> {
        let domain = if domain.is_empty() { opscope_format::names::DEFAULT_DOMAIN } else { domain };
        let id = self.names.id(domain, name)? as usize;
        if id == self.places[0].len() {
            let mut row = Row::default();
            (row.domain, row.name) = (domain.to_owned(), name.to_owned());
            self.places[0].push(self.all.len() as u32);
            self.all.push(row);
        }
        Ok(self.places[0][id])
    }

    /// As [`Self::id`], for a span that may have a variant.
    #[inline]
    pub fn split_id(
        &mut self,
        domain: &str,
        name: &str,
        variant: Option<&str>,
    ) -> anyhow::Result<u32> {
        let whole = self.id(domain, name)?;
        let Some(variant) = variant else { return Ok(whole) };
        let id = self.variants.id(&whole.to_string(), variant)? as usize;
        if id == self.places[1].len() {
            let mut row = Row::default();
            (row.domain, row.name) = (self.get(whole).domain.clone(), name.to_owned());
            row.variant = Some(variant.to_owned());
            self.places[1].push(self.all.len() as u32);
            self.all.push(row);
        }
        Ok(self.places[1][id])
    }

    #[inline]
    pub fn get(&mut self, id: u32) -> &mut Row {
        &mut self.all[id as usize]
    }

    /// The row `T`, for `T::body`.
    pub fn operator_of(&mut self, body: u32) -> Option<u32> {
        let row = &self.all[body as usize];
        let whole = self.names.find(&row.domain, row.name.rsplit_once("::")?.0)?;
        let whole = self.places[0][whole as usize];
        let Some(variant) = &row.variant else { return Some(whole) };
        Some(self.places[1][self.variants.find(&whole.to_string(), variant)? as usize])
    }
}
