//! JSON values, appended to a buffer.

use std::io;

use serde::Serialize;
use serde_json::ser::{CharEscape, CompactFormatter, Formatter, Serializer};

use crate::record::Value;

/// Writes a backslash by its code. Perfetto takes `\\"` for an escaped quote, and so cannot load a
/// trace in which a string ends with a backslash.
struct ForPerfetto;

impl Formatter for ForPerfetto {
    fn write_char_escape<W>(&mut self, out: &mut W, escape: CharEscape) -> io::Result<()>
    where
        W: io::Write + ?Sized,
    {
        match escape {
            CharEscape::ReverseSolidus => out.write_all(b"\\u005c"),
            other => CompactFormatter.write_char_escape(out, other),
        }
    }
}

pub(super) trait Json {
    fn raw(&mut self, text: &str) -> &mut Self;
    fn text(&mut self, text: &str) -> &mut Self;
    fn serialized(&mut self, value: &(impl Serialize + ?Sized)) -> &mut Self;
    fn integer(&mut self, value: impl itoa::Integer) -> &mut Self;
    /// Writes infinities and NaN as strings, since JSON has no such numbers.
    fn float(&mut self, value: f64) -> &mut Self;
    fn value(&mut self, value: Value<'_>) -> &mut Self;
    /// Microseconds, with three decimals.
    fn micros(&mut self, ns: u64) -> &mut Self;
}

impl Json for Vec<u8> {
    #[inline(always)]
    fn raw(&mut self, text: &str) -> &mut Self {
        self.extend_from_slice(text.as_bytes());
        self
    }

    fn text(&mut self, text: &str) -> &mut Self {
        self.serialized(text)
    }

    fn serialized(&mut self, value: &(impl Serialize + ?Sized)) -> &mut Self {
        // Writing to a vector cannot fail.
        let _ = value.serialize(&mut Serializer::with_formatter(&mut *self, ForPerfetto));
        self
    }

    #[inline]
    fn integer(&mut self, value: impl itoa::Integer) -> &mut Self {
        self.raw(itoa::Buffer::new().format(value))
    }

    fn float(&mut self, value: f64) -> &mut Self {
        if !value.is_finite() {
            return self.text(&value.to_string());
        }
        let _ = serde_json::to_writer(&mut *self, &value);
        self
    }

    #[inline(always)]
    fn value(&mut self, value: Value<'_>) -> &mut Self {
        match value {
            Value::Bool(value) => self.raw(if value { "true" } else { "false" }),
            Value::Signed(value) => self.integer(value),
            Value::Unsigned(value) => self.integer(value),
            Value::Float(value) => self.float(value),
            Value::Text(text) => self.text(text),
        }
    }

    #[inline(always)]
    fn micros(&mut self, ns: u64) -> &mut Self {
        let (whole, part) = (ns / 1000, (ns % 1000) as u32);
        let digit = |value: u32| b'0' + (value % 10) as u8;
        if whole < 10 {
            self.push(digit(whole as u32));
        } else {
            self.integer(whole);
        }
        self.extend_from_slice(&[b'.', digit(part / 100), digit(part / 10), digit(part)]);
        self
    }
}
