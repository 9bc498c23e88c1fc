//! The recorder: per-thread stacks, statistics and event buffers. It knows no output format.

mod amendments;
mod bound_work;
pub(crate) mod budget;
pub(crate) mod buffer;
mod call_ids;
mod children;
pub(crate) mod clock;
mod counter_totals;
pub(crate) mod counters;
pub(crate) mod event;
mod fast_path;
mod frame_values;
#[cfg(all(test, opscope_loom))]
mod frames_model;
mod gaps;
pub(crate) mod gpu_work;
mod held_scopes;
#[cfg(feature = "tracing")]
pub(crate) mod lifetimes;
pub(crate) mod local;
pub(crate) mod mode;
mod name_cache;
mod open_calls;
mod overhead;
mod place;
pub(crate) mod reboxing;
mod recorder;
pub(crate) mod recording;
pub(crate) mod rules;
mod scopes;
mod shared_rows;
mod single_writer;
mod slow_calls;
mod stack;
mod statistics;
mod suspendable;
mod threads;
mod tickets;
pub(crate) mod vendor_scopes;
pub(crate) mod wakes;

pub(crate) use held_scopes::{Absence, HeldScope};
pub(crate) use local::{Busy, Call};
pub(crate) use recorder::{Recorder, name_this_thread};
pub(crate) use recording::{Recording, Settings};
pub use scopes::general_path_uses;
pub(crate) use stack::{Form, Token};
pub(crate) use suspendable::{AfterStretch, SuspendableCall};
pub(crate) use tickets::{Step, TicketContents};
