//! Spans' arguments, as a Chrome trace spells them.
//!
//! They can be of any size, and are needed in a different order than they are read. So all but the first few megabytes
//! wait in a temporary file.

use std::io::{BufReader, BufWriter, Read, Seek, Write};

use anyhow::{Context, Result};
use opscope_format::record::{Args, Value};
use tempfile::SpooledTempFile;

use super::json::write_portable;

const BYTES_IN_MEMORY: usize = 8 << 20;
/// Entries begin at multiples of this, so that an offset fits in 32 bits.
const ALIGNMENT: u64 = 16;
/// An entry begins with a 32-bit number: its length, doubled, plus one if it is JSON.
const HEAD_BYTES: usize = 4;
const FAILURE: &str = "cannot keep the arguments in a temporary file";

/// The arguments of one event, in the form that its file had.
#[derive(Clone, Copy)]
pub enum Arguments<'a> {
    Json(&'a str),
    Packed(Args<'a>),
}

impl Arguments<'_> {
    /// Appends them as strict JSON.
    pub fn write_json(self, out: &mut Vec<u8>) -> Result<()> {
        let args = match self {
            Self::Json(text) => return Ok(write_portable(out, text)?),
            Self::Packed(args) => args,
        };
        for (index, (key, value)) in args.into_iter().enumerate() {
            out.push(if index == 0 { b'{' } else { b',' });
            serde_json::to_writer(&mut *out, key)?;
            out.push(b':');
            match value {
                Value::Text(text) => serde_json::to_writer(&mut *out, text)?,
                Value::Float(float) if float.is_finite() => {
                    serde_json::to_writer(&mut *out, &float)?
                }
                Value::Float(float) => write!(out, "\"{float}\"")?,
                other => write!(out, "{other}")?,
            }
        }
        out.push(b'}');
        Ok(())
    }
}

pub struct ArgumentWriter {
    file: BufWriter<SpooledTempFile>,
    length: u64,
    /// By the number of an event: one more than its entry's offset in units of [`ALIGNMENT`], or zero if it has none.
    places: Vec<u32>,
}

impl Default for ArgumentWriter {
    fn default() -> Self {
        let file = BufWriter::with_capacity(64 << 10, SpooledTempFile::new(BYTES_IN_MEMORY));
        Self { file, length: 0, places: Vec::new() }
    }
}

impl ArgumentWriter {
    pub fn save(&mut self, event: u32, arguments: Arguments<'_>) -> Result<()> {
        let (bytes, is_json) = match arguments {
            Arguments::Json(text) => (text.as_bytes(), true),
            Arguments::Packed(args) if args.is_empty() => return Ok(()),
            Arguments::Packed(args) => (args.0, false),
        };
        let place = u32::try_from(self.length / ALIGNMENT + 1);
        self.places.resize(self.places.len().max(event as usize + 1), 0);
        self.places[event as usize] =
            place.context("the arguments are over the limit of 64 GiB")?;
        let head = u32::try_from(2 * bytes.len() + usize::from(is_json))?.to_le_bytes();
        let end = self.length + (HEAD_BYTES + bytes.len()) as u64;
        self.length = end.next_multiple_of(ALIGNMENT);
        let padding = &[0; ALIGNMENT as usize][..(self.length - end) as usize];
        for part in [&head[..], bytes, padding] {
            self.file.write_all(part).context(FAILURE)?;
        }
        Ok(())
    }

    pub fn into_reader(self) -> Result<ArgumentReader> {
        let mut file = self.file.into_inner().map_err(|it| it.into_error()).context(FAILURE)?;
        file.rewind().context(FAILURE)?;
        // The buffer is small, because the next span in time is often far away in the file.
        let file = BufReader::with_capacity(2048, file);
        Ok(ArgumentReader { file, places: self.places, position: 0, entry: Vec::new() })
    }
}

pub struct ArgumentReader {
    file: BufReader<SpooledTempFile>,
    places: Vec<u32>,
    position: u64,
    entry: Vec<u8>,
}

impl ArgumentReader {
    #[inline]
    pub fn get(&mut self, event: u32) -> Result<Option<Arguments<'_>>> {
        let Some(&place @ 1..) = self.places.get(event as usize) else { return Ok(None) };
        let start = u64::from(place - 1) * ALIGNMENT;
        let mut head = [0; HEAD_BYTES];
        self.file.seek_relative(start as i64 - self.position as i64).context(FAILURE)?;
        self.file.read_exact(&mut head).context(FAILURE)?;
        let head = u32::from_le_bytes(head) as usize;
        self.entry.resize(head / 2, 0);
        self.file.read_exact(&mut self.entry).context(FAILURE)?;
        self.position = start + (HEAD_BYTES + self.entry.len()) as u64;
        Ok(Some(if head % 2 == 1 {
            Arguments::Json(str::from_utf8(&self.entry)?)
        } else {
            Arguments::Packed(Args(&self.entry))
        }))
    }
}
