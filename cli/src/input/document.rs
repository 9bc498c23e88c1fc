//! The outline of a file: an array of events, an object that holds one, bare events, or a report.

use std::io::Read;

use anyhow::{Result, bail};

use super::native::{self, NativeReader};
use super::source::Decoded;
use super::window::{Refusal, Window, first, first_length};
use crate::chrome::{Event, masked, write_portable};
use crate::limits;

/// Keys beside the events that hold timings of their own, in other formats.
const UNREAD: [&str; 3] = ["samples", "systemTraceEvents", "powerTraceAsString"];

/// Takes the parts of a trace, in the file's order.
pub trait Visitor {
    /// One event, and its text.
    fn event(&mut self, event: &Event<'_>, text: &str) -> Result<()>;

    /// A key beside `traceEvents`, and its value's text.
    fn member(&mut self, _key: &str, _value: &str) {}

    /// All of a native trace. Unless the visitor knows better, it gets that as Chrome's events.
    fn native(&mut self, reader: &mut NativeReader<'_>) -> Result<()> {
        native::as_events(reader, self)
    }

    /// Whether the rest of the file can be left unread.
    fn has_enough(&self) -> bool {
        false
    }
}

/// What a file turned out to be.
pub enum Content {
    /// With the warnings that reading gave.
    Trace(Vec<String>),
    /// With its text.
    Report(String),
}

pub fn read(bytes: impl Read, visitor: &mut impl Visitor) -> Result<Content> {
    let window = match super::decoded(bytes)? {
        Decoded::Text(text) => Window::new(text),
        Decoded::Native(bytes) => {
            let mut reader = NativeReader::new(bytes)?;
            visitor.native(&mut reader)?;
            return Ok(Content::Trace(reader.warnings()));
        }
    };
    let mut reader = Reader { window, visitor, warnings: Vec::new() };
    let is_whole = match reader.window.peek()? {
        Some(b'[') => reader.array()?,
        Some(b'{') => match reader.object()? {
            Object::Trace { is_whole } => is_whole,
            Object::Report => return Ok(Content::Report(reader.window.text().to_owned())),
        },
        Some(_) => return Err(reader.window.unexpected("a Chrome trace or a report, in JSON")),
        None => bail!("it is empty"),
    };
    let Reader { mut window, visitor, mut warnings } = reader;
    if !visitor.has_enough() {
        if is_whole && window.peek()?.is_some() {
            return Err(window.unexpected("nothing after the end of the trace"));
        }
        if !is_whole || window.is_cut {
            let position = window.position();
            warnings
                .push(format!("the file is cut short at {position}; what came before was read"));
        }
    }
    Ok(Content::Trace(warnings))
}

/// The event that `text` begins with, for a parser that knows only finite numbers.
#[cold]
fn made_strict(text: &str, length: usize) -> Result<String, Refusal> {
    // Any other fault is reported where it is in the file.
    first::<Event<'_>>(&masked(&text[..length]))?;
    let mut strict = Vec::new();
    write_portable(&mut strict, &text[..length]).map_err(|error| Refusal::Meaning(error.into()))?;
    String::from_utf8(strict).map_err(|error| Refusal::Meaning(error.into()))
}

enum Object {
    Trace { is_whole: bool },
    Report,
}

struct Reader<'a, V> {
    window: Window<'a>,
    visitor: &'a mut V,
    warnings: Vec<String>,
}

