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

/// The version of the format, in the `opscope` metadata event.
pub const VERSION: u32 = 1;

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
