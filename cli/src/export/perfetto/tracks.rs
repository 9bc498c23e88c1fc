//! Gives each slice a track on which it nests, and describes each track before its first use.
//!
//! An end packet closes the innermost slice of its track, so slices that partly overlap cannot share
//! one. Async slices, and spans that do not nest on their thread, go to lanes: extra tracks that are
//! used again once they are free.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use anyhow::Result;
use foldhash::HashMap;

use super::messages::{CounterDescriptor, ProcessDescriptor, ThreadDescriptor, TrackDescriptor};
use super::packets::PacketWriter;
use crate::chrome::{Event, text};
use crate::export::outline::{Kind, Names, Outline, Slice};

/// The deepest that spans nest on one track. Perfetto drops slices past a depth of 512, and the remaining levels are
/// left for instants.
const DEPTH: usize = 500;
/// Ids from here on are made up for those that Perfetto cannot hold, one for each distinct spelling.
const FIRST_MADE_UP_ID: i32 = i32::MAX - crate::limits::NAMES as i32;

/// What metadata events say of processes and threads, by their indices in [`Names`].
#[derive(Default)]
pub struct Titles {
    process_names: HashMap<u32, String>,
    process_labels: HashMap<u32, String>,
    thread_names: HashMap<u32, String>,
}

impl Titles {
    pub fn add(&mut self, event: &Event<'_>, names: &mut Names) -> Result<()> {
        let (titles, owner, key) = match &*text(event.name)? {
            "process_name" => (&mut self.process_names, names.process(event)?, "name"),
            "process_labels" => (&mut self.process_labels, names.process(event)?, "labels"),
            "thread_name" => (&mut self.thread_names, names.thread(event)?, "name"),
            _ => return Ok(()),
        };
        titles.insert(owner, text(event.arg(key))?.into_owned());
        Ok(())
    }
}

/// A track that is not a lane or a counter.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Owner {
    Global,
    Process(u32),
    Thread(u32),
}

/// The slices that must nest in one another: those of a thread, or of an async id.
#[derive(PartialEq, Eq, Hash)]
struct StackKey {
    is_async: bool,
    track: u32,
}

impl StackKey {
    fn of(slice: &Slice) -> Self {
        Self { is_async: slice.kind == Kind::Async, track: slice.track }
    }
}

/// Where a slice was put.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Place {
    pub uuid: u64,
    is_on_stack: bool,
}

/// For each lane, the time from which it is free and its uuid. The first to be free is on top.
type Lanes = BinaryHeap<Reverse<(i64, u64)>>;

pub struct Tracks<'a> {
    outline: &'a Outline,
    titles: Titles,
    last_uuid: u64,
    uuids: HashMap<Owner, u64>,
    /// The track, and the ends of the open slices on it, innermost last.
    stacks: HashMap<StackKey, (u64, Vec<i64>)>,
    /// The lanes for each parent track and name.
    lanes: HashMap<(u64, u32), Lanes>,
}

impl<'a> Tracks<'a> {
    pub fn new(outline: &'a Outline, titles: Titles) -> Self {
        let (uuids, stacks, lanes) = Default::default();
        Self { outline, titles, last_uuid: 0, uuids, stacks, lanes }
    }

    /// Slices must come in the outline's order, each after [`Self::close`] of all that end by then.
    pub fn open(&mut self, slice: &Slice, out: &mut PacketWriter<'_>) -> Result<Place> {
        let outline = self.outline;
        let process = |thread: u32| Owner::Process(outline.names.threads[thread as usize].0);
        let owner = match slice.kind {
            Kind::GlobalInstant => Owner::Global,
            Kind::ProcessInstant => process(slice.track),
            Kind::Async => process(outline.async_threads[slice.track as usize]),
            Kind::Span | Kind::OwnSpan | Kind::ThreadInstant => Owner::Thread(slice.track),
        };
        let owner_uuid = self.uuid(owner, out)?;
        if matches!(slice.kind, Kind::GlobalInstant | Kind::ProcessInstant) {
            return Ok(Place { uuid: owner_uuid, is_on_stack: false });
        }
        let (key, is_instant) = (StackKey::of(slice), slice.start == slice.end);
        let uuid = match self.stacks.get(&key) {
            Some((uuid, ends)) if is_instant || nests(ends, slice) => *uuid,
            Some(_) => {
                return Ok(Place { uuid: self.lane(owner_uuid, slice, out)?, is_on_stack: false });
            }
            None if key.is_async => self.lane(owner_uuid, slice, out)?,
            None => owner_uuid,
        };
        if !is_instant {
            self.stacks.entry(key).or_insert((uuid, Vec::new())).1.push(slice.end);
        }
        Ok(Place { uuid, is_on_stack: !is_instant })
    }

