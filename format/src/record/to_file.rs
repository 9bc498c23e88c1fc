//! A sink that writes what an encoder makes.

use std::io::{self, Write};

use super::{Encoder, Record, Sink};

/// How many bytes are gathered for one write.
const BATCH_BYTES: usize = 64 << 10;

/// Encodes records into a file. A sink cannot fail, so the first error is kept for [`Self::finish`].
pub struct ToFile<'a> {
    encoder: &'a mut dyn Encoder,
    out: &'a mut dyn Write,
    outcome: io::Result<()>,
}

impl<'a> ToFile<'a> {
    /// Whatever the encoder holds already is written first.
    pub fn new(encoder: &'a mut dyn Encoder, out: &'a mut dyn Write) -> Self {
        Self { encoder, out, outcome: Ok(()) }
    }

    fn write(&mut self) {
        let bytes = &mut self.encoder.output().bytes;
        if self.outcome.is_ok() {
            self.outcome = self.out.write_all(bytes);
        }
        bytes.clear();
    }

    /// Writes the rest.
    ///
    /// # Errors
    /// If any write has failed.
    pub fn finish(mut self) -> io::Result<()> {
        self.encoder.flush();
        self.write();
        self.outcome
    }
}

impl Sink for ToFile<'_> {
    fn record(&mut self, record: &Record<'_>) {
        self.encoder.record(record);
        if self.encoder.output().bytes.len() >= BATCH_BYTES {
            self.write();
        }
    }
}
