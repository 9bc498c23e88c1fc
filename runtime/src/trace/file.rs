//! The trace file. A plain one is strict JSON after every write.

use std::io::{self, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::append::{self, Earlier};
use super::progress::Progress;
use crate::Error;
use crate::output::{self, Claimed};

/// The outer shape of a trace.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum TraceForm {
    /// `[…]`, which Perfetto loads even when it is cut short.
    #[default]
    Array,
    /// `{"traceEvents":[…]}`, which some scripts expect.
    Object,
}

impl TraceForm {
    pub(super) fn head(self) -> &'static str {
        match self {
            Self::Array => "[",
            Self::Object => "{\"traceEvents\":[",
        }
    }

    fn tail(self) -> &'static str {
        match self {
            Self::Array => "\n]\n",
            Self::Object => "\n],\"displayTimeUnit\":\"ms\"}\n",
        }
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Layout {
    pub(crate) form: TraceForm,
    pub(crate) append: bool,
}

impl Layout {
    pub(crate) fn check(self, path: &Path) -> Result<(), Error> {
        if self.append && is_gzip(path) {
            return Err(Error::setting(
                "trace",
                path.display(),
                "a plain file, since gzip cannot be appended to",
            ));
        }
        Ok(())
    }
}

fn is_gzip(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("gz"))
}

pub(crate) struct TraceFile {
    claimed: Arc<Claimed>,
    progress: Arc<Progress>,
    form: TraceForm,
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
        let (claimed, progress) = (Arc::new(claimed), Arc::default());
        Ok(Self { claimed, progress, form, length, earlier, gzip: None })
    }

    /// To be called before the first write.
    pub(super) fn begin(&mut self, progress: &Arc<Progress>) {
        self.progress = Arc::clone(progress);
        self.gzip = is_gzip(&self.claimed.path).then(|| gzip(self.sink()));
    }

    fn sink(&self) -> Sink {
        Sink { claimed: Arc::clone(&self.claimed), progress: Arc::clone(&self.progress) }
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

    pub(super) fn length(&self) -> u64 {
        self.length
    }

    /// Adds whole events, and leaves `events` in any state.
    pub(super) fn write(&mut self, events: &mut Vec<u8>) -> io::Result<()> {
        if self.length == 0 {
            events.splice(..1, self.form.head().bytes());
        }
        let added = events.len() as u64;
        if let Some(gzip) = &mut self.gzip {
            gzip.write_all(events)?;
        } else if self.claimed.is_seekable {
            events.extend_from_slice(self.form.tail().as_bytes());
            self.write_at_end(events).inspect_err(|_| self.roll_back())?;
        } else {
            self.sink().write_all(events)?;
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
        let tail = if self.length == 0 { "" } else { self.form.tail() };
        let _ = self.claimed.file.set_len(self.length + tail.len() as u64);
        let _ = self.write_at_end(tail.as_bytes());
    }

    /// Makes all that has been written readable.
    pub(super) fn flush(&mut self) -> io::Result<()> {
        self.gzip.as_mut().map_or(Ok(()), Write::flush)
    }

    pub(super) fn close(self) -> io::Result<()> {
        let tail = self.form.tail().as_bytes();
        match self.gzip {
            Some(mut gzip) => gzip.write_all(tail).and_then(|()| finish(gzip)),
            None if self.claimed.is_seekable => Ok(()),
            None => self.sink().write_all(tail),
        }
    }
}

/// Waits for a full pipe until the writer is told to give it up.
struct Sink {
    claimed: Arc<Claimed>,
    progress: Arc<Progress>,
}

impl Write for Sink {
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
        type Gzip = flate2::write::GzEncoder<Sink>;

        fn gzip(file: Sink) -> Gzip {
            Gzip::new(file, flate2::Compression::fast())
        }

        fn finish(gzip: Gzip) -> io::Result<()> {
            gzip.finish().map(drop)
        }
    }
    _ => {
        type Gzip = Sink;
        use std::convert::identity as gzip;

        fn finish(mut gzip: Gzip) -> io::Result<()> {
            gzip.flush()
        }
    }
}
