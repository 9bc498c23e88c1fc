//! One thread's recorder, and the fast path through it.
//!
//! The fast path takes no lock, allocates nothing and has no read-modify-write instruction. Where
//! it would have to, it changes nothing and leaves the scope to the general path in `scopes`.

use std::cell::Cell;
use std::collections::HashMap;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};

use foldhash::fast::FixedState;

use opscope_format::record::{ArgsWriter, Details, MarkerScope, Thread};
use opscope_format::totals::CounterTotals;

use super::buffer::Lane;
use super::call_ids::CallIds;
use super::cells::{Node, SingleWriterU64};
use super::children::Children;
use super::clock::{self, Clock};
use super::event::{self, Event, Numbers};
use super::mode::{Epoch, Mode};
use super::place::{NodeRef, Place};
use super::recent_names::RecentNames;
use super::recording::ThreadState;
use super::rules::{PROBED, ThreadRules};
use super::scopes::{FrameDetails, Payload};
use super::stack::Stack;
use super::tickets::Arrival;
use super::{Recording, Token, activity::Call};
use crate::catalog::sites::Site;
use crate::catalog::{IdMap, Name, NameId, PathId, names, paths};
use crate::{Number, os, vendor};

thread_local! {
    /// An allocator's sites run to a thread's very end, when asking for its name would panic.
    static RETIRED_AS: Cell<Option<Thread>> = const { Cell::new(None) };
    static GIVEN_NAME: Cell<Option<NameId>> = const { Cell::new(None) };
}

/// Names this thread in the recordings that it has yet to join. The caller is `Busy`.
pub(crate) fn name_this_thread(name: &str) {
    GIVEN_NAME.set(Some(names::thread(name)));
}

pub(crate) struct Recorder {
    /// The mode in which the fast path applies.
    pub(super) fast_mode: Mode,
    pub(super) stack: Stack,
    children: Children,
    lane: Lane,
    /// The greatest value when there is no trace.
    pub(super) min_ticks: u64,

    pub(super) recording: Arc<Recording>,
    pub(super) state: Arc<ThreadState>,
    /// By depth, for the frames of the general path.
    pub(super) frame_details: Vec<FrameDetails>,
    /// The frames that say which custom operator owns the work above them.
    pub(super) owners: Vec<(Token, Option<Arc<Call>>)>,
    pub(super) call_ids: CallIds,
    /// The frames of tickets that bring their step, and whether that was skipped.
    pub(super) steps: Vec<(Token, bool)>,
    /// A ticket that no scope has claimed yet.
    pub(super) arrival: Option<Arrival>,
    /// The work and arguments of the next scope or marker.
    pub(crate) payload: Payload,
    pub(super) thread_rules: Option<Box<ThreadRules>>,
    pub(super) names: HashMap<Name<'static>, NameId, FixedState>,
    recent_names: RecentNames,
    counters: IdMap<NameId, Arc<Mutex<CounterTotals>>>,
}

/// What the fast path leaves undone when it closes a scope.
pub(super) enum Undone {
    Everything,
    /// All but reading the clock.
    AfterClock(u64),
    /// The scope is counted. Its event needs a new chunk, and its frame is still on top.
    Event {
        end: u64,
    },
}

impl Recorder {
    #[inline(always)]
    pub(super) fn try_open(&mut self, name: u32) -> Option<Token> {
        if Mode::now() != self.fast_mode {
            return None;
        }
        let node = self.children.get(self.stack.top().place.key(), name)?;
        self.stack.push_shallow(Place::Timed(node), clock::tsc)
    }

    #[inline(always)]
    pub(super) fn try_close(&mut self, token: Token) -> Result<(), Undone> {
        let frame =
            Some(self.stack.top()).filter(|frame| frame.is(token)).ok_or(Undone::Everything)?;
        let end = clock::tsc();
        let node = frame.place().node().ok_or(Undone::AfterClock(end))?;
        let timing = self.stack.plain_timing(frame, end).ok_or(Undone::AfterClock(end))?;
        let bucket = node.row.bucket(timing.duration).ok_or(Undone::AfterClock(end))?;
        node.count_in(bucket, timing.duration, u64::wrapping_add);
        let before = (frame.path_total.get(), frame.row_total.get());
        node.add_time(before, timing.duration, timing.own, u64::wrapping_add);
        if timing.duration >= self.min_ticks {
            let record = event::plain_span(node.path(), frame.start.get(), end);
            self.lane.try_push(record).ok_or(Undone::Event { end })?;
        }
        self.stack.pop(timing.own);
        Ok(())
    }

