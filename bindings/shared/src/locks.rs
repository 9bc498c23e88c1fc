//! Locks that survive a panic and a fork.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{AcqRel, Acquire};
use std::sync::{Mutex, MutexGuard, PoisonError};

/// Takes a lock, poisoned or not: a profiler's fault must not spread to later calls.
#[inline]
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// A locked value for each process. A forked child gets a new one, since a thread that is gone
/// may hold the parent's lock.
pub struct PerProcess<T> {
    values: boxcar::Vec<(u32, Mutex<T>)>,
    /// The index of the newest value in use.
    newest: AtomicUsize,
    inherit: fn(&T) -> T,
}

impl<T: Default> PerProcess<T> {
    /// `inherit` makes a child's value from its parent's. If the parent's was locked at the fork, the child gets the
    /// default.
    pub const fn new(inherit: fn(&T) -> T) -> Self {
        Self { values: boxcar::Vec::new(), newest: AtomicUsize::new(usize::MAX), inherit }
    }

    /// Locks this process's value.
    pub fn lock(&self) -> MutexGuard<'_, T> {
        let pid = std::process::id();
        // Racing threads may each push a value. The compare-exchange decides which one they all use.
        let mut newest = self.newest.load(Acquire);
        loop {
            let current = (newest != usize::MAX).then(|| &self.values[newest]);
            if let Some((_, value)) = current.filter(|(its_pid, _)| *its_pid == pid) {
                return lock(value);
            }
            let parents = current.and_then(|(_, value)| value.try_lock().ok());
            let value = parents.map_or_else(T::default, |parents| (self.inherit)(&parents));
            let new = self.values.push((pid, Mutex::new(value)));
            newest =
                self.newest.compare_exchange(newest, new, AcqRel, Acquire).err().unwrap_or(new);
        }
    }
}
