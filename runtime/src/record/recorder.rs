//! One thread's recorder: its state, and what both the fast and the general path need of it.

use std::cell::Cell;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed};

use opscope_format::record::form::MOST_VALUES;
use opscope_format::record::{Args, ArgsWriter, Details, MarkerScope, Thread};

use super::budget::ThreadBudget;
use super::buffer::Producer;
use super::call_ids::CallIds;
use super::children::{Children, HIDDEN};
use super::clock::Clock;
use super::counter_totals::SharedCounterTotals;
use super::event::{self, Event};
use super::frame_values::FrameValues;
use super::held_scopes::HeldScope;
use super::mode::{Epoch, Mode};
use super::name_cache::NameCache;
use super::recording::may_allocate;
use super::rules::ThreadRules;
use super::scopes::{FrameDetails, WorkAndArguments};
use super::stack::Stack;
use super::statistics::{Arena, Node, NodeLines};
use super::threads::{SharedSeat, ThreadStorage};
use super::tickets::EnteredTicket;
use super::{Recording, Token, counters};
use crate::catalog::sites::{Site, SiteKind};
use crate::catalog::{Budget, IdMap, NameId, PathId, Role, names};
use crate::os::{self, MayLock};
use crate::{Number, vendor};

thread_local! {
    /// The thread's id and name, kept after its recorder has been retired. An allocator's sites run until a
    /// thread's very end, when asking for its name would panic.
    static RETIRED_AS: Cell<Option<Thread>> = const { Cell::new(None) };
    static GIVEN_NAME: Cell<Option<NameId>> = const { Cell::new(None) };
}

/// Names this thread in the recordings that it has yet to join.
pub(crate) fn name_this_thread(may_lock: MayLock, name: &str) {
    GIVEN_NAME.set(Some(names::thread(may_lock, name)));
}

pub(crate) struct Recorder {
    /// The fast path applies while the global mode equals this. It is `Mode::NEVER` during work from a skipped
    /// step, and when a vendor's tool is attached.
    pub(super) fast_mode: Mode,
    /// As `fast_mode`, but `Mode::NEVER` under a budget, or unless the clock is the processor's counter. A plain scope then needs only
    /// this one comparison.
    pub(super) counter_mode: Mode,
    /// As `fast_mode`, but `Mode::NEVER` unless there is a budget.
    pub(super) budget_mode: Mode,
    /// As `fast_mode`, but `Mode::NEVER` if the recording splits rows by their arguments.
    pub(super) details_mode: Mode,
    pub(super) stack: Stack,
    pub(super) children: Children<NodeLines>,
    pub(super) statistics: Arena,
    pub(super) producer: Producer,
    pub(super) budget: Option<ThreadBudget>,
    /// Under a budget, the last tick at which a frame was opened or closed on the clock. No later call began before it.
    pub(super) known_time: u64,
    /// Whether an untimed call has begun since then.
    pub(super) has_untimed_calls: bool,
    /// The work and arguments of the next scope or marker.
    pub(crate) payload: WorkAndArguments,
    /// The values of the next scope's arguments, if they have a form. Only the fast path takes them so.
    pub(crate) values: [u64; MOST_VALUES],
    /// One entry for each of the stack's frames, and one spare. Plain frames do not use their entries.
    pub(super) frame_details: Vec<FrameDetails>,

    pub(super) recording: Arc<Recording>,
    /// The recorder may keep this proof, because it is reached only through `Busy`.
    pub(crate) may_lock: MayLock,
    /// `epoch`, `clock` and `has_trace` are copies of the recording's.
    epoch: Epoch,
    clock: Clock,
    has_trace: bool,
    pub(super) thread: Thread,
    pub(super) storage: Arc<SharedSeat>,
    pub(super) frame_values: FrameValues,
    pub(super) call_ids: CallIds,
    /// The scopes that running polls have resumed, each with its frame, in the order of the stack.
    pub(super) resumed_scopes: Vec<(Token, HeldScope)>,
    /// The entered ticket whose waits no scope has taken yet.
    pub(super) arrival: Option<EnteredTicket>,
    pub(super) thread_rules: Option<Box<ThreadRules>>,
    pub(super) names: NameCache,
    counters: IdMap<NameId, Arc<SharedCounterTotals>>,
}

