//! The one pass over a track's stack. It gives each frame its self time, and the nearest frame that contains it.
//!
//! Each moment is self time of the frame that began last among those open, which also holds where frames partly
//! overlap. A track's frames are in the order in which they ended. Taken from the last, each comes before all that ran
//! inside it. So one pass with a stack does the work, and nothing is sorted.

use std::cmp::Reverse;

use anyhow::{Result, ensure};
use opscope_format::limits::STACK_DEPTH;
use opscope_format::names::ROOT;
use opscope_format::record::Kind;

use super::call::{Frame, Placing};
use super::tally::{Tally, add};
use crate::read::{Drawn, NONE};

/// What the pass finds for each call, by its index. Either list is empty if it is not wanted.
#[derive(Default)]
pub struct Nesting {
    pub containers: Vec<u32>,
    pub self_times: Vec<u64>,
}

/// A frame on the pass's stack. Frames that ran inside it may still be to come.
struct Open {
    frame: Frame,
    own: u64,
}

pub struct Pass<'a> {
    pub placings: &'a [Placing],
    pub tally: Option<&'a mut Tally>,
    pub nesting: &'a mut Nesting,
}

impl Pass<'_> {
    /// Returns whether any of the frames partly overlap.
    pub fn run(&mut self, track: u32, frames: &mut [Frame]) -> Result<bool> {
        // Another tool may have reordered a JSON trace. The sort is stable, because the order decides ties.
        if !frames.is_sorted_by_key(|frame| frame.end) {
            frames.sort_by_key(|frame| (frame.end, Reverse(frame.start)));
        }
        // The stack is sorted by start, and self time has been charged back to `now`.
        let mut stack: Vec<Open> = Vec::new();
        let mut now = i64::MAX;
        let mut has_overlaps = false;
        for frame in frames.iter().rev() {
            self.go_back(&mut stack, &mut now, Some(frame));
            let placing = &self.placings[frame.label as usize];
            if let Some(tally) = &mut self.tally
                && matches!(placing.label.kind, Some(Kind::Scope | Kind::Poll))
                && !placing.label.is_unfinished
            {
                tally.add_open_time(track, frame, placing.bounds);
            }
            ensure!(stack.len() <= STACK_DEPTH, "spans nest past the limit of {STACK_DEPTH}");
            let mut place = stack.len();
            if stack.last().is_some_and(|top| top.frame.start > frame.start) {
                place = stack.partition_point(|open| open.frame.start <= frame.start);
                has_overlaps = true;
            }
            // A scope may have been closed before one that began inside it at the same time. Only the paths show that.
            while placing.label.drawn == Drawn::Apart
                && let Some(Open { frame: inner, .. }) = stack[..place].last()
                && inner.start == frame.start
                && self.placings[inner.label as usize].outside == placing.inside
            {
                place -= 1;
                has_overlaps = true;
            }
            if let Some(container) = self.nesting.containers.get_mut(frame.call as usize) {
                *container = stack[..place].last().map_or(NONE, |open| open.frame.call);
            }
            stack.insert(place, Open { frame: *frame, own: 0 });
        }
        self.go_back(&mut stack, &mut now, None);
        Ok(has_overlaps)
    }

    /// Charges self time back to the end of `next`, and closes the frames that began after that.
    #[inline(always)]
    fn go_back(&mut self, stack: &mut Vec<Open>, now: &mut i64, next: Option<&Frame>) {
        let until = next.map_or(i64::MIN, |next| next.end);
        while let Some(top) = stack.last_mut() {
            let placing = &self.placings[top.frame.label as usize];
            let from = top.frame.start.max(until).min(*now);
            add(&mut top.own, placing.bounds.length_inside(from, *now));
            *now = from;
            // Times cannot tell whether an empty span at a frame's start is in it or before it, so the paths decide.
            let is_inside = |next: &Frame| {
                next.start == until && self.placings[next.label as usize].outside == placing.inside
            };
            if top.frame.start < until || top.frame.start == until && next.is_some_and(is_inside) {
                break;
            }
            let closed = Open { ..*top };
            stack.pop();
            self.close(closed, stack);
        }
        *now = until;
    }

    #[inline(always)]
    fn close(&mut self, Open { frame, own }: Open, outside: &mut [Open]) {
        let label = |frame: &Frame| &self.placings[frame.label as usize].label;
        let (kind, path) = (label(&frame).kind, label(&frame).path);
        // A closure from `bind_each` takes its time from a wait round it, but not from a scope.
        if kind == Some(Kind::Bound)
            && let Some(outer) =
                outside.last_mut().filter(|it| label(&it.frame).kind != Some(Kind::Wait))
        {
            return add(&mut outer.own, own);
        }
        if let Some(self_time) = self.nesting.self_times.get_mut(frame.call as usize) {
            *self_time = own;
        }
        let Some(tally) = self.tally.as_mut().filter(|_| !label(&frame).is_unfinished) else {
            return;
        };
        match kind {
            Some(Kind::Bound) if path == ROOT => {}
            Some(Kind::Wait) => {
                // A wait has the path of the scope that waits. Where rows are split, the path does not give the row, so
                // that scope's frame is needed.
                let is_waiter = |outer: &Frame| {
                    let is_part = matches!(label(outer).kind, Some(Kind::Wait | Kind::Bound));
                    label(outer).path == path && !is_part && outer.end >= frame.end
                };
                let waiter = outside.iter().map(|open| open.frame).rfind(is_waiter);
                add(&mut tally.figures(waiter.unwrap_or(frame).label).0.optional.waited, own);
            }
            _ => {
                let (row, path) = tally.figures(frame.label);
                add(&mut row.own, own);
                add(&mut path.own, own);
                // A body's total leaves out its sub-operators.
                if matches!(kind, Some(Kind::Body | Kind::BodyPoll)) {
                    add(&mut row.total, own);
                    add(&mut path.total, own);
                }
            }
        }
    }
}
