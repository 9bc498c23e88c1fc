//! A call's arguments and work, copied out of C or Python.

use crate::{Error, Result};

/// An argument's value.
#[derive(Debug)]
#[allow(missing_docs)]
pub enum Value {
    Bool(bool),
    Int(i64),
    Float(f64),
    Text(String),
}

/// What a call brings besides its name.
#[derive(Debug, Default)]
pub struct Details {
    flops: f64,
    bytes: f64,
    arguments: Vec<(String, Value)>,
}

impl Details {
    /// Takes floating-point operations, bytes moved, and the arguments to show in the trace.
    #[inline]
    pub fn new(flops: f64, bytes: f64, arguments: Vec<(String, Value)>) -> Result<Self> {
        Ok(Self {
            flops: Self::work("flops", flops)?,
            bytes: Self::work("bytes", bytes)?,
            arguments,
        })
    }

    /// Checks an amount of work. A negative, NaN or huge amount is refused, because the recorder would clamp it to 0 or
    /// to its maximum.
    #[inline]
    pub fn work(what: &str, amount: f64) -> Result<f64> {
        if (0.0..u128::MAX as f64).contains(&amount) {
            return Ok(amount);
        }
        Err(Error::invalid(what, amount, "a number from 0 to below 2^128"))
    }

    /// Hands them to the recorder.
    pub fn describe(&self, call: &mut opscope::Details<'_>) {
        call.flops(self.flops);
        call.bytes(self.bytes);
        for (key, value) in &self.arguments {
            match value {
                Value::Bool(value) => call.value(key, value),
                Value::Int(value) => call.value(key, value),
                Value::Float(value) => call.value(key, value),
                Value::Text(value) => call.value(key, value),
            }
        }
    }
}
