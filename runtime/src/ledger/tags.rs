//! Each thread's stack of tags. It has no destructor, so an allocator can always read it.

use std::cell::Cell;
use std::marker::PhantomData;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use crate::catalog::names::{self, Label};
use crate::catalog::{Name, NameId};
use crate::limits;
use crate::os::MayLock;

/// Marks a slot whose guard was dropped while later tags were still on the stack.
const ENDED: NameId = NameId(u32::MAX);

/// A whole stack, while another is the thread's.
pub(crate) struct OtherStack {
    slots: [NameId; limits::TAG_DEPTH],
    len: usize,
}

impl Default for OtherStack {
    fn default() -> Self {
        Self { slots: [NameId::NONE; limits::TAG_DEPTH], len: 0 }
    }
}

impl OtherStack {
    pub(crate) fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// Exchanges it with the thread's.
    pub(crate) fn swap(&mut self) {
        STACK.with(|stack| {
            let used = self.len.max(stack.len.get());
            for (own, threads) in self.slots.iter_mut().zip(&stack.slots).take(used) {
                *own = threads.replace(*own);
            }
            self.len = stack.len.replace(self.len);
        });
    }
}

struct Stack {
    slots: [Cell<NameId>; limits::TAG_DEPTH],
    len: Cell<usize>,
}

thread_local! {
    static STACK: Stack = const {
        Stack { slots: [const { Cell::new(NameId::NONE) }; limits::TAG_DEPTH], len: Cell::new(0) }
    };
}

/// Whether a tag or a buffer's name has been past a limit.
pub(super) static OVERFLOWED: AtomicBool = AtomicBool::new(false);

#[inline]
pub(crate) fn current() -> NameId {
    STACK.with(|stack| {
        stack.len.get().checked_sub(1).map_or(NameId::NONE, |top| stack.slots[top].get())
    })
}

/// Interns `name` under a tag, as `outer:name`.
pub(crate) fn nested(_: MayLock, outer: NameId, name: &str) -> NameId {
    let name = name.strip_suffix(':').unwrap_or(name);
    if name.is_empty() || outer == NameId::TOO_MANY_NAMES {
        return outer;
    }
    let whole = if outer == NameId::NONE {
        name.to_owned()
    } else {
        format!("{}:{name}", outer.lasting().name)
    };
    // The name's `module` field is reused to hold the top-level tag.
    intern(Name { module: whole.split(':').next(), ..Name::plain("opscope tag", &whole) })
}

/// Interns a buffer's name.
pub(crate) fn buffer_name(_: MayLock, name: &str) -> NameId {
    if name.is_empty() { NameId::NONE } else { intern(Name::plain("opscope buffer", name)) }
}

fn intern(name: Name<'_>) -> NameId {
    names::label(Label::Memory, name).unwrap_or_else(|| {
        OVERFLOWED.store(true, Relaxed);
        NameId::TOO_MANY_NAMES
    })
}

/// The outermost tag in a nested one; empty for no tag.
pub(super) fn top_level(tag: NameId) -> &'static str {
    tag.lasting().module.unwrap_or_default()
}

/// A tag's place on its thread's stack. Guards may be dropped in any order.
#[derive(Debug)]
pub(crate) struct TagPosition {
    slot: usize,
    on_this_thread: PhantomData<*const ()>,
}

/// Pushes a tag. Past the limit on depth it is ignored, and the enclosing tag stays in force.
#[inline]
pub(crate) fn push(tag: NameId) -> Option<TagPosition> {
    STACK.with(|stack| {
        let slot = stack.len.get();
        let Some(place) = stack.slots.get(slot) else {
            OVERFLOWED.store(true, Relaxed);
            return None;
        };
        place.set(tag);
        stack.len.set(slot + 1);
        Some(TagPosition { slot, on_this_thread: PhantomData })
    })
}

/// Makes a tag that was carried from elsewhere the current one.
#[inline]
pub(crate) fn restore(tag: NameId) -> Option<TagPosition> {
    if tag == current() { None } else { push(tag) }
}

impl Drop for TagPosition {
    #[inline]
    fn drop(&mut self) {
        STACK.with(|stack| {
            stack.slots[self.slot].set(ENDED);
            let open = stack.slots[..stack.len.get()].iter().rposition(|slot| slot.get() != ENDED);
            stack.len.set(open.map_or(0, |top| top + 1));
        });
    }
}
