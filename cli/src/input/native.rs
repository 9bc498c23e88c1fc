//! Converts a native trace to Chrome's events, for the commands that work on such events.

use std::io::Read;

use anyhow::{Context, Error, Result};
use opscope_format::chrome::ChromeEncoder;
use opscope_format::native::Reader;
use opscope_format::record::{Encoder, Record, Sink};

use super::Visitor;
use crate::chrome::Event;

pub type NativeReader<'a> = Reader<Box<dyn Read + 'a>>;

/// Gives `visitor` the events that the recording would have written as JSON.
pub fn as_events(
    reader: &mut NativeReader<'_>,
    visitor: &mut (impl Visitor + ?Sized),
) -> Result<()> {
    let mut sink = AsEvents {
        encoder: ChromeEncoder::default(),
        first_start_unix_ns: None,
        visitor,
        failure: None,
    };
    while !sink.visitor.has_enough() && reader.next_block(&mut sink)? {
        sink.failure.take().map_or(Ok(()), Err)?;
    }
    Ok(())
}

struct AsEvents<'a, V: ?Sized> {
    encoder: ChromeEncoder,
    /// Later recordings in the file are placed by the wall clock.
    first_start_unix_ns: Option<u64>,
    visitor: &'a mut V,
    failure: Option<Error>,
}

impl<V: Visitor + ?Sized> Sink for AsEvents<'_, V> {
    fn record(&mut self, record: &Record<'_>) {
        if let Record::Start(start) = record {
            let ns = start.process.start_unix_ns;
            self.encoder
                .set_offset_ns(ns.saturating_sub(*self.first_start_unix_ns.get_or_insert(ns)));
        }
        if self.failure.is_none() {
            self.encoder.record(record);
            self.failure = self.visit_output().err();
            self.encoder.output().bytes.clear();
        }
    }
}

impl<V: Visitor + ?Sized> AsEvents<'_, V> {
    fn visit_output(&mut self) -> Result<()> {
        let mut text = str::from_utf8(&self.encoder.output().bytes)?;
        while let Some(rest) = text.strip_prefix(",\n").filter(|_| !self.visitor.has_enough()) {
            let (event, length) = Event::scan(rest).context("a record has no form in JSON")?;
            self.visitor.event(&event, &rest[..length])?;
            text = &rest[length..];
        }
        Ok(())
    }
}
