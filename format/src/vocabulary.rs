//! The small types that both a program and a trace use.

use std::fmt;

/// The value of an argument.
#[derive(Clone, Copy, Debug, PartialEq)]
#[allow(missing_docs)]
pub enum Value<'a> {
    Bool(bool),
    Signed(i64),
    Unsigned(u64),
    Float(f64),
    Text(&'a str),
}

impl fmt::Display for Value<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Bool(value) => value.fmt(f),
            Self::Signed(value) => value.fmt(f),
            Self::Unsigned(value) => value.fmt(f),
            Self::Float(value) => value.fmt(f),
            Self::Text(value) => value.fmt(f),
        }
    }
}

/// Who a marker concerns.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum MarkerScope {
    /// The thread that set it.
    Thread,
    /// The whole process.
    Process,
    /// Every process in the trace.
    Global,
}

/// The outer shape of a Chrome trace.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum TraceForm {
    /// `[…]`, which Perfetto loads even when it is cut short.
    #[default]
    Array,
    /// `{"traceEvents":[…]}`, which some scripts expect.
    Object,
}
