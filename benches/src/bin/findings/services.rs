//! Services on tokio, whose requests arrive on a schedule. The sum of their latencies is measured.

use std::sync::mpsc::channel;
use std::time::{Duration, Instant};

use opscope::{Ticket, async_scope};
use tokio::runtime::{Builder, Runtime};
use tokio::sync::oneshot;

use crate::Run;

/// Spawns `together` requests in each period. `request` also gets the period's number.
fn serve<F: Future<Output = ()> + Send + 'static>(
    (periods, period_ms, together): (u32, u64, usize),
    request: impl Fn(&Runtime, u32) -> F,
) -> Duration {
    let runtime =
        Builder::new_multi_thread().worker_threads(1).enable_time().build().expect("it starts");
    let (start, mut tasks) = (Instant::now(), Vec::new());
    for period in 0..periods {
        std::thread::sleep(
            (Duration::from_millis(period_ms) * period).saturating_sub(start.elapsed()),
        );
        for _ in 0..together {
            let (work, arrived) = (request(&runtime, period), Instant::now());
            tasks.push(runtime.spawn(async_scope!("request").wrap(async move {
                work.await;
                arrived.elapsed()
            })));
        }
    }
    tasks.into_iter().map(|task| runtime.block_on(task).expect("it ends")).sum()
}

/// One thread takes `batch` requests at a time, and works for 20 ms.
pub fn queue(run: Run, batch: usize, period_ms: u64) -> Duration {
    let (queue, jobs) = channel::<(Ticket, oneshot::Sender<()>)>();
    let worker = std::thread::spawn(move || {
        while let Ok((ticket, answer)) = jobs.recv() {
            let others = Vec::from_iter(jobs.iter().take(batch - 1).map(|(_, answer)| answer));
            let entered = ticket.enter();
            run.work("embed", 20);
            drop(entered);
            for answer in [answer].into_iter().chain(others) {
                answer.send(()).expect("the request waits");
            }
        }
    });
    let latencies = serve((12, period_ms, batch), move |_, _| {
        let queue = queue.clone();
        async move {
            let (answer, answered) = oneshot::channel();
            queue.send((Ticket::new(), answer)).expect("the worker runs");
            answered.await.expect("the worker answers");
        }
    });
    worker.join().expect("the worker ends");
    latencies
}

/// Another task holds the only worker for 200 ms.
pub fn blocked_executor(run: Run) -> Duration {
    serve((30, 10, 1), |runtime, period| {
        if period == 5 {
            runtime
                .spawn(async_scope!("flush_log").wrap(async move { run.sleep("flush_log", 200) }));
        }
        async { tokio::time::sleep(Duration::from_millis(2)).await }
    })
}

/// A request computes little, and awaits much.
pub fn slow_lookup(run: Run) -> Duration {
    serve((12, 25, 1), |_, _| async move {
        async_scope!("fetch").wrap(tokio::time::sleep(run.time("fetch", 60))).await;
        run.work("infer", 3);
    })
}
