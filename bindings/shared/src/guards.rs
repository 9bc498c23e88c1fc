//! Guards that must stay on their thread. Each is stored in a thread-local list, and the caller refers to it by a
//! number.

use std::cell::RefCell;
use std::mem::{self, ManuallyDrop};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use opscope::memory::{Growing, Tag};
use opscope::{AsyncScope, Entered, EnteredAll, Scope, Stretch};
use self_cell::{MutBorrow, self_cell};

use crate::{Error, Result};

/// A guard other than a scope. It ends when it is dropped on its thread.
#[allow(missing_docs)]
pub enum Guard {
    Ticket(Entered),
    Batch(EnteredAll),
    Tag(Tag),
    Growing(Growing),
    Stretch(Resumed),
    /// A scope, and the path that it has inherited.
    Inheriting(Scope, Entered),
}

self_cell!(
    /// An async call that has been entered on this thread, and counts as busy until it is suspended.
    pub struct Resumed {
        owner: MutBorrow<AsyncScope>,
        #[covariant]
        dependent: Stretch,
    }
);

impl Resumed {
    /// Begins a stretch.
    pub fn begin(call: AsyncScope) -> Self {
        Self::new(MutBorrow::new(call), |call| call.borrow_mut().enter())
    }

    /// Ends it, and gives the call back.
    pub fn suspend(self) -> AsyncScope {
        self.into_owner().into_inner()
    }
}

/// Keeps a program that never ends its guards from using memory without limit.
const MOST_OPEN: usize = 1 << 20;
const NUMBERS_FOR_A_THREAD: u64 = 1 << 40;

/// A thread's guards. Scopes have a list of their own, whose entries are small and cheap to drop.
struct Open {
    scopes: Vec<(u64, Scope)>,
    /// Each with the fiber that began it.
    others: Vec<(u64, (usize, Guard))>,
    last: u64,
    fiber: usize,
    /// Whether [`EndsGuardsAtThreadExit`] has been dropped. Nothing frees the lists after that, so they are shrunk on
    /// each removal.
    is_swept: bool,
}

/// Ends the thread's guards when the thread ends.
struct EndsGuardsAtThreadExit;

impl Drop for EndsGuardsAtThreadExit {
    fn drop(&mut self) {
        with_open(|open| {
            open.is_swept = true;
            (mem::take(&mut open.scopes), mem::take(&mut open.others))
        });
    }
}

thread_local! {
    /// It has no destructor, so that the program's own destructors and exit handlers can use it.
    static OPEN: ManuallyDrop<RefCell<Open>> = const {
        let open = Open { scopes: Vec::new(), others: Vec::new(), last: 0, fiber: 0, is_swept: false };
        ManuallyDrop::new(RefCell::new(open))
    };
    static SWEEPER: EndsGuardsAtThreadExit = const { EndsGuardsAtThreadExit };
}

impl Open {
    #[inline(always)]
    fn after_removal(&mut self) {
        #[cold]
        fn shrink(open: &mut Open) {
            open.scopes.shrink_to_fit();
            open.others.shrink_to_fit();
        }
        if self.is_swept {
            shrink(self);
        }
    }
}

const NOT_OPEN: Error = Error::State(
    "this scope, tag or ticket is not open on this thread: it has ended already, or it began on \
     another thread, where it stays open. Use a task for work that ends on another thread",
);

/// Runs `action` on this thread's guards. `action` must not call the recorder, whose allocations may re-enter this
/// function.
#[inline(always)]
fn with_open<R>(action: impl FnOnce(&mut Open) -> R) -> Option<R> {
    OPEN.with(|open| open.try_borrow_mut().ok().map(|mut open| action(&mut open)))
}

#[inline(always)]
fn add<T>(guard: T, list: impl FnOnce(&mut Open) -> &mut Vec<(u64, T)>) -> Result<u64> {
    #[cold]
    fn first_number() -> u64 {
        static THREADS: AtomicU64 = AtomicU64::new(NUMBERS_FOR_A_THREAD);
        let _ = SWEEPER.try_with(|_| ());
        THREADS.fetch_add(NUMBERS_FOR_A_THREAD, Relaxed)
    }
    let added = with_open(|open| {
        if open.last.is_multiple_of(NUMBERS_FOR_A_THREAD) {
            open.last = first_number();
        }
        open.last = open.last.wrapping_add(1);
        let (number, list) = (open.last, list(open));
        if list.len() == MOST_OPEN {
            return Err(guard);
        }
        list.push((number, guard));
        Ok(number)
    });
    match added {
        Some(Ok(number)) => Ok(number),
        Some(Err(_)) => Err(Error::State("this thread has a million scopes or tags still open")),
        None => Err(Error::State("this thread is inside the profiler already")),
    }
}

#[inline(always)]
fn remove<T>(list: &mut Vec<(u64, T)>, number: u64) -> Option<T> {
    if list.last()?.0 == number {
        return list.pop().map(|last| last.1);
    }
    Some(list.remove(list.iter().rposition(|open| open.0 == number)?).1)
}

/// Keeps a scope open until [`end`] is given its number, which is never zero.
#[inline(always)]
pub fn hold_scope(scope: Scope) -> Result<u64> {
    add(scope, |open| &mut open.scopes)
}

/// As [`hold_scope`], for the other guards.
pub fn hold(guard: Guard) -> Result<u64> {
    add((this_fiber(), guard), |open| &mut open.others)
}

/// Which of this thread's stacks is running, where a library switches between several. The thread's first is zero.
#[inline]
pub fn this_fiber() -> usize {
    with_open(|open| open.fiber).unwrap_or(0)
}

/// Notes a switch to another stack.
pub fn set_fiber(fiber: usize) {
    with_open(|open| open.fiber = fiber);
}

/// Whether a ticket or an async call has brought its path to the running code.
pub fn has_brought_path() -> bool {
    let has_it = with_open(|open| {
        let mut own = open.others.iter().filter(|(_, (fiber, _))| *fiber == open.fiber);
        own.any(|(_, (_, guard))| !matches!(guard, Guard::Tag(_) | Guard::Growing(_)))
    });
    has_it.unwrap_or(true)
}

/// Ends one of this thread's guards, in any order.
#[inline(always)]
pub fn end(number: u64) -> Result {
    #[inline(never)]
    fn end_other(number: u64) -> Result {
        take(number, |_| true).map(drop)
    }
    match with_open(|open| remove(&mut open.scopes, number).inspect(|_| open.after_removal())) {
        Some(Some(_scope)) => Ok(()),
        _ => end_other(number),
    }
}

/// Gives back a guard that [`hold`] was given, unless it is of the wrong kind.
pub fn take(number: u64, is_right_kind: impl Fn(&Guard) -> bool) -> Result<Guard> {
    let taken = with_open(|open| {
        let index = open.others.iter().rposition(|open| open.0 == number)?;
        let (_, (_, guard)) = &open.others[index];
        let (_, (_, guard)) = is_right_kind(guard).then(|| open.others.remove(index))?;
        open.after_removal();
        Some(guard)
    });
    taken.flatten().ok_or(NOT_OPEN)
}

/// Ends the `Growing` guard with this number, and records the block that the pool obtained by growing.
pub fn reserved(number: u64, address: u64, size: u64) -> Result {
    let wrong = |_| Error::State("this is not a pool's growing that is open on this thread");
    if let Guard::Growing(growing) =
        take(number, |guard| matches!(guard, Guard::Growing(_))).map_err(wrong)?
    {
        growing.reserved(address, size);
    }
    Ok(())
}
