//! All that an operator declares: its name, its variables and its work.

use std::borrow::Cow;
use std::fmt;
use std::panic::Location;

use crate::access::Accesses;

#[derive(Debug)]
pub(crate) struct Description {
    pub(crate) label: Label,
    /// Once the operator has its code, these are sorted by variable, one for each.
    pub(crate) accesses: Accesses,
    pub(crate) flops: u64,
    pub(crate) bytes: u64,
}

/// How an operator appears in a profile and in errors.
#[derive(Debug)]
pub(crate) enum Label {
    Unnamed(&'static Location<'static>),
    Named(Cow<'static, str>),
    Custom(Cow<'static, str>),
}

impl fmt::Display for Label {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Unnamed(built_at) => built_at.fmt(f),
            Self::Named(name) | Self::Custom(name) => f.write_str(name),
        }
    }
}
