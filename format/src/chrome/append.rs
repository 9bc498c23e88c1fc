//! Finds where an earlier recording's trace can be extended.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};

use serde_json::Value;

use super::TraceForm;

/// More than twice the longest line that the limits allow, except for a stored report.
const TAIL_BYTES: u64 = 8 << 20;

/// The trace that a file holds already.
#[derive(Clone, Copy)]
pub struct Earlier {
    /// Its outer shape, which an appended recording must keep.
    pub form: TraceForm,
    /// The file's length up to the end of its last whole event.
    pub length: u64,
    /// The wall-clock time from which the file counts.
    pub origin_unix_ns: u64,
    last_event_ns: u64,
}

impl Earlier {
    /// The offset in the file's timeline of a recording that began at `start_unix_ns`. The offset is large enough that
    /// the recording's events from `from_ns` on come after the file's last event, even if the wall clock has been set
    /// back.
    pub fn offset_ns(&self, start_unix_ns: u64, from_ns: u64) -> u64 {
        start_unix_ns
            .saturating_sub(self.origin_unix_ns)
            .max(self.last_event_ns.saturating_sub(from_ns))
    }
}

/// Gives nothing for an empty file, and an error for one that opscope did not write.
pub fn find_end(file: &File) -> io::Result<Option<Earlier>> {
    let size = file.metadata()?.len();
    if size == 0 {
        return Ok(None);
    }
    let foreign = || {
        io::Error::new(
            io::ErrorKind::InvalidData,
            "it is not an opscope trace, so it cannot be appended to",
        )
    };
    let head = read(file, 0, 4096)?;
    let mut lines = head.split(|&byte| byte == b'\n');
    let opening = lines.next().unwrap_or_default();
    let form = [TraceForm::Array, TraceForm::Object]
        .into_iter()
        .find(|form| super::head(*form).as_bytes() == opening);
    let first = lines.next().and_then(event).filter(|(first, _)| first["name"] == "opscope");
    let origin_unix_ns = first.and_then(|(first, _)| first["args"]["start_unix_ns"].as_u64());
    let (form, origin_unix_ns) = form.zip(origin_unix_ns).ok_or_else(foreign)?;

    // A writer that was killed while writing a long report leaves one line longer than `TAIL_BYTES`, so the second
    // attempt reads more.
    for tail_bytes in [TAIL_BYTES, TAIL_BYTES + crate::limits::REPORT_BYTES as u64] {
        let tail = read(file, size.saturating_sub(tail_bytes), tail_bytes)?;
        if let Some((length, last_event_ns)) = last_whole_event(&tail, size) {
            return Ok(Some(Earlier { form, length, origin_unix_ns, last_event_ns }));
        }
    }
    Err(foreign())
}

/// Where the last whole event ends in a file of `size` bytes, and the latest time in its `tail`.
fn last_whole_event(tail: &[u8], size: u64) -> Option<(u64, u64)> {
    let (mut line_end, mut found) = (size, None);
    for line in tail.rsplit(|&byte| byte == b'\n') {
        let line_start = line_end - line.len() as u64;
        if let Some((event, length)) = event(line) {
            let (_, latest_ns) = found.get_or_insert((line_start + length, 0));
            let micros = |key: &str| event[key].as_f64().unwrap_or(0.0);
            *latest_ns = (((micros("ts") + micros("dur")) * 1000.0).round() as u64).max(*latest_ns);
            // A finished trace ends with this event, which has the latest time. If it is missing, the writer was
            // killed, and an earlier line may have a later time.
            if event["ph"] == "M" && event["name"] == "opscope_end" {
                break;
            }
        }
        line_end = line_start.saturating_sub(1);
    }
    found
}

/// The event on a line, and its length.
fn event(line: &[u8]) -> Option<(Value, u64)> {
    let line = line.strip_suffix(b",").unwrap_or(line);
    let event: Value = serde_json::from_slice(line).ok()?;
    event.get("ph").is_some().then_some((event, line.len() as u64))
}

fn read(mut file: &File, from: u64, most: u64) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    file.seek(SeekFrom::Start(from))?;
    file.take(most).read_to_end(&mut bytes)?;
    Ok(bytes)
}
