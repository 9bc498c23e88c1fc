//! Writes Perfetto's protobuf.
//!
//! The format has a packet for each begin and each end, and slices with equal times nest in the order of their packets.
//! So the calls are written in order of time. A packet stores its time as a
//! difference from the previous one, and that order also keeps the differences small.

mod arguments;
mod messages;
mod packets;
mod samples;
mod tracks;

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::io::Write;

use anyhow::Result;
use opscope_format::Number;
use opscope_format::names::{Catalog, OWN_DOMAIN};

use crate::progress;
use crate::read::{ArgumentReader, Counted, NEVER, Tables, Warning, Window};
use crate::trace::{Arrow, Call, Chart, Point, Trace, arrows_within};
use messages::{EventType, TrackEvent};
use packets::{Interned, PacketWriter};
use tracks::{Place, Tracks};

/// How many slices are written between two updates of the progress bar.
const PROGRESS_STEP: usize = 1 << 16;

/// Writes what overlaps the window. Returns the warnings, and whether nothing does.
pub fn write(
    out: &mut dyn Write,
    mut trace: Trace,
    window: Window,
) -> Result<(Vec<Warning>, bool)> {
    trace.sort_calls(|_| 0);
    let arrows = arrows_within(&mut trace, window);
    let (arrow_ends, reversed) = place_arrows(&arrows, &trace.calls);
    trace.tables.count(Counted::ReversedArrows, reversed);
    let mut warnings = [trace.tables.take_warnings(), trace.sample_warnings.clone()].concat();
    let Trace { tables, calls, arguments, charts, points, samples, .. } = &mut trace;
    let is_empty = !calls.iter().any(|call| window.overlaps(call.start, call.end))
        && !points.iter().any(|point| window.overlaps(point.time, point.time))
        && !samples.extent().is_some_and(|(from, to)| window.overlaps(from, to));
    keep_points(points, charts.len(), window);

    let first_slice =
        calls.iter().find(|call| window.overlaps(call.start, call.end)).map(|call| call.start);
    let start =
        first_slice.into_iter().chain(points.first().map(|point| point.time)).min().unwrap_or(0);
    warnings.extend((start < 0).then_some(Warning::NegativeTimes(start.unsigned_abs())));
    let mut packets = PacketWriter::new(out, start)?;
    let mut tracks = Tracks::new(tables);
    let mut chart_uuids = Vec::new();
    for Chart { process, name, .. } in charts {
        chart_uuids.push(tracks.counter(*process, name, &mut packets)?);
    }
    samples::write(samples, window, &mut tracks, &mut packets)?;
    let titles = titles(tables, &mut packets)?;
    let writer = EventWriter {
        tables,
        calls,
        titles: &titles,
        packets,
        tracks,
        arguments,
        arrow_ends,
        open: BinaryHeap::new(),
    };
    writer.write_all(window, points, &chart_uuids)?;
    Ok((warnings, is_empty))
}

/// Sorts the points, and keeps those in the window. Each chart's last one before the window is moved to its start.
fn keep_points(points: &mut Vec<Point>, charts: usize, window: Window) {
    points.sort_by_key(|point| point.time);
    let mut last_before = vec![usize::MAX; charts];
    for (index, point) in points.iter().enumerate().take_while(|(_, it)| it.time <= window.from) {
        last_before[point.chart as usize] = index;
    }
    let mut indices = 0..;
    points.retain_mut(|point| {
        let is_last_before = indices.next() == Some(last_before[point.chart as usize]);
        let is_inside = point.time > window.from && window.overlaps(point.time, point.time);
        point.time = point.time.max(window.from);
        is_last_before || is_inside
    });
}

/// What the slices with one label are called.
struct Title {
    name: String,
    name_iid: u64,
    category_iid: Option<u64>,
}

fn titles(tables: &Tables, out: &mut PacketWriter<'_>) -> Result<Vec<Title>> {
    let mut titles = Vec::new();
    for label in &tables.labels {
        let dictionary = tables.dictionary(label);
        let (category, name) = match label.kind.and_then(|kind| kind.own_name()) {
            Some(name) => (OWN_DOMAIN, name.to_owned()),
            None => (dictionary.name(label.name).domain, dictionary.shown(label.name)),
        };
        let category_iid =
            (!category.is_empty()).then(|| out.intern(Interned::Category, category)).transpose()?;
        titles.push(Title { name_iid: out.intern(Interned::Name, &name)?, name, category_iid });
    }
    Ok(titles)
}

/// One end of an arrow, and the packet that carries it.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct ArrowEnd {
    slice: u32,
    is_on_end_packet: bool,
    is_head: bool,
    arrow: u32,
}

