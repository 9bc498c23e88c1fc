//! The writer thread: it turns the recorder's events into records, and feeds them to the sink
//! that the trace's file name chooses.

mod calibration;
mod definitions;
mod file;
mod progress;
mod writer;
mod writer_thread;

pub(crate) use file::TraceFile;
pub(crate) use writer::Writer;
pub(crate) use writer_thread::{Beginning, Ending};
