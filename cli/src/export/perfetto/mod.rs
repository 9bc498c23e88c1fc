//! Writes Perfetto's protobuf.
//!
//! The format has a packet for each begin and each end, and slices with equal times nest in the order of their packets.
//! So the events are first read into an outline, and then written in order of time. A packet stores its time as a
//! difference from the previous one, and that order also keeps the differences small.

mod arguments;
mod counters;
mod messages;
mod packets;
mod tracks;

use std::cmp::Reverse;
use std::collections::{BTreeSet, BinaryHeap};
use std::io::Write;

use anyhow::Result;

use super::count_warning;
use super::outline::{NEVER, Outline, OutlineBuilder};
use super::strings::Strings;
use crate::chrome::Event;
use crate::chrome::Phase;
use crate::merge::Events;
use crate::progress;
use arguments::{ArgumentReader, ArgumentWriter};
use counters::{Counters, Sample, Value};
use messages::{EventType, InternedData, InternedString, TrackEvent, iid};
use packets::PacketWriter;
use tracks::{Place, Titles, Tracks};

/// How many slices are written between two updates of the progress bar.
const PROGRESS_STEP: usize = 1 << 16;

/// Writes the trace, and returns the warnings.
pub fn write(out: &mut dyn Write, events: &dyn Events) -> Result<Vec<String>> {
    let (mut builder, mut arguments) = (OutlineBuilder::default(), ArgumentWriter::new()?);
    let (mut counters, mut titles, mut left_out) = (Counters::default(), Titles::default(), 0);
    let trailer = events.for_each(&mut |source| {
        let (event, number) = (Event::parse(source)?, builder.next_number());
        if !builder.add(&event, source, || arguments.add(event.args))? {
            match event.phase()? {
                Phase::Counter => counters.add(&event, builder.names.process(&event)?, number)?,
                Phase::Metadata => titles.add(&event, &mut builder.names)?,
                _ => left_out += 1,
            }
        }
        Ok(())
    })?;
    let outline = builder.finish();
    counters.samples.sort_unstable_by_key(|sample| (sample.time, sample.event));

    let first_slice = outline.slices.first().map(|slice| slice.start);
    let first_sample = counters.samples.first().map(|sample| sample.time);
    let start = first_slice.into_iter().chain(first_sample).min().unwrap_or(0);
    let mut packets = PacketWriter::new(out, start)?;
    intern_strings(&mut packets, &outline, &arguments.keys)?;
    let (arrow_ends, reversed) = place_arrows(&outline);
    let mut tracks = Tracks::new(&outline, titles);
    let mut counter_uuids = Vec::new();
    for &(process, name) in &counters.tracks {
        counter_uuids.push(tracks.counter(process, counters.names.get(name), &mut packets)?);
    }
    let (arguments, open) = (arguments.into_reader()?, BinaryHeap::new());
    let writer = EventWriter { outline: &outline, packets, tracks, arguments, arrow_ends, open };
    writer.write_all(&counters.samples, &counter_uuids)?;

    let own_warnings = [
        count_warning(left_out, "samples, objects and other events with no slice were left out"),
        count_warning(counters.not_numbers, "counter values that are not numbers were left out"),
        count_warning(reversed, "arrows that point back in time were turned round"),
        (start < 0).then(|| {
            format!("Perfetto has no negative times, so all are {} ns later", start.unsigned_abs())
        }),
    ];
    let warnings = trailer.warnings.into_iter().chain(outline.warnings);
    Ok(warnings.chain(own_warnings.into_iter().flatten()).collect())
}

fn intern_strings(out: &mut PacketWriter<'_>, outline: &Outline, keys: &Strings) -> Result<()> {
    let names = &outline.names;
    let interned = |id, name: &str| Some(InternedString { iid: iid(id), name: name.to_owned() });
    for id in BTreeSet::from_iter(names.labels.iter().map(|&(category, _)| category)) {
        let event_categories = interned(id, names.strings.get(id));
        out.intern(InternedData { event_categories, ..InternedData::default() })?;
    }
    for id in BTreeSet::from_iter(names.labels.iter().map(|&(_, name)| name)) {
        let event_names = interned(id, names.strings.get(id));
        out.intern(InternedData { event_names, ..InternedData::default() })?;
    }
    keys.iter().try_for_each(|(id, key)| {
        let debug_annotation_names = interned(id, key);
        out.intern(InternedData { debug_annotation_names, ..InternedData::default() })
    })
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
fn place_arrows(outline: &Outline) -> (Vec<ArrowEnd>, u64) {
    let (mut ends, mut reversed) = (Vec::new(), 0);
    for (found, arrow) in outline.arrows.iter().zip(0..) {
        let [mut tail, mut head] = found.slices;
        let (tail_start, head_end) =
            (outline.slices[tail as usize].start, outline.slices[head as usize].end);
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
    outline: &'a Outline,
    packets: PacketWriter<'a>,
    tracks: Tracks<'a>,
    arguments: ArgumentReader,
    arrow_ends: Vec<ArrowEnd>,
    open: BinaryHeap<Reverse<OpenSlice>>,
}

impl EventWriter<'_> {
    fn write_all(mut self, samples: &[Sample], counter_uuids: &[u64]) -> Result<()> {
        let slices = &self.outline.slices;
        let bar = progress::count("slices", slices.len());
        let mut samples = samples.iter().peekable();
        for (index, slice) in slices.iter().enumerate() {
            while let Some(sample) = samples.next_if(|sample| sample.time <= slice.start) {
                self.write_sample(sample, counter_uuids)?;
            }
            self.write_begin(index as u32)?;
            if (index + 1).is_multiple_of(PROGRESS_STEP) {
                bar.inc(PROGRESS_STEP as u64);
            }
        }
        samples.try_for_each(|sample| self.write_sample(sample, counter_uuids))?;
        self.write_ends_until(NEVER)?;
        self.packets.flush()
    }

    fn write_sample(&mut self, sample: &Sample, counter_uuids: &[u64]) -> Result<()> {
        self.write_ends_until(sample.time)?;
        let mut event = new_event(EventType::Counter, counter_uuids[sample.track as usize]);
        match sample.value {
            Value::Integer(value) => event.counter_value = Some(value),
            Value::Float(value) => event.double_counter_value = Some(value),
        }
        self.packets.event(sample.time, event)
    }

    fn write_begin(&mut self, index: u32) -> Result<()> {
        let (slice, names) = (&self.outline.slices[index as usize], &self.outline.names);
        self.write_ends_until(slice.start)?;
        let place = self.tracks.open(slice, &mut self.packets)?;
        // Perfetto shows an instant just as it shows a Chrome span of zero length.
        let is_instant = slice.start == slice.end;
        let kind = if is_instant { EventType::Instant } else { EventType::SliceBegin };
        let mut event = new_event(kind, place.uuid);
        let (category, name) = names.labels[slice.label as usize];
        event.category_iids = (!names.strings.get(category).is_empty()).then_some(iid(category));
        event.name_iid = Some(iid(name));
        for arguments in slice.arguments {
            event.debug_annotations.append(&mut self.arguments.read(arguments)?);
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
            self.tracks.close(&self.outline.slices[index as usize], place);
            let mut event = new_event(EventType::SliceEnd, place.uuid);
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

fn new_event(kind: EventType, track_uuid: u64) -> TrackEvent {
    TrackEvent { r#type: Some(kind.into()), track_uuid: Some(track_uuid), ..TrackEvent::default() }
}
