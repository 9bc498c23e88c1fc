//! The bytes of a record of samples.

use super::block::MOST_EVENTS;
use super::varint::{AppendEncoded, Cursor, unzigzag, zigzag};
use crate::record::samples::{
    Frame, MOST_FRAMES, MOST_TEXT_BYTES, Samples, State, Stretch, ThreadSamples,
};

/// The most texts, and the most frames, that a reader takes from one record.
const MOST_SYMBOLS: usize = 1 << 20;

pub(super) fn write(samples: &Samples, out: &mut Vec<u8>) {
    out.number(samples.period_ns).number(samples.has_kernel.into());
    out.number(samples.lost_samples).number(samples.lost_switches);
    out.number(samples.texts.len() as u64);
    for text in &samples.texts {
        out.text(text);
    }
    out.number(samples.frames.len() as u64);
    for (frame, number) in samples.frames.iter().zip(1..) {
        let Frame { caller, function, binary, file, line, is_inlined } = *frame;
        for field in [number - caller, function, binary, file, line, is_inlined.into()] {
            out.number(field.into());
        }
    }
    out.number(samples.threads.len() as u64);
    for thread in &samples.threads {
        for field in [thread.pid, thread.tid, thread.process, thread.name] {
            out.number(field.into());
        }
        out.number(thread.samples.len() as u64);
        let mut last = 0;
        for &(time, stack) in &thread.samples {
            out.number(zigzag(time.wrapping_sub(last))).number(stack.into());
            last = time;
        }
        out.number(thread.stretches.len() as u64);
        last = 0;
        for &Stretch { start, end, state, channel } in &thread.stretches {
            out.number(zigzag(start.wrapping_sub(last))).number(end - start);
            out.number(state as u64).number(channel.into());
            last = end;
        }
    }
}

/// Gives nothing if the record is malformed. Otherwise every number of a text or a frame in it is defined.
pub(super) fn read(mut body: Cursor<'_>) -> Option<Samples> {
    let mut samples = Samples {
        period_ns: body.number()?,
        has_kernel: body.number()? & 1 != 0,
        lost_samples: body.number()?,
        lost_switches: body.number()?,
        ..Samples::default()
    };
    for _ in 0..at_most(&mut body, MOST_SYMBOLS)? {
        samples.texts.push(body.text().filter(|text| text.len() <= MOST_TEXT_BYTES)?.to_owned());
    }
    let texts = samples.texts.len();
    // By the number of a frame.
    let mut depths = vec![0];
    for number in 1..=at_most(&mut body, MOST_SYMBOLS)? {
        let frame = Frame {
            caller: number.checked_sub(body.id()?)?,
            function: at_most(&mut body, texts)?,
            binary: at_most(&mut body, texts)?,
            file: at_most(&mut body, texts)?,
            line: body.id()?,
            is_inlined: body.number()? & 1 != 0,
        };
        depths.push(depths.get(frame.caller as usize).filter(|&&it| it < MOST_FRAMES)? + 1);
        samples.frames.push(frame);
    }
    let mut room = MOST_EVENTS as usize;
    for _ in 0..at_most(&mut body, room)? {
        let thread = read_thread(&mut body, texts, samples.frames.len(), room)?;
        room = room.checked_sub(thread.samples.len() + thread.stretches.len())?;
        samples.threads.push(thread);
    }
    Some(samples)
}

fn read_thread(
    body: &mut Cursor<'_>,
    texts: usize,
    frames: usize,
    most_events: usize,
) -> Option<ThreadSamples> {
    let mut thread = ThreadSamples {
        pid: body.id()?,
        tid: body.id()?,
        process: at_most(body, texts)?,
        name: at_most(body, texts)?,
        ..ThreadSamples::default()
    };
    let mut last = 0_u64;
    for _ in 0..at_most(body, most_events)? {
        last = last.wrapping_add(unzigzag(body.number()?));
        thread.samples.push((last, at_most(body, frames)?));
    }
    last = 0;
    for _ in 0..at_most(body, most_events)? {
        let start = last.wrapping_add(unzigzag(body.number()?));
        last = start.checked_add(body.number()?)?;
        let state = State::ALL.get(body.id()? as usize);
        let channel = at_most(body, texts)?;
        // A state from a later version is skipped, as a kind of record is.
        thread.stretches.extend(state.map(|&state| Stretch { start, end: last, state, channel }));
    }
    Some(thread)
}

fn at_most(body: &mut Cursor<'_>, most: usize) -> Option<u32> {
    body.id().filter(|&number| number as usize <= most)
}