    pub fn close(&mut self, slice: &Slice, place: Place) {
        let key = StackKey::of(slice);
        if let Some((_, ends)) = self.stacks.get_mut(&key).filter(|_| place.is_on_stack) {
            ends.pop();
            if ends.is_empty() && key.is_async {
                self.stacks.remove(&key);
            }
        }
    }

    pub fn counter(&mut self, process: u32, name: &str, out: &mut PacketWriter<'_>) -> Result<u64> {
        let track = TrackDescriptor {
            parent_uuid: Some(self.uuid(Owner::Process(process), out)?),
            name: Some(name.to_owned()),
            counter: Some(CounterDescriptor {}),
            ..TrackDescriptor::default()
        };
        self.describe(track, out)
    }

    /// A lane has the name of its outermost slices. Perfetto shows lanes with one name as one track.
    fn lane(&mut self, parent: u64, slice: &Slice, out: &mut PacketWriter<'_>) -> Result<u64> {
        let names = &self.outline.names;
        let name = names.labels[slice.label as usize].1;
        let lanes = self.lanes.entry((parent, name)).or_default();
        let is_free = lanes.peek().is_some_and(|&Reverse((free_from, _))| free_from <= slice.start);
        let uuid = match is_free.then(|| lanes.pop()).flatten() {
            Some(Reverse((_, uuid))) => uuid,
            None => {
                let (parent_uuid, name) = (Some(parent), Some(names.strings.get(name).to_owned()));
                self.describe(TrackDescriptor { parent_uuid, name, ..Default::default() }, out)?
            }
        };
        // An instant holds its lane for a nanosecond, or Perfetto would nest the next one in it.
        let free_from = slice.end.max(slice.start.saturating_add(1));
        self.lanes.entry((parent, name)).or_default().push(Reverse((free_from, uuid)));
        Ok(uuid)
    }

    fn uuid(&mut self, owner: Owner, out: &mut PacketWriter<'_>) -> Result<u64> {
        if let Some(&uuid) = self.uuids.get(&owner) {
            return Ok(uuid);
        }
        let mut track = TrackDescriptor::default();
        match owner {
            Owner::Global => track.name = Some("Global markers".to_owned()),
            Owner::Process(process) => {
                let (pid, spelling) = self.numeric_id(process);
                track.process = Some(ProcessDescriptor {
                    pid,
                    process_name: self.titles.process_names.remove(&process).or(spelling),
                    process_labels: self.titles.process_labels.remove(&process),
                });
            }
            Owner::Thread(thread) => {
                let names = &self.outline.names;
                let (process, mut tid) = names.threads[thread as usize];
                // Thread 0 stands for its process, unless another thread has the process's id.
                let is_zero = matches!(names.ids.get(tid), "0" | "");
                if is_zero && !names.threads.contains(&(process, process)) {
                    tid = process;
                }
                self.uuid(Owner::Process(process), out)?;
                let (pid, (tid, spelling)) = (self.numeric_id(process).0, self.numeric_id(tid));
                let thread_name =
                    self.titles.thread_names.remove(&thread).or(spelling.filter(|_| !is_zero));
                track.thread = Some(ThreadDescriptor { pid, tid, thread_name });
            }
        }
        let uuid = self.describe(track, out)?;
        self.uuids.insert(owner, uuid);
        Ok(uuid)
    }

    /// Perfetto's ids are 31-bit numbers, and to it zero is the kernel's idle task. Any other id
    /// gets a number that is made up, and its spelling is given too, to serve as a name.
    fn numeric_id(&self, id: u32) -> (i32, Option<String>) {
        let spelling = self.outline.names.ids.get(id);
        match spelling.parse::<i32>() {
            Ok(number @ 1..FIRST_MADE_UP_ID) if number.to_string() == spelling => (number, None),
            _ => (FIRST_MADE_UP_ID + id as i32, Some(spelling.to_owned())),
        }
    }

    fn describe(&mut self, track: TrackDescriptor, out: &mut PacketWriter<'_>) -> Result<u64> {
        self.last_uuid += 1;
        out.track(TrackDescriptor { uuid: self.last_uuid, ..track })?;
        Ok(self.last_uuid)
    }
}

fn nests(open_ends: &[i64], slice: &Slice) -> bool {
    open_ends.len() < DEPTH && open_ends.last().is_none_or(|&end| slice.end <= end)
}
