//! Keeps the trace of a crash from being emptied by the restart that follows it.

use std::io::{self, Read, Seek, SeekFrom};
use std::path::Path;

use opscope_format::folder::{UNFINISHED_TRACES, unfinished_trace};

use super::claim::first_bytes;
use super::{LockedOutput, Overwrite};
use crate::{Error, os};

/// Gives the file to write in place of `claimed`. That is a new one if `claimed` held an unfinished trace.
pub(crate) fn keep_if_unfinished(
    claimed: LockedOutput,
    warnings: &mut Vec<String>,
) -> Result<LockedOutput, Error> {
    if !claimed.is_seekable || !is_unfinished_trace(&claimed).unwrap_or(false) {
        return Ok(claimed);
    }
    // A symbolic link stays, and the file that it leads to is moved.
    let target = claimed.absolute_path.canonicalize().map_err(|cause| claimed.error(cause))?;
    for number in (1..UNFINISHED_TRACES).rev() {
        let [newer, older] = [number, number + 1].map(|it| unfinished_trace(&target, it));
        let _ = std::fs::rename(newer, older);
    }
    let aside = unfinished_trace(&target, 1);
    if std::fs::rename(&target, &aside).is_err() {
        // The file is a mount of its own, or its folder may not be changed.
        if let Err(cause) = std::fs::copy(&target, &aside) {
            os::say(format_args!(
                "the unfinished trace {:?} is replaced, since it cannot be moved aside: {cause}",
                claimed.path
            ));
            return Ok(claimed);
        }
        say_moved(&claimed.path, &aside);
        return Ok(claimed);
    }
    say_moved(&claimed.path, &aside);
    let new = LockedOutput::open(&claimed.path, Overwrite::Any, warnings)?;
    let copied = new.with_file(|file| os::copy_permissions(&aside.metadata()?, file));
    copied.map_err(|cause| new.error(cause)).map(|()| new)
}

fn say_moved(path: &Path, aside: &Path) {
    os::say(format_args!("{path:?} held an unfinished trace, which is now {aside:?}"));
}

/// Whether opscope has begun the file as a trace, and has not written its end.
fn is_unfinished_trace(claimed: &LockedOutput) -> io::Result<bool> {
    /// What a flush of gzip ends with. A finished file has only gzip's last block and its trailer after that.
    const FLUSH_MARK: &[u8] = b"\0\0\xff\xff";
    const GZIP_TRAILER_BYTES: usize = 8;
    /// More than the last event of a JSON trace takes, with the text that closes the file.
    const JSON_TAIL_BYTES: u64 = 512;
    let last_bytes = |count: u64| {
        claimed.with_file(|mut file| {
            let mut bytes = Vec::new();
            file.seek(SeekFrom::Start(file.metadata()?.len().saturating_sub(count)))?;
            file.read_to_end(&mut bytes)?;
            file.rewind().map(|()| bytes)
        })
    };
    let contains = |bytes: &[u8], part: &[u8]| bytes.windows(part.len()).any(|it| it == part);
    let head = first_bytes(&claimed.absolute_path).unwrap_or_default();
    if head.starts_with(&opscope_format::native::MAGIC) {
        use opscope_format::native::{TAIL_BYTES, has_end};
        return Ok(!has_end(&last_bytes(TAIL_BYTES)?));
    }
    if !contains(&head, b"\n{\"name\":\"opscope\",") {
        return Ok(false);
    }
    if claimed.path.extension().is_some_and(|it| it.eq_ignore_ascii_case("gz")) {
        let tail = last_bytes(24)?;
        let before_trailer = &tail[..tail.len().saturating_sub(GZIP_TRAILER_BYTES)];
        return Ok(tail.ends_with(FLUSH_MARK) || !contains(before_trailer, FLUSH_MARK));
    }
    Ok(!contains(&last_bytes(JSON_TAIL_BYTES)?, b"\n{\"name\":\"opscope_end\","))
}
