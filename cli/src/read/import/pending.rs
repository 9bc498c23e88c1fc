//! What the importer keeps of each event until all are in. This makes up most of its memory, so it is kept small.

use std::hash::BuildHasher;

use foldhash::quality::FixedState;
use opscope_format::record::Kind;

use crate::read::json::{Event, Raw, text};
use crate::read::tables::Tables;

/// Where an event stands in the input.
#[derive(Clone, Copy)]
pub struct Place {
    pub process: u32,
    pub track: u32,
    pub event: u32,
    /// On the timeline. `shift` is what was added to the file's time.
    pub time: i64,
    pub shift: i64,
}

impl Place {
    /// A hash of an event's id. An id is unique only within its category and `scope`, and a local id only within its
    /// process too.
    pub fn hash_of_id(&self, tables: &Tables, event: &Event<'_>, scope: Raw<'_>) -> u64 {
        let (id, is_local) = event.id().unwrap_or_default();
        let namespace = tables.processes[self.process as usize].namespace;
        FixedState::default().hash_one((
            namespace,
            is_local.then_some(self.process),
            text(event.cat),
            text(scope),
            id,
        ))
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Class {
    Call,
    /// A call into CUDA, whose kernels belong to its caller.
    DriverCall,
    /// It was put round work on other threads, and has no self time.
    Range,
    /// opscope recorded it.
    Own(Kind),
    /// These two are only drawn.
    Repeat,
    Marker,
}

/// A span that has no path yet.
#[derive(Clone, Copy)]
pub struct Pending {
    pub start: i64,
    pub end: i64,
    pub name: u32,
    pub track: u32,
    /// The number of its first event.
    pub event: u32,
    pub class: Class,
    pub is_async: bool,
    /// Whether it could be one of a pair of MXNet's duplicates. See `pairs::mark_twins`.
    pub may_be_twin: bool,
}

const _: () = assert!(size_of::<Pending>() == 32);

impl Pending {
    pub fn new(class: Class, name: u32, track: u32, (start, end): (i64, i64), event: u32) -> Self {
        Self { start, end, name, track, event, class, is_async: false, may_be_twin: false }
    }

    /// Of two spans with the same times, the one with the lesser rank is the outer. opscope writes a span when it
    /// ends, and other tools when it begins.
    pub fn rank(&self) -> u32 {
        if matches!(self.class, Class::Own(_)) { !self.event } else { self.event }
    }
}
