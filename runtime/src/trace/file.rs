//! The trace file. A plain one is whole after every write: strict JSON, or a run of whole blocks.

use std::io::{self, Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use flate2::write::GzEncoder;
use opscope_format::chrome::append::{self, Earlier};
use opscope_format::chrome::{self, ChromeEncoder, TraceForm};
use opscope_format::live::layout::TraceEntry;
use opscope_format::record::Encoder;

use super::progress::Progress;
use crate::output::{self, LockedOutput};
use crate::room::{Purpose, Room};
use crate::settings::files::{Layout, is_gzip, is_native};
use crate::{Error, os};

pub(crate) struct TraceFile {
    claimed: Arc<LockedOutput>,
    progress: Arc<Progress>,
    /// The form of a JSON trace. It is `None` for a native trace, which has no head or tail round its blocks.
    form: Option<TraceForm>,
    /// The file's length without the tail, which is the text that closes the JSON.
    pub(super) length: u64,
    /// Whether the file had a directory entry when it was opened. One that is reached through `/proc` may have
    /// none.
    had_name: bool,
    pub(super) earlier: Option<Earlier>,
    gzip: Option<GzEncoder<Destination>>,
    /// For a file in the live folder: the rule that its writes follow, and what the next write is for.
    room: Option<(Room, Purpose)>,
    /// Whether opscope has named it, and so may drop what it holds.
    is_ours: bool,
}

impl TraceFile {
    /// Empties the file, or in append mode finds its last whole event.
    fn new(claimed: LockedOutput, layout: Layout) -> Result<Self, Error> {
        let extends = layout.append && claimed.is_seekable;
        let earlier = if extends {
            claimed.with_file(append::find_end).map_err(|cause| claimed.error(cause))?
        } else {
            None
        };
        let (form, length) =
            earlier.map_or((layout.form, 0), |earlier| (earlier.form, earlier.length));
        claimed.truncate(length)?;
        let form = (!is_native(&claimed.path)).then_some(form);
        let had_name =
            claimed.with_file(|file| Ok(os::has_name(&file.metadata()?))).unwrap_or(false);
        let (claimed, progress) = (Arc::new(claimed), Arc::default());
        Ok(Self {
            claimed,
            progress,
            form,
            length,
            had_name,
            earlier,
            gzip: None,
            room: None,
            is_ours: false,
        })
    }

    /// Opens the file that the program has named. An unfinished trace under that name is moved aside first.
    pub(crate) fn named(
        mut claimed: LockedOutput,
        layout: Layout,
        room: Option<&Room>,
        warnings: &mut Vec<String>,
    ) -> Result<Self, Error> {
        if !layout.append {
            claimed = output::keep_if_unfinished(claimed, warnings)?;
        }
        let room = room.filter(|room| claimed.is_seekable && room.holds(&claimed.absolute_path));
        Ok(Self {
            room: room.map(|it| (it.clone(), Purpose::Trace)),
            ..Self::new(claimed, layout)?
        })
    }

    /// Makes a native trace in the live folder, under a name that opscope has chosen.
    pub(crate) fn in_folder(path: &Path, room: &Room) -> Result<Self, Error> {
        let claimed =
            LockedOutput::create_private(path).map_err(|cause| Error::output(path, cause))?;
        let file = Self::new(claimed, Layout::default())?;
        Ok(Self { room: Some((room.clone(), Purpose::Trace)), is_ours: true, ..file })
    }

    /// Lets the last record use the room that is kept for statistics, since it holds the report.
    pub(super) fn prepare_to_end(&mut self) {
        if let Some((_, purpose)) = &mut self.room {
            *purpose = Purpose::Statistics;
        }
    }

    fn claim_room(&self, bytes: usize) -> io::Result<()> {
        let Some((room, purpose)) = &self.room else { return Ok(()) };
        self.claimed.with_file(|file| room.claim(file, *purpose, bytes as u64))
    }

    /// Whether `bytes` more would fit only if the file were emptied, and opscope may do that.
    pub(super) fn must_give_way(&self, bytes: usize) -> bool {
        self.is_ours && self.length > bytes as u64 && self.claim_room(bytes).is_err()
    }

    /// To be called before the first write.
    pub(super) fn begin(&mut self, progress: &Arc<Progress>) {
        self.progress = Arc::clone(progress);
        self.gzip = is_gzip(&self.claimed.path)
            .then(|| GzEncoder::new(self.destination(), flate2::Compression::fast()));
    }

    fn destination(&self) -> Destination {
        Destination { claimed: Arc::clone(&self.claimed), progress: Arc::clone(&self.progress) }
    }

    pub(super) fn is_stream(&self) -> bool {
        !self.claimed.is_seekable
    }

    /// Whether what has been written is safe only after a flush.
    pub(super) fn is_buffered(&self) -> bool {
        self.gzip.is_some()
    }

    pub(crate) fn path(&self) -> PathBuf {
        self.claimed.path.clone()
    }

    /// None for a pipe or a device.
    pub(crate) fn absolute_path(&self) -> Option<PathBuf> {
        self.claimed.is_seekable.then(|| self.claimed.absolute_path.clone())
    }

    /// Its path and its form, for a black box.
    pub(super) fn to_entry(&self) -> TraceEntry {
        let path = self.absolute_path().map(|path| path.to_string_lossy().into_owned());
        TraceEntry {
            path,
            json_tail: self.form.map(|_| self.tail().to_owned()),
            ..TraceEntry::default()
        }
    }

    /// Whether something else has cut the file short, as logrotate does. It is an error if the file has been removed.
    pub(super) fn is_truncated(&self) -> io::Result<bool> {
        if self.is_stream() {
            return Ok(false);
        }
        self.claimed.with_file(|mut file| {
            let status = file.metadata()?;
            if self.had_name && !os::has_name(&status) {
                return Err(io::Error::new(io::ErrorKind::NotFound, "it has been removed"));
            }
            // If the file was cut just before our last write, it has the expected length, but begins with zeros.
            let mut first = [0];
            file.rewind().and_then(|()| file.read(&mut first))?;
            file.seek(SeekFrom::End(0))?;
            Ok(self.length > 0
                && (first == [0] || self.gzip.is_none() && status.len() < self.length))
        })
    }

    /// Empties the file, so that it can be begun again.
    pub(super) fn empty(&mut self) -> io::Result<()> {
        (self.gzip, self.earlier, self.length) = (None, None, 0);
        self.claimed.with_file(|mut file| file.set_len(0).and_then(|()| file.rewind()))
    }

    /// The sink for this kind of file. `offset_ns` is from an extended file's zero to the start of
    /// the recording.
    pub(super) fn encoder(&self, offset_ns: u64) -> Box<dyn Encoder + Send> {
        if self.form.is_none() {
            return Box::<opscope_format::native::NativeEncoder>::default();
        }
        Box::new(ChromeEncoder::extending(self.length, offset_ns))
    }

    fn tail(&self) -> &'static str {
        self.form.map_or("", chrome::tail)
    }

    /// Appends whole events. It may change the contents of `events`.
    pub(super) fn write(&mut self, events: &mut Vec<u8>) -> io::Result<()> {
        if let Some(form) = self.form.filter(|_| self.length == 0) {
            events.splice(..1, chrome::head(form).bytes());
        }
        self.claim_room(events.len())?;
        let added = events.len() as u64;
        if let Some(gzip) = &mut self.gzip {
            gzip.write_all(events)?;
        } else if self.claimed.is_seekable {
            events.extend_from_slice(self.tail().as_bytes());
            self.write_at_end(events).inspect_err(|_| self.roll_back())?;
        } else {
            self.destination().write_all(events)?;
        }
        self.length += added;
        Ok(())
    }

    fn write_at_end(&self, bytes: &[u8]) -> io::Result<()> {
        self.claimed.with_file(|mut file| {
            file.seek(SeekFrom::Start(self.length))?;
            file.write_all(bytes)
        })
    }

    /// Restores the tail after a failed write. The old tail's space is still allocated, so this works on a full
    /// disk.
    fn roll_back(&self) {
        let tail = if self.length == 0 { "" } else { self.tail() };
        let _ = self.claimed.truncate(self.length + tail.len() as u64);
        let _ = self.write_at_end(tail.as_bytes());
    }

    /// Makes all that has been written readable.
    pub(super) fn flush(&mut self) -> io::Result<()> {
        self.gzip.as_mut().map_or(Ok(()), Write::flush)
    }

    pub(super) fn close(self) -> io::Result<()> {
        let tail = self.tail().as_bytes();
        match self.gzip {
            Some(mut gzip) => {
                // The flush leaves a mark just before gzip's trailer, by which a later recording knows that the file
                // is finished without unpacking it.
                gzip.write_all(tail)
                    .and_then(|()| gzip.flush())
                    .and_then(|()| gzip.finish().map(drop))
            }
            None if self.claimed.is_seekable => Ok(()),
            None => self.destination().write_all(tail),
        }
    }
}

/// Writes to the output. While a pipe is full it waits, until the writer thread is told to abandon the output.
struct Destination {
    claimed: Arc<LockedOutput>,
    progress: Arc<Progress>,
}

impl Write for Destination {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let go_on = || if self.progress.is_abandoned() { Err(output::stalled()) } else { Ok(()) };
        self.claimed.write(bytes, go_on).inspect(|_| self.progress.advance())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
