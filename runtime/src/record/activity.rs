//! Calls that are on no thread's stack: futures, tasks, and custom operators from end to end.

use std::sync::Arc;

use super::args::{Fact, Value};
use super::event::{Event, Kind};
use super::mode::Epoch;
use super::place::NodeRef;
use super::scopes::{Counting, Payload};
use super::{Recorder, Token};
use crate::catalog::{NameId, PathId, Role};
use crate::{limits, os};

/// A call that has begun, and that any thread may end.
struct Detached {
    start: u64,
    /// Its entry in the recording's list of what is open.
    listed: (usize, usize),
    /// Boxed, because most calls have none and a task is moved about whole.
    payload: Option<Box<Payload>>,
}

/// One call of a custom operator. Everything that it started holds a reference, and gives that
/// back through [`Recorder::release`]; the last to do so ends the call.
pub(super) struct Call {
    path: PathId,
    detached: Detached,
    outer: Option<Arc<Call>>,
    depth: u32,
    /// Inside another call of the same path, which counts the time.
    is_recursive: bool,
}

/// A call that runs in stretches, on any threads.
pub(crate) struct Activity {
    pub(crate) epoch: Epoch,
    /// Ticks in its stretches so far.
    pub(crate) busy: u64,
    parent: PathId,
    name: NameId,
    /// None if it began while paused.
    timed: Option<Timed>,
    owner: Option<Arc<Call>>,
}

enum Timed {
    Plain(Detached),
    /// The owner is its own call.
    Body,
}

impl Recorder {
    #[inline]
    pub(super) fn owner(&self) -> Option<Arc<Call>> {
        self.owners.last().and_then(|(_, call)| call.clone())
    }

    #[inline(always)]
    fn detach(&mut self, path: PathId) -> Detached {
        let shard = self.state.thread.id() as usize % self.recording.detached.len();
        let payload =
            (!self.payload.is_empty()).then(|| Box::new(std::mem::take(&mut self.payload)));
        let mut open = os::lock(&self.recording.detached[shard].0);
        let start = self.clock().now();
        Detached { start, listed: (shard, open.insert((path, start))), payload }
    }

    /// Counts the call and draws it. With no `busy` time, it counts from start to end.
    #[inline(always)]
    fn end_detached(&mut self, node: NodeRef, detached: Detached, busy: Option<u64>) -> u64 {
        let Detached { start, listed: (shard, key), payload } = detached;
        let elapsed = self.clock().now().saturating_sub(start);
        node.count(busy.unwrap_or(elapsed));
        let is_drawn = self.has_trace() && elapsed >= self.min_ticks;
        let event = || is_drawn.then(|| Event::new(Kind::Async, node.name, start, start + elapsed));
        if payload.is_some() || busy.is_some() {
            let payload = payload.map(|payload| *payload).unwrap_or_default();
            self.end_with_details(node, payload, busy.map(|busy| (busy, elapsed)), event());
        } else if let Some(event) = event() {
            self.emit(&event);
        }
        os::lock(&self.recording.detached[shard].0).try_remove(key);
        elapsed
    }

    /// `polled` is the busy and the elapsed time of a call that ran in stretches.
    fn end_with_details(
        &mut self,
        node: NodeRef,
        mut payload: Payload,
        polled: Option<(u64, u64)>,
        event: Option<Event<'_>>,
    ) {
        let mut extras = os::lock(&node.row.extras);
        extras.work.add(payload.work);
        if let Some((_, elapsed)) = polled {
            extras.add_elapsed(elapsed);
        }
        drop(extras);
        if let Some(event) = event {
            payload.show_work();
            if let Some((busy, _)) = polled {
                payload.args.state(Fact::Busy, Value::Ticks(busy));
            }
            self.emit_with(event, &payload.args);
        }
    }

    /// Gives nothing while paused.
    pub(super) fn begin_call(&mut self, path: PathId) -> Option<Arc<Call>> {
        if !self.is_timing() {
            return None;
        }
        let mut outer = self.owner();
        let mut above = std::iter::successors(outer.as_deref(), |call| call.outer.as_deref());
        let is_recursive = above.any(|call| call.path == path);
        // An operator that pushes itself for ever must not keep every earlier call open.
        if let Some(deepest) = outer.as_ref().filter(|call| call.depth >= limits::CALL_DEPTH) {
            outer = deepest.outer.clone();
        }
        let depth = outer.as_ref().map_or(0, |call| call.depth + 1);
        Some(Arc::new(Call { path, detached: self.detach(path), outer, depth, is_recursive }))
    }

    #[inline]
    pub(super) fn release(&mut self, mut call: Option<Arc<Call>>) {
        while let Some(ended) = call.and_then(Arc::into_inner) {
            let node = self.node(ended.path);
            let elapsed = self.end_detached(node, ended.detached, None);
            if !ended.is_recursive {
                node.add_time(node.totals(), elapsed, 0, u64::saturating_add);
            }
            call = ended.outer;
        }
    }

    /// Begins an activity, with what has been put in `payload`.
    #[inline(always)]
    pub(crate) fn begin(&mut self, name: NameId) -> Activity {
        let (epoch, parent) = (self.epoch(), self.stack.path());
        let path = self.child(parent, name).path();
        if name.get().role == Role::Custom {
            let name = self.payload.body();
            let owner = self.begin_call(path);
            let timed = owner.as_ref().map(|_| Timed::Body);
            return Activity { epoch, busy: 0, parent: path, name, timed, owner };
        }
        let timed = self.is_timing().then(|| Timed::Plain(self.detach(path)));
        Activity { epoch, busy: 0, parent, name, timed, owner: self.owner() }
    }

    /// Opens one stretch of `activity` on this thread.
    pub(crate) fn resume(&mut self, activity: &Activity) -> Option<Token> {
        let node = self.child(activity.parent, activity.name);
        self.payload.clear();
        let token = match &activity.timed {
            None => self.push_untimed(node.path()),
            Some(timed) => {
                let body = matches!(timed, Timed::Body);
                self.push_timed(node, Counting { poll: true, body, hidden: !self.is_timing() })
            }
        };
        self.set_owner(token, activity.owner.clone())
    }

    /// Ends an activity that had no stretches. It counts from start to end, with no self time.
    #[inline(always)]
    pub(crate) fn stop(&mut self, activity: Activity) {
        if let Some(Timed::Plain(detached)) = activity.timed {
            let node = self.child(activity.parent, activity.name);
            let elapsed = self.end_detached(node, detached, None);
            node.add_time(node.totals(), elapsed, 0, u64::saturating_add);
            // An open scope of the same name would overwrite those totals when it closes.
            for frame in self.stack.above(0) {
                let Some(open) = frame.place().node().filter(|open| open.name == node.name) else {
                    continue;
                };
                frame.row_total.set(frame.row_total.get().saturating_add(elapsed));
                if open == node {
                    frame.path_total.set(frame.path_total.get().saturating_add(elapsed));
                }
            }
        }
        if activity.owner.is_some() {
            self.release(activity.owner);
        }
    }

    pub(crate) fn end(&mut self, activity: Activity) {
        let node = self.child(activity.parent, activity.name);
        match activity.timed {
            Some(Timed::Plain(detached)) => {
                _ = self.end_detached(node, detached, Some(activity.busy))
            }
            Some(Timed::Body) => node.count(activity.busy),
            None => {}
        }
        self.release(activity.owner);
    }
}
