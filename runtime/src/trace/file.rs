//! The trace file. A plain one is whole after every write: strict JSON, or a run of whole blocks.

use std::io::{self, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use opscope_format::chrome::append::{self, Earlier};
use opscope_format::chrome::{self, ChromeEncoder, TraceForm};
use opscope_format::record::Encoder;

use super::progress::Progress;
use crate::Error;
use crate::output::{self, Claimed};

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Layout {
    pub(crate) form: TraceForm,
    pub(crate) append: bool,
}

impl Layout {
    pub(crate) fn check(self, path: &Path) -> Result<(), Error> {
        let expected = if self.append && is_gzip(path) {
            "a plain file, since gzip cannot be appended to"
        } else if self.append && is_native(path) {
            "a JSON file, since a .opscope file cannot be appended to"
        } else if is_gzip(path) && is_native(&path.with_extension("")) {
            "a name without `.gz`, since a .opscope file is compressed already"
        } else {
            return Ok(());
        };
        Err(Error::setting("trace", path.display(), expected))
    }
}

fn has_extension(path: &Path, wanted: &str) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    name.rsplit_once('.').is_some_and(|(_, extension)| extension.eq_ignore_ascii_case(wanted))
}

fn is_gzip(path: &Path) -> bool {
    has_extension(path, "gz")
}

fn is_native(path: &Path) -> bool {
    has_extension(path, "opscope")
}

pub(crate) struct TraceFile {
    claimed: Arc<Claimed>,
    progress: Arc<Progress>,
    /// None for a native trace, which has nothing round its blocks.
    form: Option<TraceForm>,
    /// Bytes before the tail.
    length: u64,
    pub(super) earlier: Option<Earlier>,
    gzip: Option<Gzip>,
}

impl TraceFile {
    /// Empties the file, or in append mode finds its last whole event.
    pub(crate) fn new(claimed: Claimed, layout: Layout) -> Result<Self, Error> {
        let extends = layout.append && claimed.is_seekable;
        let earlier = if extends {
            append::find_end(&claimed.file).map_err(|cause| claimed.error(cause))?
        } else {
            None
        };
        let (form, length) =
            earlier.map_or((layout.form, 0), |earlier| (earlier.form, earlier.length));
        claimed.truncate(length)?;
        let form = (!is_native(&claimed.path)).then_some(form);
        let (claimed, progress) = (Arc::new(claimed), Arc::default());
        Ok(Self { claimed, progress, form, length, earlier, gzip: None })
    }

    /// To be called before the first write.
    pub(super) fn begin(&mut self, progress: &Arc<Progress>) {
        self.progress = Arc::clone(progress);
        self.gzip = is_gzip(&self.claimed.path).then(|| gzip(self.destination()));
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

    /// The sink for this kind of file. `offset_ns` is from an extended file's zero to the start of
    /// the recording.
    pub(super) fn encoder(&self, offset_ns: u64) -> Box<dyn Encoder + Send> {
        #[cfg(feature = "enable")]
        if self.form.is_none() {
            return Box::<opscope_format::native::NativeEncoder>::default();
        }
        Box::new(ChromeEncoder::extending(self.length, offset_ns))
    }

    fn tail(&self) -> &'static str {
        self.form.map_or("", chrome::tail)
    }

    /// Adds whole events, and leaves `events` in any state.
    pub(super) fn write(&mut self, events: &mut Vec<u8>) -> io::Result<()> {
        if let Some(form) = self.form.filter(|_| self.length == 0) {
            events.splice(..1, chrome::head(form).bytes());
        }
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
        let mut file = &self.claimed.file;
        file.seek(SeekFrom::Start(self.length))?;
        file.write_all(bytes)
    }

    /// After a failed write. The old tail's place is still allocated, so a full disk takes it.
    fn roll_back(&self) {
        let tail = if self.length == 0 { "" } else { self.tail() };
        let _ = self.claimed.file.set_len(self.length + tail.len() as u64);
        let _ = self.write_at_end(tail.as_bytes());
    }

    /// Makes all that has been written readable.
    pub(super) fn flush(&mut self) -> io::Result<()> {
        self.gzip.as_mut().map_or(Ok(()), Write::flush)
    }

    pub(super) fn close(self) -> io::Result<()> {
        let tail = self.tail().as_bytes();
        match self.gzip {
            Some(mut gzip) => gzip.write_all(tail).and_then(|()| finish(gzip)),
            None if self.claimed.is_seekable => Ok(()),
            None => self.destination().write_all(tail),
        }
    }
}

/// Waits for a full pipe until the writer is told to give it up.
struct Destination {
    claimed: Arc<Claimed>,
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

// A compiled-out build writes no trace, and so does not build the compressor.
cfg_select! {
    feature = "enable" => {
        type Gzip = flate2::write::GzEncoder<Destination>;

        fn gzip(file: Destination) -> Gzip {
            Gzip::new(file, flate2::Compression::fast())
        }

        fn finish(gzip: Gzip) -> io::Result<()> {
            gzip.finish().map(drop)
        }
    }
    _ => {
        type Gzip = Destination;
        use std::convert::identity as gzip;

        fn finish(mut gzip: Gzip) -> io::Result<()> {
            gzip.flush()
        }
    }
}
