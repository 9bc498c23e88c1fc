//! The Chrome trace: JSON that any viewer opens. `docs/formats.md` describes it.

pub mod append;
mod devices;
mod encoder;
mod gpu_tracks;
mod json;
pub mod keys;
mod position;
mod snippet;
mod spans;

pub use encoder::ChromeEncoder;
pub use gpu_tracks::GpuTracks;
pub use spans::nests;

pub use crate::TraceForm;

/// The version of the format, in the `opscope` metadata event.
pub const VERSION: u32 = 1;

/// The text before a trace's events. It takes the place of the first event's comma.
pub fn head(form: TraceForm) -> &'static str {
    match form {
        TraceForm::Array => "[",
        TraceForm::Object => "{\"traceEvents\":[",
    }
}

/// The text after a trace's events.
pub fn tail(form: TraceForm) -> &'static str {
    match form {
        TraceForm::Array => "\n]\n",
        TraceForm::Object => "\n],\"displayTimeUnit\":\"ms\"}\n",
    }
}
