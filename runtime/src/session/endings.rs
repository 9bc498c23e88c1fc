//! Exit, panic and fork. There are no signal handlers.

use std::cell::Cell;
use std::mem::ManuallyDrop;
use std::panic::{self, PanicHookInfo};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, MutexGuard};
use std::time::Duration;

use super::devices::ForkLocks;
use super::lifecycle::{self, Lifecycle};
use crate::catalog::{names, sites};
use crate::os::{self, FilesForFork, MappingsForFork};
use crate::record::{Busy, Recording, recording};

pub(super) fn watch_exit_and_panics() {
    static EXIT: AtomicBool = AtomicBool::new(false);
    static PANICS: AtomicBool = AtomicBool::new(false);
    if !EXIT.swap(true, Relaxed) {
        os::at_exit(finish_now);
    }
    // The hook cannot be changed during a panic.
    if !std::thread::panicking() && !PANICS.swap(true, Relaxed) {
        let earlier = panic::take_hook();
        panic::set_hook(Box::new(move |info| {
            // First, because the earlier hook may end the process.
            write_ring();
            earlier(info);
            if will_abort(info) {
                finish_now();
            }
        }));
    }
}

/// A thread that was inside the profiler may hold the lock already, and so waits only a while.
fn lifecycle(busy: &Option<Busy>) -> Option<MutexGuard<'static, Lifecycle>> {
    if busy.is_some() {
        return Some(lifecycle::lock());
    }
    (0..1000).find_map(|_| {
        lifecycle::try_lock().or_else(|| {
            std::thread::sleep(Duration::from_millis(1));
            None
        })
    })
}

extern "C" fn finish_now() {
    let busy = Busy::enter();
    if let Some(mut lifecycle) = lifecycle(&busy) {
        lifecycle.end_unattended();
    }
}

fn write_ring() {
    let busy = Busy::enter();
    // A finish that holds the lock writes the ring itself.
    let session = busy.as_ref().and_then(|_| lifecycle::lock().session.clone());
    if let Some(session) = session.filter(|session| session.is_ring()) {
        session.dump().unwrap_or_else(os::say);
    }
}

/// Stable Rust tells a panic that cannot unwind only by its message.
fn will_abort(info: &PanicHookInfo<'_>) -> bool {
    let fatal = ["panic in a function that cannot unwind", "panic in a destructor during cleanup"];
    cfg!(panic = "abort") || info.payload_as_str().is_some_and(|message| fatal.contains(&message))
}

/// Every global lock, held across a fork so that the child finds none of them taken.
struct Held {
    devices: ForkLocks,
    mappings: MappingsForFork,
    files: FilesForFork,
    catalog: CatalogLocks,
    lifecycle: MutexGuard<'static, Lifecycle>,
    busy: Option<Busy>,
}

type CatalogLocks = (
    MutexGuard<'static, sites::Reached>,
    MutexGuard<'static, names::Index>,
    MutexGuard<'static, Option<Arc<Recording>>>,
);

thread_local! {
    /// Without a destructor, since a thread may fork while it ends.
    static HELD: Cell<Option<ManuallyDrop<Held>>> = const { Cell::new(None) };
}

pub(super) fn watch_forks() {
    extern "C" fn before() {
        let (busy, lifecycle) = (Busy::enter(), lifecycle::lock());
        let catalog = (sites::lock(), names::lock(), recording::current());
        let (files, mappings) = (FilesForFork::lock(), MappingsForFork::lock());
        HELD.set(Some(ManuallyDrop::new(Held {
            devices: ForkLocks::take(),
            mappings,
            files,
            catalog,
            lifecycle,
            busy,
        })));
    }
    extern "C" fn in_parent() {
        drop(HELD.take().map(ManuallyDrop::into_inner));
    }
    extern "C" fn in_child() {
        let Some(Held { devices, mappings, files, catalog, mut lifecycle, mut busy }) =
            HELD.take().map(ManuallyDrop::into_inner)
        else {
            return;
        };
        devices.release_in_child();
        mappings.detach_in_child();
        files.close_in_child();
        drop(catalog);
        lifecycle.leave_in_forked_child();
        busy.iter_mut().for_each(Busy::abandon_recorder);
        drop(lifecycle);
    }
    static WATCHING: AtomicBool = AtomicBool::new(false);
    if !WATCHING.swap(true, Relaxed) {
        os::at_fork(before, in_parent, in_child);
    }
}
