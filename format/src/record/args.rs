//! The arguments of a span or a marker, packed as bytes.
//!
//! ```text
//! type (1) | key length (1) | key | value (8)            numbers and booleans
//! type (1) | key length (1) | key | length (8) | text
//! ```
//! A zero in place of a type ends the list, so the bytes may be padded with zeros.

use std::fmt;

use crate::Value;

const SIGNED: u8 = 2;
const TEXT: u8 = 5;

/// The type and the word that stand for a value, unless it is text. A type is from 1 to 4.
#[inline(always)]
pub fn number_as_word(value: Value<'_>) -> Option<(u8, u64)> {
    match value {
        Value::Bool(value) => Some((1, value.into())),
        Value::Signed(value) => Some((SIGNED, value as u64)),
        Value::Unsigned(value) => Some((3, value)),
        Value::Float(value) => Some((4, value.to_bits())),
        Value::Text(_) => None,
    }
}

/// Packed arguments. Iterating gives each key and value, and stops at anything malformed.
#[derive(Clone, Copy, Debug, Default)]
pub struct Args<'a>(pub &'a [u8]);

impl Args<'_> {
    /// Whether there are none.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.0.first().is_none_or(|&kind| kind == 0)
    }

    /// Builds valid packed arguments from `first`, a prefix of packed arguments that were `length` bytes long. A text
    /// that is cut off gets an ellipsis, and so does the list if more arguments followed.
    pub fn shortened(first: &[u8], length: usize) -> Box<[u8]> {
        if first.len() >= length {
            return first.into();
        }
        let (mut kept, mut whole) = (ArgsWriter::default(), Args(first).into_iter());
        whole.by_ref().for_each(|(key, value)| kept.push(key, value));
        let cut_text = || {
            let (&[TEXT, key_length], rest) = whole.0.split_first_chunk()? else { return None };
            let (key, rest) = rest.split_at_checked(key_length.into())?;
            let (&text_length, text) = rest.split_first_chunk()?;
            let end =
                u64::from_le_bytes(text_length).saturating_add((first.len() - text.len()) as u64);
            let text = text.utf8_chunks().next().map_or("", |chunk| chunk.valid());
            Some((str::from_utf8(key).ok()?, text, end >= length as u64))
        };
        let is_last = cut_text().is_some_and(|(key, text, is_last)| {
            kept.push_text(key, |out| write!(out, "{text}…"));
            is_last
        });
        if !is_last {
            kept.push("…", Value::Text("…"));
        }
        kept.bytes.into()
    }
}

/// One packed argument.
pub(crate) struct Entry<'a> {
    /// Its type, the length of its key, and the key.
    pub(crate) head: &'a [u8],
    /// Its value, or the length of its text.
    pub(crate) word: u64,
    pub(crate) text: &'a [u8],
}

impl<'a> Entry<'a> {
    /// Removes the first argument from `bytes`, and returns it.
    #[inline(always)]
    pub(crate) fn take(bytes: &mut &'a [u8]) -> Option<Self> {
        let &[1..=TEXT, key_length] = bytes.first_chunk()? else { return None };
        let (head, rest) = bytes.split_at_checked(2 + usize::from(key_length))?;
        let (&word, mut rest) = rest.split_first_chunk()?;
        let mut entry = Self { head, word: u64::from_le_bytes(word), text: &[] };
        if entry.is_text() {
            (entry.text, rest) = rest.split_at_checked(entry.word.try_into().ok()?)?;
        }
        *bytes = rest;
        Some(entry)
    }

    #[inline(always)]
    pub(crate) fn is_signed(&self) -> bool {
        self.head[0] == SIGNED
    }

    #[inline(always)]
    pub(crate) fn is_text(&self) -> bool {
        self.head[0] == TEXT
    }
}

impl PartialEq for Args<'_> {
    fn eq(&self, other: &Self) -> bool {
        self.into_iter().eq(*other)
    }
}

impl<'a> IntoIterator for Args<'a> {
    type Item = (&'a str, Value<'a>);
    type IntoIter = Unpacking<'a>;

    fn into_iter(self) -> Unpacking<'a> {
        Unpacking(self.0)
    }
}

/// The arguments that have yet to be read.
pub struct Unpacking<'a>(&'a [u8]);

impl<'a> Iterator for Unpacking<'a> {
    type Item = (&'a str, Value<'a>);

    fn next(&mut self) -> Option<Self::Item> {
        let mut rest = self.0;
        let entry @ Entry { head, word, text } = Entry::take(&mut rest)?;
        let value = match head[0] {
            _ if entry.is_signed() => Value::Signed(word as i64),
            1 => Value::Bool(word != 0),
            3 => Value::Unsigned(word),
            4 => Value::Float(f64::from_bits(word)),
            _ => Value::Text(str::from_utf8(text).ok()?),
        };
        let key = str::from_utf8(&head[2..]).ok()?;
        self.0 = rest;
        Some((key, value))
    }
}

/// Packs arguments, within limits that keep one event from filling a buffer.
#[derive(Debug, Default)]
pub struct ArgsWriter {
    bytes: Vec<u8>,
    is_cut: bool,
}

impl ArgsWriter {
    /// Text is cut where the arguments reach this size.
    pub const MOST_BYTES: usize = 256 << 10;
    /// Keys are cut to this length.
    pub const KEY_BYTES: usize = u8::MAX as usize;
    /// Room past [`Self::MOST_BYTES`] for keys and numbers, so that one long text does not cost
    /// the other arguments.
    const SPARE_BYTES: usize = 4 << 10;

