//! GPU time and allocations, from CUPTI.
//!
//! CUPTI gives each launch a *correlation id*, and later delivers a record of the work with the same id. A callback
//! on the launching thread notes the current path under that id, and the record is charged to that path. `foreign`
//! is the only part that calls NVIDIA's code.

mod calls;
mod captures;
mod context_allocations;
mod current;
#[cfg(test)]
mod declarations;
mod decode;
mod foreign;
mod health;
mod join;
mod launches;
mod locate;
pub(crate) mod meter;
mod placement;
#[cfg(feature = "cudarc")]
pub(crate) mod timers;
mod usage;
mod waits;
mod watch;

pub(crate) use current::{current, outdate_copies};
#[cfg(feature = "cudarc")]
pub(crate) use foreign::unnoticed;
pub(crate) use usage::driver_usage;
pub(crate) use watch::{Options, Watch};

/// Whether CUPTI is entering allocations in the ledger.
#[cfg(feature = "cudarc")]
pub(crate) fn sees_allocations() -> bool {
    let is_on =
        |watch: &std::sync::Arc<Watch>| watch.has_cupti.load(std::sync::atomic::Ordering::Relaxed);
    current().as_ref().is_some_and(|watch| watch.options.memory && is_on(watch))
}
