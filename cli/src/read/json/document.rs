//! The outline of a file: an array of events, an object that holds one, bare events, or a report.

use anyhow::{Error, Result, bail};
use jiter::{JiterError, JiterErrorType, JsonErrorType};

use super::damage::mend;
use super::event::Event;
use super::members::{next_value, parser};
use super::window::{NotJson, Refusal, Window};
use crate::read::limits;
use crate::read::source::Text;
use crate::read::warning::Warning;

/// Top-level keys that hold timings in other formats. They are not read, and cause a warning.
const UNREAD: [&str; 3] = ["samples", "systemTraceEvents", "powerTraceAsString"];

/// Takes the parts of a trace, in the file's order.
pub trait Visitor {
    /// One event that has passed [`Event::check`].
    fn event(&mut self, event: &Event<'_>) -> Result<()>;

    /// A key beside `traceEvents`, and its value's text.
    fn member(&mut self, _key: &str, _value: &str) {}

    /// Whether the rest of the file can be left unread.
    fn has_enough(&self) -> bool {
        false
    }
}

/// What a file turned out to be.
pub enum Content {
    /// A trace, with the warnings from reading it.
    Trace(Vec<Warning>),
    /// A report, with its text.
    Report(String),
}

/// Reads a trace or a report. In a trace, a bad event is skipped and a bad byte is replaced, and the warnings count
/// both. If `is_strict`, the first of them is an error.
pub fn read(text: Text<'_>, visitor: &mut impl Visitor, is_strict: bool) -> Result<Content> {
    let window = Window::new(text);
    let mut reader = Reader { window, visitor, warnings: Vec::new(), has_events: false, is_strict };
    let first_part = match reader.window.peek()? {
        Some(b'[') => reader.array().map(|is_whole| Object::Trace { is_whole }),
        Some(b'{') => reader.window.skip(b'{').and_then(|_| reader.members(false)),
        Some(_) => return Err(reader.window.unexpected("a Chrome trace or a report, in JSON")),
        None => bail!("it is empty"),
    };
    let Object::Trace { is_whole } = reader.rest_after(first_part)? else {
        // Nothing in a report can be skipped, so a bad byte in one is an error.
        let damage = reader.window.damage.bytes.first.take();
        return damage.map_or_else(|| Ok(Content::Report(reader.window.text().to_owned())), Err);
    };
    if !reader.visitor.has_enough() {
        reader.end(is_whole)?;
    }
    Ok(Content::Trace(reader.warnings))
}

enum Object {
    Trace { is_whole: bool },
    Report,
}

struct Reader<'a, V> {
    window: Window<'a>,
    visitor: &'a mut V,
    warnings: Vec<Warning>,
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
            let bad_events = self.window.pass_bad_text(false)?;
            let has_more = self.window.peek()?.is_some();
            match bad_events {
                _ if !has_more && !self.has_events => return Err(cause),
                0 => self.window.damage.places.add(1, || cause),
                _ => self.window.damage.events.add(bad_events, || cause),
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
            damage.bytes.first.take().or(damage.events.first.take()).map_or(Ok(()), Err)?;
        }
        self.warnings.extend(damage.warnings());
        if !is_whole || self.window.is_cut {
            self.warnings.push(Warning::CutShort { position: self.window.position() });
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
            let mut event = Event::parse(text)?;
            let length = event.text.len();
            // Some writers put a comma after every event, and so end the list with an empty `{}`, which is ignored.
            if event.ph.is_some() || !text[1..length - 1].trim().is_empty() {
                if let Err(cause) = event.check() {
                    // Consume nothing yet, so that the error below gets the position of the event's start.
                    return Ok((Some((cause, length)), 0));
                }
                self.has_events = true;
                self.visitor.event(&event).map_err(Refusal::Meaning)?;
            }
            Ok((None, length))
        });
        match taken {
            Ok(Some(None)) => Ok(!self.visitor.has_enough()),
            Ok(None) => Ok(false),
            Ok(Some(Some((cause, length)))) => {
                let cause = self.unless_strict(self.window.error(cause))?;
                self.window.damage.events.add(1, || cause);
                self.window.pass(length);
                Ok(true)
            }
            Err(cause) if cause.is::<NotJson>() => self.bad_event(limit, cause),
            Err(cause) => Err(cause),
        }
    }

    fn unless_strict(&mut self, cause: Error) -> Result<Error> {
        if self.is_strict {
            // A replaced byte may be what made the event bad.
            return Err(self.window.damage.bytes.first.take().unwrap_or(cause));
        }
        Ok(cause)
    }

    /// Keeps an event whose only faults are characters in its strings, and skips any other.
    #[cold]
    fn bad_event(&mut self, limit: usize, cause: Error) -> Result<bool> {
        let cause = self.unless_strict(cause)?;
        let mended = self.window.value(limit, |text| Ok((mend(text)?, 0)))?.flatten();
        let Some(mended) = mended else { return self.bad_text(cause) };
        let Ok(event) = Event::checked(&mended.text) else { return self.bad_text(cause) };
        self.has_events = true;
        self.visitor.event(&event).map_err(|cause| self.window.error(cause))?;
        self.window.damage.bytes.add(mended.replaced, || cause);
        self.window.pass(mended.length);
        Ok(!self.visitor.has_enough())
    }

    #[cold]
    fn bad_text(&mut self, cause: Error) -> Result<bool> {
        let cause = self.unless_strict(cause)?;
        self.window.pass_character();
        let events = self.window.pass_bad_text(true)?;
        self.window.damage.events.add(events.max(1), || cause);
        Ok(true)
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
            if self.is_strict {
                self.separator(b']')?;
            } else {
                self.window.skip(b',')?;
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
        let key = self.window.value(limits::EVENT_BYTES, |text| {
            let mut parser = parser(text);
            let key = parser.next_str()?.to_owned();
            Ok((key, parser.current_index()))
        })?;
        if key.is_some() && !self.window.skip(b':')? && self.window.peek()?.is_some() {
            return Err(self.window.unexpected("`:`"));
        }
        Ok(key)
    }

    fn member(&mut self, key: &str) -> Result<bool> {
        let taken = self.window.value(limits::VALUE_BYTES, |text| {
            let mut parser = parser(text);
            let value = next_value(&mut parser, text)?.0;
            let length = parser.current_index();
            if length == text.len() && text.ends_with(|last: char| last.is_ascii_digit()) {
                // The next block may hold more digits.
                let error_type = JiterErrorType::JsonError(JsonErrorType::EofWhileParsingValue);
                return Err(JiterError { error_type, index: length }.into());
            }
            if UNREAD.contains(&key) && !matches!(value, "[]" | "\"\"" | "null") {
                self.warnings.push(Warning::UnreadKey(key.to_owned()));
            }
            self.visitor.member(key, value);
            Ok(((), length))
        })?;
        Ok(taken.is_some())
    }
}
