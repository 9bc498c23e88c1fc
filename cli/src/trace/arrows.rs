//! Finds the slices that each arrow of a drawing joins. Each point after a flow's first gives one arrow.

use opscope_format::names::IdMap;

use super::call::Call;
use super::model::Trace;
use crate::read::{Binding, Counted, Drawn, FlowPoint, FlowStep, Role, Window};

pub struct Arrow {
    /// The calls where it starts, and where it points.
    pub slices: [u32; 2],
    /// The numbers of the events at the arrow's two ends.
    pub events: [u32; 2],
}

/// A point, with the slice that it stands for.
type Bound = (FlowPoint, Option<u32>);

/// Takes the trace's flows, and counts the points that are in no arrow. A flow is kept only if all of its slices overlap
/// the window. The trace's calls must be sorted.
pub fn arrows_within(trace: &mut Trace, window: Window) -> Vec<Arrow> {
    let mut points =
        Vec::from_iter(std::mem::take(&mut trace.flows).into_iter().map(|point| (point, None)));
    let mut arrows = Vec::new();
    if points.is_empty() {
        return arrows;
    }
    points.sort_unstable_by_key(|(point, _)| (point.time, point.event));
    bind_to_enclosing(&mut points, trace);
    bind_to_next(&mut points, trace);
    bind_to_own(&mut points, &trace.calls);

    let mut lone_points = points.len() as u64;
    points.sort_unstable_by_key(|(point, _)| (point.key, point.time, point.step, point.event));
    for same_id in points.chunk_by_mut(|a, b| a.0.key == b.0.key) {
        // A GPU's clock may put the end of a flow before its start. Only an id that is used again needs the times to
        // tell its flows apart.
        if same_id.iter().filter(|(point, _)| point.step == FlowStep::Start).count() == 1 {
            same_id.sort_by_key(|(point, _)| point.step);
        }
        for chain in same_id.chunk_by(|_, (next, _)| next.step != FlowStep::Start) {
            let arrows_before = arrows.len();
            let mut source = None;
            for &(point, slice) in chain {
                let Some(slice) = slice else { continue };
                if let Some((source_slice, source_event)) = source {
                    arrows.push(Arrow {
                        slices: [source_slice, slice],
                        events: [source_event, point.event],
                    });
                }
                if point.step != FlowStep::End {
                    source = Some((slice, point.event));
                }
            }
            if let added @ 1.. = arrows.len() - arrows_before {
                lone_points -= added as u64 + 1;
            }
            let mut slices =
                chain.iter().filter_map(|&(_, slice)| trace.calls.get(slice? as usize));
            if !slices.all(|slice| window.overlaps(slice.start, slice.end)) {
                arrows.truncate(arrows_before);
            }
        }
    }
    trace.tables.count(Counted::LoneArrowEnds, lone_points);
    arrows
}

/// The slices that are drawn on their tracks, with their indices.
fn on_tracks(trace: &Trace) -> impl DoubleEndedIterator<Item = (u32, &Call)> {
    let all = trace.calls.iter().enumerate().map(|(index, call)| (index as u32, call));
    all.filter(|(_, call)| trace.tables.label(call.label).drawn == Drawn::OnTrack)
}

fn bind_to_enclosing(points: &mut [Bound], trace: &Trace) {
    let is_marker = |call: &Call| trace.tables.label(call.label).role == Role::Marker;
    // For each track, the slices that have begun and may not have ended, the latest last.
    let mut stacks = vec![Vec::<(u32, &Call)>::new(); trace.tables.tracks.len()];
    let mut coming = on_tracks(trace).peekable();
    for (point, found) in points.iter_mut().filter(|(point, _)| point.binding == Binding::Enclosing)
    {
        // Several markers may have the same time. Each is written just before the point that refers to it.
        let has_begun = |&(_, slice): &(u32, &Call)| {
            slice.start < point.time
                || slice.start == point.time && (slice.event < point.event || !is_marker(slice))
        };
        while let Some((index, slice)) = coming.next_if(has_begun) {
            let stack = &mut stacks[slice.track as usize];
            // Of slices with the same times, Perfetto takes the last in the file. For opscope's that is the outermost,
            // which is the one that was queued.
            let is_taken = |&(_, top): &(u32, &Call)| {
                (top.start, top.end, is_marker(top)) == (slice.start, slice.end, is_marker(slice))
                    && top.event > slice.event
            };
            if !stack.last().is_some_and(is_taken) {
                while stack.pop_if(|(_, top)| top.end <= slice.start).is_some() {}
                stack.push((index, slice));
            }
        }
        let stack = &mut stacks[point.track as usize];
        while stack.pop_if(|(_, top)| top.end < point.time).is_some() {}
        *found = stack.last().map(|&(index, _)| index);
    }
}

fn bind_to_next(points: &mut [Bound], trace: &Trace) {
    let mut next_on_track = vec![None; trace.tables.tracks.len()];
    let mut backwards = on_tracks(trace).rev().peekable();
    for (point, found) in
        points.iter_mut().rev().filter(|(point, _)| point.binding == Binding::Next)
    {
        while let Some((index, slice)) = backwards.next_if(|(_, slice)| slice.start >= point.time) {
            next_on_track[slice.track as usize] = Some(index);
        }
        *found = next_on_track[point.track as usize];
    }
}

fn bind_to_own(points: &mut [Bound], calls: &[Call]) {
    let own = points.iter_mut().filter(|(point, _)| point.binding == Binding::OwnSlice);
    let mut by_event = IdMap::from_iter(own.map(|(point, found)| (point.event, found)));
    for (call, index) in calls.iter().zip(0..) {
        if let Some(found) = by_event.get_mut(&call.event) {
            **found = Some(index);
        }
    }
}