    /// What has been packed.
    #[inline]
    pub fn args(&self) -> Args<'_> {
        Args(&self.bytes)
    }

    /// Whether anything was cut short, or left out, at a limit.
    #[inline]
    pub fn is_cut(&self) -> bool {
        self.is_cut
    }

    /// Starts again, and gives back the memory of a long text.
    #[inline]
    pub fn clear(&mut self) {
        self.bytes.clear();
        if self.bytes.capacity() > 1024 {
            crate::backports::cold_path();
            self.bytes = Vec::new();
        }
        self.is_cut = false;
    }

    /// Adds an argument.
    #[inline(always)]
    pub fn push(&mut self, key: &str, value: Value<'_>) {
        if let Value::Text(text) = value {
            self.push_text(key, |out| out.write_str(text));
        } else if let Some((kind, word)) = number_as_word(value) {
            self.entry(key, kind, word);
        }
    }

    /// Adds an argument that is from [`number_as_word`].
    pub fn push_word(&mut self, key: &str, (kind, word): (u8, u64)) {
        self.entry(key, kind, word);
    }

    /// Adds the arguments of a [form](super::form), as far as its text is sound.
    pub fn push_values(&mut self, form_text: &str, values: impl Iterator<Item = u64>) {
        let heads =
            super::form::heads(form_text.as_bytes()).take_while(|it| (1..TEXT).contains(&it[0]));
        for (head, value) in heads.zip(values) {
            self.bytes.extend_from_slice(head);
            self.bytes.extend_from_slice(&value.to_le_bytes());
        }
    }

    /// Appends an argument's type, key and value. Returns false if there is no room.
    #[inline(always)]
    fn entry(&mut self, key: &str, kind: u8, word: u64) -> bool {
        const SHORT_KEY: usize = 22;
        // A site's key is a constant, so once inlined this compiles to one check for room and a few stores.
        let (length, used) = (2 + key.len() + 8, self.bytes.len());
        if key.len() > SHORT_KEY
            || self.bytes.capacity() - used < length
            || used >= Self::MOST_BYTES
        {
            return self.any_entry(key, kind, word);
        }
        let mut entry = [0; 2 + SHORT_KEY + 8];
        entry[..2].copy_from_slice(&[kind, key.len() as u8]);
        entry[2..length - 8].copy_from_slice(key.as_bytes());
        entry[length - 8..length].copy_from_slice(&word.to_le_bytes());
        self.bytes.extend_from_slice(&entry[..length]);
        true
    }

    #[cold]
    fn any_entry(&mut self, whole_key: &str, kind: u8, word: u64) -> bool {
        if self.bytes.len() >= Self::MOST_BYTES + Self::SPARE_BYTES {
            self.is_cut = true;
            return false;
        }
        let key = crate::backports::start_of(whole_key, Self::KEY_BYTES);
        self.is_cut |= key.len() < whole_key.len();
        self.bytes.reserve(2 + key.len() + 8);
        self.bytes.extend_from_slice(&[kind, key.len() as u8]);
        self.bytes.extend_from_slice(key.as_bytes());
        self.bytes.extend_from_slice(&word.to_le_bytes());
        true
    }

    /// Adds an argument whose text `write` produces.
    pub fn push_text(&mut self, key: &str, write: impl FnOnce(&mut dyn fmt::Write) -> fmt::Result) {
        if !self.entry(key, TEXT, 0) {
            return;
        }
        let start = self.bytes.len();
        let mut text = LimitedText { bytes: &mut self.bytes, is_cut: false };
        // A formatter that fails leaves what it wrote.
        let _ = write(&mut text);
        if text.is_cut {
            self.is_cut = true;
            self.bytes.extend_from_slice("…".as_bytes());
        }
        let length = (self.bytes.len() - start) as u64;
        self.bytes[start - 8..start].copy_from_slice(&length.to_le_bytes());
    }

    /// Adds all of `more`.
    #[inline]
    pub fn append(&mut self, more: &Self) {
        self.bytes.extend_from_slice(&more.bytes);
        self.is_cut |= more.is_cut;
    }

    /// Adds the arguments of `newer`, replacing any that have the same keys.
    pub fn update(&mut self, newer: &Self) {
        let older = std::mem::take(self);
        let is_kept = |key: &str| newer.args().into_iter().all(|(other, _)| other != key);
        let kept = older.args().into_iter().filter(|(key, _)| is_kept(key));
        kept.chain(newer.args()).for_each(|(key, value)| self.push(key, value));
        self.is_cut |= older.is_cut || newer.is_cut;
    }
}

struct LimitedText<'a> {
    bytes: &'a mut Vec<u8>,
    is_cut: bool,
}

impl fmt::Write for LimitedText<'_> {
    /// Never fails, even at the limit, because a program's formatter might unwrap the error.
    fn write_str(&mut self, text: &str) -> fmt::Result {
        let room = ArgsWriter::MOST_BYTES.saturating_sub(self.bytes.len());
        let room = if self.is_cut { 0 } else { room };
        self.is_cut |= text.len() > room;
        self.bytes.extend_from_slice(crate::backports::start_of(text, room).as_bytes());
        Ok(())
    }
}