impl Recorder {
    pub(super) fn new(may_lock: MayLock, recording: Arc<Recording>) -> Self {
        let systems =
            || os::thread_name().map_or(NameId::NONE, |name| names::thread(may_lock, &name));
        let name = || GIVEN_NAME.get().unwrap_or_else(systems);
        let thread =
            RETIRED_AS.get().unwrap_or_else(|| Thread { id: os::thread_id(), name: name().0 });
        let ThreadStorage { shared, mut statistics, stack } =
            recording.threads.join(thread, recording.black_box.as_ref());
        statistics.has_estimates = recording.budget.is_some();
        let mut recorder = Self {
            fast_mode: Mode::NEVER,
            counter_mode: Mode::NEVER,
            budget_mode: Mode::NEVER,
            details_mode: Mode::NEVER,
            stack,
            children: Children::new(),
            statistics,
            producer: Producer::new(thread),
            budget: recording.budget.as_ref().map(ThreadBudget::new),
            known_time: 0,
            has_untimed_calls: false,
            payload: WorkAndArguments::default(),
            values: [0; MOST_VALUES],
            frame_details: Vec::new(),
            epoch: recording.epoch,
            clock: recording.clock,
            has_trace: false,
            thread_rules: recording.rules.as_ref().map(ThreadRules::new),
            recording,
            may_lock,
            thread,
            storage: shared,
            frame_values: FrameValues::default(),
            call_ids: CallIds::default(),
            resumed_scopes: Vec::new(),
            arrival: None,
            names: NameCache::new(),
            counters: IdMap::default(),
        };
        recorder.fit_frame_details();
        recorder.set_has_trace(Mode::now().has_trace());
        recorder
    }

    /// Adjusts the recorder to the beginning or the end of a trace. A thread learns of either when it next opens a
    /// scope, and of a beginning also when it closes one.
    pub(super) fn set_has_trace(&mut self, has_trace: bool) {
        self.has_trace = has_trace;
        self.statistics.min_ticks().set(if has_trace {
            self.recording.min_ticks()
        } else {
            u64::MAX
        });
        if !has_trace {
            self.producer.close(&self.recording.pool);
        }
        self.choose_path();
    }

    /// Notices a trace that began while a scope was open, and returns whether there is a trace.
    /// `Threads::announce_trace` signals a new trace by lowering `min_ticks`.
    #[inline]
    pub(super) fn follow_beginning_of_trace(&mut self) -> bool {
        if !self.has_trace && self.statistics.min_ticks().get() != u64::MAX {
            std::sync::atomic::fence(Acquire);
            self.set_has_trace(Mode::now().unpaused() == Mode::timing(self.epoch, true));
        }
        self.has_trace
    }

    /// The unpaused mode that this recorder is set up for.
    #[inline(always)]
    pub(super) fn timing_mode(&self) -> Mode {
        Mode::timing(self.epoch, self.has_trace)
    }

    /// Sets the modes in which the fast path applies.
    pub(super) fn choose_path(&mut self) {
        let is_fast = self.brought_step() != Some(true) && !vendor::is_attached();
        self.fast_mode = if is_fast { self.timing_mode() } else { Mode::NEVER };
        let is_plain = matches!(self.clock, Clock::Counter) && self.budget.is_none();
        self.counter_mode = if is_plain { self.fast_mode } else { Mode::NEVER };
        self.budget_mode = if self.budget.is_some() { self.fast_mode } else { Mode::NEVER };
        self.details_mode = if self.has_splits() { Mode::NEVER } else { self.fast_mode };
    }

    #[inline(always)]
    pub(crate) fn epoch(&self) -> Epoch {
        self.epoch
    }

    #[inline(always)]
    pub(crate) fn clock(&self) -> Clock {
        self.clock
    }

