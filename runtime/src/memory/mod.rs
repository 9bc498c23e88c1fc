//! An owner for every byte, on the host and on GPUs.
//!
//! A block belongs to the path that allocated it and to the current [`tag`]. CUDA's allocations
//! are caught with the `cuda` feature, the host's by [`TrackingAllocator`], and those inside a
//! caching pool through [`Pool`]. The report's `memory` section has the results.
//!
//! ```
//! use opscope::memory::{self, TrackingAllocator};
//!
//! #[global_allocator]
//! static ALLOCATOR: TrackingAllocator = TrackingAllocator::new(std::alloc::System, 1024);
//!
//! # fn main() -> Result<(), opscope::Error> {
//! let profiler = opscope::Config::new().start()?;
//! let before = memory::snapshot();
//! let cache = {
//!     let _tag = memory::tag("kv_cache");
//!     vec![0_u8; 1 << 20]
//! };
//! println!("{}", memory::snapshot().since(&before));
//! # Ok(())
//! # }
//! ```

mod allocator;
mod pool;
#[cfg(recording)]
mod tracking;

use std::marker::PhantomData;

pub use allocator::TrackingAllocator;
pub use pool::{Growing, Pool};
#[cfg(recording)]
pub(crate) use tracking::tracking_threshold;

pub use crate::device::Device;
#[cfg(feature = "report")]
use crate::report::Memory;
#[cfg(recording)]
use crate::{
    catalog::NameId,
    ledger::{self, tags},
    record::{Busy, Call, recording},
    session,
};

/// Ends its [`tag`] when dropped. It cannot leave its thread.
#[derive(Debug)]
#[must_use = "the tag ends when this is dropped"]
pub struct Tag {
    #[cfg(recording)]
    _pushed: Option<tags::TagPosition>,
    on_this_thread: PhantomData<*const ()>,
}

/// Names this thread's allocations until the guard is dropped.
///
/// ```
/// let _outer = opscope::memory::tag("encoder");
/// let _inner = opscope::memory::tag("layer3"); // encoder:layer3
/// ```
///
/// Tags follow [tickets](crate::Ticket) and timed futures, and hold across the start of a
/// recording. Setting one takes a lock and a look-up, recording or not.
#[inline]
pub fn tag(name: &str) -> Tag {
    Tag {
        #[cfg(recording)]
        _pushed: push_tag(tags::current(), name),
        on_this_thread: PhantomData,
    }
}

/// As [`tag`], in place of the tags outside it. An empty name stands for no tag.
#[doc(hidden)]
#[inline]
pub fn whole_tag(name: &str) -> Tag {
    Tag {
        #[cfg(recording)]
        _pushed: push_tag(NameId::NONE, name),
        on_this_thread: PhantomData,
    }
}

/// This thread's tag, as `outer:inner`.
#[doc(hidden)]
#[inline]
pub fn current_tag() -> Option<&'static str> {
    if_recording!(
        Some(tags::current()).filter(|&tag| tag != NameId::NONE).map(|tag| tag.lasting().name),
        None
    )
}

#[cfg(recording)]
fn push_tag(outer: NameId, name: &str) -> Option<tags::TagPosition> {
    let busy = Busy::enter()?;
    session::start_from_environment(busy.may_lock());
    tags::push(tags::nested(busy.may_lock(), outer, name))
}

/// Names or renames the block that begins at `address`, and moves it to the current tag if there is one. Its
/// history moves with it, so a buffer that is named after the peak has that name among the holders at the peak too.
///
/// ```
/// # use opscope::memory::{self, Device};
/// let weight = vec![0.0_f32; 4096];
/// let _tag = memory::tag("encoder");
/// memory::name(Device::Host, weight.as_ptr() as u64, "in_arg:weight"); // encoder:in_arg:weight
/// ```
///
/// Gives false if the recording has not seen such a block.
#[inline]
pub fn name(device: Device, address: u64, name: &str) -> bool {
    #[cfg(recording)]
    fn rename(device: Device, address: u64, name: &str) -> bool {
        let name = Busy::enter().map(|busy| tags::buffer_name(busy.may_lock(), name));
        name.is_some_and(|name| ledger::rename(device, address, name))
    }
    if_recording!(ledger::is_open() && rename(device, address, name), false)
}

/// Who holds what, now and at the peak. It is empty when nothing is being recorded.
#[cfg(feature = "report")]
pub fn snapshot() -> Memory {
    if_recording!(session::memory(), Memory::default())
}

/// Makes each device's peak what is live now.
#[inline]
pub fn reset_peak() {
    if_recording!(ledger::reset_peaks());
}

/// The GPUs' live blocks in the columns of MXNet's GPU memory profile, with a row `pool:cached`
/// for what pools hold, and `nvml_amend` for the rest of what the driver counts.
pub fn mxnet_csv() -> String {
    const HEADING: &str =
        "\"Attribute Name\",\"Requested Size\",\"Device\",\"Actual Size\",\"Reuse?\"\n";
    #[cfg(recording)]
    if let Some(call) = Call::enter() {
        let running = recording::current(call.may_lock()).clone();
        let rows = running.map(|it| ledger::mxnet_csv(&it.catalog, &session::driver_usage));
        return HEADING.to_owned() + &rows.unwrap_or_default();
    }
    HEADING.to_owned()
}
