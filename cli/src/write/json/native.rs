//! Gives any trace as Chrome's events. A native one is encoded as its recording would have written it.

use std::io::Read;

use anyhow::{Error, Result};
use opscope_format::chrome::ChromeEncoder;
use opscope_format::native::Reader;
use opscope_format::record::{Encoder, Record, Sink};

use crate::read::json::{self, Content, Event, Visitor};
use crate::read::{Decoded, Warning, decoded};

pub fn for_each_event(bytes: impl Read, visitor: &mut impl Visitor) -> Result<Vec<Warning>> {
    let mut reader = match decoded(bytes)? {
        Decoded::Native(bytes) => Reader::new(bytes)?,
        Decoded::Text(text) => match json::read(text, visitor, false)? {
            Content::Trace(warnings) => return Ok(warnings),
            Content::Report(_) => return Ok(Vec::new()),
        },
    };
    let mut sink = AsEvents {
        encoder: ChromeEncoder::default(),
        origin_unix_ns: None,
        visitor,
        is_in_samples: false,
        has_samples: false,
        failure: None,
    };
    while reader.next_block(&mut sink)? {
        sink.failure.take().map_or(Ok(()), Err)?;
    }
    let left_out = sink.has_samples.then_some(Warning::SamplesNotInJson);
    Ok(reader.warnings().into_iter().map(Warning::Native).chain(left_out).collect())
}

struct AsEvents<'a, V> {
    encoder: ChromeEncoder,
    /// Later recordings in the file are placed by the wall clock.
    origin_unix_ns: Option<u64>,
    visitor: &'a mut V,
    /// Whether the present recording is one of samples, and whether any was.
    is_in_samples: bool,
    has_samples: bool,
    failure: Option<Error>,
}

impl<V: Visitor> Sink for AsEvents<'_, V> {
    fn record(&mut self, record: &Record<'_>) {
        if let Record::Start(start) = record {
            let ns = start.process.start_unix_ns;
            let origin_unix_ns = *self.origin_unix_ns.get_or_insert(ns);
            self.encoder.set_offset_ns(ns.saturating_sub(origin_unix_ns));
            self.is_in_samples = start.is_of_samples();
            self.has_samples |= self.is_in_samples;
        }
        if self.failure.is_none() && !self.is_in_samples {
            self.encoder.record(record);
            self.failure = self.visit_output().err();
            self.encoder.output().bytes.clear();
        }
    }
}

impl<V: Visitor> AsEvents<'_, V> {
    fn visit_output(&mut self) -> Result<()> {
        let mut text = str::from_utf8(&self.encoder.output().bytes)?;
        while let Some(rest) = text.strip_prefix(",\n") {
            let event = Event::checked(rest)?;
            self.visitor.event(&event)?;
            text = &rest[event.text.len()..];
        }
        Ok(())
    }
}
