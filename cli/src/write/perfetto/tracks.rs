//! Gives each slice a track on which it nests, and describes each track before its first use.
//!
//! An end packet closes the innermost slice of its track, so slices that partly overlap cannot share
//! one. Async slices, and spans that do not nest on their thread, go to lanes: extra tracks that are
//! used again once they are free.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use anyhow::Result;
use foldhash::HashMap;
use opscope_format::names::IdMap;

use super::messages::{CounterDescriptor, ProcessDescriptor, ThreadDescriptor, TrackDescriptor};
use super::packets::PacketWriter;
use crate::read::{Drawn, Tables};
use crate::trace::Call;
use crate::write::ids::Ids;

/// The deepest that spans nest on one track. Perfetto drops slices past a depth of 512, and the remaining levels are
/// left for instants.
const DEPTH: usize = 500;
/// Perfetto's ids are 31-bit numbers. Those from here on are made up, for the ids that it cannot hold.
const FIRST_MADE_UP_ID: u32 = i32::MAX as u32 - crate::read::limits::NAMES as u32;

/// A track that is not a lane or a counter.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Owner {
    Global,
    Process(u32),
    Thread(u32),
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
    tables: &'a Tables,
    /// By process, and by track.
    pids: Vec<u32>,
    tids: Vec<u32>,
    uuids: HashMap<Owner, u64>,
    /// By the trace's track: the uuid that its slices nest on, and how many of them are open.
    homes: Vec<(u64, usize)>,
    /// By uuid: the ends of the slices that are open, innermost last.
    open_ends: Vec<Vec<i64>>,
    /// The uuids of the open slices that did not nest on their track's home. Their children follow them.
    displaced: IdMap<u32, u64>,
    /// The lanes for each parent track and name.
    lanes: HashMap<(u64, &'a str), Lanes>,
}

impl<'a> Tracks<'a> {
    pub fn new(tables: &'a Tables) -> Self {
        let mut ids = Ids::below(FIRST_MADE_UP_ID);
        // To Perfetto, process 0 is the kernel's idle task.
        ids.task("0");
        let (pids, tids) = ids.of_trace(tables);
        Self {
            tables,
            pids,
            tids,
            uuids: HashMap::default(),
            homes: vec![(0, 0); tables.tracks.len()],
            open_ends: vec![Vec::new()],
            displaced: IdMap::default(),
            lanes: HashMap::default(),
        }
    }

    /// Slices must come in the order of their starts, each after [`Self::close`] of all that end by then.
    #[inline]
    pub fn open(
        &mut self,
        index: u32,
        slice: &Call,
        name: &'a str,
        out: &mut PacketWriter<'_>,
    ) -> Result<Place> {
        let track = &self.tables.tracks[slice.track as usize];
        let process = Owner::Process(track.process);
        let owner = if track.is_lane { process } else { Owner::Thread(slice.track) };
        let is_instant = slice.start == slice.end;
        let (mut home, open) = self.homes[slice.track as usize];
        let apart = |uuid| Place { uuid, is_on_stack: false };
        match self.tables.label(slice.label).drawn {
            Drawn::Everywhere => return self.uuid(Owner::Global, out).map(apart),
            Drawn::OnProcess => return self.uuid(process, out).map(apart),
            Drawn::Apart => return self.lane(process, slice, name, out).map(apart),
            Drawn::OnTrack if open == 0 && track.is_lane => {
                home = self.lane(owner, slice, name, out)?
            }
            Drawn::OnTrack if home == 0 => home = self.uuid(owner, out)?,
            Drawn::OnTrack => {}
        }
        self.homes[slice.track as usize] = (home, open + usize::from(!is_instant));
        let mut uuid = self.displaced.get(&slice.parent).copied().unwrap_or(home);
        if is_instant {
            return Ok(apart(uuid));
        }
        if !nests(&self.open_ends[uuid as usize], slice) {
            uuid = self.lane(owner, slice, name, out)?;
        }
        if uuid != home {
            self.displaced.insert(index, uuid);
        }
        self.open_ends[uuid as usize].push(slice.end);
        Ok(Place { uuid, is_on_stack: true })
    }

