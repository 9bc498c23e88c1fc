//! Reads a trace again, for the arguments of a few calls. All of them would be too large to keep.

use anyhow::{Context, Result};
use opscope_format::record::{self, Record, Sink};
use serde_json::{Map, Value};

use super::slowest::SlowCall;
use crate::analysis::for_each_argument;
use crate::chrome::Event;
use crate::input::{self, NativeReader, Source, Visitor, as_events};

/// Numbers the events as the collector did.
struct Finder<'a> {
    calls: &'a mut [SlowCall],
    next: u32,
    last: u32,
    takes_native_as_json: bool,
}

/// Fills in the arguments of `calls`. `parts` and `takes_native_as_json` must be the same as in the first reading.
pub fn fill(calls: &mut [SlowCall], parts: &[&Source], takes_native_as_json: bool) -> Result<()> {
    let Some(last) = calls.iter().map(|call| call.number).max() else { return Ok(()) };
    let mut finder = Finder { calls, next: 0, last, takes_native_as_json };
    for part in parts {
        if !finder.has_enough() {
            let content = part.open().and_then(|bytes| input::read(bytes, &mut finder));
            content.with_context(|| part.name.clone())?;
        }
    }
    Ok(())
}

impl Finder<'_> {
    /// Counts an event, and gives the arguments to fill if it is a wanted call's.
    #[inline]
    fn count(&mut self) -> Option<&mut Map<String, Value>> {
        self.next += 1;
        Some(&mut self.calls.iter_mut().find(|call| call.number + 1 == self.next)?.args)
    }
}

impl Visitor for Finder<'_> {
    fn event(&mut self, event: &Event<'_>, _: &str) -> Result<()> {
        if let Some(args) = self.count() {
            for_each_argument(event.args, event.path.is_some(), |key, value| {
                let parsed = serde_json::from_str(value.get());
                args.insert(key.to_owned(), parsed.unwrap_or_else(|_| value.get().into()));
            });
        }
        Ok(())
    }

    fn native(&mut self, reader: &mut NativeReader<'_>) -> Result<()> {
        if self.takes_native_as_json {
            return as_events(reader, self);
        }
        while !self.has_enough() && reader.next_block(self)? {}
        Ok(())
    }

    fn has_enough(&self) -> bool {
        self.next > self.last
    }
}

impl Sink for Finder<'_> {
    #[inline]
    fn record(&mut self, record: &Record<'_>) {
        let (Some(args), Record::Span(span)) = (self.count(), record) else { return };
        for (key, value) in span.args {
            let value = match value {
                record::Value::Bool(value) => value.into(),
                record::Value::Signed(value) => value.into(),
                record::Value::Unsigned(value) => value.into(),
                record::Value::Float(value) if value.is_finite() => value.into(),
                other => other.to_string().into(),
            };
            args.insert(key.to_owned(), value);
        }
    }
}
