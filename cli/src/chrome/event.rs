//! One event. Its fields stay text until somebody needs them.

use std::borrow::Cow;

use anyhow::{Context, Result, anyhow, bail};
use serde::Deserialize;

use super::scan::{Json, members};

/// A longer span, or a longer trace, comes from a clock that was misread.
pub const LONGEST_SPAN_NS: u64 = 366 * 24 * 3600 * 1_000_000_000;

/// A value's text inside its event's, unless the key is absent or `null`.
pub type Raw<'a> = Option<Json<'a>>;

#[derive(Default, Deserialize)]
pub struct Event<'a> {
    #[serde(borrow)]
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
    /// opscope's own, for a row that is split by arguments.
    pub variant: Raw<'a>,
    /// opscope's own: the id of the span's path.
    pub path: Raw<'a>,
    /// opscope's own: the threads on which a call began, and on which queued work was released.
    pub begin_tid: Raw<'a>,
    pub release_tid: Raw<'a>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Phase {
    Complete,
    Begin,
    End,
    AsyncBegin,
    AsyncEnd,
    FlowStart,
    FlowEnd,
    Instant,
    Counter,
    Metadata,
    Sample,
    /// Steps, objects, marks, dumps and links: they have no duration.
    Other,
}

impl<'a> Event<'a> {
    /// The event that `text` begins with, and its length. Returns `None` if the fast scanner cannot read it, so that it
    /// needs a full parse.
    #[inline]
    pub fn scan(text: &'a str) -> Option<(Self, usize)> {
        let (mut event, mut is_plain) = (Self::default(), true);
        let length = members(text, |key, value| {
            let field = match key.get().as_bytes() {
                b"\"name\"" => &mut event.name,
                b"\"cat\"" => &mut event.cat,
                b"\"ph\"" => &mut event.ph,
                b"\"pid\"" => &mut event.pid,
                b"\"tid\"" => &mut event.tid,
                b"\"ts\"" => &mut event.ts,
                b"\"dur\"" => &mut event.dur,
                b"\"args\"" => &mut event.args,
                b"\"id\"" => &mut event.id,
                b"\"id2\"" => &mut event.id2,
                b"\"bind_id\"" => &mut event.bind_id,
                b"\"scope\"" => &mut event.scope,
                b"\"variant\"" => &mut event.variant,
                b"\"path\"" => &mut event.path,
                b"\"begin_tid\"" => &mut event.begin_tid,
                b"\"release_tid\"" => &mut event.release_tid,
                other => return is_plain &= !other.contains(&b'\\'),
            };
            is_plain &= field.is_none();
            *field = Some(value).filter(|value| value.get() != "null");
        })?;
        is_plain.then_some((event, length))
    }

    /// The event that is all of `text`, which is strict JSON.
    pub fn parse(text: &'a str) -> Result<Self> {
        match Self::scan(text) {
            Some((event, _)) => Ok(event),
            None => Ok(serde_json::from_str(text)?),
        }
    }

    #[inline]
    pub fn phase(&self) -> Result<Phase> {
        Ok(match &*text(self.ph)? {
            "X" => Phase::Complete,
            // MXNet writes its frames as contexts.
            "B" | "(" => Phase::Begin,
            "E" | ")" => Phase::End,
            "b" | "S" => Phase::AsyncBegin,
            "e" | "F" => Phase::AsyncEnd,
            "s" => Phase::FlowStart,
            "f" => Phase::FlowEnd,
            "i" | "I" => Phase::Instant,
            "C" => Phase::Counter,
            "M" => Phase::Metadata,
            "P" => Phase::Sample,
            "n" | "t" | "T" | "p" | "N" | "O" | "D" | "R" | "V" | "v" | "c" | "=" => Phase::Other,
            "" => bail!("the event has no phase, `ph`"),
            other => bail!("the event's phase `{other:.40}` is not one of Chrome's"),
        })
    }

