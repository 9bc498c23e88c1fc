//! A future's wait from its wake to its poll, and what the waker that notes it must not change.

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, Wake, Waker};

use opscope::async_scope;
use opscope_tests::{advance, record, record_exactly};

#[derive(Default)]
struct Task(AtomicU32);

impl Wake for Task {
    fn wake(self: Arc<Self>) {
        self.0.fetch_add(1, Relaxed);
    }
}

/// Is never ready, and keeps each waker that it is polled with.
fn keeping(wakers: &Mutex<Vec<Waker>>) -> impl Future<Output = ()> {
    poll_fn(|context| {
        wakers.lock().unwrap().push(context.waker().clone());
        advance(1);
        Poll::Pending
    })
}

fn poll(future: Pin<&mut impl Future>, waker: &Waker) {
    assert!(future.poll(&mut Context::from_waker(waker)).is_pending());
}

#[test]
fn the_outermost_future_waits_from_its_spawn_and_from_each_first_wake() {
    let (task, wakers) = (Arc::new(Task::default()), Mutex::default());
    let (report, trace) = record_exactly(|| {
        let inner = async { async_scope!("inner").wrap(keeping(&wakers)).await };
        let mut outer = pin!(async_scope!("outer").wrap(inner));
        let waker = Waker::from(Arc::clone(&task));
        advance(20);
        poll(outer.as_mut(), &waker);
        advance(1000);
        for _ in 0..2 {
            let kept = wakers.lock().unwrap()[0].clone();
            std::thread::spawn(|| kept.wake()).join().unwrap();
            advance(150);
        }
        poll(outer.as_mut(), &waker);
        advance(1000);
        poll(outer, &waker);
    });
    assert_eq!(task.0.load(Relaxed), 2);
    let queue = report.row("outer").unwrap().queue.unwrap();
    assert_eq!((queue.count, queue.dependency_wait_ns, queue.worker_wait_ns), (2, 0, 320));
    assert_eq!(report.row("inner").unwrap().queue, None);
    let polls = trace.spans().into_iter().filter(|span| span.name == "outer");
    let waits = Vec::from_iter(polls.map(|it| it.args["worker_wait_ns"].as_u64()));
    assert_eq!(waits, [Some(20), Some(300), None]);
    assert_eq!(trace.phase("s").count(), 0);
}

#[test]
fn a_wake_during_a_poll_waits_from_the_end_of_that_poll() {
    let (report, _) = record_exactly(|| {
        let mut yielding = pin!(async_scope!("yielding").wrap(poll_fn(|context| {
            context.waker().wake_by_ref();
            advance(500);
            Poll::<()>::Pending
        })));
        poll(yielding.as_mut(), Waker::noop());
        advance(7);
        poll(yielding, Waker::noop());
    });
    assert_eq!(report.row("yielding").unwrap().queue.unwrap().worker_wait_ns, 7);
}

#[test]
fn the_waker_changes_only_with_the_executors_and_keeps_no_task_alive() {
    let (tasks, wakers) = ([(); 2].map(|()| Arc::new(Task::default())), Mutex::default());
    record(|| {
        let mut future = pin!(async_scope!("future").wrap(keeping(&wakers)));
        let given = tasks.clone().map(Waker::from);
        let is_stable = given[0].clone().will_wake(&given[0]);
        for index in [0, 0, 1] {
            poll(future.as_mut(), &given[index]);
        }
        let kept = std::mem::take(&mut *wakers.lock().unwrap());
        assert_eq!([1, 2].map(|it| kept[0].will_wake(&kept[it])), [is_stable, false]);
        kept.into_iter().for_each(Waker::wake);
        drop(given);
        assert_eq!(tasks.each_ref().map(|it| it.0.load(Relaxed)), [2, 1]);
        assert_eq!(tasks.each_ref().map(Arc::strong_count), [1, 1]);
    });
}
