//! One event. Its fields stay text until somebody needs them.

use std::borrow::Cow;

use anyhow::{Context, Result, anyhow, bail, ensure};
use jiter::{JiterError, JiterErrorType, JsonErrorType};
use opscope_format::Number;

use super::decimal::scaled;
use super::members::{Json, members, next_value, parser};
use crate::read::limits::LONGEST_SPAN_NS;

/// A value's text inside its event's, unless the key is absent or `null`.
pub type Raw<'a> = Option<Json<'a>>;

#[derive(Default)]
pub struct Event<'a> {
    /// [`Self::check`] sets these three. The times are nanoseconds, and a span that was not seen to end has no `end`.
    pub phase: Phase,
    pub time: i64,
    pub end: Option<i64>,
    pub name: Raw<'a>,
    pub cat: Raw<'a>,
    pub ph: Raw<'a>,
    pub pid: Raw<'a>,
    pub tid: Raw<'a>,
    pub ts: Raw<'a>,
    pub dur: Raw<'a>,
    pub args: Raw<'a>,
    pub id: Raw<'a>,
    pub id2: Raw<'a>,
    pub bind_id: Raw<'a>,
    pub scope: Raw<'a>,
    /// opscope's own: the id of the span's path.
    pub path: Raw<'a>,
    /// opscope's own, for a row that is split by arguments.
    pub variant: Raw<'a>,
    /// opscope's own: the threads on which a call began, and on which queued work was released.
    pub begin_tid: Raw<'a>,
    pub release_tid: Raw<'a>,
    /// The whole event.
    pub text: &'a str,
}

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Phase {
    Complete,
    Begin,
    End,
    AsyncBegin,
    AsyncEnd,
    AsyncInstant,
    FlowStart,
    FlowStep,
    FlowEnd,
    Instant,
    Counter,
    Metadata,
    Sample,
    /// Objects, dumps and links, and events that lack what they would need to be shown.
    #[default]
    Other,
}

impl<'a> Event<'a> {
    /// The event that `text` begins with.
    #[inline]
    pub fn parse(text: &'a str) -> Result<Self, JiterError> {
        let mut event = Self::default();
        let length = members(text, |key, value| {
            let field = match key {
                "name" => &mut event.name,
                "cat" => &mut event.cat,
                "ph" => &mut event.ph,
                "pid" => &mut event.pid,
                "tid" => &mut event.tid,
                "ts" => &mut event.ts,
                "dur" => &mut event.dur,
                "args" => &mut event.args,
                "id" => &mut event.id,
                "id2" => &mut event.id2,
                "bind_id" => &mut event.bind_id,
                "scope" => &mut event.scope,
                "path" => &mut event.path,
                "variant" => &mut event.variant,
                "begin_tid" => &mut event.begin_tid,
                "release_tid" => &mut event.release_tid,
                _ => return,
            };
            *field = Some(value).filter(|value| value.0 != "null");
        });
        let error = || {
            let error_type = JiterErrorType::JsonError(JsonErrorType::ExpectedSomeValue);
            parser(text).next_skip().err().unwrap_or(JiterError { error_type, index: 0 })
        };
        event.text = &text[..length.ok_or_else(error)?];
        Ok(event)
    }

    /// The event that `text` begins with, if it passes [`Self::check`].
    pub fn checked(text: &'a str) -> Result<Self> {
        let mut event = Self::parse(text)?;
        event.check()?;
        Ok(event)
    }

    /// Reads the phase and the times, and checks that the event has all that its phase needs.
    #[inline]
    pub fn check(&mut self) -> Result<()> {
        let has_id = self.id.is_some() || self.id2.is_some();
        let has_time = self.ts.is_some();
        self.phase = match &*text(self.ph) {
            "X" => Phase::Complete,
            // MXNet writes its frames as contexts.
            "B" | "(" => Phase::Begin,
            "E" | ")" => Phase::End,
            "b" | "S" => Phase::AsyncBegin,
            "e" | "F" => Phase::AsyncEnd,
            "n" | "T" | "p" if has_id && has_time => Phase::AsyncInstant,
            "s" => Phase::FlowStart,
            "t" if has_time => Phase::FlowStep,
            "f" => Phase::FlowEnd,
            // MXNet writes its markers as async instants with no id.
            "i" | "I" | "R" | "n" if has_time => Phase::Instant,
            "C" => Phase::Counter,
            "M" => Phase::Metadata,
            "P" => Phase::Sample,
            "i" | "I" | "n" | "t" | "T" | "p" | "N" | "O" | "D" | "R" | "V" | "v" | "c" | "=" => {
                Phase::Other
            }
            "" => bail!("the event has no phase, `ph`"),
            other => bail!("the event's phase `{other:.40}` is not one of Chrome's"),
        };
        self.time = match (self.phase, self.ts) {
            (Phase::Metadata, Some(ts)) => nanoseconds("ts", ts).unwrap_or(0),
            (Phase::Metadata | Phase::Sample | Phase::Other, None) => 0,
            (_, ts) => nanoseconds("ts", ts.context("the event has no time, `ts`")?)?,
        };
        match (self.phase, self.dur) {
            (Phase::Complete, Some(dur)) => self.end = self.end_after(nanoseconds("dur", dur)?)?,
            (Phase::AsyncBegin | Phase::AsyncEnd, _) => {
                ensure!(self.id().is_some(), "the async event has no `id`");
            }
            _ => {}
        }
        Ok(())
    }