    /// Completes [`Undone::Event`].
    pub(super) fn emit_and_pop(&mut self, end: u64) {
        let frame = self.stack.top();
        let (start, own) = (frame.start.get(), self.stack.timing(frame, end).own);
        if let Some(node) = frame.place().node() {
            self.emit(&Event::span(node.path(), start, end));
        }
        self.stack.pop(own);
    }

    pub(super) fn new(recording: Arc<Recording>) -> Self {
        let systems = || os::thread_name().map_or(NameId::NONE, |name| names::thread(&name));
        let name = || GIVEN_NAME.get().unwrap_or_else(systems);
        let thread =
            RETIRED_AS.get().unwrap_or_else(|| Thread { id: os::thread_id(), name: name().0 });
        let stack = Stack::new();
        let state = Arc::new(ThreadState {
            thread,
            cells: Mutex::default(),
            frames: Mutex::new(Arc::clone(stack.frames())),
            dropped_events: SingleWriterU64::default(),
        });
        recording.join(&state);
        let mut recorder = Self {
            fast_mode: Mode::NEVER,
            stack,
            children: Children::new(),
            lane: Lane::new(thread),
            min_ticks: recording.min_ticks(),
            thread_rules: recording.rules.as_ref().map(ThreadRules::new),
            recording,
            state,
            frame_details: Vec::new(),
            call_ids: CallIds::default(),
            owners: Vec::new(),
            steps: Vec::new(),
            arrival: None,
            payload: Payload::default(),
            names: HashMap::default(),
            recent_names: RecentNames::new(),
            counters: IdMap::default(),
        };
        recorder.choose_path();
        recorder
    }

    /// The fast path stays off while a ticket waits to be claimed, in the work of a skipped step,
    /// and under a vendor's tool.
    #[inline]
    pub(super) fn choose_path(&mut self) {
        let is_fast = self.arrival.is_none()
            && self.brought_step() != Some(true)
            && matches!(self.recording.clock, Clock::Tsc)
            && !vendor::is_attached();
        self.fast_mode = if is_fast { Mode::timing(self.epoch()) } else { Mode::NEVER };
    }

    #[inline]
    pub(crate) fn epoch(&self) -> Epoch {
        self.recording.epoch
    }

    #[inline]
    pub(crate) fn clock(&self) -> Clock {
        self.recording.clock
    }

    #[inline]
    pub(crate) fn path(&self) -> PathId {
        self.stack.path()
    }

    #[cfg(feature = "cuda")]
    pub(crate) fn thread(&self) -> Thread {
        self.state.thread
    }

    /// False while paused, and in a step that the schedule leaves out.
    #[inline]
    pub(crate) fn is_timing(&self) -> bool {
        let mode = Mode::now();
        self.brought_step().map_or(mode, |is_skipped| mode.in_step(is_skipped))
            == Mode::timing(self.epoch())
    }

    #[inline]
    pub(crate) fn has_trace(&self) -> bool {
        self.recording.pool.is_some()
    }

    /// The id of a name given at run time, unless the filter leaves it out.
    #[inline]
    pub(crate) fn resolve(&mut self, site: &'static Site, text: &str) -> Option<NameId> {
        self.recent_names.get(site, text).or_else(|| self.look_up(site, text))
    }

    fn look_up(&mut self, site: &'static Site, text: &str) -> Option<NameId> {
        let name = site.named(text);
        let known: &HashMap<Name<'_>, NameId, FixedState> = &self.names;
        if let Some(&id) = known.get(&name) {
            self.recent_names.insert(site, text, id);
            return Some(id);
        }
        let id = name.passes(&self.recording.filter).then(|| names::run_time(name))?;
        if id != NameId::TOO_MANY_NAMES {
            self.names.insert(*id.get(), id);
        }
        self.note_overflow(id);
        Some(id)
    }

