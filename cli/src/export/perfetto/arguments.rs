//! Events' arguments, as Perfetto's debug annotations.
//!
//! Arguments can be of any size, and are written in a different order than they are read. So they are kept in a
//! temporary file, and a slice holds only their offset in that file.

use std::fs::File;
use std::io::{BufReader, BufWriter, Read, Seek, Write};
use std::num::NonZeroU32;

use anyhow::{Context, Result};
use prost::Message;

use super::messages::{DebugAnnotation, TrackEvent, iid};
use crate::chrome::{Json, Raw, for_each_member, text};
use crate::export::outline::Arguments;
use crate::export::strings::Strings;

/// Records begin at multiples of this, so that an offset fits in 32 bits.
const ALIGNMENT: u64 = 16;
/// A value that is nested deeper is kept as its JSON text. Protobuf readers limit their recursion.
const DEPTH: usize = 32;
const FAILURE: &str = "cannot keep the arguments in a temporary file";

/// A record is a 32-bit length, and a `TrackEvent` of that length with nothing but annotations.
pub struct ArgumentWriter {
    pub keys: Strings,
    file: BufWriter<File>,
    length: u64,
}

impl ArgumentWriter {
    pub fn new() -> Result<Self> {
        let file = BufWriter::new(tempfile::tempfile().context(FAILURE)?);
        Ok(Self { keys: Strings::default(), file, length: 0 })
    }

    pub fn add(&mut self, args: Raw<'_>) -> Result<Arguments> {
        let debug_annotations = self.members(args, 0)?;
        if debug_annotations.is_empty() {
            return Ok(None);
        }
        let event = TrackEvent { debug_annotations, ..TrackEvent::default() };
        let mut record = u32::try_from(event.encoded_len())?.to_le_bytes().to_vec();
        event.encode(&mut record)?;
        record.resize(record.len().next_multiple_of(ALIGNMENT as usize), 0);
        self.file.write_all(&record).context(FAILURE)?;
        let place = u32::try_from(self.length / ALIGNMENT + 1)
            .context("the arguments are over the limit of 64 GiB: export a window")?;
        self.length += record.len() as u64;
        Ok(NonZeroU32::new(place))
    }

    fn members(&mut self, object: Raw<'_>, depth: usize) -> Result<Vec<DebugAnnotation>> {
        let mut members = Vec::new();
        for_each_member(object, |key, value| {
            members.push(self.keys.id(key).and_then(|key| {
                Ok(DebugAnnotation { name_iid: Some(iid(key)), ..self.annotation(value, depth)? })
            }));
        });
        members.into_iter().collect()
    }

    fn annotation(&mut self, value: Json<'_>, depth: usize) -> Result<DebugAnnotation> {
        let (mut annotation, json) = (DebugAnnotation::default(), value.get());
        match json.as_bytes()[0] {
            b'{' if depth < DEPTH => {
                annotation.dict_entries = self.members(Some(value), depth + 1)?
            }
            b'[' if depth < DEPTH => {
                for element in serde_json::from_str::<Vec<Json<'_>>>(json)? {
                    annotation.array_values.push(self.annotation(element, depth + 1)?);
                }
            }
            b't' | b'f' => annotation.bool_value = Some(json == "true"),
            b'"' => annotation.string_value = Some(text(Some(value)).unwrap_or(json.into()).into()),
            b'-' | b'0'..=b'9' => match (json.parse(), json.parse()) {
                (Ok(signed), _) => annotation.int_value = Some(signed),
                (_, Ok(unsigned)) => annotation.uint_value = Some(unsigned),
                _ => annotation.double_value = Some(json.parse()?),
            },
            _ => {}
        }
        // An annotation has no way to be null or empty.
        if annotation.encoded_len() == 0 {
            annotation.string_value = Some(json.to_owned());
        }
        Ok(annotation)
    }

    pub fn into_reader(self) -> Result<ArgumentReader> {
        let mut file = self.file.into_inner().context(FAILURE)?;
        file.rewind().context(FAILURE)?;
        // The buffer is small because the next slice in time is often far away in the file.
        let file = BufReader::with_capacity(1024, file);
        Ok(ArgumentReader { file, position: 0, record: Vec::new() })
    }
}

pub struct ArgumentReader {
    file: BufReader<File>,
    position: u64,
    record: Vec<u8>,
}

impl ArgumentReader {
    pub fn read(&mut self, arguments: Arguments) -> Result<Vec<DebugAnnotation>> {
        let Some(place) = arguments else { return Ok(Vec::new()) };
        let (start, mut length) = (u64::from(place.get() - 1) * ALIGNMENT, [0; 4]);
        self.file.seek_relative(start as i64 - self.position as i64).context(FAILURE)?;
        self.file.read_exact(&mut length).context(FAILURE)?;
        self.record.resize(u32::from_le_bytes(length) as usize, 0);
        self.file.read_exact(&mut self.record).context(FAILURE)?;
        self.position = start + (length.len() + self.record.len()) as u64;
        Ok(TrackEvent::decode(&self.record[..])?.debug_annotations)
    }
}
