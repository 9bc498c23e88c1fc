//! Where bytes come from.

use std::cell::Cell;
use std::fs::File;
use std::io::{self, Cursor, IsTerminal, Read};
use std::path::{Path, PathBuf};
use std::rc::Rc;

use anyhow::{Context, Result, bail};
use flate2::read::MultiGzDecoder;
use indicatif::ProgressBar;
use opscope_format::native::MAGIC;
use opscope_format::text::printable;
use tempfile::NamedTempFile;

use super::utf16::Utf16;

/// Smaller files are read before a bar could be seen.
const PROGRESS_BYTES: u64 = 8 << 20;

type Open = dyn Fn() -> io::Result<Box<dyn Read>>;

/// A file, standard input, or bytes that the command has made.
pub struct Source {
    /// What messages call it.
    pub name: String,
    path: Option<PathBuf>,
    copy: Option<NamedTempFile>,
    made: Option<Box<Open>>,
    /// A pipe that is open already, with the bytes that were taken from it put back in front.
    opened: Cell<Option<Box<dyn Read>>>,
}

impl Source {
    /// `-` is standard input.
    pub fn new(path: &Path) -> Self {
        let path = (path != Path::new("-")).then(|| path.to_owned());
        let name = path.as_ref().map_or("standard input".into(), |path| path.display().to_string());
        Self { name, path, copy: None, made: None, opened: Cell::default() }
    }

    /// A source whose bytes the command has made. `open` must give the same bytes each time.
    pub fn made(name: String, open: impl Fn() -> io::Result<Box<dyn Read>> + 'static) -> Self {
        Self { name, path: None, copy: None, made: Some(Box::new(open)), opened: Cell::default() }
    }

    pub fn is_rereadable(&self) -> bool {
        self.copy.is_some()
            || self.made.is_some()
            || self.path.as_ref().is_some_and(|path| path.is_file())
    }

    /// Whether it is a file that can be read twice, and begins as a native trace does.
    pub fn is_native_file(&self) -> bool {
        let first_bytes = self.is_rereadable().then(|| self.open().and_then(decoded));
        matches!(first_bytes, Some(Ok(Decoded::Native(_))))
    }

    /// Copies a pipe to a temporary file, so that it can be opened again.
    pub fn rereadable(mut self) -> Result<Self> {
        if !self.is_rereadable() {
            let mut copy = NamedTempFile::new().context("cannot make a temporary file")?;
            let copied = self.open().and_then(|mut bytes| Ok(io::copy(&mut bytes, &mut copy)?));
            copied.with_context(|| self.name.clone())?;
            self.copy = Some(copy);
        }
        Ok(self)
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
        let Some(path) = self.copy.as_ref().map(NamedTempFile::path).or(self.path.as_deref())
        else {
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
    match bytes.by_ref().take(MAGIC.len() as u64).read_to_end(&mut head) {
        Err(error) if error.kind() != io::ErrorKind::UnexpectedEof => Err(error),
        _ => Ok(Cursor::new(head).chain(bytes)),
    }
}

/// A file's bytes, after any decompression.
pub enum Decoded<'a> {
    Native(Box<dyn Read + 'a>),
    /// Text, converted to UTF-8 with no byte-order mark, whichever encoding the file had.
    Text(Box<dyn Read + 'a>),
}

pub fn decoded<'a>(bytes: impl Read + 'a) -> Result<Decoded<'a>> {
    let bytes = peek(bytes)?;
    let is_gzip = bytes.get_ref().0.get_ref().starts_with(&[0x1f, 0x8b]);
    let plain: Box<dyn Read + 'a> =
        if is_gzip { Box::new(MultiGzDecoder::new(bytes)) } else { Box::new(bytes) };
    let mut plain = peek(plain).context("the gzip data is damaged")?;
    let head = plain.get_mut().0;
    let (mark, unit): (_, Option<fn(_) -> _>) = match head.get_ref()[..] {
        // A prefix of the magic bytes is enough, so that a native file that is cut short within them is still
        // recognised.
        ref first @ [_, ..] if MAGIC.starts_with(first) => {
            return Ok(Decoded::Native(Box::new(plain)));
        }
        [0xef, 0xbb, 0xbf, ..] => (3, None),
        [0xff, 0xfe, ..] => (2, Some(u16::from_le_bytes)),
        [0xfe, 0xff, ..] => (2, Some(u16::from_be_bytes)),
        [0x28, 0xb5, 0x2f, 0xfd, ..]
        | [0xfd, b'7', b'z', b'X', ..]
        | [b'P', b'K', 3, 4, ..]
        | [b'B', b'Z', b'h', _, ..] => {
            bail!("it is compressed, but not with gzip: unpack it first")
        }
        _ => (0, None),
    };
    head.set_position(mark);
    Ok(Decoded::Text(match unit {
        Some(unit) => Box::new(Utf16::new(plain, unit)),
        None => Box::new(plain),
    }))
}
