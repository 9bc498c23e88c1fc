//! The outline of a timeline: its slices in order of time, and the arrows between them.
//!
//! Chrome's events may come in any order, and one slice or arrow may take several. The outline joins
//! them. A window asks it which events belong together, and the protobuf is written from it.

mod arrows;
mod pairs;

use std::cmp::Reverse;
use std::hash::BuildHasher;

use anyhow::{Context, Result};
use foldhash::HashSet;
use foldhash::fast::RandomState;
use foldhash::quality::FixedState;
use indexmap::IndexSet;
use serde::Deserialize;

use super::count_warning;
use super::strings::Strings;
use crate::chrome::{Event, Phase, Raw, text};
pub use arrows::Arrow;
use arrows::{Binding, FlowPoint, Role};
use pairs::{Edge, Mark};

/// The end of a slice that was not seen to end.
pub const NEVER: i64 = i64::MAX;

/// The caller's number for an event's arguments, if it has any.
pub type Arguments = Option<std::num::NonZeroU32>;

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    /// An `X` event, or a `B` with its `E`.
    Span,
    /// An `X` event that opscope wrote. opscope writes a span when it ends, so children come before their parents.
    OwnSpan,
    ThreadInstant,
    ProcessInstant,
    GlobalInstant,
    /// An async pair, or an instant within one.
    Async,
}

#[derive(Clone, Copy)]
pub struct Slice {
    pub start: i64,
    pub end: i64,
    pub kind: Kind,
    /// An index into [`Outline::async_threads`] if it is async, and else into [`Names::threads`].
    pub track: u32,
    /// An index into [`Names::labels`].
    pub label: u32,
    /// The number of its first event, counted over the whole timeline.
    pub event: u32,
    /// The arguments of its first event, and of its last if it has two.
    pub arguments: [Arguments; 2],
}

const _: () = assert!(size_of::<Slice>() == 40);

impl Slice {
    pub fn is_on_thread(&self) -> bool {
        matches!(self.kind, Kind::Span | Kind::OwnSpan | Kind::ThreadInstant)
    }

    /// Sorts a slice before those inside it.
    fn nesting_order(&self) -> impl Ord + use<> {
        let event = if self.kind == Kind::OwnSpan { !self.event } else { self.event };
        let is_span = matches!(self.kind, Kind::Span | Kind::OwnSpan);
        (self.start, Reverse(self.end), !is_span, event)
    }
}

#[derive(Default)]
pub struct Names {
    /// Events' names and categories.
    pub strings: Strings,
    /// A category and a name, in `strings`.
    pub labels: IndexSet<(u32, u32), RandomState>,
    /// Process and thread ids, as the events spell them.
    pub ids: Strings,
    /// A process and a thread, in `ids`.
    pub threads: IndexSet<(u32, u32), RandomState>,
}

impl Names {
    pub fn process(&mut self, event: &Event<'_>) -> Result<u32> {
        self.ids.id(&text(event.pid)?)
    }

    pub fn thread(&mut self, event: &Event<'_>) -> Result<u32> {
        let thread = (self.process(event)?, self.ids.id(&text(event.tid)?)?);
        Ok(self.threads.insert_full(thread).0 as u32)
    }

    fn label(&mut self, event: &Event<'_>) -> Result<u32> {
        let label = (self.strings.id(&text(event.cat)?)?, self.strings.id(&text(event.name)?)?);
        Ok(self.labels.insert_full(label).0 as u32)
    }
}

pub struct Outline {
    pub names: Names,
    /// In order of their starts, and outer ones first.
    pub slices: Vec<Slice>,
    /// For each async id, the thread of its first event.
    pub async_threads: Vec<u32>,
    /// The numbers of each begin event and its end event.
    pub pairs: Vec<[u32; 2]>,
    pub arrows: Vec<Arrow>,
    /// Warnings that count the events that are in no slice and no arrow.
    pub warnings: Vec<String>,
}

#[derive(Default)]
pub struct OutlineBuilder {
    pub names: Names,
    slices: Vec<Slice>,
    /// Begins and ends on threads.
    thread_marks: Vec<Mark>,
    async_marks: Vec<Mark>,
    flow_points: Vec<FlowPoint>,
    /// The processes that opscope recorded.
    own_processes: HashSet<u32>,
    events: u32,
}

/// The keys that only instants and arrows have.
#[derive(Deserialize)]
struct RareKeys<'a> {
    #[serde(borrow, rename = "s")]
    instant_scope: Raw<'a>,
    #[serde(rename = "bp")]
    binding_point: Raw<'a>,
    flow_in: Raw<'a>,
    flow_out: Raw<'a>,
}

impl OutlineBuilder {
    /// The number that the next event will have.
    pub fn next_number(&self) -> u32 {
        self.events
    }

