//! When a future was woken, and by which thread.
//!
//! The future is polled with a waker of ours, which notes the moment and then wakes the executor's. That waker keeps
//! two properties that programs rely on:
//!
//! - It stays the same from poll to poll, as `Waker::will_wake` sees it. Some channels wake the old waker whenever they
//!   get a different one, and would otherwise spin.
//! - The future does not own it. Some executors drop a task when its last waker goes, which a cycle would prevent.
#![allow(unsafe_code)]

use std::mem::ManuallyDrop;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU32, AtomicU64};
use std::sync::{Arc, Weak};
use std::task::{RawWaker, RawWakerVTable, Waker};

use opscope_format::record::{Queued, Thread};

use super::Busy;
use super::mode::Epoch;

const NOT_WOKEN: u64 = u64::MAX;

/// The first wake since the last poll began. The executor orders a wake before the poll that it causes, so the atomics
/// are relaxed.
struct Wake {
    epoch: Epoch,
    time: AtomicU64,
    thread: AtomicU32,
}

/// What our waker points to.
struct Relay {
    wake: Arc<Wake>,
    executor: Waker,
}

/// One future's side of its wakers.
pub(crate) struct Wakes {
    wake: Arc<Wake>,
    relay: Weak<Relay>,
}

impl Wakes {
    /// A future that was made before its first poll has been `ready` since then.
    pub(crate) fn new(_: &Busy, epoch: Epoch, ready: Option<u64>) -> Self {
        let wake = Wake { epoch, time: ready.unwrap_or(NOT_WOKEN).into(), thread: 0.into() };
        Self { wake: Arc::new(wake), relay: Weak::new() }
    }

    /// Whether a future further out notes this waker's wakes already.
    #[inline]
    pub(crate) fn is_ours(waker: &Waker) -> bool {
        std::ptr::eq(waker.vtable(), &VTABLE)
    }

    /// The wake that a poll answers. Nothing pushed the poll, so it has no pusher.
    pub(crate) fn take(&self) -> Option<Queued> {
        let ready = Some(self.wake.time.load(Relaxed)).filter(|&time| time != NOT_WOKEN)?;
        let released_on = self.wake.thread.load(Relaxed);
        self.wake.time.store(NOT_WOKEN, Relaxed);
        Some(Queued { pusher: Thread::NONE, ready, released_on, ..Queued::default() })
    }

    /// A future that is woken during its own poll begins to wait only when that ends.
    #[inline]
    pub(crate) fn end_poll(&self) {
        if self.wake.time.load(Relaxed) != NOT_WOKEN {
            self.wake.time.store(NOT_WOKEN, Relaxed);
            self.wake.note();
        }
    }

    /// The waker to poll with. The executor's code must not run while the thread is `Busy`, where its annotations
    /// would record nothing.
    pub(crate) fn waker(&mut self, executor: &Waker) -> Waker {
        let known = self.relay.upgrade().filter(|relay| relay.executor.will_wake(executor));
        let relay = known.unwrap_or_else(|| {
            let relay = Relay { wake: Arc::clone(&self.wake), executor: executor.clone() };
            let _busy = Busy::enter();
            let relay = Arc::new(relay);
            self.relay = Arc::downgrade(&relay);
            relay
        });
        // SAFETY: the table's functions take the pointer for a counted reference to a `Relay`, which any thread may use.
        unsafe { Waker::new(Arc::into_raw(relay).cast(), &VTABLE) }
    }
}

impl Wake {
    fn note(&self) -> Option<()> {
        (self.time.load(Relaxed) == NOT_WOKEN).then_some(())?;
        let mut busy = Busy::enter()?;
        let recorder = busy.recorder_of(self.epoch)?;
        self.thread.store(recorder.thread().id, Relaxed);
        self.time.store(recorder.clock().now(), Relaxed);
        Some(())
    }
}

/// A static, so that every copy of a waker has the same table.
static VTABLE: RawWakerVTable = RawWakerVTable::new(clone, wake, wake_by_ref, release);

// Each of these is called only with a pointer from `Wakes::waker`, for which its waker holds one count.

unsafe fn clone(relay: *const ()) -> RawWaker {
    // SAFETY: the caller's count keeps the relay alive.
    unsafe { Arc::increment_strong_count(relay.cast::<Relay>()) };
    RawWaker::new(relay, &VTABLE)
}

unsafe fn wake(relay: *const ()) {
    // SAFETY: the caller gives up its count, which this waker takes over and releases.
    unsafe { Waker::new(relay, &VTABLE) }.wake_by_ref();
}

unsafe fn wake_by_ref(relay: *const ()) {
    // SAFETY: the caller's count keeps the relay alive, and is not released here.
    let relay = ManuallyDrop::new(unsafe { Arc::from_raw(relay.cast::<Relay>()) });
    relay.wake.note();
    relay.executor.wake_by_ref();
}

unsafe fn release(relay: *const ()) {
    // SAFETY: the caller gives up its count.
    let relay = unsafe { Arc::from_raw(relay.cast::<Relay>()) };
    // Our blocks were allocated while the thread was `Busy`, so they are freed the same way.
    let busy = Busy::enter();
    let executor = Arc::into_inner(relay).map(|relay| relay.executor);
    drop(busy);
    drop(executor);
}
