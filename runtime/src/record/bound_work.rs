//! The calls of a closure from `bind_each`, which are work even where they open no scope.
//!
//! Such a call has no row, and changes no row's self time or total. Its time is added to its path's time on all
//! threads, and a trace shows it as a span.

use opscope_format::record::{Args, Details, Kind, Queued};

use super::event::Times;
use super::frame_values::FrameValue;
use super::place::Place;
use super::recording::may_allocate;
use super::{Recorder, Token};
use crate::catalog::PathId;
use crate::limits;

/// One call that has begun.
pub(super) struct BoundWork {
    path: PathId,
    /// Where and when its closure was bound, and when this call began.
    origin: Queued,
    /// The value of `Stack::covered` when the call began.
    covered: u64,
    depth: usize,
    /// Whether it runs directly inside a scope or another bound call, which already counts its time.
    is_counted_outside: bool,
}

impl Recorder {
    /// Begins a bound call. `frame` is its ticket's frame, which has just been opened.
    pub(super) fn begin_bound_work(&mut self, frame: Token, mut origin: Queued) {
        let (depth, outer_work) = (self.stack.depth(), self.frame_values.frame_of_bound_work());
        let counts = |frame: &super::stack::Frame| match frame.place() {
            Place::Timed(_) => Some(true),
            Place::Waiting(_) => Some(false),
            Place::Untimed(_) => {
                outer_work.is_some_and(|it| frame.is(it.of_frame())).then_some(true)
            }
        };
        let is_counted_outside = self.stack.frames()[1..depth].iter().rev().find_map(counts);
        origin.began = self.read_clock();
        let work = BoundWork {
            path: self.stack.path(),
            origin,
            covered: self.stack.covered(),
            depth,
            is_counted_outside: is_counted_outside.unwrap_or(false),
        };
        self.frame_values.push(frame, FrameValue::BoundWork(work));
    }

    #[inline(never)]
    pub(super) fn end_bound_work(&mut self, work: &BoundWork) {
        let BoundWork { path, origin, depth, .. } = *work;
        let duration = self.read_clock().saturating_sub(origin.began);
        if !work.is_counted_outside {
            let own = duration.saturating_sub(self.stack.covered().wrapping_sub(work.covered));
            // If the call ran inside a wait, the call's time is taken out of the wait's.
            self.stack.cover(own);
            if path != PathId::ROOT && !self.statistics.has_path(path) && may_allocate() {
                self.node(path);
            }
            self.statistics.add_bound_time(path, own);
        }
        if self.follow_beginning_of_trace() && duration >= self.statistics.min_ticks().get() {
            let depth = if depth > limits::PLAIN_DEPTH { depth as u32 } else { 0 };
            let details = Details { depth, queued: Some(origin), ..Details::of(Kind::Bound) };
            let span = Times { path, start: origin.began, end: origin.began + duration };
            self.emit_span(span, &details, Args::default());
        }
    }
}
