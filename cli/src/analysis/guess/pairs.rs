//! Joins begins to their ends.

use std::cmp::Reverse;

use anyhow::Result;
use opscope_format::limits::STACK_DEPTH;
use opscope_format::names::DEFAULT_DOMAIN;
use opscope_format::report::Row;

use super::span::{FIRST_ASYNC_TRACK, Kind, Span};
use super::sweep::too_deep;

/// A begin or an end.
#[derive(Clone, Copy)]
pub struct Mark {
    /// A thread, or a hash of an async id with its category and scope.
    key: u64,
    time: i64,
    /// The event's number, shifted left by two. Bit 1 is `may_be_twin`, and bit 0 is `is_end`.
    order: u32,
    row: u32,
}

const _: () = assert!(size_of::<Mark>() == 24);

impl Mark {
    pub fn new(key: u64, time: i64, order: u32, row: u32, is_end: bool, may_be_twin: bool) -> Self {
        Self { key, time, order: order << 2 | u32::from(may_be_twin) << 1 | u32::from(is_end), row }
    }

    fn is_end(&self) -> bool {
        self.order & 1 == 1
    }
}

/// Adds a span for each begin, and gives the number of ends that had none.
pub fn join(
    mut marks: Vec<Mark>,
    is_async: bool,
    rows: &[Row],
    spans: &mut Vec<Span>,
) -> Result<u64> {
    // Marks are popped from the back, so that their memory can be freed as the spans grow.
    marks.sort_unstable_by_key(|mark| Reverse((mark.key, mark.time, mark.order)));
    let (mut open, mut strays, mut async_track) = (Vec::<Mark>::new(), 0, FIRST_ASYNC_TRACK);
    while let Some(mut mark) = marks.pop() {
        let span = |begin: Mark, kind, end| {
            let track = if is_async { async_track } else { begin.key as u32 };
            let may_be_twin = kind == Kind::Call && (!is_async || begin.order & 2 != 0);
            Span {
                may_be_twin,
                ..Span::new(kind, begin.row, track, (begin.time, end), begin.order >> 2)
            }
        };
        let closes = |end: &Mark| open.iter().rposition(|begin| matches(rows, begin, end));
        let is_tied = |next: &Mark| (next.key, next.time) == (mark.key, mark.time);
        // In an unsorted file, the begin of an empty span may come after its end, and the end of
        // one span after the begin of the next.
        if let Some(next) =
            marks.last().filter(|next| is_tied(next) && next.is_end() != mark.is_end())
        {
            let is_reversed = match mark.is_end() {
                true => closes(&mark).is_none() && matches(rows, next, &mark),
                false => !matches(rows, &mark, next) && closes(next).is_some(),
            };
            if let Some(next) = marks.last_mut().filter(|_| is_reversed) {
                std::mem::swap(next, &mut mark);
            }
        }
        if !mark.is_end() {
            open.push(mark);
            if open.len() > STACK_DEPTH {
                return Err(too_deep(&rows[mark.row as usize], mark.time));
            }
        } else if let Some(index) = closes(&mark) {
            spans.push(span(open.remove(index), Kind::Call, mark.time));
        } else {
            strays += 1;
        }
        if marks.last().is_none_or(|next| next.key != mark.key) {
            spans.extend(open.drain(..).map(|begin| span(begin, Kind::Unfinished, i64::MAX)));
            async_track += 1;
        }
        if marks.len().is_multiple_of(1 << 16) {
            marks.shrink_to_fit();
        }
    }
    Ok(strays)
}

/// Whether `end` can close `begin`. An end may leave out the name and the category, and has no variant.
fn matches(rows: &[Row], begin: &Mark, end: &Mark) -> bool {
    let (opened, closed) = (&rows[begin.row as usize], &rows[end.row as usize]);
    begin.row == end.row
        || closed.name.is_empty()
        || (closed.name == opened.name
            && [DEFAULT_DOMAIN, &opened.domain].contains(&&*closed.domain))
}

/// Removes twins, which are MXNet's duplicates of its operators. MXNet writes an operator as `B` and `E` on its device,
/// and again just inside those as an async slice whose id is the thread's. MXNet's own table counts the first, so the
/// async slice is dropped.
pub fn drop_twins(spans: &mut Vec<Span>) {
    let has = |is_async| spans.iter().any(|span| span.may_be_twin && span.is_async() == is_async);
    if !has(true) || !has(false) {
        return;
    }
    spans.sort_unstable_by_key(|span| (span.row, span.start, span.is_async()));
    let mut originals: Vec<Span> = Vec::new();
    spans.retain(|span| {
        if !span.may_be_twin {
            return true;
        }
        originals.retain(|original| original.row == span.row && original.end >= span.start);
        if !span.is_async() {
            originals.push(*span);
            return true;
        }
        let round = originals.iter().enumerate().filter(|(_, original)| original.end >= span.end);
        let tightest = round.min_by_key(|(_, original)| original.end).map(|(index, _)| index);
        tightest.map(|index| originals.swap_remove(index)).is_none()
    });
}