    /// Takes every event in turn. Gives false for one that is no part of a slice or an arrow.
    /// `arguments` is called only for part of a slice.
    pub fn add(
        &mut self,
        event: &Event<'_>,
        source: &str,
        arguments: impl FnOnce() -> Result<Arguments>,
    ) -> Result<bool> {
        let number = self.events;
        self.events = number.checked_add(1).context("the timeline has over 2^32 events")?;
        let (phase, letter) = (event.phase()?, text(event.ph)?);
        match (phase, &*letter) {
            (Phase::Metadata, _) => {
                if text(event.name)? == "opscope" {
                    self.own_processes.insert(self.names.process(event)?);
                }
                return Ok(false);
            }
            (Phase::FlowStart, _) => return self.add_flow(event, source, number, Role::Start),
            (Phase::FlowEnd, _) => return self.add_flow(event, source, number, Role::End),
            (_, "t") => return self.add_flow(event, source, number, Role::Step),
            (Phase::Complete, _) | (Phase::Instant, _) | (_, "R") if event.ts.is_some() => {
                self.add_slice(event, source, number, arguments()?)?;
            }
            (Phase::Begin, _) => self.add_mark(event, number, Edge::Begin, false, arguments()?)?,
            (Phase::End, _) => self.add_mark(event, number, Edge::End, false, arguments()?)?,
            (Phase::AsyncBegin, _) => {
                self.add_mark(event, number, Edge::Begin, true, arguments()?)?;
            }
            (Phase::AsyncEnd, _) => self.add_mark(event, number, Edge::End, true, arguments()?)?,
            // MXNet writes its markers as async instants with no id.
            (_, "n") if event.id.is_none() && event.id2.is_none() => {
                self.add_slice(event, source, number, arguments()?)?;
            }
            (_, "n" | "T" | "p") => {
                self.add_mark(event, number, Edge::Instant, true, arguments()?)?;
            }
            _ => return Ok(false),
        }
        if event.bind_id.is_some() {
            self.add_bound_flow(event, source, number)?;
        }
        Ok(true)
    }

    fn add_slice(
        &mut self,
        event: &Event<'_>,
        source: &str,
        number: u32,
        arguments: Arguments,
    ) -> Result<()> {
        let (track, label) = (self.names.thread(event)?, self.names.label(event)?);
        let (start, end, kind) = if event.phase()? == Phase::Complete {
            let (start, end) = event.interval()?;
            let is_own = self.own_processes.contains(&self.names.threads[track as usize].0);
            (start, end.unwrap_or(NEVER), if is_own { Kind::OwnSpan } else { Kind::Span })
        } else {
            let kind = match &*text(serde_json::from_str::<RareKeys<'_>>(source)?.instant_scope)? {
                "g" => Kind::GlobalInstant,
                "p" => Kind::ProcessInstant,
                _ => Kind::ThreadInstant,
            };
            (event.time()?, event.time()?, kind)
        };
        let arguments = [arguments, None];
        self.slices.push(Slice { start, end, kind, track, label, event: number, arguments });
        Ok(())
    }

    fn add_mark(
        &mut self,
        event: &Event<'_>,
        number: u32,
        edge: Edge,
        is_async: bool,
        arguments: Arguments,
    ) -> Result<()> {
        let (thread, label) = (self.names.thread(event)?, self.names.label(event)?);
        let (key, marks) = match is_async {
            true => (self.id_hash(event, event.scope)?, &mut self.async_marks),
            false => (thread.into(), &mut self.thread_marks),
        };
        let time = event.time()?;
        marks.push(Mark { key, time, edge, thread, label, event: number, arguments });
        Ok(())
    }

    /// A hash of the event's id. An id is unique only within its category and `scope`, and a local id only within its
    /// process too.
    fn id_hash(&mut self, event: &Event<'_>, scope: Raw<'_>) -> Result<u64> {
        let (id, is_local) = event.async_id()?;
        let process = is_local.then_some(self.names.process(event)?);
        Ok(FixedState::default().hash_one((process, text(event.cat)?, text(scope)?, id)))
    }

    fn add_flow(
        &mut self,
        event: &Event<'_>,
        source: &str,
        number: u32,
        role: Role,
    ) -> Result<bool> {
        if event.id.is_none() && event.id2.is_none() {
            return Ok(false);
        }
        let is_enclosed = role != Role::End
            || text(serde_json::from_str::<RareKeys<'_>>(source)?.binding_point)? == "e";
        let binding = if is_enclosed { Binding::Enclosing } else { Binding::Next };
        let (key, thread) = (self.id_hash(event, event.name)?, self.names.thread(event)?);
        self.flow_points.push(FlowPoint::new(key, event.time()?, role, binding, thread, number));
        Ok(true)
    }

    /// A slice's own event may be an end of an arrow, through `bind_id`.
    fn add_bound_flow(&mut self, event: &Event<'_>, source: &str, number: u32) -> Result<()> {
        let keys: RareKeys<'_> = serde_json::from_str(source)?;
        let role = match (text(keys.flow_in)? == "true", text(keys.flow_out)? == "true") {
            (false, false) => return Ok(()),
            (false, true) => Role::Start,
            (true, true) => Role::Step,
            (true, false) => Role::End,
        };
        let key = FixedState::default().hash_one(text(event.bind_id)?);
        let (time, thread) = (event.time()?, self.names.thread(event)?);
        self.flow_points.push(FlowPoint::new(key, time, role, Binding::OwnSlice, thread, number));
        Ok(())
    }

    pub fn finish(self) -> Outline {
        let mut outline = Outline {
            names: self.names,
            slices: self.slices,
            async_threads: Vec::new(),
            pairs: Vec::new(),
            arrows: Vec::new(),
            warnings: Vec::new(),
        };
        let lone_ends = pairs::join(self.thread_marks, false, &mut outline)
            + pairs::join(self.async_marks, true, &mut outline);
        outline.slices.sort_unstable_by_key(Slice::nesting_order);
        let lone_points = arrows::join(self.flow_points, &mut outline);
        let warnings = [
            count_warning(lone_ends, "ends that match no begin were left out"),
            count_warning(lone_points, "arrow ends with no slice or no other end were left out"),
        ];
        outline.warnings.extend(warnings.into_iter().flatten());
        outline
    }
}