    #[inline]
    fn end_after(&self, ns: i64) -> Result<Option<i64>> {
        // A `dur` of -1 stands for none.
        if ns == -1000 {
            return Ok(None);
        }
        ensure!(ns >= 0, "the event's `dur` is negative");
        let end = self.time.checked_add(ns).context("the event ends past 2^63 ns")?;
        // opscope's own spans have a path, and a service may well stay in one for years.
        ensure!(
            ns.unsigned_abs() <= LONGEST_SPAN_NS || self.path.is_some(),
            "the event's `dur` is over a year, which no run that was traced can have"
        );
        Ok(Some(end))
    }

    /// The id of an async slice, a flow or a counter, and whether it holds only within its process.
    pub fn id(&self) -> Option<(Cow<'a, str>, bool)> {
        let mut found = self.id.map(|id| (id, false));
        for_each_member(self.id2, |key, id| found = found.or(Some((id, key == "local"))));
        found.map(|(id, is_local)| (text(Some(id)), is_local))
    }

    /// A key beside `name` that few events have.
    pub fn rare(&self, key: &str) -> Cow<'a, str> {
        text(member(Some(Json(self.text)), key))
    }

    pub fn arg(&self, key: &str) -> Raw<'a> {
        member(self.args, key)
    }

    pub fn count(&self, key: &str) -> Option<u64> {
        whole(self.arg(key)?)
    }
}

fn member<'a>(object: Raw<'a>, wanted: &str) -> Raw<'a> {
    let mut found = None;
    for_each_member(object, |key, value| found = (key == wanted).then_some(value).or(found));
    found
}

#[inline]
fn nanoseconds(key: &str, Json(value): Json<'_>) -> Result<i64> {
    let number = if value.starts_with('"') { value.trim_matches('"').trim() } else { value };
    scaled(number, 3).ok_or_else(|| {
        anyhow!("the event's `{key}` is {value:.40}, not microseconds within ±9.2e15")
    })
}

/// A string's content, or the spelling of anything else: so `7`, `7.0` and `"7"` are one id.
#[inline(always)]
pub fn text(value: Raw<'_>) -> Cow<'_, str> {
    let value = value.map_or("", |value| value.0);
    match value.strip_prefix('"').and_then(|rest| rest.strip_suffix('"')) {
        None => value.strip_suffix(".0").unwrap_or(value).into(),
        Some(plain) if plain.bytes().all(|byte| byte != b'\\') => plain.into(),
        Some(escaped) => parser(value).next_str().unwrap_or(escaped).to_owned().into(),
    }
}

/// A whole number, in quotes or not.
#[inline]
pub fn whole(value: Json<'_>) -> Option<u64> {
    value.0.parse().ok().or_else(|| {
        let value = text(Some(value));
        value.parse().ok().or_else(|| scaled(&value, 0)?.try_into().ok())
    })
}

/// A counter's value, in quotes or not.
pub fn number(value: Json<'_>) -> Option<Number> {
    let value = value.0.trim_matches('"');
    value.parse().map(Number::Int).or_else(|_| value.parse().map(Number::Float)).ok()
}

/// Calls `visit` with each key and value of `object`. Does nothing if it is not an object.
#[inline]
pub fn for_each_member<'a>(object: Raw<'a>, visit: impl FnMut(&str, Json<'a>)) {
    members(object.map_or("", |object| object.0), visit);
}

/// Calls `visit` with each element of `array`. Does nothing if it is not an array.
pub fn for_each_element<'a>(Json(array): Json<'a>, mut visit: impl FnMut(Json<'a>)) {
    let mut parser = parser(array);
    let mut next = parser.next_array();
    while let Ok(Some(_)) = next {
        let Ok(element) = next_value(&mut parser, array) else { return };
        visit(element);
        next = parser.array_step();
    }
}
