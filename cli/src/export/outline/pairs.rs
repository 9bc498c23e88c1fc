//! Joins begin events to their end events.

use std::cmp::Reverse;

use super::{Arguments, Kind, NEVER, Names, Outline, Slice};

/// How many open begins an end is compared with, innermost first. Without a limit, a file of ends
/// that match nothing would take quadratic time.
const SEARCH_DEPTH: usize = 16_384;

#[derive(Clone, Copy, PartialEq)]
pub enum Edge {
    Begin,
    End,
    /// Only async ids have these.
    Instant,
}

#[derive(Clone, Copy)]
pub struct Mark {
    /// A thread, or a hash of an async id.
    pub key: u64,
    pub time: i64,
    pub edge: Edge,
    pub thread: u32,
    pub label: u32,
    pub event: u32,
    pub arguments: Arguments,
}

/// Adds the slices and the pairs to the outline, and gives the number of ends that had no begin.
pub fn join(mut marks: Vec<Mark>, is_async: bool, outline: &mut Outline) -> u64 {
    let Outline { names, slices, async_threads, pairs, .. } = outline;
    // The marks are taken from the back, so that they give up their memory as the slices grow.
    marks.sort_unstable_by_key(|mark| Reverse((mark.key, mark.time, mark.event)));
    let (mut open, mut lone_ends, mut last_key) = (Vec::<Mark>::new(), 0, None);
    while let Some(mut mark) = marks.pop() {
        if last_key.replace(mark.key) != Some(mark.key) && is_async {
            async_threads.push(mark.thread);
        }
        let (kind, track) = match is_async {
            true => (Kind::Async, async_threads.len() as u32 - 1),
            false => (Kind::Span, mark.thread),
        };
        let slice = |begin: Mark, end, end_arguments| Slice {
            start: begin.time,
            end,
            kind,
            track,
            label: begin.label,
            event: begin.event,
            arguments: [begin.arguments, end_arguments],
        };
        let find_begin = |end: &Mark| {
            let mut candidates = open.iter().enumerate().rev().take(SEARCH_DEPTH);
            candidates.find(|(_, begin)| closes(names, begin, end)).map(|(index, _)| index)
        };
        // In an unsorted file, the begin of an empty slice may come after its end, and the end of
        // one slice after the begin of the next.
        if let Some(next) = marks.last_mut().filter(|it| (it.key, it.time) == (mark.key, mark.time))
        {
            let is_reversed = match (mark.edge, next.edge) {
                (Edge::End, Edge::Begin) => {
                    find_begin(&mark).is_none() && closes(names, next, &mark)
                }
                (Edge::Begin, Edge::End) => {
                    !closes(names, &mark, next) && find_begin(next).is_some()
                }
                _ => false,
            };
            if is_reversed {
                std::mem::swap(next, &mut mark);
            }
        }
        match mark.edge {
            Edge::Begin => open.push(mark),
            Edge::Instant => slices.push(slice(mark, mark.time, None)),
            Edge::End => match find_begin(&mark).map(|index| open.remove(index)) {
                Some(begin) => {
                    slices.push(slice(begin, mark.time, mark.arguments));
                    pairs.push([begin.event, mark.event]);
                }
                None => lone_ends += 1,
            },
        }
        if marks.last().is_none_or(|next| next.key != mark.key) {
            slices.extend(open.drain(..).map(|begin| slice(begin, NEVER, None)));
        }
        if marks.len().is_multiple_of(1 << 16) {
            marks.shrink_to_fit();
        }
    }
    lone_ends
}

/// Whether `end` can close `begin`. An end may leave out the name and the category.
fn closes(names: &Names, begin: &Mark, end: &Mark) -> bool {
    let [opened, closed] = [begin, end].map(|mark| names.labels[mark.label as usize]);
    let is_empty = |id| names.strings.get(id).is_empty();
    opened == closed || is_empty(closed.1) || (opened.1 == closed.1 && is_empty(closed.0))
}
