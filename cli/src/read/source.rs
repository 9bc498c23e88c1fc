//! Where bytes come from.

use std::cell::{Cell, OnceCell};
use std::fs::File;
use std::io::{self, Cursor, IsTerminal, Read};
use std::path::{Path, PathBuf};
use std::rc::Rc;

use anyhow::{Context, Result, bail};
use encoding_rs_io::DecodeReaderBytesBuilder;
use flate2::read::MultiGzDecoder;
use indicatif::ProgressBar;
use opscope_format::native::MAGIC;
use opscope_format::text::printable;
use tempfile::{NamedTempFile, TempPath};

/// Smaller files are read before a bar could be seen.
const PROGRESS_BYTES: u64 = 8 << 20;

/// How much of a file is looked at to tell what it is.
const HEAD_BYTES: u64 = 64;

type Open = dyn Fn() -> io::Result<Box<dyn Read>>;

/// A file, standard input, or bytes that the command has made.
pub struct Source {
    /// What messages call it.
    pub name: String,
    /// Whether it holds the samples that the command has just taken of the processes in the sources after it.
    pub is_of_samples: bool,
    path: Option<PathBuf>,
    copy: OnceCell<TempPath>,
    made: Option<Box<Open>>,
    /// A pipe that is open already, with the bytes that were taken from it put back in front.
    opened: Cell<Option<Box<dyn Read>>>,
}

impl Source {
    /// `-` is standard input.
    pub fn new(path: &Path) -> Self {
        let path = (path != Path::new("-")).then(|| path.to_owned());
        let name = path.as_ref().map_or("standard input".into(), |path| path.display().to_string());
        Self {
            name,
            is_of_samples: false,
            path,
            copy: OnceCell::new(),
            made: None,
            opened: Cell::default(),
        }
    }

    /// A source whose bytes the command has made. `open` must give the same bytes each time.
    pub fn made(name: String, open: impl Fn() -> io::Result<Box<dyn Read>> + 'static) -> Self {
        Self {
            name,
            is_of_samples: false,
            path: None,
            copy: OnceCell::new(),
            made: Some(Box::new(open)),
            opened: Cell::default(),
        }
    }

    #[cfg_attr(not(target_os = "linux"), allow(dead_code))]
    pub fn of_samples(self) -> Self {
        Self { is_of_samples: true, ..self }
    }

    pub fn is_rereadable(&self) -> bool {
        self.copy.get().is_some()
            || self.made.is_some()
            || self.path.as_ref().is_some_and(|path| path.is_file())
    }

    /// Whether it is a file that can be read twice, and begins as a native trace does.
    pub fn is_native_file(&self) -> bool {
        let first_bytes = self.is_rereadable().then(|| self.open().and_then(decoded));
        matches!(first_bytes, Some(Ok(Decoded::Native(_))))
    }

    /// Copies a pipe to a temporary file, so that it can be opened again.
    pub fn make_rereadable(&self) -> Result<()> {
        if !self.is_rereadable() {
            let mut copy = NamedTempFile::new().context("cannot make a temporary file")?;
            let copied = self.open().and_then(|mut bytes| Ok(io::copy(&mut bytes, &mut copy)?));
            copied.with_context(|| self.name.clone())?;
            self.copy.get_or_init(|| copy.into_temp_path());
        }
        Ok(())
    }

    /// Keeps a pipe's bytes in memory, so that it can be opened again. A pipe of `most_bytes` or
    /// more can still be opened once.
    pub fn rereadable_if_under(self, most_bytes: u64) -> Result<Self> {
        if self.is_rereadable() {
            return Ok(self);
        }
        let (mut pipe, mut head) = (self.open().with_context(|| self.name.clone())?, Vec::new());
        pipe.by_ref().take(most_bytes).read_to_end(&mut head).with_context(|| self.name.clone())?;
        if (head.len() as u64) < most_bytes {
            let all = Rc::<[u8]>::from(head);
            return Ok(Self::made(self.name, move || Ok(Box::new(Cursor::new(Rc::clone(&all))))));
        }
        self.opened.set(Some(Box::new(Cursor::new(head).chain(pipe))));
        Ok(self)
    }

