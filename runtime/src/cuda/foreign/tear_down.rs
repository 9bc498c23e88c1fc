//! Detaches CUPTI in the way that its header asks for.
//!
//! No thread may submit work while CUPTI is finalised. So while the request stands, every thread that comes to the end of any
//! driver call enters `cuptiFinalize` too, and CUPTI holds it there until the work is done.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::time::{Duration, Instant};

use super::cupti::CUPTI;
use super::{Context, driver};
use crate::limits;

/// A thread raises `INSIDE` before it reads `IS_REQUESTED` for the last time, and the asker clears that before it reads
/// `INSIDE`. So no thread finalises CUPTI after the asker has gone on.
static IS_REQUESTED: AtomicBool = AtomicBool::new(false);
static INSIDE: AtomicUsize = AtomicUsize::new(0);
static HAS_SUCCEEDED: AtomicBool = AtomicBool::new(false);

/// Gives whether CUPTI has been finalised. Callbacks must be on for all of the driver's calls.
pub(super) fn request(context: Context) -> bool {
    IS_REQUESTED.store(true, SeqCst);
    // This call waits for nothing, since other threads may have launched work or begun a capture by now.
    driver::inside(context, driver::current);
    IS_REQUESTED.store(false, SeqCst);
    let began = Instant::now();
    while INSIDE.load(SeqCst) > 0 && began.elapsed() < limits::STALL {
        std::thread::sleep(Duration::from_micros(200));
    }
    HAS_SUCCEEDED.swap(false, SeqCst)
}

/// # Safety
/// It must be called from the exit callback of a driver call.
#[inline]
pub(super) unsafe fn take_part() {
    let Some((cupti, _)) = CUPTI.get().filter(|_| IS_REQUESTED.load(SeqCst)) else { return };
    INSIDE.fetch_add(1, SeqCst);
    // SAFETY: CUPTI allows this call in an exit callback, on any number of threads.
    if IS_REQUESTED.load(SeqCst) && unsafe { (cupti.cuptiFinalize)() } == 0 {
        HAS_SUCCEEDED.store(true, SeqCst);
        IS_REQUESTED.store(false, SeqCst);
    }
    INSIDE.fetch_sub(1, SeqCst);
}
