//! Self time, and totals that count recursion once, from one thread's frames.
//!
//! A thread's frames are stored in the order in which they ended. Taken from the last, each comes
//! before all that ran inside it. So one pass with a stack does the work, and nothing is sorted.

use std::cmp::Reverse;

use anyhow::{Result, ensure};
use opscope_format::limits::STACK_DEPTH;
use opscope_format::names::{IdMap, ROOT};
use opscope_format::record::{Kind, Span};

use super::parents::Linker;
use super::tally::{SLOT_BITS, Slot, Tally};
use crate::analysis::add;

/// What is kept of a span that was on a thread's stack. Frames make up most of the replay's memory.
#[derive(Clone, Copy)]
pub struct Frame {
    pub start: u64,
    pub end: u64,
    pub number: u32,
    /// The slot in the low `SLOT_BITS` bits, and the kind above them. The top bit is set if the span stores its self
    /// time.
    packed: u32,
}

const _: () = assert!(size_of::<Frame>() == 24);

impl Frame {
    #[inline]
    pub fn new(span: &Span<'_>, kind: Kind, slot: u32, number: u32) -> Self {
        Self { start: span.start, end: span.end, number, packed: (kind as u32) << SLOT_BITS | slot }
    }

    pub fn stating_its_time(self, does: bool) -> Self {
        Self { packed: self.packed | u32::from(does) << 31, ..self }
    }

    #[inline]
    pub fn slot(&self) -> u32 {
        self.packed & ((1 << SLOT_BITS) - 1)
    }

    #[inline]
    pub fn kind(&self) -> Kind {
        Kind::ALL[(self.packed >> SLOT_BITS & 0xf) as usize]
    }
}

/// A frame on the walk's stack. Frames that ran inside it may still be to come.
pub struct OpenFrame {
    pub frame: Frame,
    /// The sum of the self times of the frames found inside it so far.
    inside: u64,
}

/// How far a row's or a path's total has been charged: on which thread, and back to which tick.
#[derive(Clone, Copy, Default)]
pub struct Charged(Option<(u32, u64)>);

impl Charged {
    /// The part of the frame that is not charged yet. A thread's frames come by descending end.
    #[inline]
    fn rest(&mut self, thread: u32, frame: &Frame) -> u64 {
        let from = self.0.filter(|&(on, _)| on == thread).map_or(u64::MAX, |(_, from)| from);
        self.0 = Some((thread, frame.start.min(from)));
        frame.end.min(from).saturating_sub(frame.start)
    }
}

pub fn walk(
    thread: u32,
    mut frames: Vec<Frame>,
    stated_times: &IdMap<u32, u64>,
    tally: &mut Tally,
    mut linker: Option<&mut Linker<'_>>,
) -> Result<()> {
    // Another tool may have reordered a JSON trace.
    if !frames.is_sorted_by_key(|frame| frame.end) {
        frames.sort_unstable_by_key(|frame| (frame.end, Reverse(frame.start), frame.number));
    }
    // The stack is kept sorted by ascending start.
    let mut stack: Vec<OpenFrame> = Vec::new();
    linker.iter_mut().for_each(|linker| linker.begin_thread(thread));
    for frame in frames.into_iter().rev() {
        if let Some(linker) = &mut linker {
            linker.answer_after(Some(frame.end), &stack, tally);
            if frame.start < frame.end {
                linker.answer_early(frame.end, &stack, tally);
            }
        }
        let is_later =
            |top: &mut OpenFrame| top.frame.start > frame.start && top.frame.start >= frame.end;
        while let Some(done) = stack.pop_if(is_later) {
            close(done, &mut stack, stated_times, tally, &mut linker);
        }
        if matches!(frame.kind(), Kind::Scope | Kind::Poll) {
            let Slot { row, path } = tally.slots[frame.slot() as usize];
            let (row, path) = (&mut tally.rows[row as usize], &mut tally.paths[path as usize]);
            add(&mut row.totals.total, row.charged.rest(thread, &frame));
            add(&mut path.totals.total, path.charged.rest(thread, &frame));
        }
        ensure!(stack.len() <= STACK_DEPTH, "spans nest past the limit of {STACK_DEPTH}");
        let holding = OpenFrame { frame, inside: 0 };
        match stack.last() {
            // This frame's guard was dropped before the guard of a scope that began inside it.
            Some(top) if top.frame.start > frame.start => {
                stack.insert(stack.partition_point(|it| it.frame.start <= frame.start), holding)
            }
            _ => stack.push(holding),
        }
    }
    linker.iter_mut().for_each(|linker| linker.answer_after(None, &stack, tally));
    while let Some(done) = stack.pop() {
        close(done, &mut stack, stated_times, tally, &mut linker);
    }
    Ok(())
}

/// Charges the self time of a frame whose inner frames have all been seen, and adds its time to the enclosing frame's
/// `inside`.
#[inline]
fn close(
    OpenFrame { frame, inside }: OpenFrame,
    stack: &mut [OpenFrame],
    stated_times: &IdMap<u32, u64>,
    tally: &mut Tally,
    linker: &mut Option<&mut Linker<'_>>,
) {
    let duration = frame.end - frame.start;
    let stated = (frame.packed >> 31 == 1).then(|| stated_times.get(&frame.number)).flatten();
    // The time of a closure from `bind_each` is subtracted from an enclosing wait, but not from an enclosing scope.
    let is_bound = frame.kind() == Kind::Bound;
    let is_counted_outside =
        is_bound && stack.last().is_some_and(|outer| outer.frame.kind() != Kind::Wait);
    let (own, covered) = match stated {
        Some(&own) => (own, own.saturating_add(inside)),
        None if is_counted_outside => (0, inside),
        None => (duration.saturating_sub(inside), duration),
    };
    if let Some(outer) = stack.last_mut() {
        add(&mut outer.inside, covered);
    }
    if is_bound {
        if tally.path_id(frame.slot()) != ROOT {
            add(&mut tally.figures(frame.slot()).1.bound, own);
        }
        return;
    }
    if frame.kind() == Kind::Wait {
        // A wait has the path of the scope that waits. Where rows are split, the path does not give the row, so that
        // scope's frame is needed.
        let is_waiter = |outer: &Frame| {
            let is_on_its_path = tally.path_id(outer.slot()) == tally.path_id(frame.slot());
            is_on_its_path && outer.kind().own_name().is_none() && outer.end >= frame.end
        };
        let waiter = stack.iter().map(|it| it.frame).rfind(is_waiter);
        return add(&mut tally.figures(waiter.unwrap_or(frame).slot()).0.optional.waited, own);
    }
    let (row, path) = tally.figures(frame.slot());
    add(&mut row.own, own);
    add(&mut path.own, own);
    if let Some(linker) = linker {
        linker.closed(&frame, own, stack, tally);
    }
}
