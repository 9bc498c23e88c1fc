//! The outline of a file: an array of events, an object that holds one, bare events, or a report.

use std::io::Read;

use anyhow::{Error, Result, bail};

use super::damage::{events_in, without_control_codes};
use super::native::{self, NativeReader};
use super::source::Decoded;
use super::window::{NotJson, Refusal, Window, first, first_length};
use crate::chrome::{Event, masked, write_portable};
use crate::limits;

/// Top-level keys that hold timings in other formats. They are not read, and cause a warning.
const UNREAD: [&str; 3] = ["samples", "systemTraceEvents", "powerTraceAsString"];

/// How the warning on a trace with no end begins.
pub const CUT_SHORT: &str = "the file is cut short";

/// Takes the parts of a trace, in the file's order.
pub trait Visitor {
    /// One event, and its text.
    fn event(&mut self, event: &Event<'_>, text: &str) -> Result<()>;

    /// A key beside `traceEvents`, and its value's text.
    fn member(&mut self, _key: &str, _value: &str) {}

    /// Takes a whole native trace. By default its records are converted to Chrome's events, and passed to `event`.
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
    /// A trace, with the warnings from reading it.
    Trace(Vec<String>),
    /// A report, with its text.
    Report(String),
}

/// Reads a trace or a report. In a trace, a bad event is skipped and a bad byte is replaced, and the warnings count
/// both.
pub fn read(bytes: impl Read, visitor: &mut impl Visitor) -> Result<Content> {
    read_as(bytes, visitor, false)
}

/// Gives the first bad event or byte in a Chrome trace as an error.
pub fn check_strictly(bytes: impl Read) -> Result<()> {
    struct Nothing;
    impl Visitor for Nothing {
        fn event(&mut self, _: &Event<'_>, _: &str) -> Result<()> {
            Ok(())
        }

        fn native(&mut self, _: &mut NativeReader<'_>) -> Result<()> {
            Ok(())
        }
    }
    read_as(bytes, &mut Nothing, true).map(drop)
}

fn read_as(bytes: impl Read, visitor: &mut impl Visitor, is_strict: bool) -> Result<Content> {
    let window = match super::decoded(bytes)? {
        Decoded::Text(text) => Window::new(text),
        Decoded::Native(bytes) => {
            let mut reader = NativeReader::new(bytes)?;
            visitor.native(&mut reader)?;
            return Ok(Content::Trace(reader.warnings()));
        }
    };
    let mut reader = Reader { window, visitor, warnings: Vec::new(), has_events: false, is_strict };
    let first_part = match reader.window.peek()? {
        Some(b'[') => reader.array().map(|is_whole| Object::Trace { is_whole }),
        Some(b'{') => reader.window.skip(b'{').and_then(|_| reader.members(false)),
        Some(_) => return Err(reader.window.unexpected("a Chrome trace or a report, in JSON")),
        None => bail!("it is empty"),
    };
    let Object::Trace { is_whole } = reader.rest_after(first_part)? else {
        // Nothing in a report can be skipped, so a bad byte in one is an error.
        let damage = reader.window.damage.first_replaced.take();
        return damage.map_or_else(|| Ok(Content::Report(reader.window.text().to_owned())), Err);
    };
    if !reader.visitor.has_enough() {
        reader.end(is_whole)?;
    }
    Ok(Content::Trace(reader.warnings))
}

/// The event at the start of `text`, with each bare `NaN` and `Infinity` put in quotes so that a strict parser accepts
/// it.
#[cold]
fn made_strict(text: &str, length: usize) -> Result<String, Refusal> {
    // Parse the masked text first, so that any other error is reported at its true position in the file.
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
    /// Whether any event was good. A file with only bad ones is no trace.
    has_events: bool,
    is_strict: bool,
}

/// The methods that give a `bool` say whether they reached the end of what they read.
impl<V: Visitor> Reader<'_, V> {
    /// Reads the rest of the file after `part`. Bad text may lie outside the list of events, or make the list seem to
    /// end early. Either way, reading resumes at the next good event.
    fn rest_after(&mut self, mut part: Result<Object>) -> Result<Object> {
        loop {
            let cause = match part {
                Ok(Object::Trace { is_whole: true })
                    if !self.visitor.has_enough() && self.window.peek()?.is_some() =>
                {
                    self.window.unexpected("nothing after the end of the trace")
                }
                Err(cause) if cause.is::<NotJson>() => cause,
                last => return last,
            };
            if self.is_strict {
                return Err(cause);
            }
            let bad_events = self.window.pass_to_event()?;
            let has_more = self.window.peek()?.is_some();
            match bad_events {
                _ if !has_more && !self.has_events => return Err(cause),
                0 => self.window.damage.pass_place(cause),
                _ => self.window.damage.leave_out(bad_events, cause),
            }
            part = if has_more { self.resume() } else { Ok(Object::Trace { is_whole: true }) };
        }
    }

