//! Joins begins to their ends, and gives async slices their lanes.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use anyhow::{Error, Result, anyhow, ensure};
use foldhash::HashMap;
use foldhash::fast::RandomState;
use indexmap::IndexSet;
use opscope_format::limits::STACK_DEPTH;
use opscope_format::names::{Catalog, DEFAULT_DOMAIN};
use opscope_format::record::Dictionary;

use super::pending::{Class, Pending, Place};
use super::tools;
use crate::read::context::Context;
use crate::read::json::{Event, Micros, Phase, text};
use crate::read::record::NEVER;
use crate::read::room;
use crate::read::tables::{Tables, Track};
use crate::read::warning::Counted;

pub fn too_deep(dictionary: &Dictionary, name: u32, time: i64) -> Error {
    let name = dictionary.name(name).name;
    anyhow!("`{name:.80}` at ts {}: spans nest past the limit of {STACK_DEPTH}", Micros(time))
}

#[derive(Clone, Copy, PartialEq)]
enum Edge {
    Begin,
    /// A begin whose async id is its thread's, as those of MXNet are.
    BeginOfTwin,
    End,
    Instant,
}

#[derive(Clone, Copy)]
struct Mark {
    /// A track, or a hash of an async id.
    key: u64,
    time: i64,
    /// The event's number, and below it the edge in two bits.
    order: u32,
    /// An index in [`Marks::sites`].
    site: u32,
}

const _: () = assert!(size_of::<Mark>() == 24);

impl Mark {
    fn edge(&self) -> Edge {
        [Edge::Begin, Edge::BeginOfTwin, Edge::End, Edge::Instant][self.order as usize & 3]
    }

    fn is_begin(&self) -> bool {
        matches!(self.edge(), Edge::Begin | Edge::BeginOfTwin)
    }

    fn event(&self) -> u32 {
        self.order >> 2
    }
}

/// The begins and ends on threads, or the async ones.
#[derive(Default)]
pub struct Marks {
    all: Vec<Mark>,
    /// Pairs of a name and a track.
    sites: IndexSet<(u32, u32), RandomState>,
}

impl Marks {
    pub fn add(&mut self, tables: &Tables, event: &Event<'_>, name: u32, place: Place) {
        let edge = match event.phase {
            Phase::End | Phase::AsyncEnd => Edge::End,
            Phase::AsyncInstant => Edge::Instant,
            Phase::AsyncBegin if event.id().is_some_and(|(id, _)| id == text(event.tid)) => {
                Edge::BeginOfTwin
            }
            _ => Edge::Begin,
        };
        let key = match event.phase {
            Phase::Begin | Phase::End => place.track.into(),
            _ => place.hash_of_id(tables, event, event.scope),
        };
        let site = self.sites.insert_full((name, place.track)).0 as u32;
        room::push(
            &mut self.all,
            Mark { key, time: place.time, order: place.event << 2 | edge as u32, site },
        );
    }

