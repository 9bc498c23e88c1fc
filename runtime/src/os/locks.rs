//! Locks that are counted for each thread, so that a thread can tell whether it holds any.
//!
//! The program's code can run while a thread is inside the profiler: an allocator, a signal handler, or the
//! expression of an argument. If that code calls opscope, the thread may already hold the lock that the call needs.
//! So the functions that take the outermost locks require a [`MayLock`]. The other locks are reached through a
//! recorder or a session, and getting either of those needs a `MayLock` too.

use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicUsize, compiler_fence};
use std::sync::{Mutex, MutexGuard, PoisonError};

thread_local! {
    /// Atomic, because a signal handler on this thread may read it.
    static HELD: AtomicUsize = const { AtomicUsize::new(0) };
}

/// Proof that this thread held none of the profiler's locks when it entered, and is marked `Busy`.
#[derive(Clone, Copy)]
pub(crate) struct MayLock(PhantomData<*const ()>);

impl MayLock {
    /// Only `Busy` and its wrapper `Call` may call this, once the thread is marked as busy.
    #[inline]
    pub(crate) fn of_busy_thread() -> Self {
        Self(PhantomData)
    }
}

pub(crate) fn holds_any_lock() -> bool {
    HELD.with(|held| held.load(Relaxed)) > 0
}

/// Counts one lock as held, from before it is taken until after it is released.
struct HeldLockCount;

impl HeldLockCount {
    #[inline]
    fn new() -> Self {
        HELD.with(|held| held.store(held.load(Relaxed) + 1, Relaxed));
        compiler_fence(SeqCst);
        Self
    }
}

impl Drop for HeldLockCount {
    #[inline]
    fn drop(&mut self) {
        compiler_fence(SeqCst);
        HELD.with(|held| held.store(held.load(Relaxed) - 1, Relaxed));
    }
}

pub(crate) struct Guard<'a, T> {
    guard: MutexGuard<'a, T>,
    _counted: HeldLockCount,
}

/// Locks without regard to poison: the profiler never panics in its host.
#[inline]
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> Guard<'_, T> {
    let _counted = HeldLockCount::new();
    Guard { guard: mutex.lock().unwrap_or_else(PoisonError::into_inner), _counted }
}

/// Gives nothing if the lock is held, or is poisoned.
pub(crate) fn try_lock<T>(mutex: &Mutex<T>) -> Option<Guard<'_, T>> {
    let _counted = HeldLockCount::new();
    Some(Guard { guard: mutex.try_lock().ok()?, _counted })
}

impl<T> Deref for Guard<'_, T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        &self.guard
    }
}

impl<T> DerefMut for Guard<'_, T> {
    #[inline]
    fn deref_mut(&mut self) -> &mut T {
        &mut self.guard
    }
}
