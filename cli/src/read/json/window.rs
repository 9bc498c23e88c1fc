//! The part of the text that is in memory, and where it lies in the file.

use std::cell::Cell;
use std::io::{self, Read};

use anyhow::{Error, Result, anyhow};
use jiter::{JiterError, JiterErrorType, JsonErrorType};

use super::damage::{self, Damage};
use crate::read::limits;
use crate::read::source::Text;

const BLOCK: usize = 256 << 10;

/// Why a value was not taken.
pub enum Refusal {
    Syntax(JiterError),
    /// The value is JSON, and is wrong as a whole.
    Meaning(Error),
}

impl From<JiterError> for Refusal {
    fn from(error: JiterError) -> Self {
        Self::Syntax(error)
    }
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
    source: Text<'a>,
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
    pub fn new(source: Text<'a>) -> Self {
        Self {
            source,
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
        match self.source.bytes.by_ref().take(wanted as u64).read_to_end(&mut self.partial) {
            Ok(count) => self.has_ended = count < wanted,
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => {
                (self.has_ended, self.is_cut) = (true, true);
            }
            Err(error) => self.fault = Some(format!("cannot read on: {error}")),
        }
        self.decode();
        Ok(true)
    }

    /// Moves the bytes in `partial` to `text`, and counts those that are not text. An incomplete character at the end
    /// stays in `partial`.
    fn decode(&mut self) {
        let bytes = std::mem::take(&mut self.partial);
        let mut rest = &bytes[..];
        while let Err(error) = str::from_utf8(rest).map(|valid| self.append(valid)) {
            let (valid, after) = rest.split_at(error.valid_up_to());
            self.append(str::from_utf8(valid).unwrap_or_default());
            let Some(bad) = error.error_len() else {
                self.is_cut |= self.has_ended;
                return self.partial.extend_from_slice(after);
            };
            self.count_replaced(self.text.len(), bad as u64, "UTF-8");
            self.text.push(char::REPLACEMENT_CHARACTER);
            rest = &after[bad..];
        }
    }

    fn append(&mut self, valid: &str) {
        let start = self.text.len();
        self.text.push_str(valid);
        if self.source.was_utf16 {
            for (at, _) in valid.match_indices(char::REPLACEMENT_CHARACTER) {
                self.count_replaced(start + at, 2, "UTF-16");
            }
        }
    }

    fn count_replaced(&mut self, offset: usize, bytes: u64, encoding: &str) {
        let position = self.damage.bytes.first.is_none().then(|| self.position_of(offset));
        let cause = || anyhow!("{}: the text is not {encoding}", position.unwrap_or_default());
        self.damage.bytes.add(bytes, cause);
    }

    /// Skips bad text, up to the next good event, the end of the list or the end of the file. Returns the number of
    /// events that it seemed to hold.
    pub fn pass_bad_text(&mut self, is_in_list: bool) -> Result<u64> {
        self.keeps_all = false;
        let mut passed = 0;
        loop {
            let rest = &self.text[self.used..];
            let mut found = damage::next_event(rest);
            if self.has_ended && found.is_none() {
                found =
                    is_in_list.then(|| damage::end_of_list(rest)).flatten().or(Some(rest.len()));
            }
            // The last stretch is looked at again, since it may end inside a good event.
            let searched = rest.floor_char_boundary(rest.len().saturating_sub(limits::EVENT_BYTES));
            let length = found.unwrap_or(searched);
            passed += damage::events_in(&rest[..length]);
            self.used += length;
            if found.is_some() {
                return Ok(passed);
            }
            self.grow()?;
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

    pub fn pass_character(&mut self) {
        self.used = self.text.ceil_char_boundary(self.used + 1);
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
                Err(Refusal::Syntax(error)) if !damage::is_end_of_text(&error, offered) => {
                    return Err(self.syntax_error(&error));
                }
                Err(_) if rest.len() >= limit => {
                    let mib = limit >> 20;
                    return Err(
                        self.error(format_args!("this value is over the limit of {mib} MiB"))
                    );
                }
                Err(_) => {}
            }
            if !self.grow()? {
                return Ok(None);
            }
        }
    }

    fn syntax_error(&self, error: &JiterError) -> Error {
        if error.error_type == JiterErrorType::JsonError(JsonErrorType::RecursionLimitExceeded) {
            return self.error("this value nests past the limit of 200 levels");
        }
        let at = self.used + error.index;
        let (position, found) = (self.position_of(at), self.excerpt(at));
        NotJson(format!("{position}: not JSON at `{found}`: {}", error.error_type)).into()
    }
}
