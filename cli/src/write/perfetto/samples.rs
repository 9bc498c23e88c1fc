//! Writes stack samples as Perfetto's own profiler does, and each thread's times with no core as slices beside it.

use anyhow::Result;
use foldhash::HashSet;
use opscope_format::record::samples::Frame;

use super::messages::{
    self, Callstack, EventType, InternedData, Mapping, PerfSample, TracePacket, TrackEvent,
};
use super::packets::{Interned, PacketWriter};
use super::tracks::Tracks;
use crate::read::{StackSet, Window, file_name};
use crate::trace::samples::{Pause, Samples, sleep_kind};

pub fn write(
    samples: &Samples,
    window: Window,
    tracks: &mut Tracks<'_>,
    out: &mut PacketWriter<'_>,
) -> Result<()> {
    let mut stacks = StackWriter {
        stacks: &samples.stacks,
        callstacks: Default::default(),
        binaries: Default::default(),
        frames: Default::default(),
    };
    for thread in &samples.threads {
        for sample in thread.samples.iter().filter(|it| window.overlaps(it.time, it.time)) {
            let (pid, tid) = tracks.ids_of(thread.track, out)?;
            let callstack_iid = stacks.callstack(sample.stack, out)?;
            let perf_sample = Some(PerfSample { pid, tid, callstack_iid });
            out.at(sample.time, TracePacket { perf_sample, ..TracePacket::default() })?;
        }
        let mut pauses =
            thread.pauses.iter().filter(|it| window.overlaps(it.start, it.end)).peekable();
        if pauses.peek().is_some() {
            let uuid = tracks.beside(thread.track, "Without a core", out)?;
            pauses.try_for_each(|pause| write_pause(pause, uuid, &samples.stacks, out))?;
        }
    }
    Ok(())
}

fn write_pause(
    pause: &Pause,
    uuid: u64,
    stacks: &StackSet,
    out: &mut PacketWriter<'_>,
) -> Result<()> {
    let name = match pause.channel(stacks) {
        Some(channel) => &format!("asleep on {}", sleep_kind(channel)),
        None if pause.is_sleep() => "asleep",
        None => "preempted",
    };
    let begin = TrackEvent {
        name_iid: Some(out.intern(Interned::Name, name)?),
        ..TrackEvent::new(EventType::SliceBegin, uuid)
    };
    for (time, event) in
        [(pause.start, begin), (pause.end, TrackEvent::new(EventType::SliceEnd, uuid))]
    {
        out.at(time, TracePacket { track_event: Some(event), ..TracePacket::default() })?;
    }
    Ok(())
}

/// Defines each stack, and all that it needs, before its first use.
struct StackWriter<'a> {
    stacks: &'a StackSet,
    callstacks: HashSet<u32>,
    /// By the number of their path's text.
    binaries: HashSet<u32>,
    /// Each is the texts of a function and of its binary.
    frames: indexmap::IndexSet<(u32, u32), foldhash::fast::RandomState>,
}

impl StackWriter<'_> {
    fn callstack(&mut self, stack: u32, out: &mut PacketWriter<'_>) -> Result<u64> {
        let iid = u64::from(stack) + 1;
        if self.callstacks.insert(stack) {
            let frames = self.stacks.frames(stack).map(|frame| self.frame(frame, out));
            let mut frame_ids = frames.collect::<Result<Vec<_>>>()?;
            frame_ids.reverse();
            out.define(InternedData {
                callstacks: Some(Callstack { iid, frame_ids }),
                ..Default::default()
            })?;
        }
        Ok(iid)
    }

    fn frame(&mut self, frame: &Frame, out: &mut PacketWriter<'_>) -> Result<u64> {
        let mapping_id = u64::from(frame.binary) + 1;
        if self.binaries.insert(frame.binary) {
            let path = out.intern(Interned::Binary, file_name(self.stacks.text(frame.binary)))?;
            let mappings = Some(Mapping { iid: mapping_id, path_string_ids: path });
            out.define(InternedData { mappings, ..Default::default() })?;
        }
        let (index, is_new) = self.frames.insert_full((frame.function, frame.binary));
        let iid = index as u64 + 1;
        if is_new {
            let function_name_id =
                out.intern(Interned::Function, self.stacks.text(frame.function))?;
            // A frame in a mapping needs an address, and the trace stores none.
            let frames = Some(messages::Frame { iid, function_name_id, mapping_id, rel_pc: iid });
            out.define(InternedData { frames, ..Default::default() })?;
        }
        Ok(iid)
    }
}
