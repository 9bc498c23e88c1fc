//! The time from the creation of a `tracing` span until it closes, which is its row's latency.
//!
//! Each entry of such a span is a call of its own. Two kinds of span get no latency:
//!
//! - One that is entered once, on the thread that made it. It is a plain call, whose time is its latency.
//! - One that is stored for reuse, as a model's layers do. It is known by being entered under a scope that was not open
//!   when it was made. A future's span is entered where it was made, further out by an executor, or always in
//!   the polls of one annotated future.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU32, AtomicU64};

use opscope_format::record::{Details, Kind, NO_CALL};

use super::event::Times;
use super::scopes::Opening;
use super::statistics::Figure;
use super::{Recorder, Token};
use crate::catalog::{NameId, PathId};

/// No recording has this epoch.
const NO_LATENCY: u64 = 0;

/// One span's state. Whatever passes the span to another thread orders that thread's reads, so the atomics are relaxed.
/// Threads that enter a span at once may race, and then only disagree on which entry was the first.
#[derive(Default)]
pub(crate) struct Lifetime {
    epoch: AtomicU64,
    start: AtomicU64,
    /// These two are `NO_CALL` without a trace.
    id: AtomicU64,
    parent: AtomicU64,
    /// The annotated future that was wrapped round it after it was made, or `NO_CALL`.
    wrapper: AtomicU64,
    made_on: AtomicU32,
    made_under: AtomicU32,
    /// The path of its first entry, or the root before that.
    path: AtomicU32,
    /// Its entries so far. One on another thread counts as two.
    entries: AtomicU32,
}

impl Lifetime {
    #[inline]
    pub(crate) fn clear(&self) {
        self.epoch.store(NO_LATENCY, Relaxed);
    }

    /// Whether an entry must go through [`Recorder::open_entry`]. With no trace, only the first two tell anything.
    #[inline]
    pub(crate) fn watches_entries(&self) -> bool {
        let has_id = |id: &AtomicU64| id.load(Relaxed) != NO_CALL;
        self.is_timed()
            && (self.entries.load(Relaxed) < 2 || has_id(&self.id) || has_id(&self.wrapper))
    }

    #[inline]
    pub(crate) fn is_timed(&self) -> bool {
        self.epoch.load(Relaxed) != NO_LATENCY
    }
}

impl Recorder {
    pub(crate) fn begin_lifetime(&mut self, life: &Lifetime) {
        if !self.is_timing() {
            return;
        }
        let id = if self.has_trace() { self.new_call_id() } else { NO_CALL };
        life.id.store(id, Relaxed);
        life.parent.store(self.running_call(), Relaxed);
        life.made_on.store(self.thread.id, Relaxed);
        life.made_under.store(self.path().0, Relaxed);
        life.path.store(PathId::ROOT.0, Relaxed);
        life.entries.store(0, Relaxed);
        life.wrapper.store(NO_CALL, Relaxed);
        life.start.store(self.clock().now(), Relaxed);
        life.epoch.store(self.epoch().0, Relaxed);
    }

    /// Opens one entry of a span, with the arguments in `self.payload`. A trace joins the entries by their id.
    pub(crate) fn open_entry(&mut self, name: NameId, life: &Lifetime) -> Option<Token> {
        let (here, is_first) = (self.path(), life.entries.load(Relaxed) == 0);
        if life.epoch.load(Relaxed) != self.epoch().0 || self.is_reused(life, is_first) {
            life.clear();
            return self.open(name);
        }
        let (node, _) = self.child(here, name);
        if is_first {
            life.path.store(node.path.0, Relaxed);
        }
        let is_plain = is_first && life.made_on.load(Relaxed) == self.thread.id;
        life.entries.store(if is_plain { 1 } else { 2 }, Relaxed);
        match life.id.load(Relaxed) {
            call if call != NO_CALL && self.is_timing() => {
                self.push_timed(node, Opening { call, ..Opening::default() })
            }
            _ if self.is_ready_for_details() && self.payload.is_empty() => {
                self.try_open_on_any_clock(name.0).or_else(|| self.open(name))
            }
            _ => self.open(name),
        }
    }

    /// Whether an entry shows that its span is stored for reuse.
    fn is_reused(&self, life: &Lifetime, is_first: bool) -> bool {
        let was_open = |path: PathId| {
            let parent =
                |&it: &PathId| (it != PathId::ROOT).then(|| self.recording.catalog.path(it).parent);
            std::iter::successors(Some(PathId(life.made_under.load(Relaxed))), parent)
                .any(|it| it == path)
        };
        if was_open(self.path()) {
            return false;
        }
        if !is_first {
            let wrapper = life.wrapper.load(Relaxed);
            return wrapper != NO_CALL && wrapper != self.running_call();
        }
        life.wrapper.store(self.running_call(), Relaxed);
        let frames = &self.stack.frames()[..=self.stack.depth()];
        !frames
            .iter()
            .rfind(|frame| !frame.is_poll())
            .is_some_and(|frame| was_open(frame.place.path()))
    }

    /// Counts a span that closes, and gives its trace the arguments in `self.payload`.
    pub(crate) fn end_lifetime(&mut self, life: &Lifetime) {
        if life.epoch.load(Relaxed) != self.epoch().0 || life.entries.load(Relaxed) < 2 {
            return;
        }
        let node = self.node(PathId(life.path.load(Relaxed)));
        let start = life.start.load(Relaxed);
        let elapsed = self.clock().now().saturating_sub(start);
        self.add_figure(node, Figure::Latency(elapsed));
        if self.has_trace() && elapsed >= self.statistics.min_ticks().get() {
            let made_on = life.made_on.load(Relaxed);
            let details = Details {
                call: life.id.load(Relaxed),
                parent: life.parent.load(Relaxed),
                began_on: if made_on == self.thread.id { 0 } else { made_on },
                ..Details::of(Kind::Lifetime)
            };
            let args = std::mem::take(&mut self.payload.args);
            let times = Times { path: node.path, start, end: start + elapsed };
            self.emit_span(times, &details, args.args());
        }
        self.check_if_slow(node, elapsed);
    }
}
