//! The recorder: per-thread stacks, statistics and event buffers. It knows no output format.

mod activity;
pub(crate) mod args;
pub(crate) mod buffer;
mod cells;
mod children;
pub(crate) mod chosen;
pub(crate) mod clock;
pub(crate) mod counters;
pub(crate) mod event;
mod handoff;
pub(crate) mod local;
pub(crate) mod mirror;
pub(crate) mod mode;
mod place;
mod recent_names;
mod recorder;
pub(crate) mod recording;
mod scopes;
mod stack;
pub(crate) mod totals;

pub(crate) use activity::Activity;
pub(crate) use handoff::{Handoff, Step};
pub(crate) use local::Busy;
pub(crate) use recorder::{Recorder, name_this_thread};
pub(crate) use recording::Recording;
pub(crate) use stack::Token;
