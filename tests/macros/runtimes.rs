//! Annotated tasks on tokio.

use opscope::{async_scope, profile_op};
use opscope_tests::{advance, record, record_exactly};
use tokio::runtime::{Builder, Runtime};
use tokio::sync::oneshot;
use tokio::task::JoinSet;

use crate::{assert_paths, busy_and_elapsed, pause};

fn runtimes() -> [(&'static str, Runtime); 2] {
    [
        ("tokio-single", Builder::new_current_thread().build().unwrap()),
        ("tokio-multi", Builder::new_multi_thread().worker_threads(4).build().unwrap()),
    ]
}

#[profile_op]
fn kernel() {}

#[profile_op]
async fn layer() {
    kernel();
    pause().await;
    kernel();
}

#[profile_op(args(id))]
async fn request(id: u32) {
    for _ in 0..5 {
        layer().await;
        tokio::task::yield_now().await;
    }
}

#[test]
fn tasks_that_share_workers_keep_their_own_children() {
    for (name, runtime) in runtimes() {
        let (report, trace) = record(|| {
            runtime.block_on(async_scope!("serve").wrap(async {
                let task = |id| async_scope!("task").wrap(request(id));
                JoinSet::from_iter((0..40).map(task)).join_all().await;
            }));
        });
        let expected = [
            ("serve", 1),
            ("serve/task", 40),
            ("serve/task/request", 40),
            ("serve/task/request/layer", 200),
            ("serve/task/request/layer/kernel", 400),
        ];
        assert_paths(&report, &expected);
        assert_eq!((trace.async_slices().len(), report.open.len()), (281, 0));

        let polls = trace.spans().into_iter().filter(|span| span.name == "layer");
        assert_eq!(polls.count(), 400);
        let (_, busy, elapsed) = busy_and_elapsed(&report, "layer");
        assert!(busy < elapsed, "{report}");
        trace.keep_for_viewer(name);
    }
}

/// Works for 2 ns in all, round a wait.
#[profile_op]
async fn wait_for(go: oneshot::Receiver<()>) {
    advance(1);
    go.await.unwrap();
    advance(1);
}

#[test]
fn a_task_is_not_busy_while_it_waits_and_closes_once_when_aborted() {
    for (abort, expected) in [(false, (1, 2, 22)), (true, (1, 1, 21))] {
        for (_, runtime) in runtimes() {
            let (report, trace) = record_exactly(|| {
                let ((go, waiting), (polled, has_polled)) =
                    (oneshot::channel(), oneshot::channel());
                // The clock may move only once the first poll is over.
                let (mut future, mut polled) = (Box::pin(wait_for(waiting)), Some(polled));
                let task = runtime.spawn(std::future::poll_fn(move |context| {
                    let poll = future.as_mut().poll(context);
                    polled.take().map(|polled| polled.send(()));
                    poll
                }));
                runtime.block_on(has_polled).unwrap();
                advance(20);
                if abort {
                    task.abort()
                } else {
                    go.send(()).unwrap()
                }
                assert_eq!(runtime.block_on(task).is_err(), abort);
            });
            assert_eq!(busy_and_elapsed(&report, "wait_for"), expected);
            assert_eq!(trace.async_slices().len(), 1);
        }
    }
}
