//! Opens the scopes of each autograd node's modules, as the backward pass comes to it.
//!
//! They stay open until a node from another place runs. So they also cover what autograd does with a node's results.

use std::cell::RefCell;

use opscope::__bindings::SetAside;
use opscope::{Entered, Scope, Ticket};
use opscope_bindings::PerProcess;

use super::places::{Place, Visit};

/// A call of `backward` or `grad` that has not ended.
struct Run {
    id: u64,
    /// The first thread to join takes this, and so gets the arrow from the caller.
    first: Option<Ticket>,
    later: Ticket,
}

#[derive(Default)]
struct Runs {
    running: Vec<Run>,
    begun: u64,
}

static RUNS: PerProcess<Runs> = PerProcess::new(|_| Runs::default());

/// One pass through a graph, as a thread sees it. A checkpoint runs a pass inside a node of another.
#[derive(Default)]
struct Pass {
    /// The run, if this thread has begun it.
    run: Option<u64>,
    /// From the outermost.
    open: Vec<(Visit, Scope)>,
    /// Its nodes that are running. A node may call others, which are part of its own work.
    open_nodes: usize,
    /// Those of `open` that wait while a checkpoint calls a module again.
    aside: SetAside,
    /// For a device's thread: the run that it is working for.
    joined: Option<(u64, Entered)>,
}

impl Drop for Pass {
    fn drop(&mut self) {
        move_to(&mut self.open, &[]);
    }
}

// The innermost is last.
thread_local!(static PASSES: RefCell<Vec<Pass>> = const { RefCell::new(Vec::new()) });

fn with_passes(action: impl FnOnce(&mut Vec<Pass>)) {
    let _ = PASSES.try_with(|passes| passes.try_borrow_mut().map(|mut it| action(&mut it)));
}

/// Other threads may join a pass that is not nested in another.
pub(super) fn begin_pass(is_nested: bool) {
    let mut pass = Pass::default();
    if !is_nested {
        let first = Ticket::for_binding();
        let mut runs = RUNS.lock();
        runs.begun += 1;
        let id = *pass.run.insert(runs.begun);
        runs.running.push(Run { id, later: first.repeat(), first: Some(first) });
    }
    with_passes(|passes| passes.push(pass));
}

pub(super) fn end_pass() {
    with_passes(|passes| {
        if let Some(id) = passes.pop().and_then(|pass| pass.run) {
            RUNS.lock().running.retain(|run| run.id != id);
        }
    });
}

pub(super) fn close_modules() {
    with_passes(|passes| {
        if let Some(pass) = passes.last_mut() {
            move_to(&mut pass.open, &[]);
        }
    });
}

/// A checkpoint may compute its modules again inside a node of any one of them. That work belongs under their caller.
pub(super) fn set_aside_inside(caller: Option<usize>) {
    with_passes(|passes| {
        let Some(pass) = passes.last_mut() else { return };
        let kept = pass.open.iter().rposition(|(visit, _)| Some(visit.module) == caller);
        let inside = &pass.open[kept.map_or(0, |index| index + 1)..];
        pass.aside = SetAside::starting_with(inside.iter().map(|(_, scope)| scope));
    });
}

pub(super) fn resume() {
    with_passes(|passes| {
        if let Some(pass) = passes.last_mut() {
            pass.aside.resume();
        }
    });
}

pub(super) fn leave_run() {
    with_passes(|passes| drop(passes.pop_if(|pass| pass.joined.is_some())));
}

/// A node with no place of its own, such as one that stores a parameter's gradient, stays in that of the node before.
pub(super) fn begin_node(place: impl FnOnce() -> Option<Place>) {
    with_passes(|passes| {
        if passes.last().is_none_or(|pass| pass.joined.is_some() && pass.open_nodes == 0) {
            join(passes);
        }
        // With no pass, nothing would close the scopes.
        let Some(pass) = passes.last_mut() else { return };
        if pass.open_nodes == 0
            && let Some(place) = place()
        {
            move_to(&mut pass.open, &place);
        }
        pass.open_nodes += 1;
    });
}

pub(super) fn end_node() {
    with_passes(|passes| {
        if let Some(pass) = passes.last_mut() {
            pass.open_nodes = pass.open_nodes.saturating_sub(1);
        }
    });
}

/// Works for the newest run, unless the thread's last one still goes on. After an exception it has had no chance to
/// leave that.
fn join(passes: &mut Vec<Pass>) {
    let running = &mut RUNS.lock().running;
    let joined = passes.last().and_then(|pass| pass.joined.as_ref());
    if joined.is_some_and(|(id, _)| running.iter().any(|run| run.id == *id)) {
        return;
    }
    passes.pop();
    if let Some(run) = running.last_mut() {
        let mut pass = Pass::default();
        pass.joined =
            Some((run.id, run.first.take().unwrap_or_else(|| run.later.repeat()).enter()));
        passes.push(pass);
    }
}

/// Keeps the scopes that the place shares with the open ones, closes the others, and opens its own.
fn move_to(open: &mut Vec<(Visit, Scope)>, place: &[Visit]) {
    let shared = open.iter().zip(place).take_while(|((old, _), new)| old.id == new.id).count();
    // The innermost closes first.
    while open.len() > shared {
        open.pop();
    }
    open.extend(place[shared..].iter().map(|&visit| (visit, visit.backward.enter())));
}