    /// Checks that the event has all that its phase needs. Every reader of a file skips the events that fail this
    /// check, so all readers give the other events the same numbers.
    #[inline]
    pub fn check(&self) -> Result<()> {
        for string in [self.name, self.cat, self.pid, self.tid] {
            text(string)?;
        }
        match self.phase()? {
            Phase::Complete => {
                let (start, end) = self.interval()?;
                // opscope's own spans have a path, and a service may well stay in one for years.
                if end.is_some_and(|end| end.abs_diff(start) > LONGEST_SPAN_NS)
                    && self.path.is_none()
                {
                    bail!(
                        "the event's `dur` is over a year, which no run that was traced can have"
                    );
                }
            }
            Phase::AsyncBegin | Phase::AsyncEnd => _ = (self.time()?, self.async_id()?),
            Phase::Metadata => _ = text(self.arg("name"))?,
            Phase::Instant | Phase::Sample | Phase::Other if self.ts.is_none() => {}
            _ => _ = self.time()?,
        }
        Ok(())
    }

    /// In nanoseconds.
    #[inline]
    pub fn time(&self) -> Result<i64> {
        nanoseconds("ts", self.ts.context("the event has no time, `ts`")?)
    }

    /// The start and the end. A span that was not seen to end has no `dur`, or -1.
    #[inline]
    pub fn interval(&self) -> Result<(i64, Option<i64>)> {
        let start = self.time()?;
        match self.dur.map(|dur| nanoseconds("dur", dur)).transpose()? {
            None | Some(-1000) => Ok((start, None)),
            Some(..0) => bail!("the event's `dur` is negative"),
            Some(ns) => {
                Ok((start, Some(start.checked_add(ns).context("the event ends past 2^63 ns")?)))
            }
        }
    }

    /// An async event's id, and whether that holds only within its process.
    pub fn async_id(&self) -> Result<(Cow<'a, str>, bool)> {
        let mut found = self.id.map(|id| (id, false));
        for_each_member(self.id2, |key, id| found = found.or(Some((id, key == "local"))));
        let (id, is_local) = found.context("the async event has no `id`")?;
        Ok((text(Some(id))?, is_local))
    }

    pub fn arg(&self, wanted: &str) -> Raw<'a> {
        let mut found = None;
        for_each_member(self.args, |key, value| found = (key == wanted).then_some(value).or(found));
        found
    }

    pub fn count(&self, key: &str) -> Option<u64> {
        whole(self.arg(key)?)
    }

    /// For opscope's first event: the wall-clock time from which the file counts, unless absent.
    pub fn anchor_unix_ns(&self) -> Result<Option<i64>> {
        let (version, known) =
            (self.count("version").unwrap_or(0), opscope_format::chrome::VERSION);
        if version > known.into() {
            bail!("the trace's format version is {version}, and this opscope reads up to {known}");
        }
        let start = self.count("start_unix_ns").and_then(|ns| i64::try_from(ns).ok());
        Ok(start.and_then(|start| start.checked_sub(self.time().unwrap_or(0))))
    }
}

#[inline]
fn nanoseconds(key: &str, value: Json<'_>) -> Result<i64> {
    let value = value.get();
    let number = if value.starts_with('"') { value.trim_matches('"').trim() } else { value };
    super::scaled(number, 3).ok_or_else(|| {
        anyhow!("the event's `{key}` is {value:.40}, not microseconds within ±9.2e15")
    })
}

/// A string's content, or the spelling of anything else: so `7`, `7.0` and `"7"` are one id.
#[inline(always)]
pub fn text(value: Raw<'_>) -> Result<Cow<'_, str>> {
    let value = value.map_or("", Json::get);
    match value.strip_prefix('"').and_then(|rest| rest.strip_suffix('"')) {
        None => Ok(value.strip_suffix(".0").unwrap_or(value).into()),
        Some(plain) if plain.bytes().all(|byte| byte != b'\\') => Ok(plain.into()),
        Some(_) => unescaped(value).map(Cow::Owned),
    }
}

#[cold]
fn unescaped(string: &str) -> Result<String> {
    serde_json::from_str(string)
        .map_err(|_| anyhow!("the string {string:.40} holds half of a surrogate pair"))
}

/// A whole number, in quotes or not.
#[inline]
pub fn whole(value: Json<'_>) -> Option<u64> {
    let value = text(Some(value)).ok()?;
    value.parse().ok().or_else(|| super::scaled(&value, 0)?.try_into().ok())
}

/// Calls `visit` with each key and value of `object`. Does nothing if it is not an object.
#[inline]
pub fn for_each_member<'a>(object: Raw<'a>, mut visit: impl FnMut(&str, Json<'a>)) {
    members(object.map_or("", Json::get), |key, value| {
        visit(&text(Some(key)).unwrap_or(key.get().into()), value);
    });
}
