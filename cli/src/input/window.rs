//! The part of the text that is in memory, and where it lies in the file.

use std::cell::Cell;
use std::io::{self, Read};

use anyhow::{Error, Result, anyhow};
use serde::Deserialize;
use serde::de::IgnoredAny;

use super::damage::{self, Damage};
use crate::chrome::masked;
use crate::limits;

const BLOCK: usize = 256 << 10;

/// Why a value was not taken.
pub enum Refusal {
    Syntax(serde_json::Error),
    /// The value is JSON, and is wrong as a whole.
    Meaning(Error),
}

/// The error for text that is not JSON. A reader of events may go on after it.
#[derive(Debug)]
pub struct NotJson(String);

impl std::fmt::Display for NotJson {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for NotJson {}

pub struct Window<'a> {
    bytes: Box<dyn Read + 'a>,
    text: String,
    /// How much of `text` has been used.
    used: usize,
    /// The first bytes of a character that the last block ended in the middle of.
    partial: Vec<u8>,
    /// The position of the start of `text`: the number of lines before it, and the number of bytes before it on its
    /// line.
    dropped: (u64, u64),
    /// Whether text is kept after it has been used. A report is parsed as a whole, so this holds until the file proves
    /// not to be a report.
    pub keeps_all: bool,
    /// Whether compressed data, or a character, ended early.
    pub is_cut: bool,
    has_ended: bool,
    /// What went wrong just after `text`. It is raised once the text before it has been read.
    fault: Option<String>,
    pub damage: Damage,
    /// The last offset whose line and column were computed, with that line and column. Errors come in order, so the
    /// next computation can start from there.
    known_place: Cell<(usize, (u64, u64))>,
}

impl<'a> Window<'a> {
    pub fn new(bytes: Box<dyn Read + 'a>) -> Self {
        Self {
            bytes,
            text: String::new(),
            used: 0,
            partial: Vec::new(),
            dropped: (0, 0),
            keeps_all: true,
            is_cut: false,
            has_ended: false,
            fault: None,
            damage: Damage::default(),
            known_place: Cell::default(),
        }
    }

    pub fn text(&self) -> &str {
        &self.text
    }

    fn place(&self, offset: usize) -> (u64, u64) {
        let (from, (line, column)) =
            Some(self.known_place.get()).filter(|it| it.0 <= offset).unwrap_or((0, self.dropped));
        let before = &self.text.as_bytes()[from..offset];
        let place = match memchr::memrchr(b'\n', before) {
            Some(last) => (
                line + memchr::memchr_iter(b'\n', before).count() as u64,
                (before.len() - last - 1) as u64,
            ),
            None => (line, column + before.len() as u64),
        };
        self.known_place.set((offset, place));
        place
    }

    fn position_of(&self, offset: usize) -> String {
        let (line, column) = self.place(offset);
        format!("line {}, column {}", line + 1, column + 1)
    }

    pub fn position(&self) -> String {
        self.position_of(self.used)
    }

    /// An error at the first byte that has not been used.
    pub fn error(&self, cause: impl std::fmt::Display) -> Error {
        anyhow!("{}: {cause:#}", self.position())
    }

    /// At least doubles the unused text, so that trying a long value again takes linear time.
    /// Gives false at the end.
    fn grow(&mut self) -> Result<bool> {
        if let Some(fault) = &self.fault {
            return Err(anyhow!("{}: {fault}", self.position_of(self.text.len())));
        }
        if self.has_ended {
            return Ok(false);
        }
        if !self.keeps_all || self.used > limits::VALUE_BYTES {
            self.dropped = self.place(self.used);
            self.text.drain(..self.used);
            self.used = 0;
            self.known_place.set((0, self.dropped));
        }
        let wanted = BLOCK.max(self.text.len() - self.used);
        self.partial.reserve(wanted);
        match self.bytes.by_ref().take(wanted as u64).read_to_end(&mut self.partial) {
            Ok(count) => self.has_ended = count < wanted,
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => {
                (self.has_ended, self.is_cut) = (true, true);
            }
            Err(error) => self.fault = Some(format!("cannot read on: {error}")),
        }
        self.decode();
        Ok(true)
    }

