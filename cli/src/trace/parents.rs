//! Finds the parent of each call: the individual span that it ran under.
//!
//! A path gives only the parent's operator, and an id identifies the parent only if the parent has one. So the parent
//! is looked for among the spans that were open when the call began, was pushed or was launched. The paths and the ids
//! say which of those it is.

use std::cell::OnceCell;
use std::cmp::Reverse;
use std::iter::successors;

use opscope_format::names::{Catalog, IdMap};
use opscope_format::record::{Kind, NO_CALL};

use super::call::{Call, Frame, Placing, SHARED_ORIGIN};
use crate::read::{NONE, Origin, Role, Tables};

/// How many frames are looked at beyond the first that is open at some moment. Only a coarse or an injected clock, or
/// frames that partly overlap, give more than one.
const MOST_NEIGHBOURS: usize = 64;

/// The ids that a span gives, where it gives any.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Ids {
    pub call: u64,
    pub parent: u64,
    pub released_by: u64,
}

/// Ids hold within one process's recording.
type IdKey = (u32, u32, u64);

pub struct Linker<'a> {
    pub tables: &'a Tables,
    pub placings: &'a [Placing],
    pub calls: &'a mut [Call],
    pub origins: &'a [Origin],
    /// These two are by the index of a call. The ids may stop early.
    pub ids: &'a [Ids],
    pub containers: &'a [u32],
    /// By track: the frames in the order of their ends, and whether any partly overlap.
    pub frames: &'a [Vec<Frame>],
    pub have_overlaps: &'a [bool],
    /// The calls with ids that are on no stack, and the scopes with ids. Most traces need no map of the scopes.
    pub wholes: IdMap<IdKey, u32>,
    pub scopes: OnceCell<IdMap<IdKey, u32>>,
}

fn is_part(kind: Option<Kind>) -> bool {
    matches!(kind, Some(Kind::Poll | Kind::Body | Kind::BodyPoll | Kind::AsyncBody))
}