/// Chooses the packets that carry each arrow. Perfetto draws an arrow from the first packet that has its id to the
/// second. If the target slice begins before the source does, the id goes on the target's end packet. If the target
/// also ends before the source begins, or never ends, the arrow has to be reversed.
///
/// Gives the ends in order of their slices, and the number of arrows that were reversed.
fn place_arrows(arrows: &[Arrow], calls: &[Call]) -> (Vec<ArrowEnd>, u64) {
    let (mut ends, mut reversed) = (Vec::new(), 0);
    for (found, arrow) in arrows.iter().zip(0..) {
        let [mut tail, mut head] = found.slices;
        let (tail_start, head_end) = (calls[tail as usize].start, calls[head as usize].end);
        let is_on_end_packet = head < tail && tail_start < head_end && head_end != NEVER;
        if head < tail && !is_on_end_packet {
            std::mem::swap(&mut tail, &mut head);
            reversed += 1;
        }
        ends.push(ArrowEnd { slice: tail, is_on_end_packet: false, is_head: false, arrow });
        ends.push(ArrowEnd { slice: head, is_on_end_packet, is_head: true, arrow });
    }
    ends.sort_unstable();
    (ends, reversed)
}

/// A slice whose end packet is still to come. The least is the one to end first.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct OpenSlice {
    end: i64,
    /// Of two slices that end together, the inner one has the greater index.
    index: Reverse<u32>,
    place: Place,
}

struct EventWriter<'a> {
    tables: &'a Tables,
    calls: &'a [Call],
    /// By label.
    titles: &'a [Title],
    packets: PacketWriter<'a>,
    tracks: Tracks<'a>,
    arguments: &'a mut ArgumentReader,
    arrow_ends: Vec<ArrowEnd>,
    open: BinaryHeap<Reverse<OpenSlice>>,
}

impl EventWriter<'_> {
    fn write_all(mut self, window: Window, points: &[Point], chart_uuids: &[u64]) -> Result<()> {
        let bar = progress::count("slices", self.calls.len());
        let mut points = points.iter().peekable();
        for (index, slice) in
            self.calls.iter().enumerate().filter(|(_, it)| window.overlaps(it.start, it.end))
        {
            while let Some(point) = points.next_if(|point| point.time <= slice.start) {
                self.write_point(point, chart_uuids)?;
            }
            self.write_begin(index as u32)?;
            if index.is_multiple_of(PROGRESS_STEP) {
                bar.set_position(index as u64);
            }
        }
        points.try_for_each(|point| self.write_point(point, chart_uuids))?;
        self.write_ends_until(NEVER)?;
        self.packets.flush()
    }

    fn write_point(&mut self, point: &Point, chart_uuids: &[u64]) -> Result<()> {
        self.write_ends_until(point.time)?;
        let mut event = TrackEvent::new(EventType::Counter, chart_uuids[point.chart as usize]);
        match point.value {
            Number::Int(value) => event.counter_value = Some(value),
            Number::Float(value) => event.double_counter_value = Some(value),
        }
        self.packets.event(point.time, event)
    }

    fn write_begin(&mut self, index: u32) -> Result<()> {
        let slice = &self.calls[index as usize];
        let title = &self.titles[slice.label as usize];
        self.write_ends_until(slice.start)?;
        let place = self.tracks.open(index, slice, &title.name, &mut self.packets)?;
        // Perfetto shows an instant just as it shows a Chrome span of zero length.
        let is_instant = slice.start == slice.end;
        let mut event = TrackEvent::new(
            if is_instant { EventType::Instant } else { EventType::SliceBegin },
            place.uuid,
        );
        event.category_iids = title.category_iid;
        event.name_iid = Some(title.name_iid);
        for &number in [slice.event].iter().chain(self.tables.end_events.get(&slice.event)) {
            if let Some(arguments) = self.arguments.get(number)? {
                event
                    .debug_annotations
                    .append(&mut arguments::annotations(arguments, &mut self.packets)?);
            }
        }
        self.add_arrows(&mut event, index, false);
        if !is_instant && slice.end != NEVER {
            self.open.push(Reverse(OpenSlice { end: slice.end, index: Reverse(index), place }));
        }
        self.packets.event(slice.start, event)
    }

    fn write_ends_until(&mut self, time: i64) -> Result<()> {
        while self.open.peek().is_some_and(|Reverse(first)| first.end <= time)
            && let Some(Reverse(OpenSlice { end, index: Reverse(index), place })) = self.open.pop()
        {
            self.tracks.close(index, &self.calls[index as usize], place);
            let mut event = TrackEvent::new(EventType::SliceEnd, place.uuid);
            self.add_arrows(&mut event, index, true);
            self.packets.event(end, event)?;
        }
        Ok(())
    }

    fn add_arrows(&self, event: &mut TrackEvent, slice: u32, is_end_packet: bool) {
        let packet = |end: &ArrowEnd| (end.slice, end.is_on_end_packet);
        let first = self.arrow_ends.partition_point(|end| packet(end) < (slice, is_end_packet));
        let ends = self.arrow_ends[first..].iter();
        for end in ends.take_while(|end| packet(end) == (slice, is_end_packet)) {
            let ids =
                if end.is_head { &mut event.terminating_flow_ids } else { &mut event.flow_ids };
            ids.push(u64::from(end.arrow) + 1);
        }
    }
}
