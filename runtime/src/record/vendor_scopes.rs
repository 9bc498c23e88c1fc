//! Shows calls to vendors' tools, such as VTune and Nsight, whether or not a recording runs.
//!
//! Nothing begins while paused, and whatever began is ended. The caller of a function that begins
//! something is [`Busy`](super::Busy).

use std::cell::Cell;
use std::mem::ManuallyDrop;

use super::counters::Counter;
use super::mode::Mode;
use super::{Token, local};
use crate::catalog::NameId;
use crate::catalog::sites::SiteKind;
use crate::vendor::{self, MOST_TOOLS, Tool};
use crate::{limits, os};
use opscope_format::record::MarkerScope;

/// A scope that the tools have open.
struct VendorScope {
    /// What its guard holds.
    token: Token,
    /// The recorder's frame for it.
    recorded: Option<Token>,
    name: NameId,
}

thread_local! {
    /// It has no destructor, so that guards can be dropped in other thread-locals' destructors.
    /// Its memory is given back whenever it is empty.
    static OPEN: Cell<ManuallyDrop<Vec<VendorScope>>> = const { Cell::new(ManuallyDrop::new(Vec::new())) };
    static IS_NAMED: Cell<bool> = const { Cell::new(false) };
}

fn with_open<R>(action: impl FnOnce(&mut Vec<VendorScope>) -> R) -> R {
    let mut open = ManuallyDrop::into_inner(OPEN.take());
    let result = action(&mut open);
    if !open.is_empty() {
        OPEN.set(ManuallyDrop::new(open));
    }
    result
}

fn each_tool(action: impl Fn(&dyn Tool)) {
    vendor::tools().for_each(|(_, tool)| action(tool));
}

/// Returns the name if the tools are to see the call now. The first time on a thread, it tells them the thread's
/// name.
#[inline]
fn showing(name: Option<NameId>) -> Option<NameId> {
    let name = name.filter(|_| vendor::BUILT && !Mode::now().is_paused())?;
    if !IS_NAMED.replace(true)
        && let Some(thread) = os::thread_name()
    {
        each_tool(|tool| tool.name_this_thread(&thread));
    }
    Some(name)
}

/// Opens a scope in the tools and then with `record`, so that the tools' time stays out of the recorded span.
#[inline]
pub(crate) fn open(name: Option<NameId>, record: impl FnOnce() -> Option<Token>) -> Option<Token> {
    let Some(name) = showing(name) else {
        return record();
    };
    with_open(|open| {
        if open.len() >= limits::STACK_DEPTH {
            return record();
        }
        let token = Token::shown_after(open.last().map(|shown| shown.token));
        open.reserve(1);
        each_tool(|tool| tool.push(name));
        open.push(VendorScope { token, recorded: record(), name });
        Some(token)
    })
}

/// The recorder's token for a guard's.
pub(super) fn recorded(guard: Token) -> Option<Token> {
    if !guard.is_shown() {
        return Some(guard);
    }
    with_open(|open| open.iter().rfind(|shown| shown.token == guard)?.recorded)
}

/// Closes a scope's frame with `close_frame`, and then the scope in the tools.
pub(super) fn close(token: Token, close_frame: impl FnOnce(Token)) {
    let find = |open: &mut Vec<VendorScope>| open.iter().rposition(|shown| shown.token == token);
    let Some((index, recorded)) = with_open(|open| find(open).map(|at| (at, open[at].recorded)))
    else {
        return;
    };
    if let Some(frame) = recorded {
        close_frame(frame);
    }
    // The list may be freed here, and any site in the allocator must then record nothing.
    let _busy = local::Busy::enter();
    with_open(|open| {
        // A tool can close only its innermost range. So the ranges inside this one are closed too, and opened
        // again.
        open[index..].iter().rev().for_each(|shown| each_tool(|tool| tool.pop(shown.name)));
        open.remove(index);
        open[index..].iter().for_each(|shown| each_tool(|tool| tool.push(shown.name)));
    });
}

/// A task, frame or event that the tools have open, until this is dropped.
pub(crate) struct Interval {
    kind: SiteKind,
    name: NameId,
    ids: [u64; MOST_TOOLS],
}

impl Interval {
    #[inline]
    pub(crate) fn start(kind: SiteKind, name: Option<NameId>) -> Option<Self> {
        let (name, mut ids) = (showing(name)?, [0; MOST_TOOLS]);
        vendor::tools().for_each(|(index, tool)| ids[index] = tool.start(kind, name));
        Some(Self { kind, name, ids })
    }
}

impl Drop for Interval {
    #[inline]
    fn drop(&mut self) {
        vendor::tools().for_each(|(index, tool)| tool.stop(self.kind, self.name, self.ids[index]));
    }
}

#[inline]
pub(crate) fn mark(name: Option<NameId>, scope: MarkerScope) {
    if let Some(name) = showing(name) {
        each_tool(|tool| tool.mark(name, scope));
    }
}

/// Shows a counter's value. Racing updates may arrive out of order, so a thread that finds its
/// value outdated sends the newer one too.
#[inline]
pub(crate) fn count(name: NameId, counter: &Counter) {
    const MOST_TRIES: usize = 8;
    if showing(vendor::is_attached().then_some(name)).is_some() {
        for _ in 0..MOST_TRIES {
            let value = counter.value();
            each_tool(|tool| tool.count(name, value));
            if counter.value() == value {
                break;
            }
        }
    }
}
