//! An event's arguments, as bytes.
//!
//! ```text
//! tag (1) | key length (1) | key | value (8)      numbers and booleans
//! tag (1) | key length (1) | key | length (8) | text
//! tag (1) | which (1) | value (8)                 a fact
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

/// An argument that the recorder adds, and that readers of traces trust.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Fact {
    Flops,
    Bytes,
    DependencyWait,
    WorkerWait,
    Poll,
    Busy,
    OwnTime,
    SelfTime,
    Unfinished,
}

impl Fact {
    /// In the order of the variants.
    pub(crate) const KEYS: [&str; 9] = [
        "op.flops",
        "op.bytes",
        "dependency_wait_ns",
        "worker_wait_ns",
        "poll",
        "busy_ns",
        "own_ns",
        "self_ns",
        "unfinished",
    ];

    pub(crate) fn entry(self, value: Value<'_>) -> Entry<'_> {
        Entry { key: Self::KEYS[self as usize], value, is_fact: true }
    }
}

pub(crate) struct Entry<'a> {
    pub(crate) key: &'a str,
    pub(crate) value: Value<'a>,
    pub(crate) is_fact: bool,
}

const TEXT: u8 = 6;
/// Added to a tag.
const FACT: u8 = 0x80;

impl Value<'_> {
    /// Its tag and its word. Text follows that word, which is then its length.
    #[inline]
    fn encoded(self) -> (u8, u64) {
        match self {
            Self::Bool(value) => (1, value.into()),
            Self::Signed(value) => (2, value as u64),
            Self::Unsigned(value) => (3, value),
            Self::Float(value) => (4, value.to_bits()),
            Self::Ticks(value) => (5, value),
            Self::Text(_) => (TEXT, 0),
        }
    }
}

#[derive(Default)]
pub(crate) struct Args {
    bytes: Vec<u8>,
    cut: bool,
}

impl Args {
    pub(crate) fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    /// Whether anything was cut short, or left out, at a limit.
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
            Value::Text(text) => self.push_text(key, |out| out.write_str(text)),
            number => _ = self.entry(key, number.encoded()),
        }
    }

    /// No limit applies, so that a trace always has its facts. None is text.
    #[inline]
    pub(super) fn state(&mut self, fact: Fact, number: Value<'static>) {
        let (tag, word) = number.encoded();
        let [a, b, c, d, e, f, g, h] = word.to_le_bytes();
        self.bytes.extend_from_slice(&[tag | FACT, fact as u8, a, b, c, d, e, f, g, h]);
    }

    /// Gives false if there is no room.
    #[inline]
    fn entry(&mut self, whole_key: &str, (tag, word): (u8, u64)) -> bool {
        if self.bytes.len() >= limits::ARGUMENT_BYTES + limits::SPARE_ARGUMENT_BYTES {
            self.cut = true;
            return false;
        }
        let key = &whole_key[..whole_key.floor_char_boundary(limits::KEY_BYTES.into())];
        self.cut |= key.len() < whole_key.len();
        self.bytes.reserve(2 + key.len() + 8);
        self.bytes.extend_from_slice(&[tag, key.len() as u8]);
        self.bytes.extend_from_slice(key.as_bytes());
        self.bytes.extend_from_slice(&word.to_le_bytes());
        true
    }

    pub(crate) fn push_text(
        &mut self,
        key: &str,
        write: impl FnOnce(&mut dyn fmt::Write) -> fmt::Result,
    ) {
        if !self.entry(key, (TEXT, 0)) {
            return;
        }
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
        let is_kept = |key: &str| decode(&newer.bytes).all(|other| other.key != key);
        let kept = decode(&older.bytes).filter(|entry| is_kept(entry.key));
        kept.chain(decode(&newer.bytes)).for_each(|entry| self.push(entry.key, entry.value));
        self.cut |= older.cut || newer.cut;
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

pub(crate) fn decode(mut bytes: &[u8]) -> impl Iterator<Item = Entry<'_>> {
    std::iter::from_fn(move || {
        let (&[tag, second], rest) = bytes.split_first_chunk()?;
        let (is_fact, tag) = (tag & FACT != 0, tag & !FACT);
        let (key, rest) = match is_fact {
            true => (*Fact::KEYS.get(usize::from(second))?, rest),
            false => {
                let (key, rest) = rest.split_at_checked(second.into())?;
                (str::from_utf8(key).ok()?, rest)
            }
        };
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
        Some(Entry { key, value, is_fact })
    })
}
