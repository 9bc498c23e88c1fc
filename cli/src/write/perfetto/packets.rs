//! Writes packets as one sequence, in compressed batches.

use std::io::Write;

use anyhow::Result;
use flate2::Compression;
use flate2::write::ZlibEncoder;
use prost::Message;

use super::messages::*;
use crate::parallel::side_by_side;
use crate::read::names::Names;

/// A compressed packet must be under 512 KiB. A batch is at most twice this before compression,
/// which leaves room for data that deflate makes larger.
const BATCH_BYTES: usize = 240 << 10;
/// The batches that two threads share at once. A thread with less to do would seldom get a core of its own.
const BATCHES_AT_ONCE: usize = 64;
/// The clock that Perfetto shows.
const BOOT_CLOCK: u32 = 6;
/// The first id that a sequence may give to a clock of its own.
const DELTA_CLOCK: u32 = 64;

/// The kinds of string that a packet refers to by number.
#[derive(Clone, Copy)]
pub enum Interned {
    Category,
    Name,
    Key,
    Function,
    Binary,
}

pub struct PacketWriter<'a> {
    /// By [`Interned`].
    strings: [Names; 5],
    out: &'a mut dyn Write,
    /// The batch that is being filled, and the full ones that wait to be compressed together.
    batch: Vec<u8>,
    full: Vec<Vec<u8>>,
    /// The time of the last event. The next event stores only its difference from this.
    time: i64,
    /// What is added to every time.
    offset_ns: i64,
}

impl<'a> PacketWriter<'a> {
    /// `start` is the time of the first event. Perfetto has no negative times, so if it is negative,
    /// all events move by as much.
    pub fn new(out: &'a mut dyn Write, start: i64) -> Result<Self> {
        let mut writer = Self {
            strings: Default::default(),
            out,
            batch: Vec::new(),
            full: Vec::new(),
            time: start,
            offset_ns: start.min(0).saturating_neg(),
        };
        let timestamp = start.max(0).unsigned_abs();
        let clocks = vec![
            Clock { clock_id: BOOT_CLOCK, timestamp, is_incremental: false },
            Clock { clock_id: DELTA_CLOCK, timestamp, is_incremental: true },
        ];
        writer.write(TracePacket {
            sequence_flags: Some(SEQ_INCREMENTAL_STATE_CLEARED),
            clock_snapshot: Some(ClockSnapshot { clocks }),
            trace_packet_defaults: Some(TracePacketDefaults { timestamp_clock_id: DELTA_CLOCK }),
            ..TracePacket::default()
        })?;
        Ok(writer)
    }

    /// The number of a string, which is written if it is new. Perfetto's numbers begin at one.
    pub fn intern(&mut self, kind: Interned, string: &str) -> Result<u64> {
        let strings = &mut self.strings[kind as usize];
        let known = strings.count();
        let index = strings.id(string, "")?;
        let iid = u64::from(index) + 1;
        if index == known {
            let mut data = InternedData::default();
            let field = match kind {
                Interned::Category => &mut data.event_categories,
                Interned::Name => &mut data.event_names,
                Interned::Key => &mut data.debug_annotation_names,
                Interned::Function => &mut data.function_names,
                Interned::Binary => &mut data.mapping_paths,
            };
            *field = Some(InternedString { iid, name: string.to_owned() });
            self.define(data)?;
        }
        Ok(iid)
    }

    pub fn define(&mut self, data: InternedData) -> Result<()> {
        self.write(TracePacket { interned_data: Some(data.into()), ..TracePacket::default() })
    }

    /// Writes a packet with its whole time, so it may come in any order.
    pub fn at(&mut self, time: i64, packet: TracePacket) -> Result<()> {
        self.write(TracePacket {
            timestamp: Some(time.saturating_add(self.offset_ns).max(0).unsigned_abs()),
            timestamp_clock_id: Some(BOOT_CLOCK),
            sequence_flags: Some(SEQ_NEEDS_INCREMENTAL_STATE),
            ..packet
        })
    }

    pub fn track(&mut self, track: TrackDescriptor) -> Result<()> {
        self.write(TracePacket { track_descriptor: Some(track.into()), ..TracePacket::default() })
    }

    /// Events must come in order of time.
    pub fn event(&mut self, time: i64, event: TrackEvent) -> Result<()> {
        debug_assert!(time >= self.time);
        let delta = time.abs_diff(std::mem::replace(&mut self.time, time));
        self.write(TracePacket {
            timestamp: Some(delta),
            sequence_flags: Some(SEQ_NEEDS_INCREMENTAL_STATE),
            track_event: Some(event),
            ..TracePacket::default()
        })
    }

    fn write(&mut self, packet: TracePacket) -> Result<()> {
        let packet = TracePacket { trusted_packet_sequence_id: Some(1), ..packet };
        let start = self.batch.len();
        Trace { packet: Some(packet) }.encode(&mut self.batch)?;
        if self.batch.len() - start > BATCH_BYTES {
            // A packet that might not fit in a compressed one is written as it is.
            let large = self.batch.split_off(start);
            self.flush()?;
            self.out.write_all(&large)?;
        } else if self.batch.len() > BATCH_BYTES && self.full.len() < BATCHES_AT_ONCE {
            self.full.push(std::mem::take(&mut self.batch));
        } else if self.batch.len() > BATCH_BYTES {
            self.flush()?;
        }
        Ok(())
    }

    pub fn flush(&mut self) -> Result<()> {
        self.full.push(std::mem::take(&mut self.batch));
        let (earlier, later) = self.full.split_at(self.full.len() / 2);
        let compress =
            |batches: &[Vec<u8>]| Vec::from_iter(batches.iter().map(|it| compressed(it)));
        let mut first = Vec::new();
        let second = side_by_side(|| first = compress(earlier), || compress(later));
        self.full.clear();
        first.into_iter().chain(second).try_for_each(|packet| Ok(self.out.write_all(&packet?)?))
    }
}

fn compressed(batch: &[u8]) -> Result<Vec<u8>> {
    if batch.is_empty() {
        return Ok(Vec::new());
    }
    let mut encoder = ZlibEncoder::new(Vec::new(), Compression::new(2));
    encoder.write_all(batch)?;
    let packet =
        TracePacket { compressed_packets: Some(encoder.finish()?), ..TracePacket::default() };
    Ok(Trace { packet: Some(packet) }.encode_to_vec())
}