    /// Markers and counters have no row that would show it.
    #[inline]
    fn note_overflow(&self, name: NameId) {
        if name == NameId::TOO_MANY_NAMES {
            self.recording.incidents.names_overflowed.store(true, Relaxed);
        }
    }

    #[inline]
    pub(super) fn child(&mut self, parent: PathId, name: NameId) -> NodeRef {
        self.children.get(parent.key(), name.0).unwrap_or_else(|| self.hidden_child(parent, name))
    }

    /// A child that the fast path does not find: it is new, or it has collectors.
    #[cold]
    fn hidden_child(&mut self, parent: PathId, name: NameId) -> NodeRef {
        self.children.get(parent.key(), name.0 | PROBED).unwrap_or_else(|| {
            let node = self.node(paths::child(parent, name));
            let key = if self.is_probed(node) { name.0 | PROBED } else { name.0 };
            self.children.insert(parent.key(), key, node);
            node
        })
    }

    /// Finds or makes this thread's statistics for `path`.
    pub(super) fn node(&self, path: PathId) -> NodeRef {
        let cells = &mut *os::lock(&self.state.cells);
        let row = cells.rows.entry(path.get().row).or_default();
        NodeRef::new(
            cells.paths.entry(path).or_insert_with(|| Arc::new(Node::new(path, Arc::clone(row)))),
        )
    }

    #[inline]
    pub(super) fn emit(&mut self, event: &Event<'_>) {
        let Some(pool) = &self.recording.pool else {
            return;
        };
        let new_chunk = !self.lane.has_room(event.words());
        if !self.lane.push(pool, event) {
            self.state.dropped_events.increment();
        } else if new_chunk {
            self.min_ticks = self.recording.min_ticks();
        }
    }

    #[inline]
    fn emit_with_args(&mut self, event: Event<'_>, args: &ArgsWriter) {
        if args.is_cut() {
            self.recording.incidents.cut_arguments.fetch_add(1, Relaxed);
        }
        self.emit(&event.with_args(args.args()));
    }

    #[inline]
    pub(super) fn emit_span(&mut self, span: Event<'_>, details: &Details, args: &ArgsWriter) {
        self.emit_with_args(span.with_details(details, &mut Numbers::default()), args);
    }

    pub(crate) fn mark(&mut self, name: NameId, scope: MarkerScope) {
        self.note_overflow(name);
        self.emit_with_payload(Event::marker(name, self.clock().now(), scope));
    }

    /// Draws a device's live bytes. The arguments in `payload` are those of its tags.
    pub(crate) fn memory_changed(&mut self, device: NameId, time: u64, total: u64) {
        self.emit_with_payload(Event::memory(device, time, total));
    }

    #[inline]
    fn emit_with_payload(&mut self, event: Event<'_>) {
        let payload = std::mem::take(&mut self.payload);
        self.emit_with_args(event, &payload.args);
        self.payload = payload;
    }

    /// Notes a counter's new value.
    pub(crate) fn sample(&mut self, name: NameId, value: Number, time: u64) {
        self.note_overflow(name);
        let shared = || Arc::clone(os::lock(&self.state.cells).counters.entry(name).or_default());
        os::lock(self.counters.entry(name).or_insert_with(shared)).add(&CounterTotals::of(value));
        if value.as_f64().is_finite() {
            self.emit(&Event::counter(name, time, value));
        }
    }

    /// At the thread's end.
    pub(super) fn retire(mut self: Box<Self>) {
        RETIRED_AS.set(Some(self.state.thread));
        let end = self.clock().now();
        for open in self.state.open_scopes() {
            self.emit(&open.unfinished(end, &mut Numbers::default()));
            self.recording.incidents.abandoned_scopes.fetch_add(1, Relaxed);
        }
        while let Some((_, call)) = self.owners.pop() {
            self.release(call);
        }
        if let Some(pool) = &self.recording.pool {
            self.lane.close(pool);
        }
        self.recording.leave(&self.state);
    }
}