    /// Reads on from the middle of a list of events.
    fn resume(&mut self) -> Result<Object> {
        let is_whole = self.events()?;
        if !is_whole || self.window.peek()?.is_none() {
            return Ok(Object::Trace { is_whole });
        }
        self.separator(b'}')?;
        self.members(true)
    }

    fn end(&mut self, is_whole: bool) -> Result<()> {
        let damage = &mut self.window.damage;
        if self.is_strict || !self.has_events {
            damage.first_replaced.take().or(damage.first_left_out.take()).map_or(Ok(()), Err)?;
        }
        self.warnings.extend(damage.warnings());
        if !is_whole || self.window.is_cut {
            let position = self.window.position();
            self.warnings.push(format!("{CUT_SHORT} at {position}; what came before was read"));
        }
        Ok(())
    }

    fn event(&mut self) -> Result<bool> {
        match self.window.peek()? {
            Some(b'{') => {}
            Some(_) => {
                return self.bad_text(self.window.unexpected("an event, which begins with `{`"));
            }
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
            // Some writers put a comma after every event, and so end the list with an empty `{}`, which is ignored.
            if event.ph.is_some() || !text[1..text.len() - 1].trim().is_empty() {
                if let Err(cause) = event.check() {
                    // Consume nothing yet, so that the error below gets the position of the event's start.
                    return Ok((Some((cause, length)), 0));
                }
                self.has_events = true;
                self.visitor.event(&event, text).map_err(Refusal::Meaning)?;
            }
            Ok((None, length))
        });
        match taken {
            Ok(Some(None)) => Ok(!self.visitor.has_enough()),
            Ok(None) => Ok(false),
            Ok(Some(Some((cause, length)))) => {
                self.leave_out(1, self.window.error(cause))?;
                self.window.pass(length);
                Ok(true)
            }
            Err(cause) if cause.is::<NotJson>() => self.bad_text(cause),
            Err(cause) => Err(cause),
        }
    }

    fn leave_out(&mut self, events: u64, cause: Error) -> Result<()> {
        if self.is_strict {
            // A replaced byte may be what made the event bad.
            return Err(self.window.damage.first_replaced.take().unwrap_or(cause));
        }
        self.window.damage.leave_out(events, cause);
        Ok(())
    }

    /// Skips text that is not JSON. An event whose only fault is control codes in its strings is kept.
    #[cold]
    fn bad_text(&mut self, cause: Error) -> Result<bool> {
        if self.is_strict {
            return self.leave_out(1, cause).map(|()| false);
        }
        let (mended, codes) = without_control_codes(self.window.pass_bad_text(&cause)?);
        match Event::scan(&mended)
            .filter(|(event, length)| *length == mended.len() && event.check().is_ok())
        {
            Some((event, _)) if codes > 0 => {
                self.window.damage.replace(codes, || cause);
                self.has_events = true;
                self.visitor.event(&event, &mended).map_err(|cause| self.window.error(cause))?;
            }
            _ => self.leave_out(events_in(&mended).max(1), cause)?,
        }
        Ok(!self.visitor.has_enough())
    }

    fn array(&mut self) -> Result<bool> {
        self.window.keeps_all = false;
        if !self.window.skip(b'[')? && self.window.peek()?.is_some() {
            return Err(self.window.unexpected("an array of events"));
        }
        self.events()
    }

    fn events(&mut self) -> Result<bool> {
        while !self.window.skip(b']')? {
            if !self.event()? {
                return Ok(false);
            }
            // If something other than a comma follows, the next call of `event` treats it as bad text.
            match self.is_strict {
                true => self.separator(b']')?,
                false => _ = self.window.skip(b',')?,
            }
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

    /// The rest of the outermost object.
    fn members(&mut self, mut has_events: bool) -> Result<Object> {
        let mut has_version = false;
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
