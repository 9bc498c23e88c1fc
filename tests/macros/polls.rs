//! Futures polled by hand, so that every time and every thread is known.

use std::pin::{Pin, pin};
use std::task::{Context, Waker};

use async_trait::async_trait;
use opscope::{Ticket, async_scope, enter_scope, profile_op, profile_scope};
use opscope_tests::{Bench, advance, clock, counts, record, record_exactly, times};

use crate::{assert_paths, busy_and_elapsed, pause};

const MS: u64 = 1_000_000;

type Task = Pin<Box<dyn Future<Output = ()> + Send>>;
type Start = fn() -> Task;

/// Whether it has finished.
fn poll(future: Pin<&mut (impl Future + ?Sized)>) -> bool {
    future.poll(&mut Context::from_waker(Waker::noop())).is_ready()
}

#[profile_op]
fn work(ns: u64) {
    advance(ns);
}

async fn two_halves() {
    work(MS);
    pause().await;
    work(MS);
}

trait Native {
    fn native(&self) -> impl Future<Output = ()> + Send;
}

#[async_trait]
trait Boxed {
    async fn boxed(&self);
}

struct Model;

#[profile_op]
impl Native for Model {
    async fn native(&self) {
        two_halves().await;
    }
}

#[async_trait]
impl Boxed for Model {
    #[profile_op]
    async fn boxed(&self) {
        two_halves().await;
    }
}

#[profile_op]
async fn named() {
    two_halves().await;
}

#[profile_op(args(layer))]
async fn pattern((layer, _): (u8, u8)) {
    two_halves().await;
}

#[profile_op]
fn returned() -> Task {
    Box::pin(async { two_halves().await }) as Task
}

/// What `futures::FutureExt` has.
trait FutureExt: Future<Output = ()> + Send + Sized + 'static {
    fn boxed(self) -> Task {
        Box::pin(self)
    }
}

impl<F: Future<Output = ()> + Send + 'static> FutureExt for F {}

#[profile_op]
fn adapted() -> Task {
    async { two_halves().await }.boxed()
}

#[profile_op]
fn delegated() -> impl Future<Output = ()> {
    two_halves()
}

macro_rules! leave_with {
    ($future:expr) => {
        if std::hint::black_box(true) {
            return $future;
        }
    };
}

#[profile_op]
fn early(is_early: bool) -> Pin<Box<dyn Future<Output = ()> + Send>> {
    if is_early {
        leave_with!(two_halves().boxed());
    }
    Box::pin(async {})
}

#[profile_op]
fn hidden_return() -> impl Future<Output = ()> {
    leave_with!(two_halves());
    two_halves()
}

/// As tower's is.
trait Service {
    type Future;
    fn call(&mut self) -> Self::Future;
}

impl Service for Model {
    type Future = Task;

    #[profile_op]
    fn call(&mut self) -> Self::Future {
        let future = two_halves();
        Box::pin(future)
    }
}

/// Each way to profile a future, with the name of its row.
const FORMS: [(&str, Start); 11] = [
    ("delegated", || Box::pin(delegated())),
    ("early", || early(true)),
    ("hidden_return", || Box::pin(hidden_return())),
    ("Model::call", || Model.call()),
    ("named", || Box::pin(named())),
    ("pattern", || Box::pin(pattern((1, 2)))),
    ("returned", returned),
    ("adapted", adapted),
    ("Model::native", || Box::pin(Model.native())),
    ("Model::boxed", || Boxed::boxed(&Model)),
    ("adapter", || Box::pin(async_scope!("adapter").wrap(two_halves()))),
];