    /// The bytes as stored, with a progress bar where standard error is a terminal.
    pub fn open(&self) -> Result<Box<dyn Read>> {
        if let Some(pipe) = self.opened.take() {
            return Ok(pipe);
        }
        if let Some(open) = &self.made {
            return Ok(open()?);
        }
        let Some(path) = self.copy.get().map(|copy| &**copy).or(self.path.as_deref()) else {
            if io::stdin().is_terminal() {
                bail!("it is a terminal: pipe a file in, or name one");
            }
            return Ok(Box::new(self.progress(None).wrap_read(io::stdin())));
        };
        let file = File::open(path)?;
        let metadata = file.metadata()?;
        Ok(Box::new(self.progress(metadata.is_file().then_some(metadata.len())).wrap_read(file)))
    }

    fn progress(&self, length: Option<u64>) -> ProgressBar {
        let template = match length {
            Some(..PROGRESS_BYTES) => return ProgressBar::hidden(),
            Some(_) => "{msg} {wide_bar} {bytes}/{total_bytes} {eta}",
            None => "{msg} {bytes} {bytes_per_sec}",
        };
        crate::progress::show(length, template, printable(&self.name))
    }
}

type Peeked<R> = io::Chain<Cursor<Vec<u8>>, R>;

fn peek<R: Read>(mut bytes: R) -> io::Result<Peeked<R>> {
    let mut head = Vec::new();
    match bytes.by_ref().take(HEAD_BYTES).read_to_end(&mut head) {
        Err(error) if error.kind() != io::ErrorKind::UnexpectedEof => Err(error),
        _ => Ok(Cursor::new(head).chain(bytes)),
    }
}

/// A file's bytes, after any decompression.
pub enum Decoded<'a> {
    Native(Box<dyn Read + 'a>),
    Text(Text<'a>),
}

/// Text with no byte-order mark.
pub struct Text<'a> {
    /// They should be UTF-8, but have not been checked.
    pub bytes: Box<dyn Read + 'a>,
    /// Whether they were converted. What could not be converted has become U+FFFD.
    pub was_utf16: bool,
}

pub fn decoded<'a>(bytes: impl Read + 'a) -> Result<Decoded<'a>> {
    let bytes = peek(bytes)?;
    let is_gzip = bytes.get_ref().0.get_ref().starts_with(&[0x1f, 0x8b]);
    let plain: Box<dyn Read + 'a> =
        if is_gzip { Box::new(MultiGzDecoder::new(bytes)) } else { Box::new(bytes) };
    let plain = peek(plain).context("the gzip data is damaged")?;
    let head = plain.get_ref().0.get_ref();
    // A prefix of the magic bytes is enough, so that a native file that is cut short within them is still recognised.
    if !head.is_empty() && head.iter().zip(MAGIC).all(|(&byte, wanted)| byte == wanted) {
        return Ok(Decoded::Native(Box::new(plain)));
    }
    if let Some(refusal) = other_format(head) {
        bail!(refusal);
    }
    let was_utf16 = matches!(head[..], [0xff, 0xfe, ..] | [0xfe, 0xff, ..]);
    let text = DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(plain);
    Ok(Decoded::Text(Text { bytes: Box::new(text), was_utf16 }))
}

/// What a file that the command cannot read is, and what to give in its place.
fn other_format(head: &[u8]) -> Option<&'static str> {
    let begins = |marks: &[&[u8]]| marks.iter().any(|mark| head.starts_with(mark));
    let holds = |text: &str| memchr::memmem::find(head, text.as_bytes()).is_some();
    // Both protobufs begin with their field 1, whose tag is also a line feed.
    let is_protobuf = begins(&[b"\n"])
        && (str::from_utf8(head).is_err_and(|error| error.error_len().is_some())
            || head.iter().any(|byte| byte.is_ascii_control() && !byte.is_ascii_whitespace()));
    Some(if begins(&[b"\x28\xb5\x2f\xfd", b"\xfd7zX", b"PK\x03\x04", b"BZh"]) {
        "it is compressed, but not with gzip: unpack it first"
    } else if is_protobuf && ["/host:", "/device:", "Task Environment"].into_iter().any(holds) {
        "it is an XPlane, from JAX or TensorFlow: give the `.trace.json.gz` that JAX writes beside it, or export a trace as JSON from XProf"
    } else if is_protobuf {
        "it is a protobuf, such as Perfetto's: give the trace that it was exported from, or convert it with Perfetto's `traceconv json`"
    } else if begins(&[b"NVIDIA Tegra Profiler Report", b"SQLite format 3\0"]) {
        "it is a report or an SQLite database, as Nsight Systems writes them: give a Chrome trace, such as one from `torch.profiler`, or record the program with opscope"
    } else if begins(&[b"PAR1"]) {
        "it is a Parquet table, for SQL engines: give the trace that it was exported from"
    } else {
        return None;
    })
}