    /// Adds a span for each begin.
    pub fn join(
        self,
        context: &mut Context<'_>,
        recording: u32,
        is_async: bool,
        spans: &mut Vec<Pending>,
    ) -> Result<()> {
        let Self { all: mut marks, sites } = self;
        let draws = context.draws();
        let Tables { recordings, processes, tracks, end_events, .. } = &mut context.tables;
        let dictionary = &recordings[recording as usize].dictionary;
        let name = |mark: &Mark| sites[mark.site as usize].0;
        let closes = |begin: &Mark, end: &Mark| closes(dictionary, name(begin), name(end));
        let span = |begin: Mark, end| {
            let (name, track) = sites[begin.site as usize];
            let is_twin = begin.edge() == Edge::BeginOfTwin;
            let process = processes[tracks[track as usize].process as usize].name.as_deref();
            let class = match begin.edge() {
                Edge::Instant => Class::Marker,
                _ if tools::is_range(dictionary.name(name).domain, is_async, is_twin, process) => {
                    Class::Range
                }
                _ => Class::Call,
            };
            let may_be_twin = end != NEVER && (is_twin || !is_async);
            Pending {
                is_async,
                may_be_twin,
                ..Pending::new(class, name, track, (begin.time, end), begin.event())
            }
        };
        // Marks are popped from the back, so that their memory can be freed as the spans grow.
        marks.sort_unstable_by_key(|mark| Reverse((mark.key, mark.time, mark.order)));
        let mut open = Vec::<Mark>::new();
        let mut strays = 0;
        let mut ids = Vec::new();
        let mut first_of_id = spans.len();
        while let Some(mut mark) = room::pop(&mut marks) {
            let find_begin = |end: &Mark| open.iter().rposition(|begin| closes(begin, end));
            // In an unsorted file, the begin of an empty span may come after its end, and the end of one span after
            // the begin of the next.
            if let Some(next) =
                marks.last_mut().filter(|next| (next.key, next.time) == (mark.key, mark.time))
            {
                let is_reversed = if mark.edge() == Edge::End {
                    next.is_begin() && find_begin(&mark).is_none() && closes(next, &mark)
                } else {
                    mark.is_begin()
                        && next.edge() == Edge::End
                        && !closes(&mark, next)
                        && find_begin(next).is_some()
                };
                if is_reversed {
                    std::mem::swap(next, &mut mark);
                }
            }
            if mark.is_begin() {
                open.push(mark);
                ensure!(open.len() <= STACK_DEPTH, too_deep(dictionary, name(&mark), mark.time));
            } else if mark.edge() == Edge::Instant {
                room::push(spans, span(mark, mark.time));
            } else if let Some(begin) = find_begin(&mark).map(|index| open.remove(index)) {
                room::push(spans, span(begin, mark.time));
                if draws {
                    end_events.insert(begin.event(), mark.event());
                }
            } else {
                strays += 1;
            }
            if marks.last().is_none_or(|next| next.key != mark.key) {
                spans.extend(open.drain(..).map(|begin| span(begin, NEVER)));
                if let Some(start) =
                    spans[first_of_id..].iter().map(|it| it.start).min().filter(|_| is_async)
                {
                    room::push(&mut ids, (start, first_of_id as u32, spans.len() as u32));
                }
                first_of_id = spans.len();
            }
        }
        assign_lanes(tracks, spans, ids);
        context.tables.count(Counted::StrayEnds, strays);
        Ok(())
    }
}

/// Whether an end can close a begin. It may leave out the name and the category, and has no variant.
fn closes(dictionary: &Dictionary, begin: u32, end: u32) -> bool {
    begin == end || {
        let (opened, closed) = (dictionary.name(begin), dictionary.name(end));
        closed.name.is_empty()
            || closed.name == opened.name
                && ["", DEFAULT_DOMAIN, opened.domain].contains(&closed.domain)
    }
}

/// Puts the spans of each async id on a lane that is free for them. There may be millions of ids, and few at a time.
/// `ids` has each id's start, and the range of its spans.
fn assign_lanes(tracks: &mut Vec<Track>, spans: &mut [Pending], mut ids: Vec<(i64, u32, u32)>) {
    ids.sort_unstable();
    // For each thread, its lanes with the times until which they are taken.
    let mut lanes = HashMap::<u32, BinaryHeap<Reverse<(i64, u32)>>>::default();
    for (start, first, after) in ids {
        let spans = &mut spans[first as usize..after as usize];
        let thread = spans[spans.len() - 1].track;
        let lanes = lanes.entry(thread).or_default();
        let is_free = lanes.peek().is_some_and(|&Reverse((until, _))| until < start);
        let lane = match is_free.then(|| lanes.pop()).flatten() {
            Some(Reverse((_, lane))) => lane,
            None => {
                tracks.push(Track { is_lane: true, ..tracks[thread as usize].clone() });
                tracks.len() as u32 - 1
            }
        };
        lanes.push(Reverse((spans.iter().map(|span| span.end).max().unwrap_or(start), lane)));
        for span in spans {
            span.track = lane;
        }
    }
}

/// Finds twins, which are MXNet's duplicates of its operators. MXNet writes an operator as `B` and `E` on its device,
/// and again just inside those as an async slice whose id is the thread's. MXNet's own table counts the first, so the
/// async slice is a repeat.
pub fn mark_twins(spans: &mut [Pending]) {
    let has = |is_async| spans.iter().any(|span| span.may_be_twin && span.is_async == is_async);
    if !has(true) || !has(false) {
        return;
    }
    spans.sort_unstable_by_key(|span| (span.name, span.start, span.is_async));
    let mut originals: Vec<Pending> = Vec::new();
    for span in spans.iter_mut().filter(|span| span.may_be_twin) {
        originals.retain(|original| original.name == span.name && original.end >= span.start);
        if !span.is_async {
            originals.push(*span);
            continue;
        }
        let round = originals.iter().enumerate().filter(|(_, original)| original.end >= span.end);
        if let Some((tightest, _)) = round.min_by_key(|(_, original)| original.end) {
            originals.swap_remove(tightest);
            span.class = Class::Repeat;
        }
    }
}
