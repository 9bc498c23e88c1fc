//! The scopes of the spans that this thread is in. `tracing` gives a layer no guard to keep them in.

use std::cell::RefCell;
use std::mem::{self, ManuallyDrop};

use super::spans::Span;
use crate::Scope;
use crate::annotate::details::Details;
use crate::annotate::gathering::{DescribedCall, with_details};
use crate::annotate::scope::idle_scope;
use crate::catalog::sites::Site;
use crate::record::{Busy, Recorder, Token, vendor_scopes};
use opscope_format::record::ArgsWriter;

#[derive(Clone, Copy, PartialEq)]
pub(super) struct Key {
    pub(super) layer: usize,
    pub(super) span: u64,
}

struct Entry {
    key: Key,
    scope: Scope,
    /// The token of the recorder's frame, if the frame holds the span's fields as its arguments.
    described: Option<Token>,
}

struct Stack {
    entries: ManuallyDrop<Vec<Entry>>,
    /// Once this is set, the vector's memory is freed whenever the stack is empty.
    is_thread_ending: bool,
}

struct AtThreadEnd;

thread_local! {
    /// It has no destructor, so that spans work in other thread-locals' destructors.
    static STACK: RefCell<Stack> = const {
        RefCell::new(Stack { entries: ManuallyDrop::new(Vec::new()), is_thread_ending: false })
    };
    static AT_THREAD_END: AtThreadEnd = const { AtThreadEnd };
}

/// Returns `None` if the stack is in use, as when an allocator enters a span while the stack grows. That span's
/// exit is then skipped in the same way.
#[inline(always)]
fn with_stack<R>(action: impl FnOnce(&mut Stack) -> Option<R>) -> Option<R> {
    STACK.with(|stack| action(&mut *stack.try_borrow_mut().ok()?))
}

impl Drop for AtThreadEnd {
    fn drop(&mut self) {
        with_stack(|stack| {
            stack.is_thread_ending = true;
            stack.release_if_empty();
            Some(())
        });
    }
}

impl Stack {
    #[cold]
    fn grow(&mut self) {
        let _busy = Busy::enter();
        self.is_thread_ending |= AT_THREAD_END.try_with(|_| ()).is_err();
        self.entries.reserve(16);
    }

    #[cold]
    fn release_if_empty(&mut self) {
        if self.entries.is_empty() {
            let _busy = Busy::enter();
            drop(mem::take(&mut *self.entries));
        }
    }

    /// The vector grows before the scope opens, so that the span does not include that time.
    #[inline(always)]
    fn push(&mut self, entry: impl FnOnce() -> Entry) -> Option<()> {
        if self.entries.len() == self.entries.capacity() {
            self.grow();
        }
        self.entries.push(entry());
        Some(())
    }
}

#[inline(always)]
pub(super) fn open(key: Key, enter: impl FnOnce() -> Scope) {
    with_stack(|stack| stack.push(|| Entry { key, scope: enter(), described: None }));
}

/// Pushes an entry that is not recorded. Without one, its exit would end an outer entry of the same span.
#[inline]
pub(super) fn skip(key: Key) {
    with_stack(|stack| {
        stack.entries.last()?;
        stack.push(|| Entry { key, scope: idle_scope(), described: None })
    });
}

/// Whether a trace or a split row needs the site's arguments.
#[inline]
pub(super) fn wants_args(site: &Site) -> bool {
    let wants = |recorder: &mut crate::record::Recorder| {
        // A site has no name yet at its first use.
        recorder.has_trace() || site.id().is_none_or(|name| recorder.is_split(name))
    };
    Busy::enter().is_some_and(|mut busy| busy.recorder().is_some_and(wants))
}

/// Opens the scope of a span that has fields to record, or whose lifetime is being timed.
pub(super) fn open_described(key: Key, site: &'static Site, span: &Span) {
    let describe = |details: &mut Details<'_>| {
        if let Some(args) = details.call.traced_args().filter(|_| span.has_fields()) {
            args.append(&span.fields());
        }
    };
    let entry = || {
        let mut described = None;
        let open = |call: DescribedCall<'_>| {
            vendor_scopes::open(call.shown, || {
                described = call.record(|recorder, name| recorder.open_entry(name, &span.life));
                described
            })
        };
        let scope = Scope::new(|| with_details(site, describe, open));
        Entry { key, scope, described }
    };
    with_stack(|stack| stack.push(entry));
}

/// Gives newly recorded fields to the calls of the span that this thread has open.
pub(super) fn amend(key: Key, recorder: &mut Recorder, newer: &ArgsWriter) {
    with_stack(|stack| {
        let entries = stack.entries.iter().filter(|entry| entry.key == key);
        for frame in entries.filter_map(|entry| entry.described) {
            recorder.payload.clear();
            recorder.payload.args.append(newer);
            recorder.amend(frame);
        }
        Some(())
    });
}

/// Spans may exit in any order.
#[inline]
pub(super) fn close(key: Key) {
    with_stack(|stack| {
        let entry = match stack.entries.last()?.key == key {
            true => stack.entries.pop()?,
            false => {
                let index = stack.entries.iter().rposition(|entry| entry.key == key)?;
                stack.entries.remove(index)
            }
        };
        drop(entry.scope);
        stack.is_thread_ending.then(|| stack.release_if_empty())
    });
}
