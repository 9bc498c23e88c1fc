//! Runs the graph of calls again with changed durations.
//!
//! A replay works out only each moment's *lead*: how much earlier than in the recording it comes. A thread or a stream
//! gains lead in the spans that are made faster, and carries it on in its recorded order. Where it waited, it can have
//! no more lead than what it waited for allows. With no change every lead is zero, which is the recording.
//!
//! `links` finds the waits, and `plan` holds them. `run` follows them, as often as there are changes to try.
//! `executor` has the one exception to the recorded order.

mod executor;
mod links;
mod plan;
mod run;

pub use links::plan;
pub use plan::Plan;