impl Linker<'_> {
    pub fn link(&mut self) {
        self.wholes =
            self.calls_by_id(|kind| matches!(kind, Kind::Future | Kind::Task | Kind::Operator));
        for index in 0..self.calls.len() as u32 {
            self.calls[index as usize].parent =
                self.whole(index).or_else(|| self.seen_parent(index)).unwrap_or(NONE);
        }
        if !self.origins.is_empty() {
            self.follow_origins();
        }
        // The stacks say nothing of a call whose parent was on no stack, or whose parent's events were dropped.
        for index in 0..self.ids.len() as u32 {
            if self.calls[index as usize].parent == NONE {
                self.calls[index as usize].parent =
                    self.call_with_id(index, self.ids(index).parent).unwrap_or(NONE);
            }
        }
    }

    /// Each call of a closure from `bind_each` that has self time, with the span that bound it.
    pub fn bound_work(&self, self_times: &[u64]) -> Vec<(u32, u32)> {
        let binder = |work: u32| {
            let parent = |&it: &u32| Some(self.calls[it as usize].parent).filter(|&it| it != NONE);
            let mut above = successors(Some(work), parent).take(MOST_NEIGHBOURS);
            let found =
                above.find(|&it| !matches!(self.kind(it), Some(Kind::Bound | Kind::Wait)))?;
            let (inner, outer) = (&self.placing(work).label, &self.placing(found).label);
            ((inner.recording, inner.path) == (outer.recording, outer.path))
                .then_some((work, found))
        };
        let is_bound = |call: u32| self.kind(call) == Some(Kind::Bound);
        let timed = (0..).zip(self_times).filter(|&(call, &time)| time > 0 && is_bound(call));
        timed.filter_map(|(work, _)| binder(work)).collect()
    }

    /// Adds the self time of bound work and of each poll to its call. Returns the call that released each call.
    pub fn join_parts(&self, bound_work: &[(u32, u32)], self_times: &mut [u64]) -> IdMap<u32, u32> {
        for &(work, binder) in bound_work {
            self_times[binder as usize] =
                self_times[binder as usize].saturating_add(self_times[work as usize]);
        }
        let bodies = self.calls_by_id(|kind| kind == Kind::AsyncBody);
        let mut releasers = IdMap::default();
        for (ids, index) in self.ids.iter().zip(0..) {
            let body = || bodies.get(&self.key(index, ids.call)).copied();
            let charged = match self.kind(index) {
                // A scope that was interrupted has polls, and ends as an async body does.
                Some(Kind::Poll) => self.whole(index).or_else(body),
                Some(Kind::BodyPoll) => body(),
                _ => None,
            };
            if let Some(call) = charged.filter(|_| !self.placing(index).label.is_unfinished) {
                self_times[call as usize] =
                    self_times[call as usize].saturating_add(self_times[index as usize]);
            }
            if let Some(releaser) = self.call_with_id(index, ids.released_by) {
                releasers.insert(self.whole(index).unwrap_or(index), releaser);
            }
        }
        releasers
    }

    fn placing(&self, call: u32) -> &Placing {
        &self.placings[self.calls[call as usize].label as usize]
    }

    fn kind(&self, call: u32) -> Option<Kind> {
        self.placing(call).label.kind
    }

    fn ids(&self, call: u32) -> Ids {
        self.ids.get(call as usize).copied().unwrap_or_default()
    }

    fn key(&self, call: u32, id: u64) -> IdKey {
        let process = self.tables.tracks[self.calls[call as usize].track as usize].process;
        (self.tables.recordings[self.placing(call).label.recording as usize].first, process, id)
    }

    fn calls_by_id(&self, is_wanted: impl Fn(Kind) -> bool) -> IdMap<IdKey, u32> {
        let with_ids = self.ids.iter().zip(0..).filter(|(ids, _)| ids.call != NO_CALL);
        let wanted = with_ids.filter(|&(_, call)| self.kind(call).is_some_and(&is_wanted));
        wanted.map(|(ids, call)| (self.key(call, ids.call), call)).collect()
    }

    /// The call that `asker` means by an id.
    fn call_with_id(&self, asker: u32, id: u64) -> Option<u32> {
        let key = Some(id).filter(|&id| id != NO_CALL).map(|id| self.key(asker, id))?;
        let scopes = || self.scopes.get_or_init(|| self.calls_by_id(|kind| kind == Kind::Scope));
        self.wholes.get(&key).or_else(|| scopes().get(&key)).copied().filter(|&call| call != asker)
    }

    /// The call that a poll or a body is part of.
    #[inline]
    fn whole(&self, part: u32) -> Option<u32> {
        is_part(self.kind(part))
            .then(|| self.wholes.get(&self.key(part, self.ids(part).call)))?
            .copied()
    }

    /// A poll's origin may be only a wake, which says nothing of its parent.
    #[inline]
    fn was_pushed(&self, index: u32) -> bool {
        let origin = self.calls[index as usize].origin;
        let is_wake =
            |it: &Origin| it.pusher == NONE && self.placing(index).label.role == Role::Poll;
        origin != NONE && !self.origins.get(origin as usize).is_some_and(is_wake)
    }

    /// The parent of a call that began on its own track.
    #[inline]
    fn seen_parent(&self, index: u32) -> Option<u32> {
        let call = &self.calls[index as usize];
        if self.was_pushed(index) || self.kind(index).is_none() {
            return None;
        }
        match self.containers[index as usize] {
            NONE if self.placing(index).outside == 0 => None,
            container
                if container != NONE
                    && self.fits(index, container)
                    && (self.calls[container as usize].start < call.start
                        || !self.is_under(container, index)) =>
            {
                Some(container)
            }
            _ => self.parent_at(index, call.track, call.start),
        }
    }

    /// Puts queued work under its push, whatever its worker had open.
    fn follow_origins(&mut self) {
        for index in 0..self.calls.len() as u32 {
            let Some(origin) = self.origins.get(self.calls[index as usize].origin as usize) else {
                continue;
            };
            let call = self.whole(index).unwrap_or(index);
            if let Some(parent) = self.parent_at(call, origin.pusher, origin.pushed) {
                self.calls[call as usize].parent = parent;
            }
        }
        // Only the first scope under a ticket has an origin. A later one is its next sibling with the same parent path.
        for frames in self.frames {
            let mut last_queued = IdMap::<u32, u32>::default();
            for frame in frames {
                let (index, container) = (frame.call, self.containers[frame.call as usize]);
                let sibling = last_queued
                    .remove(&container)
                    .filter(|&it| self.placing(it).outside == self.placing(index).outside);
                let call = self.whole(index).unwrap_or(index);
                let parent = self.calls[call as usize].parent;
                let is_unplaced = parent == NONE || self.kind(parent) == Some(Kind::Wait);
                if let Some(sibling) =
                    sibling.filter(|_| is_unplaced && self.calls[index as usize].origin == NONE)
                    && matches!(self.kind(index), Some(Kind::Scope | Kind::Body))
                    && !self.placing(sibling).label.blocks_origin
                {
                    self.calls[call as usize].parent =
                        self.calls[self.whole(sibling).unwrap_or(sibling) as usize].parent;
                    self.calls[index as usize].origin =
                        self.calls[sibling as usize].origin | SHARED_ORIGIN;
                }
                if self.was_pushed(index) {
                    last_queued.insert(container, index);
                }
            }
        }
    }

    fn containing(&self, call: u32) -> impl Iterator<Item = u32> {
        successors(Some(call), |&it| Some(self.containers[it as usize]).filter(|&it| it != NONE))
    }

    /// The span that `child` was begun from, on this track at this time.
    fn parent_at(&self, child: u32, track: u32, time: i64) -> Option<u32> {
        let frames = self.frames.get(track as usize)?;
        let later = &frames[frames.partition_point(|frame| frame.end < time)..];
        // The first frame to end after that time is open then, or else is inside all that are.
        let ties = later.iter().take(MOST_NEIGHBOURS).take_while(|frame| frame.end == time).count();
        let near = &later[..later.len().min(if self.have_overlaps[track as usize] {
            MOST_NEIGHBOURS
        } else {
            ties + 1
        })];
        let mut open = smallvec::SmallVec::<[&Frame; 4]>::from_iter(
            near.iter().filter(|frame| frame.start <= time),
        );
        open.sort_by_key(|frame| Reverse(frame.start));
        let outer = self.containing(near.last()?.call).skip(1);
        let outer = outer.filter(|&it| self.calls[it as usize].start <= time);
        for candidate in open.iter().map(|frame| frame.call).chain(outer) {
            let span = &self.calls[candidate as usize];
            // A frame that begins or ends at that very time may be the child's sibling, or even inside it.
            let is_tied = span.start == time || span.end == time;
            if span.start >= self.calls[child as usize].start && self.is_under(candidate, child) {
                continue;
            }
            if self.fits(child, candidate) {
                return Some(candidate);
            } else if !is_tied && !self.have_overlaps[track as usize] {
                return None;
            }
        }
        None
    }

    /// Whether a span is known so far to be a call, a part of it or under it.
    fn is_under(&self, span: u32, call: u32) -> bool {
        let is_of_call = |it: u32| it == call || self.whole(it) == Some(call);
        let above = |&it: &u32| {
            let known = Some(self.calls[it as usize].parent).filter(|&it| it != NONE);
            known.or_else(|| self.whole(it)).or_else(|| self.call_with_id(it, self.ids(it).parent))
        };
        successors(Some(span), above).take(MOST_NEIGHBOURS).any(is_of_call)
    }

    /// Whether the child has the path and the ids that it would get directly under a frame. It has not, if a ticket
    /// carried it to that frame's thread.
    #[inline]
    fn fits(&self, child: u32, frame: u32) -> bool {
        let (inner, outer) = (self.placing(child), self.placing(frame));
        // Two recordings' paths cannot be compared. A call into the driver is not on the path of the work that it launches.
        let is_launch =
            inner.label.role.is_on_gpu() && matches!(outer.label.role, Role::Launch | Role::Sync);
        if inner.label.recording != outer.label.recording || inner.outside == NONE || is_launch {
            return true;
        }
        // Recursion is folded, so the child's path may also be the frame's path or one of its ancestors.
        let may_fold = !matches!(inner.label.kind, None | Some(Kind::Wait | Kind::Bound));
        let ancestry = || self.tables.dictionary(&outer.label).ancestry(outer.inside);
        let paths_fit = inner.outside == outer.inside
            || may_fold && ancestry().any(|above| above == inner.inside);
        let ids = self.ids(child);
        paths_fit
            && (ids == Ids::default()
                || is_part(inner.label.kind)
                || ids.parent == self.nearest_id(frame)
                || self.is_in_held_scope(child, frame))
    }

    /// A scope that is held across an `.await` gets its id at the first suspension. Calls that began in it before that
    /// name a call further out as their parent.
    fn is_in_held_scope(&self, child: u32, frame: u32) -> bool {
        let is_first_poll = self.whole(frame).is_some_and(|whole| {
            self.calls[whole as usize].start == self.calls[frame as usize].start
        });
        is_first_poll
            && self.containing(frame).any(|it| self.ids(it).call == self.ids(child).parent)
    }

    /// The id that a call would name as its parent, if it began inside this frame.
    fn nearest_id(&self, frame: u32) -> u64 {
        let ids = self.containing(frame).map(|it| self.ids(it));
        ids.flat_map(|ids| [ids.call, ids.parent]).find(|&id| id != NO_CALL).unwrap_or(NO_CALL)
    }
}
