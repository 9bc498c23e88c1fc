//! Finds the slices that each arrow joins.
//!
//! A flow is a chain of points that share an id. A point names a thread and a time, and stands for
//! the slice that is there. Each point after a chain's first gives one arrow.

use foldhash::HashMap;

use super::{Kind, Outline, Slice};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Role {
    Start,
    Step,
    End,
}

/// Which slice a point stands for.
#[derive(Clone, Copy, PartialEq)]
pub enum Binding {
    /// The innermost on its thread at its time.
    Enclosing,
    /// The first on its thread that begins at its time or later.
    Next,
    /// The one that its own event begins.
    OwnSlice,
}

pub struct FlowPoint {
    /// A hash of the flow's id.
    key: u64,
    time: i64,
    role: Role,
    binding: Binding,
    thread: u32,
    event: u32,
    slice: Option<u32>,
}

impl FlowPoint {
    pub fn new(key: u64, time: i64, role: Role, binding: Binding, thread: u32, event: u32) -> Self {
        Self { key, time, role, binding, thread, event, slice: None }
    }
}

pub struct Arrow {
    /// The number of its flow. The arrows of one flow stand together.
    pub flow: u32,
    /// Indices into the outline's slices: where it starts, and where it points.
    pub slices: [u32; 2],
    /// The numbers of the events at the arrow's two ends.
    pub events: [u32; 2],
}

/// Adds the arrows to the outline, whose slices must be sorted. Returns the number of points that are in no arrow.
pub fn join(mut points: Vec<FlowPoint>, outline: &mut Outline) -> u64 {
    points.sort_unstable_by_key(|point| (point.time, point.event));
    let threads = outline.names.threads.len();
    bind_to_enclosing(&mut points, &outline.slices, threads);
    bind_to_next(&mut points, &outline.slices, threads);
    bind_to_own(&mut points, &outline.slices);

    let (mut lone_points, mut flow) = (points.len() as u64, 0);
    points.sort_unstable_by_key(|point| (point.key, point.time, point.role, point.event));
    for same_id in points.chunk_by_mut(|a, b| a.key == b.key) {
        // A GPU's clock may put the end of a flow before its start. Only an id that is used again
        // needs the times to tell its flows apart.
        if same_id.iter().filter(|point| point.role == Role::Start).count() == 1 {
            same_id.sort_by_key(|point| point.role);
        }
        for chain in same_id.chunk_by(|_, next| next.role != Role::Start) {
            let (arrows_before, mut source) = (outline.arrows.len(), None);
            for point in chain {
                let Some(slice) = point.slice else { continue };
                if let Some((source_slice, source_event)) = source {
                    let (slices, events) = ([source_slice, slice], [source_event, point.event]);
                    outline.arrows.push(Arrow { flow, slices, events });
                }
                if point.role != Role::End {
                    source = Some((slice, point.event));
                }
            }
            if let arrows @ 1.. = outline.arrows.len() - arrows_before {
                lone_points -= arrows as u64 + 1;
                flow += 1;
            }
        }
    }
    lone_points
}

fn bind_to_enclosing(points: &mut [FlowPoint], slices: &[Slice], threads: usize) {
    // For each thread, the slices that have begun and may not have ended, the latest last.
    let mut stacks = vec![Vec::<(&Slice, u32)>::new(); threads];
    let mut coming = slices.iter().zip(0..).filter(|(slice, _)| slice.is_on_thread()).peekable();
    for point in points.iter_mut().filter(|point| point.binding == Binding::Enclosing) {
        // Several instants may have the same time. Each is written just before the point that refers to it.
        let has_begun = |(slice, _): &(&Slice, u32)| match slice.kind {
            Kind::ThreadInstant => (slice.start, slice.event) < (point.time, point.event),
            _ => slice.start <= point.time,
        };
        while let Some((slice, index)) = coming.next_if(has_begun) {
            let stack = &mut stacks[slice.track as usize];
            // Of slices with the same times, Perfetto takes the last in the file. For opscope's
            // that is the outermost, which is the one that was queued.
            if stack.last().is_some_and(|(top, _)| {
                (top.start, top.end) == (slice.start, slice.end)
                    && top.kind == slice.kind
                    && top.event > slice.event
            }) {
                continue;
            }
            while stack.pop_if(|(top, _)| top.end <= slice.start).is_some() {}
            stack.push((slice, index));
        }
        let stack = &mut stacks[point.thread as usize];
        while stack.pop_if(|(top, _)| top.end < point.time).is_some() {}
        point.slice = stack.last().map(|&(_, index)| index);
    }
}

fn bind_to_next(points: &mut [FlowPoint], slices: &[Slice], threads: usize) {
    let mut next_on_thread = vec![None; threads];
    let backwards = slices.iter().enumerate().rev();
    let mut backwards = backwards.filter(|(_, slice)| slice.is_on_thread()).peekable();
    for point in points.iter_mut().rev().filter(|point| point.binding == Binding::Next) {
        while let Some((index, slice)) = backwards.next_if(|(_, slice)| slice.start >= point.time) {
            next_on_thread[slice.track as usize] = Some(index as u32);
        }
        point.slice = next_on_thread[point.thread as usize];
    }
}

fn bind_to_own(points: &mut [FlowPoint], slices: &[Slice]) {
    let own = points.iter_mut().filter(|point| point.binding == Binding::OwnSlice);
    let mut by_event: HashMap<_, _> = own.map(|point| (point.event, point)).collect();
    for (slice, index) in slices.iter().zip(0..) {
        if let Some(point) = by_event.get_mut(&slice.event) {
            point.slice = Some(index);
        }
    }
}
