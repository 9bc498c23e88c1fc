//! Objects that are known by a number, so that a stale or wrong one is an error and not a crash.
//!
//! A handle is a slot's index and its generation. Slots are reused, but never freed or moved.

use std::cell::Cell;
use std::collections::HashMap;
use std::mem::ManuallyDrop;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicUsize, compiler_fence};
use std::sync::{Mutex, MutexGuard, OnceLock};

use crossbeam_utils::atomic::AtomicCell;
use opscope::{Event, Ticket};

use crate::objects::{Domain, Marker, Timer};
use crate::{Counter, Error, PerProcess, Result, lock};

/// What a handle stands for.
#[allow(missing_docs)]
pub enum Object {
    Domain(Domain),
    Task(Timer),
    Frame(Timer),
    Event(Event, Timer),
    Counter(Counter),
    Marker(Marker),
    Ticket(Ticket),
}

impl Object {
    fn kind(&self) -> &'static str {
        match self {
            Self::Domain(_) => "a domain",
            Self::Task(_) => "a task",
            Self::Frame(_) => "a frame",
            Self::Event(..) => "an event",
            Self::Counter(_) => "a counter",
            Self::Marker(_) => "a marker",
            Self::Ticket(_) => "a ticket",
        }
    }
}

struct Slot {
    /// The handle, while the slot holds an event; else zero. With `event`, it lets a scope begin
    /// without the lock. It is stored last, with release.
    event_handle: AtomicUsize,
    event: OnceLock<AtomicCell<Event>>,
    held: Mutex<SlotContents>,
}

/// A slot's handle, and its object until that is destroyed.
type SlotContents = (usize, Option<Object>);

const INDEX_BITS: u32 = if usize::BITS > 32 { 28 } else { 20 };
const GENERATION: usize = 1 << INDEX_BITS;

static SLOTS: boxcar::Vec<Slot> = boxcar::Vec::new();
/// The next handle of each free slot. This lock is held while a handle is made, and is taken before any slot's lock.
static FREE: Mutex<Vec<usize>> = Mutex::new(Vec::new());

/// Every lock here, held across a fork. The child then finds each free, and each object whole.
type HeldForFork =
    (Vec<MutexGuard<'static, SlotContents>>, MutexGuard<'static, Vec<usize>>, LockMarker);

thread_local! {
    /// Without a destructor, since a thread may fork while it ends.
    static HELD_FOR_FORK: Cell<Option<ManuallyDrop<HeldForFork>>> = const { Cell::new(None) };
    /// Atomic, because a signal handler on this thread may read it.
    static IS_INSIDE: AtomicBool = const { AtomicBool::new(false) };
}

/// Marks this thread while it may hold a lock here. A signal handler, an exit from one, or the program's
/// allocator can call in meanwhile, and must not wait for that lock.
struct LockMarker;

impl LockMarker {
    #[inline]
    fn enter() -> Result<Self> {
        if IS_INSIDE.with(|it| it.load(Relaxed)) {
            return Err(Error::State("this call has interrupted another that uses a handle"));
        }
        IS_INSIDE.with(|it| it.store(true, Relaxed));
        compiler_fence(SeqCst);
        Ok(Self)
    }
}

impl Drop for LockMarker {
    #[inline]
    fn drop(&mut self) {
        compiler_fence(SeqCst);
        IS_INSIDE.with(|it| it.store(false, Relaxed));
    }
}

/// Registers the handlers that hold this module's locks across a fork. Call it as early as possible. Handlers that the
/// program registers later run before ours, so a fork then takes the program's locks first, in the same order as its
/// other threads.
pub fn watch_forks() {
    extern "C" fn before() {
        let Ok(inside) = LockMarker::enter() else { return };
        let free = lock(&FREE);
        let slots = SLOTS.iter().map(|(_, slot)| lock(&slot.held)).collect();
        HELD_FOR_FORK.set(Some(ManuallyDrop::new((slots, free, inside))));
    }
    extern "C" fn after() {
        drop(HELD_FOR_FORK.take().map(ManuallyDrop::into_inner));
    }
    static IS_WATCHING: AtomicBool = AtomicBool::new(false);
    if !IS_WATCHING.swap(true, Relaxed) {
        opscope::__bindings::at_fork(before, after);
    }
}

