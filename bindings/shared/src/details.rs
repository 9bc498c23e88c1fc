//! A call's arguments and work, once they have left the other language.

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
    /// Floating-point operations.
    pub flops: f64,
    /// Bytes moved.
    pub bytes: f64,
    /// Shown in the trace.
    pub arguments: Vec<(String, Value)>,
}

impl Details {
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