    /// Reads the clock for the start or the end of a span on the stack.
    #[inline(always)]
    pub(super) fn read_clock(&mut self) -> u64 {
        let now = self.clock.now();
        self.note_time(now);
        now
    }

    #[inline]
    pub(crate) fn path(&self) -> PathId {
        self.stack.path()
    }

    pub(crate) fn thread(&self) -> Thread {
        self.thread
    }

    /// False while paused, and in a step that the schedule leaves out.
    #[inline]
    pub(crate) fn is_timing(&self) -> bool {
        let mode = Mode::now();
        mode == self.fast_mode
            || self
                .brought_step()
                .map_or(mode, |is_skipped| mode.in_step(is_skipped))
                .is_timing_in(self.epoch)
    }

    #[inline(always)]
    pub(crate) fn has_trace(&self) -> bool {
        self.has_trace
    }

    /// The id of a name given at run time, unless the filter leaves it out.
    #[inline(always)]
    pub(crate) fn resolve(&mut self, site: &'static Site, text: &str) -> Option<NameId> {
        let asker = std::ptr::from_ref(site).addr();
        self.cached_name(site, text).unwrap_or_else(|| self.look_up(site, asker, text))
    }

    /// As [`Self::resolve`], if this thread has seen the name at this site.
    #[inline(always)]
    pub(crate) fn cached_name(&self, site: &'static Site, text: &str) -> Option<Option<NameId>> {
        self.names.get(std::ptr::from_ref(site).addr(), text)
    }

    #[cold]
    fn look_up(&mut self, site: &'static Site, asker: usize, text: &str) -> Option<NameId> {
        may_allocate().then_some(())?;
        let name = site.named(text);
        let id = name.passes(&self.recording.filter).then(|| match site.kind {
            // A counter's value outlives the recording, and so must its name.
            SiteKind::Counter => names::lasting(self.may_lock, name),
            _ => {
                self.recording.catalog.intern(name, Budget::Names).unwrap_or(NameId::TOO_MANY_NAMES)
            }
        });
        match id {
            // An overflowed name is not cached, so that a program with a new name for each request cannot push the
            // other names out.
            Some(NameId::TOO_MANY_NAMES) => self.note_overflow(NameId::TOO_MANY_NAMES),
            id => self.names.insert(asker, text, id),
        }
        id
    }

    /// Flags the warning for too many names, if `name` is the overflow name. A marker has no row in which the
    /// overflow would show.
    #[inline]
    fn note_overflow(&self, name: NameId) {
        if name == NameId::TOO_MANY_NAMES {
            self.recording.warning_counts.names_overflowed.store(true, Relaxed);
        }
    }

    /// The node of `name` under `parent`, and whether the name is a custom operator's.
    #[inline]
    pub(super) fn child(&mut self, parent: PathId, name: NameId) -> (Node, bool) {
        match self.cached_child(parent, name.0) {
            Some(node) => (node, false),
            None => self.hidden_child(parent, name),
        }
    }

    #[inline(always)]
    fn cached_child(&self, parent: PathId, key: u32) -> Option<Node> {
        Some(self.statistics.node_of(self.children.get(parent.key(), key)?))
    }

    /// Whether a call of `name` can be opened now. The first call on a path allocates, which a signal handler may
    /// be unable to do.
    #[inline]
    pub(super) fn can_open(&self, name: NameId) -> bool {
        let is_cached = |key| self.children.get(self.stack.path().key(), key).is_some();
        is_cached(name.0) || is_cached(name.0 | HIDDEN) || may_allocate()
    }

    /// Finds or makes a child that the fast path does not find: it is new, a custom operator, or matched by a rule
    /// in `rules`.
    #[inline(never)]
    fn hidden_child(&mut self, parent: PathId, name: NameId) -> (Node, bool) {
        let is_custom = self.recording.catalog.name(name).role == Role::Custom;
        let node = self.cached_child(parent, name.0 | HIDDEN).unwrap_or_else(|| {
            let node = self.node(self.recording.catalog.child(parent, name));
            let key = if is_custom || self.is_singled_out(node) { name.0 | HIDDEN } else { name.0 };
            self.children.insert(parent.key(), key, node.lines());
            node
        });
        (node, is_custom)
    }