#[test]
fn busy_time_is_apart_from_elapsed_time_when_a_future_changes_thread() {
    for (name, start) in FORMS {
        let (report, trace) = record_exactly(|| {
            let mut task = start();
            assert!(!poll(task.as_mut()));
            advance(20 * MS);
            std::thread::scope(|threads| _ = threads.spawn(|| assert!(poll(task.as_mut()))));
            // The call has ended, though the future is still there.
            advance(50 * MS);
        });
        assert_eq!(busy_and_elapsed(&report, name), (1, 2 * MS, 22 * MS), "{name}");
        let row = report.row(name).unwrap();
        assert_eq!((row.self_ns, row.min_ns, row.max_ns), (0, 2 * MS, 2 * MS), "{name}");
        assert_paths(&report, &[(name, 1), (&format!("{name}/work"), 2)]);

        let [lifetime] = &trace.async_slices()[..] else { panic!("not one slice for {name}") };
        assert_eq!((&*lifetime.name, lifetime.duration()), (name, 22 * MS));
        // Building the future may be a stretch too, which takes no time here.
        let polls = trace.spans().into_iter().filter(|it| it.name == name && it.duration() > 0);
        let polls = Vec::from_iter(polls);
        assert_eq!(Vec::from_iter(polls.iter().map(|poll| poll.duration())), [MS, MS], "{name}");
        assert_ne!(polls[0].track, polls[1].track);
    }
}

#[test]
fn a_cancelled_future_closes_once() {
    for (name, start) in FORMS {
        let (report, trace) = record_exactly(|| {
            let mut task = start();
            assert!(!poll(task.as_mut()));
            advance(5 * MS);
            std::thread::spawn(|| drop(task)).join().unwrap();
            advance(50 * MS);
        });
        assert_eq!(busy_and_elapsed(&report, name), (1, MS, 6 * MS), "{name}");
        assert_eq!((trace.async_slices().len(), report.open.len()), (1, 0), "{name}");
    }
}

#[test]
fn a_future_stays_under_its_caller_and_takes_its_time_from_whoever_polls() {
    let (report, _) = record_exactly(|| {
        let caller = enter_scope!("caller");
        let mut task = pin!(named());
        poll(task.as_mut());
        drop(caller);
        profile_scope!("executor");
        work(3 * MS);
        poll(task);
    });
    let under_caller = [("caller", 1), ("caller/named", 1), ("caller/named/work", 2)];
    assert_paths(&report, &[&under_caller[..], &[("executor", 1), ("executor/work", 1)]].concat());
    assert_eq!(times(&report, "executor"), (1, 4 * MS, 0));
}

#[test]
fn code_before_a_returned_block_is_busy_time() {
    #[profile_op(args(size), flops = size)]
    fn prepare(size: u64) -> impl Future<Output = ()> {
        work(size);
        async { work(MS) }
    }

    let (report, trace) = record_exactly(|| {
        let task = pin!(prepare(2 * MS));
        advance(10 * MS);
        assert!(poll(task));
    });
    assert_eq!(busy_and_elapsed(&report, "prepare"), (1, 3 * MS, 13 * MS));
    assert_eq!(report.row("prepare").unwrap().flops, Some((2 * MS).into()));
    assert_eq!(trace.async_slices()[0].args["size"], 2 * MS);
}

#[test]
fn a_recursive_future_counts_its_busy_time_once() {
    #[profile_op]
    async fn descend(depth: u8) {
        advance(MS);
        pause().await;
        if depth > 1 {
            Box::pin(descend(depth - 1)).await;
        }
    }

    let (report, _) = record_exactly(|| {
        let mut task = pin!(descend(3));
        while !poll(task.as_mut()) {}
    });
    assert_eq!(times(&report, "descend"), (3, 3 * MS, 3 * MS));
}

#[test]
fn a_custom_future_owns_the_work_of_each_poll() {
    #[profile_op(custom, name = "Fetch")]
    async fn fetch() {
        advance(3 * MS);
        two_halves().await;
    }

    let (report, _) = record_exactly(|| {
        let mut task = pin!(fetch());
        poll(task.as_mut());
        work(10 * MS);
        poll(task);
    });
    assert_eq!(times(&report, "Fetch"), (1, 15 * MS, 0));
    assert_eq!(times(&report, "Fetch::body"), (1, 3 * MS, 3 * MS));
    assert_eq!(times(&report, "Fetch::work"), (2, 2 * MS, 2 * MS));
    assert_eq!(times(&report, "work"), (1, 10 * MS, 10 * MS));
}

