//! Random programs, which make every kind of call.

use std::pin::{Pin, pin};
use std::sync::Mutex;
use std::task::{Context, Poll, Waker};

use fastrand::Rng;
use opscope::{AsyncScope, Domain, Event, Ticket, enter_scope, profile_scope};
use opscope_tests::advance;

/// The first so many kinds can be told from a trace that has no paths.
pub const KINDS_IN_OLDER_TRACES: u8 = 8;
pub const ALL_KINDS: u8 = 20;

fn on_another_thread(work: impl FnOnce() + Send) {
    std::thread::scope(|threads| threads.spawn(work).join().unwrap());
}

/// Whether it has finished.
pub fn poll(future: Pin<&mut impl Future>) -> bool {
    future.poll(&mut Context::from_waker(Waker::noop())).is_ready()
}

/// Is pending once, and leaves its waker in `slot`.
pub fn until_woken(slot: &Mutex<Option<Waker>>) -> impl Future<Output = ()> {
    let mut has_waited = false;
    std::future::poll_fn(move |context| {
        if std::mem::replace(&mut has_waited, true) {
            return Poll::Ready(());
        }
        *slot.lock().unwrap() = Some(context.waker().clone());
        Poll::Pending
    })
}

/// Wakes the future that `until_woken` gave.
pub fn wake(slot: &Mutex<Option<Waker>>) {
    slot.lock().unwrap().take().unwrap().wake();
}

/// Makes calls of the first `kinds` kinds.
pub fn program(random: &mut Rng, depth: u32, kinds: u8) {
    for _ in 0..random.u32(..if depth < 5 { 4 } else { 1 }) {
        let mut inside = Rng::with_seed(random.u64(..));
        // With all kinds, time often stands still, so that spans begin and end together.
        let may_tie = kinds == ALL_KINDS;
        let mut body = || {
            let pause = |random: &mut Rng| {
                advance(if may_tie && random.bool() { 0 } else { random.u64(1..5000) })
            };
            pause(&mut inside);
            program(&mut inside, depth + 1, kinds);
            pause(&mut inside);
        };
        let name = ["a", "b", "c"][random.usize(..3)];
        advance(if may_tie { random.u64(..2) } else { 1 });
        call(random.u8(..kinds), name, depth, &mut body);
    }
}

fn future(name: &str, depth: u32) -> AsyncScope {
    Domain::new("io")
        .event(format!("async_{name}"))
        .begin_async_with(|it| it.value("depth", &depth))
}

fn call(kind: u8, name: &str, depth: u32, body: &mut (dyn FnMut() + Send)) {
    let custom = Event::custom(name.to_uppercase());
    match kind {
        0 | 1 => {
            profile_scope!(name, args(depth), flops = 7, bytes = 9);
            body();
        }
        2 => drop((opscope::waiting(), body())),
        3 => {
            let pushed = opscope::bind(|| drop((enter_scope!(name), body())));
            advance(5);
            on_another_thread(pushed);
        }
        4 => drop((custom.enter(), body())),
        5 => {
            let mut future = future(name, depth);
            for _ in 0..2 {
                drop((future.enter(), advance(3)));
                advance(40);
            }
            drop((future.enter(), body()));
        }
        6 => drop((Domain::new("tasks").task("task").start(), body())),
        7 => {
            let first = enter_scope!("closed_first");
            advance(2);
            let _second = enter_scope!(name);
            body();
            drop(first);
            advance(3);
        }
        8 => drop((enter_scope!(name), body())),
        9 => {
            let body = Mutex::new(body);
            let each = opscope::bind_each(|item: u64| {
                profile_scope!(name);
                if item == 0 { body.lock().unwrap()() } else { advance(item) }
            });
            on_another_thread(|| (0..2).for_each(&each));
            each(2);
        }
        // A ticket with several scopes, taken by a worker that has a scope of its own open.
        10 => {
            let mut ticket = Ticket::new();
            advance(4);
            ticket.ready();
            on_another_thread(|| {
                profile_scope!("worker");
                let _entered = ticket.enter();
                drop((enter_scope!("first"), advance(6)));
                drop((enter_scope!(name), body()));
            });
        }
        // A future that moves, and ends where it was never polled.
        11 => {
            let mut future = future(name, depth);
            on_another_thread(|| drop((future.enter(), body())));
            advance(9);
            on_another_thread(|| drop(future));
        }
        12 => {
            let mut operator = custom.begin_async_with(|it| it.value("depth", &depth));
            drop((operator.enter(), advance(8)));
            on_another_thread(|| drop((operator.enter(), body())));
        }
        13 => drop((future(name, depth), custom.begin_async(), body())),
        // Work that outlives the custom operator's body.
        14 => {
            let operator = custom.enter_with(|it| it.value("depth", &depth));
            let pushed = opscope::bind(|| drop((enter_scope!(name), body())));
            drop((operator, advance(2)));
            advance(3);
            on_another_thread(pushed);
        }
        // A guard that outlives the poll in which it was made.
        15 => {
            let mut future = future(name, depth);
            let poll = future.enter();
            let outliving = (advance(1), enter_scope!(name), advance(2));
            drop(poll);
            body();
            drop(outliving);
        }
        // A task with the name of a scope, in and round such scopes.
        16 => drop((Domain::default().event(name).start(), body())),
        // A future that holds a scope across an await, and is woken from another thread.
        17 => {
            let waker = Mutex::new(None);
            let mut holder = pin!(future(name, depth).wrap(async {
                let _held = (advance(1), enter_scope!(name, args(depth)));
                drop((advance(1), future(name, depth), advance(1)));
                until_woken(&waker).await;
                body();
            }));
            assert!(!poll(holder.as_mut()));
            drop((advance(1), enter_scope!("other task"), advance(5)));
            on_another_thread(|| wake(&waker));
            advance(2);
            assert!(poll(holder));
        }
        // Bound work with no scope in it, whose binder learns its work late.
        18 => {
            profile_scope!(name, args(depth));
            advance(1);
            let each = opscope::bind_each(advance);
            drop((advance(1), opscope::waiting(), on_another_thread(|| each(7)), each(3)));
            body();
            opscope::amend(name, |call| call.flops(5));
        }
        _ => {
            let first = enter_scope!(name);
            let waiting = (advance(1), opscope::waiting(), advance(2));
            let last = (enter_scope!(name), body());
            drop(first);
            advance(1);
            drop(waiting);
            advance(2);
            drop(last);
        }
    }
}
