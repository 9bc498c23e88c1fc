//! An event's arguments, as bytes.
//!
//! ```text
//! tag (1) | key length (1) | key | value (8)      numbers and booleans
//! tag (1) | key length (1) | key | length (8) | text
//! ```
//! A zero tag, which is also the padding, ends the list.

use std::fmt;

use crate::limits;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Value<'a> {
    Bool(bool),
    Signed(i64),
    Unsigned(u64),
    Float(f64),
    /// A duration, which the trace shows in nanoseconds.
    Ticks(u64),
    Text(&'a str),
}

const TEXT: u8 = 6;

#[derive(Default)]
pub(crate) struct Args {
    bytes: Vec<u8>,
    cut: bool,
}

impl Args {
    pub(crate) fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    /// Whether text was cut short at the limit.
    pub(crate) fn is_cut(&self) -> bool {
        self.cut
    }

    #[inline]
    pub(crate) fn clear(&mut self) {
        self.bytes.clear();
        self.bytes.shrink_to(1024);
        self.cut = false;
    }

    #[inline]
    pub(crate) fn push(&mut self, key: &str, value: Value<'_>) {
        match value {
            Value::Bool(value) => self.entry(1, key, value.into()),
            Value::Signed(value) => self.entry(2, key, value as u64),
            Value::Unsigned(value) => self.entry(3, key, value),
            Value::Float(value) => self.entry(4, key, value.to_bits()),
            Value::Ticks(value) => self.entry(5, key, value),
            Value::Text(text) => self.push_text(key, |out| out.write_str(text)),
        }
    }

    #[inline]
    fn entry(&mut self, tag: u8, key: &str, word: u64) {
        let key = &key[..key.floor_char_boundary(u8::MAX.into())];
        self.bytes.reserve(2 + key.len() + 8);
        self.bytes.extend_from_slice(&[tag, key.len() as u8]);
        self.bytes.extend_from_slice(key.as_bytes());
        self.bytes.extend_from_slice(&word.to_le_bytes());
    }

    pub(crate) fn push_text(
        &mut self,
        key: &str,
        write: impl FnOnce(&mut dyn fmt::Write) -> fmt::Result,
    ) {
        self.entry(TEXT, key, 0);
        let start = self.bytes.len();
        let mut text = Limited { bytes: &mut self.bytes, cut: false };
        // A formatter that fails leaves what it wrote.
        let _ = write(&mut text);
        if text.cut {
            self.cut = true;
            self.bytes.extend_from_slice("…".as_bytes());
        }
        let length = (self.bytes.len() - start) as u64;
        self.bytes[start - 8..start].copy_from_slice(&length.to_le_bytes());
    }
}

#[cfg(feature = "tracing")]
impl Args {
    #[inline]
    pub(crate) fn append(&mut self, more: &Self) {
        self.bytes.extend_from_slice(&more.bytes);
        self.cut |= more.cut;
    }

    /// Adds `newer`, in place of the arguments that have its keys.
    pub(crate) fn update(&mut self, newer: &Self) {
        let older = std::mem::take(self);
        let is_kept = |key: &str| decode(&newer.bytes).all(|(other, _)| other != key);
        let kept = decode(&older.bytes).filter(|(key, _)| is_kept(key));
        kept.chain(decode(&newer.bytes)).for_each(|(key, value)| self.push(key, value));
        self.cut |= newer.cut;
    }
}

struct Limited<'a> {
    bytes: &'a mut Vec<u8>,
    cut: bool,
}

impl fmt::Write for Limited<'_> {
    /// Never fails: a formatter might unwrap the error.
    fn write_str(&mut self, text: &str) -> fmt::Result {
        let room =
            if self.cut { 0 } else { limits::ARGUMENT_BYTES.saturating_sub(self.bytes.len()) };
        self.cut |= text.len() > room;
        self.bytes.extend_from_slice(&text.as_bytes()[..text.floor_char_boundary(room)]);
        Ok(())
    }
}

pub(crate) fn decode(mut bytes: &[u8]) -> impl Iterator<Item = (&str, Value<'_>)> {
    std::iter::from_fn(move || {
        let (&[tag, key_length], rest) = bytes.split_first_chunk()?;
        let (key, rest) = rest.split_at_checked(key_length.into())?;
        let (&word, rest) = rest.split_first_chunk()?;
        let word = u64::from_le_bytes(word);
        let (text, rest) = rest.split_at_checked(if tag == TEXT { word as usize } else { 0 })?;
        bytes = rest;
        let value = match tag {
            1 => Value::Bool(word != 0),
            2 => Value::Signed(word as i64),
            3 => Value::Unsigned(word),
            4 => Value::Float(f64::from_bits(word)),
            5 => Value::Ticks(word),
            TEXT => Value::Text(str::from_utf8(text).ok()?),
            _ => return None,
        };
        Some((str::from_utf8(key).ok()?, value))
    })
}