    /// Decodes the bytes in `partial`, and appends them to `text`. An incomplete character at the end stays in
    /// `partial`.
    fn decode(&mut self) {
        let mut bytes = std::mem::take(&mut self.partial);
        let mut rest = &bytes[..];
        loop {
            let error = match str::from_utf8(rest) {
                Ok(valid) => {
                    rest = &[];
                    break self.text.push_str(valid);
                }
                Err(error) => error,
            };
            let (valid, after) = rest.split_at(error.valid_up_to());
            self.text.push_str(str::from_utf8(valid).unwrap_or_default());
            rest = after;
            let Some(bad) = error.error_len() else { break self.is_cut |= self.has_ended };
            let position =
                self.damage.first_replaced.is_none().then(|| self.position_of(self.text.len()));
            self.damage.replace(bad as u64, || {
                anyhow!("{}: the text is not UTF-8", position.unwrap_or_default())
            });
            self.text.push(char::REPLACEMENT_CHARACTER);
            rest = &rest[bad..];
        }
        let used = bytes.len() - rest.len();
        bytes.drain(..used);
        self.partial = bytes;
    }

    /// Skips the bad text that comes next, and returns it. It may last until the file ends. `cause` is returned as the
    /// error if the bad text is longer than any event may be.
    pub fn pass_bad_text(&mut self, cause: &Error) -> Result<&str> {
        let length = loop {
            let rest = &self.text[self.used..];
            match damage::length_of_bad(rest) {
                Some(length) => break length,
                None if rest.len() > limits::EVENT_BYTES => return Err(anyhow!("{cause:#}")),
                None if self.grow()? => {}
                None => break self.text.len() - self.used,
            }
        };
        self.used += length;
        Ok(&self.text[self.used - length..self.used])
    }

    /// Skips everything up to the next good event, or to the end. Returns the number of bad events that were skipped.
    pub fn pass_to_event(&mut self) -> Result<u64> {
        self.keeps_all = false;
        let mut passed = 0;
        loop {
            let rest = &self.text[self.used..];
            let mut braces = memchr::memchr_iter(b'{', rest.as_bytes());
            let found = braces.find(|&at| damage::begins_with_event(&rest[at..]));
            // The last block is looked at again, since it may end inside a good event.
            let kept = if self.has_ended { 0 } else { BLOCK };
            let length = found.unwrap_or(rest.floor_char_boundary(rest.len().saturating_sub(kept)));
            passed += damage::events_in(&rest[..length]);
            self.used += length;
            if found.is_some() || !self.grow()? {
                return Ok(passed);
            }
        }
    }

    /// The next byte that is not white space.
    #[inline]
    pub fn peek(&mut self) -> Result<Option<u8>> {
        loop {
            match self.text.as_bytes().get(self.used).copied() {
                Some(b' ' | b'\n' | b'\r' | b'\t') => self.used += 1,
                Some(byte) => return Ok(Some(byte)),
                None if self.grow()? => {}
                None => return Ok(None),
            }
        }
    }

    /// Skips `byte`, which is ASCII, if it is next.
    #[inline]
    pub fn skip(&mut self, byte: u8) -> Result<bool> {
        let is_next = self.peek()? == Some(byte);
        self.used += usize::from(is_next);
        Ok(is_next)
    }

    /// Whether the unused text begins with `prefix`.
    #[inline]
    pub fn begins_with(&mut self, prefix: &str) -> Result<bool> {
        while self.text.len() - self.used < prefix.len() && self.fault.is_none() && self.grow()? {}
        Ok(self.text[self.used..].starts_with(prefix))
    }

    /// Skips `length` bytes, which the caller has seen.
    pub fn pass(&mut self, length: usize) {
        self.used += length;
    }

    /// Goes back to the start of a text that has been kept.
    pub fn rewind(&mut self) {
        self.used = 0;
    }

    fn excerpt(&self, offset: usize) -> String {
        let rest = &self.text[self.text.floor_char_boundary(offset)..];
        rest.chars().take(20).collect::<String>().trim_end().to_owned()
    }

    pub fn unexpected(&self, expected: &str) -> Error {
        let (position, found) = (self.position(), self.excerpt(self.used));
        NotJson(format!("{position}: expected {expected}, found `{found}`")).into()
    }

