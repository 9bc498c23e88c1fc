//! The watch that CUPTI's callbacks reach. Each thread keeps a copy, so that a launch takes no lock that all threads share.

use std::cell::Cell;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::{Arc, Mutex};

use super::Watch;
use super::foreign::{self, Context};
use crate::os;

static CURRENT: Mutex<Option<Arc<Watch>>> = Mutex::new(None);
/// It rises after each change that outdates the copies. A thread reads it before it reads what it copies.
static VERSION: AtomicU64 = AtomicU64::new(0);

struct ThreadsCopy {
    version: u64,
    watch: Option<Arc<Watch>>,
    /// The thread's last context, and its device.
    context: Option<(Context, u16)>,
}

thread_local!(static COPY: Cell<Option<ThreadsCopy>> = const { Cell::new(None) });

pub(crate) fn current() -> os::Guard<'static, Option<Arc<Watch>>> {
    os::lock(&CURRENT)
}

pub(super) fn set_current(watch: Option<Arc<Watch>>) {
    *current() = watch;
    outdate_copies();
}

pub(crate) fn outdate_copies() {
    VERSION.fetch_add(1, Release);
}

/// Calls `action` with the watch, if there is one, and with the device of the thread's context.
pub(super) fn with_watch(context: Context, action: impl FnOnce(&Watch, u16)) {
    let version = VERSION.load(Acquire);
    let known = COPY.try_with(Cell::take).ok().flatten().filter(|copy| copy.version == version);
    let mut copy =
        known.unwrap_or_else(|| ThreadsCopy { version, watch: current().clone(), context: None });
    if let Some(watch) = &copy.watch {
        let device = match copy.context {
            Some((known, device)) if known == context => device,
            _ if context == Context::NONE => 0,
            _ => watch.device_of(context, foreign::device_of),
        };
        copy.context = Some((context, device));
        action(watch, device);
    }
    let _ = COPY.try_with(|kept| kept.set(Some(copy)));
}