/// The methods that give a `bool` say whether they reached the end of what they read.
impl<V: Visitor> Reader<'_, V> {
    fn event(&mut self) -> Result<bool> {
        match self.window.peek()? {
            Some(b'{') => {}
            Some(_) => return Err(self.window.unexpected("an event, which begins with `{`")),
            None => return Ok(false),
        }
        let is_report = self.window.begins_with("{\"name\":\"opscope_report\"")?;
        let limit = if is_report { limits::VALUE_BYTES } else { limits::EVENT_BYTES };
        let taken = self.window.value(limit, |text| {
            let strict;
            let (event, text, length) = match Event::scan(text) {
                Some((event, length)) => (event, &text[..length], length),
                None => {
                    let length = first_length(text)?;
                    match first(&text[..length]) {
                        Ok((event, _)) => (event, &text[..length], length),
                        Err(_) => {
                            strict = made_strict(text, length)?;
                            (first(&strict)?.0, &*strict, length)
                        }
                    }
                }
            };
            // Writers close a list that has a comma after each event with `{}`.
            if event.ph.is_some() || !text[1..text.len() - 1].trim().is_empty() {
                self.visitor.event(&event, text).map_err(Refusal::Meaning)?;
            }
            Ok(((), length))
        })?;
        Ok(taken.is_some() && !self.visitor.has_enough())
    }

    fn array(&mut self) -> Result<bool> {
        self.window.keeps_all = false;
        if !self.window.skip(b'[')? && self.window.peek()?.is_some() {
            return Err(self.window.unexpected("an array of events"));
        }
        while !self.window.skip(b']')? {
            if !self.event()? {
                return Ok(false);
            }
            self.separator(b']')?;
        }
        Ok(true)
    }

    fn separator(&mut self, closing: u8) -> Result<()> {
        if self.window.skip(b',')? || self.window.peek()?.is_none_or(|next| next == closing) {
            return Ok(());
        }
        Err(self.window.unexpected(&format!("`,` or `{}`", char::from(closing))))
    }

    /// Events with nothing round them, as in JSON Lines.
    fn bare_events(&mut self) -> Result<bool> {
        self.window.rewind();
        self.window.keeps_all = false;
        while self.window.peek()?.is_some() {
            if !self.event()? {
                return Ok(false);
            }
            self.window.skip(b',')?;
        }
        Ok(true)
    }

    fn object(&mut self) -> Result<Object> {
        let (mut has_events, mut has_version) = (false, false);
        self.window.skip(b'{')?;
        let is_whole = loop {
            if self.window.skip(b'}')? {
                break true;
            }
            let Some(key) = self.key()? else { break false };
            let is_whole = match &*key {
                "traceEvents" => {
                    has_events = true;
                    self.array()?
                }
                "ph" if !has_events => return Ok(Object::Trace { is_whole: self.bare_events()? }),
                _ => self.member(&key)?,
            };
            if !is_whole {
                break false;
            }
            has_version |= key == "version";
            self.separator(b'}')?;
        };
        let cause = match (has_events, is_whole, has_version) {
            (true, ..) => return Ok(Object::Trace { is_whole }),
            (_, true, true) if self.window.peek()?.is_none() => return Ok(Object::Report),
            (_, true, true) => return Err(self.window.unexpected("nothing after the report")),
            (_, true, false) => "it has neither a trace's `traceEvents` nor a report's `version`",
            (_, false, true) => "the report is cut short, and only a whole one can be read",
            (_, false, false) => "the file is cut short before its first event",
        };
        Err(self.window.error(cause))
    }

    fn key(&mut self) -> Result<Option<String>> {
        let key = self.window.value(limits::EVENT_BYTES, |text| first::<String>(text))?;
        if key.is_some() && !self.window.skip(b':')? && self.window.peek()?.is_some() {
            return Err(self.window.unexpected("`:`"));
        }
        Ok(key)
    }

    fn member(&mut self, key: &str) -> Result<bool> {
        let taken = self.window.value(limits::VALUE_BYTES, |text| {
            let length = first_length(text)?;
            if length == text.len() && text.ends_with(|last: char| last.is_ascii_digit()) {
                // The next block may hold more digits.
                return first_length("").map(|_| ((), 0));
            }
            let value = text[..length].trim_start();
            if UNREAD.contains(&key) && !matches!(value, "[]" | "\"\"" | "null") {
                self.warnings.push(format!("`{key}` holds no trace events, and was not read"));
            }
            self.visitor.member(key, value);
            Ok(((), length))
        })?;
        Ok(taken.is_some())
    }
}