#[test]
fn a_future_that_outlives_its_recording_stays_out_of_the_next() {
    for (name, start) in FORMS {
        let (bench, mut task) = (Bench::take(), None);
        let (first, _) = bench.record(clock::config(), || _ = poll(task.insert(start()).as_mut()));
        assert_eq!(Vec::from_iter(first.open.iter().map(|open| &open.name)), [name]);
        let (second, _) = bench.record(clock::config(), || assert!(poll(task.unwrap().as_mut())));
        assert_eq!(counts(&second), [("work", 1)]);
    }
}

#[test]
fn interleaved_futures_and_unordered_guards_give_slices_that_nest() {
    let (report, trace) = record(|| {
        let (first, second) = (enter_scope!("first"), enter_scope!("second"));
        let (mut left, mut right) = (pin!(named()), pin!(pattern((1, 2))));
        poll(left.as_mut());
        poll(right.as_mut());
        drop(first);
        poll(left);
        drop(second);
        poll(right);
    });
    let rows = [("first", 1), ("named", 1), ("pattern", 1), ("second", 1), ("work", 4)];
    assert_eq!(counts(&report), rows);
    // Four polls, their work and `second`; two lifetimes, and `first`, which overlaps `second`.
    assert_eq!((trace.spans().len(), trace.async_slices().len()), (9, 3));
    trace.keep_for_viewer("interleaved-futures");
}

#[test]
fn a_future_of_a_named_type_gives_a_warning() {
    #[profile_op]
    fn ready() -> ReadyFuture {
        std::future::ready(())
    }
    type ReadyFuture = std::future::Ready<()>;

    let (report, _) = record(|| assert!(poll(pin!(ready()))));
    assert_eq!(counts(&report), [("ready", 1)]);
    assert!(
        report.warnings.iter().any(|it| it.starts_with("`ready` returns a future that cannot"))
    );
}

#[profile_op]
async fn holder() {
    let (rows, _ticket) = (7, Ticket::new().enter());
    profile_scope!("outer");
    profile_scope!("held", args(rows), flops = 5);
    named().await;
    advance(3 * MS);
}

#[test]
fn a_scope_held_across_an_await_is_suspended_with_its_future() {
    let (report, trace) = record_exactly(|| {
        let (mut left, mut right) = (pin!(holder()), pin!(holder()));
        assert!(!poll(left.as_mut()) & !poll(right.as_mut()));
        work(100 * MS);
        assert!(poll(left) & poll(right));
    });
    assert_eq!(times(&report, "held"), (2, 10 * MS, 6 * MS));
    assert_eq!(busy_and_elapsed(&report, "held"), (2, 10 * MS, 215 * MS));
    assert_eq!(report.row("held").unwrap().flops, Some(10));
    let held = [("holder/outer/held", 2), ("holder/outer/held/named", 2)];
    let others = [("holder/outer/held/named/work", 4), ("work", 1)];
    assert_paths(&report, &[[("holder", 2), ("holder/outer", 2)], held, others].concat());
    assert!(report.open.is_empty());
    let calls = trace.async_slices();
    assert_eq!(calls.iter().filter(|it| it.name == "held" && it.args["rows"] == 7).count(), 2);
    trace.keep_for_viewer("guard-across-await");
}

#[test]
fn a_held_scope_ends_when_its_future_is_cancelled() {
    let (report, _) = record_exactly(|| {
        let mut task = Box::pin(holder());
        poll(task.as_mut());
        advance(5 * MS);
        drop(task);
        work(50 * MS);
    });
    assert_eq!(busy_and_elapsed(&report, "held"), (1, MS, 6 * MS));
    assert!(report.open.is_empty());
}

#[test]
fn a_future_takes_late_details_in_any_poll() {
    #[profile_op(args(tokens = 0), flops = 1)]
    async fn generate() {
        for tokens in 1..=3 {
            pause().await;
            profile_scope!("token");
            opscope::amend("generate", |call| {
                call.value("tokens", &tokens);
                call.flops(10);
            });
        }
    }

    let (report, trace) = record_exactly(|| {
        let mut task = pin!(generate());
        while !poll(task.as_mut()) {}
    });
    assert_eq!(report.row("generate").unwrap().flops, Some(31));
    assert_eq!(trace.async_slices()[0].args["tokens"], 3);
}