#[inline(always)]
fn slot(handle: usize) -> Option<&'static Slot> {
    SLOTS.get(handle % GENERATION)
}

/// Gives the object a handle, which is never zero.
pub fn create(object: Object) -> Result<usize> {
    watch_forks();
    let _inside = LockMarker::enter()?;
    let mut free = lock(&FREE);
    let handle = match free.pop() {
        Some(handle) => handle,
        None if SLOTS.count() >= GENERATION / 2 => {
            return Err(Error::State("there are too many handles: destroy those not in use"));
        }
        None => {
            let (event_handle, event, held) = Default::default();
            GENERATION + SLOTS.push(Slot { event_handle, event, held })
        }
    };
    let slot = &SLOTS[handle % GENERATION];
    if let Object::Event(event, _) = object {
        slot.event.get_or_init(|| AtomicCell::new(event)).store(event);
        slot.event_handle.store(handle, Release);
    }
    *lock(&slot.held) = (handle, Some(object));
    Ok(handle)
}

/// Locks the slot of a live handle.
fn with_slot<R>(
    handle: usize,
    action: impl FnOnce(&Slot, &mut Option<Object>) -> Result<R>,
) -> Result<R> {
    if handle == 0 {
        return Err(Error::State("the handle is null"));
    }
    let _inside = LockMarker::enter()?;
    match slot(handle).map(|slot| (slot, lock(&slot.held))) {
        Some((slot, mut held)) if held.0 == handle && held.1.is_some() => action(slot, &mut held.1),
        _ => Err(Error::State("the handle has been destroyed, or was never one")),
    }
}

/// Lends the object to `action`, which gives nothing if it is not the `expected` kind.
pub fn with<R>(
    handle: usize,
    expected: &str,
    action: impl FnOnce(&mut Object) -> Option<R>,
) -> Result<R> {
    with_slot(handle, |_, object| {
        let kind = object.as_ref().map_or("nothing", Object::kind);
        let wrong = || Error::Value(format!("the handle is {kind}, and not {expected}"));
        object.as_mut().and_then(action).ok_or_else(wrong)
    })
}

/// The event of a handle, without a lock.
#[inline(always)]
pub fn event(handle: usize) -> Result<Event> {
    #[cold]
    fn under_lock(handle: usize) -> Result<Event> {
        with(handle, "an event", |object| match object {
            Object::Event(event, _) => Some(*event),
            _ => None,
        })
    }
    let read = |slot: &Slot| {
        // The handle is checked after the event is loaded. If it is still valid then, it was valid during the load, so
        // the event belongs to it.
        let event = slot.event.get()?.load();
        (slot.event_handle.load(Acquire) == handle && handle != 0).then_some(event)
    };
    slot(handle).and_then(read).map_or_else(|| under_lock(handle), Ok)
}

/// Ends a handle and gives its object. A domain's handle stays, as in MXNet, and gives nothing.
pub fn destroy(handle: usize) -> Result<Option<Object>> {
    let object = with_slot(handle, |slot, object| {
        slot.event_handle.store(0, Release);
        Ok(object.take_if(|object| !matches!(object, Object::Domain(_))))
    })?;
    // A slot whose generations have run out is not used again.
    if let Some(next) = handle.checked_add(GENERATION).filter(|_| object.is_some()) {
        let _inside = LockMarker::enter()?;
        lock(&FREE).push(next);
    }
    Ok(object)
}

/// The handle of a domain. One name has one handle, since they are never destroyed.
pub fn domain(name: &str) -> Result<usize> {
    static DOMAINS: PerProcess<HashMap<String, usize>> = PerProcess::new(HashMap::clone);
    let mut domains = DOMAINS.lock();
    if let Some(&handle) = domains.get(name) {
        return Ok(handle);
    }
    let handle = create(Object::Domain(Domain::new(name)?))?;
    domains.insert(name.to_owned(), handle);
    Ok(handle)
}