    /// Parses one value. `take` is given the unused text, and returns the value and the length that it used. If the
    /// text ends too early, more is read and `take` is called again. Returns `None` if the file ends first.
    #[inline]
    pub fn value<T>(
        &mut self,
        limit: usize,
        mut take: impl FnMut(&str) -> Result<(T, usize), Refusal>,
    ) -> Result<Option<T>> {
        loop {
            let rest = &self.text[self.used..];
            let offered = &rest[..rest.floor_char_boundary(limit)];
            match take(offered) {
                Ok((value, length)) => {
                    self.used += length;
                    return Ok(Some(value));
                }
                Err(Refusal::Meaning(cause)) => return Err(self.error(cause)),
                Err(Refusal::Syntax(error)) => {
                    let end = offset_after(offered, &error);
                    // `serde_json` reports a number that is cut off after its sign or its point as invalid, and not as
                    // the end of the input.
                    let stops_in_number =
                        end >= offered.len() && offered.ends_with(['-', '+', '.', 'e', 'E']);
                    if !error.is_eof() && !stops_in_number {
                        let message = error.to_string();
                        let cause =
                            message.rsplit_once(" at line ").map_or(&*message, |split| split.0);
                        let at = self.used + end.saturating_sub(1).min(offered.len());
                        let (position, found) = (self.position_of(at), self.excerpt(at));
                        return Err(
                            NotJson(format!("{position}: not JSON at `{found}`: {cause}")).into()
                        );
                    }
                    check_depth(offered).map_err(|cause| self.error(cause))?;
                    if rest.len() >= limit {
                        let mib = limit >> 20;
                        return Err(
                            self.error(format_args!("this value is over the limit of {mib} MiB"))
                        );
                    }
                }
            }
            if !self.grow()? {
                return Ok(None);
            }
        }
    }
}

/// How far the parser had read.
fn offset_after(text: &str, error: &serde_json::Error) -> usize {
    let lines = text.split_inclusive('\n').take(error.line().saturating_sub(1));
    lines.map(str::len).sum::<usize>() + error.column()
}

/// The first value in `text`, and its length.
#[inline]
pub fn first<'a, T: Deserialize<'a>>(text: &'a str) -> Result<(T, usize), Refusal> {
    let mut values = serde_json::Deserializer::from_str(text).into_iter();
    let value = values.next().unwrap_or_else(|| serde_json::from_str(text));
    let (value, length) = (value.map_err(Refusal::Syntax)?, values.byte_offset());
    check_depth(&text[..length]).map_err(Refusal::Meaning)?;
    Ok((value, length))
}

/// The length of the first value in `text`, which may hold numbers that are not finite.
pub fn first_length(text: &str) -> Result<usize, Refusal> {
    let length = |text: &str| first(text).map(|(IgnoredAny, length)| length);
    // Masking copies all of the text, which would be slow in a file with many bad events. So it is done only if the
    // error may be at a `NaN` or an `Infinity`.
    let may_be_number = |error: &serde_json::Error| {
        let found = text.as_bytes().get(offset_after(text, error).saturating_sub(1)..);
        let begins = |word: &str| word.bytes().zip(found.unwrap_or_default()).all(|(a, b)| a == *b);
        error.is_eof() || begins("NaN") || begins("Infinity")
    };
    length(text).or_else(|refusal| match refusal {
        Refusal::Syntax(error) if may_be_number(&error) => length(&masked(text)),
        other => Err(other),
    })
}

fn check_depth(text: &str) -> Result<()> {
    if text.len() <= 2 * limits::JSON_DEPTH {
        return Ok(());
    }
    let (mut depth, mut in_string, mut bytes) = (0_usize, false, text.bytes());
    while let Some(byte) = bytes.next() {
        match (byte, in_string) {
            (b'"', _) => in_string = !in_string,
            (b'\\', true) => _ = bytes.next(),
            (b'[' | b'{', false) => depth += 1,
            (b']' | b'}', false) => depth = depth.saturating_sub(1),
            _ => {}
        }
        if depth > limits::JSON_DEPTH {
            return Err(anyhow!(
                "this value nests past the limit of {} levels",
                limits::JSON_DEPTH
            ));
        }
    }
    Ok(())
}