    /// Finds or makes this thread's statistics for `path`.
    pub(super) fn node(&mut self, path: PathId) -> Node {
        self.statistics.node(path, self.recording.catalog.path(path).row)
    }

    /// Appends an event of at most `words` words, which `fill` writes and counts.
    #[inline(always)]
    fn write_event(&mut self, words: usize, fill: impl FnOnce(event::Slots<'_>) -> usize) {
        if self.producer.has_room(words) || self.renew_chunk(words) {
            self.producer.write(fill);
        }
    }

    /// Gets a new chunk with room for `words`. Returns false if the event has to be dropped.
    #[cold]
    pub(super) fn renew_chunk(&mut self, words: usize) -> bool {
        if !self.follow_beginning_of_trace() {
            return false;
        }
        // While events are being dropped, each one comes here. So the cheap check goes before the one that makes a
        // system call.
        let (pool, producer) = (&self.recording.pool, &mut self.producer);
        let has_chunk = !producer.would_get_none(pool)
            && !os::interrupts_allocator()
            && producer.renew(pool, words);
        match has_chunk {
            true => self.statistics.min_ticks().set(self.recording.min_ticks()),
            false => self.statistics.count_dropped_event(),
        }
        has_chunk
    }

    #[inline(always)]
    pub(super) fn emit(&mut self, event: &Event<'_>) {
        if self.has_trace {
            self.write_event(event.words(), |slots| event::encode(event, slots));
        }
    }

    #[inline(always)]
    pub(super) fn note_cut(&self, args: &ArgsWriter) {
        if args.is_cut() {
            crate::backports::cold_path();
            self.recording.warning_counts.cut_arguments.fetch_add(1, Relaxed);
        }
    }

    /// Writes a span to the trace, with arguments that are not kept in a frame.
    #[inline(always)]
    pub(super) fn emit_span(&mut self, span: event::Times, details: &Details, args: Args<'_>) {
        self.write_event(
            event::most_span_words(args),
            #[inline(always)]
            |it| event::encode_span(it, span, details, args),
        );
    }

    /// Writes the top frame's span to the trace, with the arguments that the frame itself holds.
    #[inline(always)]
    pub(super) fn emit_top(&mut self, span: event::Times, details: &Details) {
        let words = event::most_span_words(Args::default()) + self.stack.top().arg_words().len();
        if self.producer.has_room(words) || self.renew_chunk(words) {
            let args = self.stack.top().arg_words();
            self.producer.write(
                #[inline(always)]
                |slots| event::encode_span_with_words(slots, span, details, args),
            );
        }
    }

    /// Writes the span of the frame at `depth` to the trace, with the arguments in its `FrameDetails`.
    #[inline(always)]
    pub(super) fn emit_frame(&mut self, depth: usize, span: event::Times, details: &Details) {
        let args = &self.frame_details[depth].payload.args;
        self.note_cut(args);
        let words = event::most_span_words(args.args());
        if self.producer.has_room(words) || self.renew_chunk(words) {
            let args = self.frame_details[depth].payload.args.args();
            self.producer.write(
                #[inline(always)]
                |slots| event::encode_span(slots, span, details, args),
            );
        }
    }

    pub(crate) fn mark(&mut self, name: NameId, scope: MarkerScope) {
        self.note_overflow(name);
        if self.has_trace {
            self.emit_with_payload(Event::marker(name.0, self.clock.now(), scope));
        }
    }

    pub(crate) fn recording(&self) -> &Arc<Recording> {
        &self.recording
    }

    /// Writes a device's live bytes to the trace. The arguments in `self.payload` give the bytes of its tags.
    pub(crate) fn memory_changed(&mut self, device: NameId, time: u64, total: u64) {
        self.emit_with_payload(Event::memory(device.0, time, total));
    }

    #[inline]
    fn emit_with_payload(&mut self, event: Event<'_>) {
        let args = std::mem::take(&mut self.payload.args);
        self.note_cut(&args);
        self.emit(&event.with_args(args.args()));
        self.payload.args = args;
    }

    /// The fast path for a counter that this thread has changed before. Otherwise it changes nothing and returns
    /// `None`. `name` is the site's state: any state that is not a name's id matches no counter.
    #[inline(always)]
    pub(crate) fn try_update_counter(
        &mut self,
        name: u32,
        update: counters::Update,
        operand: Number,
    ) -> Option<()> {
        let totals =
            (Mode::now() == self.fast_mode).then(|| self.counters.get(&NameId(name)))??;
        let (value, time) = totals.apply(update, operand, self.counter_clock());
        self.draw_counter(name, time, value);
        Some(())
    }

    /// Changes any counter, and notes its new value.
    pub(crate) fn update_counter(
        &mut self,
        name: NameId,
        counter: &'static counters::Counter,
        update: counters::Update,
        operand: Number,
    ) {
        if !self.counters.contains_key(&name) {
            self.add_counter(name, counter);
        }
        let (value, time) = match self.counters.get(&name) {
            Some(totals) => totals.apply(update, operand, self.counter_clock()),
            None => counter.apply(update, operand, self.counter_clock()),
        };
        self.draw_counter(name.0, time, value);
    }

    /// Writes to the trace the values of the counters that have changed while nothing was timed.
    pub(crate) fn draw_undrawn_counters(&mut self) {
        if !self.is_timing() {
            return;
        }
        counters::take_undrawn(|name, counter| {
            let (value, time) = counter.value_at(self.counter_clock());
            // The list may be from an earlier recording, with another filter.
            if value.as_f64().is_finite() && name.lasting().passes(&self.recording.filter) {
                self.emit(&Event::standing_counter(name.0, time, value));
            }
        });
    }

    /// Only a trace needs the time of an update.
    #[inline(always)]
    fn counter_clock(&self) -> impl Fn() -> u64 + use<> {
        let (clock, has_trace) = (self.clock, self.has_trace);
        move || if has_trace { clock.now() } else { 0 }
    }

    #[inline(always)]
    fn draw_counter(&mut self, name: u32, time: u64, value: Number) {
        if value.as_f64().is_finite() {
            self.emit(&Event::counter(name, time, value));
        }
    }

    #[cold]
    fn add_counter(&mut self, name: NameId, counter: &'static counters::Counter) {
        if may_allocate() {
            let new = || Arc::new(SharedCounterTotals::new(counter));
            let totals =
                Arc::clone(os::lock(&self.storage.counters).entry(name).or_insert_with(new));
            self.counters.insert(name, totals);
        }
    }

    /// For an update of a counter that was made past the limit on names, and so has no value.
    #[cold]
    pub(crate) fn note_ignored_update(&self) {
        self.recording.warning_counts.ignored_updates.fetch_add(1, Relaxed);
    }

    /// Ends the recorder when its thread ends. Open scopes go to the trace as unfinished, and the thread's storage
    /// is left for the next new thread.
    pub(super) fn retire(mut self: Box<Self>) {
        RETIRED_AS.set(Some(self.thread));
        let end = self.clock.now();
        for open in self.storage.open_scopes(&self.recording.catalog) {
            if self.has_trace {
                open.as_unfinished(end, |span| {
                    let times =
                        event::Times { path: PathId(span.path), start: span.start, end: span.end };
                    span.details
                        .iter()
                        .for_each(|details| self.emit_span(times, details, span.args));
                });
            }
            self.recording.warning_counts.abandoned_scopes.fetch_add(1, Relaxed);
        }
        for call in std::mem::take(&mut self.frame_values).into_owners() {
            self.release(Some(call));
        }
        self.producer.close(&self.recording.pool);
        let Self { recording, storage, statistics, stack, .. } = *self;
        recording.threads.leave(ThreadStorage { shared: storage, statistics, stack });
    }
}