    #[inline]
    pub fn close(&mut self, index: u32, slice: &Call, place: Place) {
        if place.is_on_stack {
            self.open_ends[place.uuid as usize].pop();
            let (home, open) = &mut self.homes[slice.track as usize];
            *open -= 1;
            if place.uuid != *home {
                self.displaced.remove(&index);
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

    /// The ids of a thread's process and of the thread, which is described if it is new.
    pub fn ids_of(&mut self, track: u32, out: &mut PacketWriter<'_>) -> Result<(u32, u32)> {
        self.uuid(Owner::Thread(track), out)?;
        Ok((
            self.pids[self.tables.tracks[track as usize].process as usize],
            self.tids[track as usize],
        ))
    }

    /// A new track under a thread's.
    pub fn beside(&mut self, track: u32, name: &str, out: &mut PacketWriter<'_>) -> Result<u64> {
        let parent_uuid = Some(self.uuid(Owner::Thread(track), out)?);
        self.describe(
            TrackDescriptor { parent_uuid, name: Some(name.to_owned()), ..Default::default() },
            out,
        )
    }

    /// A lane has the name of its outermost slices. Perfetto shows lanes with one name as one track.
    fn lane(
        &mut self,
        owner: Owner,
        slice: &Call,
        name: &'a str,
        out: &mut PacketWriter<'_>,
    ) -> Result<u64> {
        let parent = self.uuid(owner, out)?;
        let lanes = self.lanes.entry((parent, name)).or_default();
        let is_free = lanes.peek().is_some_and(|&Reverse((free_from, _))| free_from <= slice.start);
        let uuid = match is_free.then(|| lanes.pop()).flatten() {
            Some(Reverse((_, uuid))) => uuid,
            None => {
                let (parent_uuid, name) = (Some(parent), Some(name.to_owned()));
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
            Owner::Process(index) => {
                let (process, pid) =
                    (&self.tables.processes[index as usize], self.pids[index as usize]);
                track.process = Some(ProcessDescriptor {
                    pid: pid as i32,
                    process_name: process.name.clone().or(spelling_if_replaced(&process.id, pid)),
                    process_labels: process.labels.clone(),
                });
            }
            Owner::Thread(index) => {
                let thread = &self.tables.tracks[index as usize];
                self.uuid(Owner::Process(thread.process), out)?;
                let (pid, mut tid) =
                    (self.pids[thread.process as usize], self.tids[index as usize]);
                let name = thread.name.as_deref().map(str::to_owned);
                let thread_name =
                    name.or(spelling_if_replaced(&thread.id, tid).filter(|_| tid != 0));
                if tid == 0 {
                    // Thread 0 stands for its process, unless another thread has the process's id.
                    let has_main_thread =
                        self.tables.processes[thread.process as usize].has_main_thread();
                    tid = if has_main_thread { FIRST_MADE_UP_ID } else { pid };
                }
                track.thread =
                    Some(ThreadDescriptor { pid: pid as i32, tid: tid as i32, thread_name });
            }
        }
        let uuid = self.describe(track, out)?;
        self.uuids.insert(owner, uuid);
        Ok(uuid)
    }

    fn describe(&mut self, track: TrackDescriptor, out: &mut PacketWriter<'_>) -> Result<u64> {
        let uuid = self.open_ends.len() as u64;
        self.open_ends.push(Vec::new());
        out.track(TrackDescriptor { uuid, ..track })?;
        Ok(uuid)
    }
}

/// What has no name, and has been given another id, is named after its own.
fn spelling_if_replaced(spelling: &str, id: u32) -> Option<String> {
    (spelling != id.to_string()).then(|| spelling.to_owned())
}

fn nests(open_ends: &[i64], slice: &Call) -> bool {
    open_ends.len() < DEPTH && open_ends.last().is_none_or(|&end| slice.end <= end)
}
