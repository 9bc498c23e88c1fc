//! Exit, panic and fork.

use std::cell::Cell;
use std::mem::ManuallyDrop;
use std::panic::{self, PanicHookInfo};
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::time::Duration;

use super::devices::ForkLocks;
use super::lifecycle::{self, Lifecycle, LifecycleTurn, TURN_TIMEOUT};
use super::periodic::PeriodicThread;
use crate::catalog::{names, sites};
use crate::os::{self, FilesForFork, Guard, MappingsForFork, MayLock};
use crate::record::mode::Mode;
use crate::record::{Busy, Call, Recording, recording};

/// How many milliseconds a thread that exits from inside the profiler waits for another thread to finish the
/// recording.
const EXIT_WAIT_MS: u32 = 5000;

/// The id of the process in which an exiting thread is waiting for another to finish the recording, or zero.
static FINISH_WANTED_IN: AtomicU32 = AtomicU32::new(0);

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
            // The ring is written first, because the earlier hook may end the process.
            write_ring();
            earlier(info);
            if will_abort(info) {
                finish_now();
            }
        }));
    }
}

pub(crate) extern "C" fn finish_now() {
    match Busy::enter().filter(|_| !os::interrupts_allocator()) {
        Some(busy) => LifecycleTurn::take(busy.may_lock(), TURN_TIMEOUT)
            .iter()
            .for_each(LifecycleTurn::end_unattended),
        None => finish_on_another_thread(),
    }
}

/// Asks another thread to finish the recording. A signal handler may have interrupted the profiler or the
/// allocator, and then called `exit`. This thread may then hold any of their locks, so it takes none, and waits
/// only for a limited time.
fn finish_on_another_thread() {
    let is_over = || Mode::now().epoch().is_none() && !LifecycleTurn::is_taken();
    if is_over() {
        return;
    }
    FINISH_WANTED_IN.store(std::process::id(), Release);
    if !PeriodicThread::is_running() && !os::interrupts_allocator() {
        let finish = || finish_if_wanted(Busy::for_good(), TURN_TIMEOUT);
        let _ = os::with_signals_blocked(|| std::thread::Builder::new().spawn(finish));
    }
    for _ in 0..EXIT_WAIT_MS {
        if is_over() {
            return FINISH_WANTED_IN.store(0, Release);
        }
        std::thread::sleep(Duration::from_millis(1));
    }
    FINISH_WANTED_IN.store(0, Release);
    let message = b"opscope: the process exited from inside the profiler or the allocator, so the recording is left unfinished\n";
    os::without_write_signals(|| os::write_to_stderr(message));
}

/// Finishes the recording if an exiting thread has asked for that. Only the profiler's own threads call it.
pub(super) fn finish_if_wanted(may_lock: MayLock, patience: Duration) {
    if FINISH_WANTED_IN.load(Acquire) == std::process::id() {
        LifecycleTurn::take(may_lock, patience).iter().for_each(LifecycleTurn::end_unattended);
    }
}

fn write_ring() {
    let busy = Busy::enter();
    // A finish that is under way writes the ring itself.
    let session = busy.as_ref().and_then(|busy| lifecycle::session(busy.may_lock()));
    if let Some(session) = session.filter(|session| session.is_ring()) {
        session.dump().unwrap_or_else(os::say);
    }
}

/// Whether this panic will abort the process. On stable Rust, only the message shows that a panic cannot unwind.
fn will_abort(info: &PanicHookInfo<'_>) -> bool {
    let fatal = ["panic in a function that cannot unwind", "panic in a destructor during cleanup"];
    let formatted = || info.payload().downcast_ref::<String>().map(String::as_str);
    let message = info.payload().downcast_ref::<&str>().copied().or_else(formatted);
    cfg!(panic = "abort") || message.is_some_and(|message| fatal.contains(&message))
}

/// Every global lock, held across a fork so that the child finds none of them taken.
struct LocksHeldForFork {
    devices: ForkLocks,
    mappings: MappingsForFork,
    files: FilesForFork,
    catalog: CatalogLocks,
    lifecycle: Guard<'static, Lifecycle>,
    call: Call,
}

type CatalogLocks = (
    Guard<'static, sites::ReachedSites>,
    Guard<'static, names::Index>,
    Guard<'static, Option<Arc<Recording>>>,
);

thread_local! {
    /// It has no destructor, since a thread may fork while it ends.
    static HELD: Cell<Option<ManuallyDrop<LocksHeldForFork>>> = const { Cell::new(None) };
}

pub(crate) fn watch_forks() {
    extern "C" fn before() {
        // A signal handler that forks may have interrupted this thread under one of the locks.
        let Some(call) = Call::enter() else { return };
        let (may_lock, lifecycle) = (call.may_lock(), lifecycle::lock(call.may_lock()));
        let catalog = (sites::lock(may_lock), names::lock(), recording::current(may_lock));
        let (files, mappings) = (FilesForFork::lock(), MappingsForFork::lock());
        let devices = ForkLocks::take();
        HELD.set(Some(ManuallyDrop::new(LocksHeldForFork {
            devices,
            mappings,
            files,
            catalog,
            lifecycle,
            call,
        })));
    }
    extern "C" fn in_parent() {
        if let Some(held) = HELD.take().map(ManuallyDrop::into_inner) {
            held.lifecycle.session.iter().for_each(|session| session.note_child());
        }
    }
    extern "C" fn in_child() {
        let Some(LocksHeldForFork { devices, mappings, files, catalog, mut lifecycle, mut call }) =
            HELD.take().map(ManuallyDrop::into_inner)
        else {
            MappingsForFork::try_lock().into_iter().for_each(MappingsForFork::detach_in_child);
            return lifecycle::switch_off_in_forked_child();
        };
        devices.release_in_child();
        mappings.detach_in_child();
        files.close_in_child();
        drop(catalog);
        lifecycle.leave_in_forked_child(call.may_lock());
        call.busy.iter_mut().for_each(Busy::abandon_recorder);
        drop(lifecycle);
    }
    static WATCHING: AtomicBool = AtomicBool::new(false);
    if !WATCHING.swap(true, Relaxed) {
        os::at_fork(before, in_parent, in_child);
    }
}
