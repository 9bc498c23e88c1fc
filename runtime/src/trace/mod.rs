//! The Chrome trace: events become JSON and reach their file, all on one thread.

mod append;
mod encoder;
mod file;
mod json;
mod labels;
mod progress;
mod pump;
mod snippet;
mod timeline;
mod writer;

pub use file::TraceForm;
pub(crate) use file::{Layout, TraceFile};
pub(crate) use writer::Writer;

/// The version of the trace format, in the `opscope` metadata event.
pub(crate) const VERSION: u32 = 1;
