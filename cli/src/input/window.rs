//! The part of the text that is in memory, and where it lies in the file.

use std::io::{self, Read};

use anyhow::{Error, Result, anyhow};
use serde::Deserialize;
use serde::de::IgnoredAny;

use crate::chrome::masked;
use crate::limits;

const BLOCK: usize = 256 << 10;

/// Why a value was not taken.
pub enum Refusal {
    Syntax(serde_json::Error),
    Meaning(Error),
}

pub struct Window<'a> {
    bytes: Box<dyn Read + 'a>,
    text: String,
    /// How much of `text` has been used.
    used: usize,
    /// The start of a character that the last block ended in.
    partial: Vec<u8>,
    /// The lines before `text`, and the bytes of its first line that are before it.
    dropped: (u64, u64),
    /// Whether used text is kept, as it is until the file proves not to be a report.
    pub keeps_all: bool,
    /// Whether compressed data, or a character, ended early.
    pub is_cut: bool,
    has_ended: bool,
    /// What went wrong just after `text`. It is raised once the text before it has been read.
    fault: Option<String>,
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
        }
    }

    pub fn text(&self) -> &str {
        &self.text
    }

    fn place(&self, offset: usize) -> (u64, u64) {
        let before = &self.text.as_bytes()[..offset];
        let lines = memchr::memchr_iter(b'\n', before).count() as u64;
        match memchr::memrchr(b'\n', before) {
            Some(last) => (self.dropped.0 + lines, (offset - last - 1) as u64),
            None => (self.dropped.0, self.dropped.1 + offset as u64),
        }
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
        let valid = str::from_utf8(&self.partial).unwrap_or_else(|error| {
            if error.error_len().is_some() {
                self.fault = Some("the text is not UTF-8".into());
            }
            self.is_cut |= self.has_ended;
            str::from_utf8(&self.partial[..error.valid_up_to()]).unwrap_or_default()
        });
        self.text.push_str(valid);
        let length = valid.len();
        self.partial.drain(..length);
        Ok(true)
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

    /// Passes `byte`, which is ASCII, if it is next.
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

    /// Goes back to the start of a text that has been kept.
    pub fn rewind(&mut self) {
        self.used = 0;
    }

    fn excerpt(&self, offset: usize) -> String {
        let rest = &self.text[self.text.floor_char_boundary(offset)..];
        rest.chars().take(20).collect::<String>().trim_end().to_owned()
    }

    pub fn unexpected(&self, expected: &str) -> Error {
        self.error(format_args!("expected {expected}, found `{}`", self.excerpt(self.used)))
    }

    /// Offers the unused text to `take`, which gives the length that it used, and offers more
    /// while it runs out. Gives nothing if the file ends first.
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
                    let lines = offered.split_inclusive('\n').take(error.line().saturating_sub(1));
                    let end = lines.map(str::len).sum::<usize>() + error.column();
                    // A number that stops at its sign or its point is called invalid.
                    let stops_in_number =
                        end >= offered.len() && offered.ends_with(['-', '+', '.', 'e', 'E']);
                    if !error.is_eof() && !stops_in_number {
                        let message = error.to_string();
                        let cause =
                            message.rsplit_once(" at line ").map_or(&*message, |split| split.0);
                        let at = self.used + end.saturating_sub(1).min(offered.len());
                        let (position, found) = (self.position_of(at), self.excerpt(at));
                        return Err(anyhow!("{position}: not JSON at `{found}`: {cause}"));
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
    length(text).or_else(|_| length(&masked(text)))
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
