//! A small inference service to leave opscope on in. It makes its own requests, and opens no socket.
//! Requests fetch their features on tokio, and then queue for one thread that runs the model on batches.
//! `docs/tasks/production.md` walks through it.
//!
//! ```sh
//! OPSCOPE_DIR=/dev/shm/service cargo run --release --example service [hang | crash]
//! ```
//!
//! It runs until it is killed. With an argument, it goes wrong in that way after three seconds.

use std::hint::black_box;
use std::sync::Mutex;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::time::Duration;

use opscope::memory::{self, TrackingAllocator};
use opscope::{Ticket, async_scope, counter, profile_op, profile_scope};
use tokio::sync::oneshot;

#[global_allocator]
static ALLOCATOR: TrackingAllocator = TrackingAllocator::new(std::alloc::System, 1024);

const WIDTH: usize = 256;
const MOST_IN_BATCH: usize = 8;
const CACHED_ANSWERS: usize = 1000;

static WEIGHTS: Mutex<Vec<f32>> = Mutex::new(Vec::new());
static CACHE: Mutex<Vec<Vec<f32>>> = Mutex::new(Vec::new());

/// One lookup in 500 goes to a slow replica.
#[profile_op]
async fn fetch_features(id: usize) -> Vec<f32> {
    let ms = if id % 500 == 499 { 300 } else { fastrand::u64(1..4) };
    tokio::time::sleep(Duration::from_millis(ms)).await;
    (0..WIDTH).map(|_| fastrand::f32()).collect()
}

#[profile_op(args(size = batch.len()), flops = 2 * WIDTH * WIDTH * batch.len())]
fn infer(batch: &[Vec<f32>]) -> Vec<Vec<f32>> {
    let weights = WEIGHTS.lock().expect("no thread has panicked");
    let dot = |row: &[f32], features: &[f32]| row.iter().zip(features).map(|(w, x)| w * x).sum();
    let answer = |features| weights.chunks(WIDTH).map(|row| dot(row, features)).collect();
    batch.iter().map(Vec::as_slice).map(answer).collect()
}

/// One request's place in the batcher's queue.
struct Job {
    ticket: Ticket,
    features: Vec<f32>,
    reply: oneshot::Sender<Vec<f32>>,
}

/// Runs the model on whichever jobs are in the queue, and waits for no more.
fn run_batches(queue: &Receiver<Job>) {
    while let Ok(first) = queue.recv() {
        let jobs = [first].into_iter().chain(queue.try_iter()).take(MOST_IN_BATCH);
        let (tickets, batch, replies): (Vec<_>, Vec<_>, Vec<_>) =
            jobs.map(|job| (job.ticket, job.features, job.reply)).collect();
        let entered = Ticket::enter_all(tickets);
        let answers = infer(&batch);
        drop(entered);
        for (reply, answer) in replies.into_iter().zip(answers) {
            // A request that has been cancelled wants no answer.
            let _ = reply.send(answer);
        }
    }
}

#[profile_op]
fn remember(id: usize, answer: &[f32]) {
    let (_tag, mut cache) = (memory::tag("cache"), CACHE.lock().expect("no thread has panicked"));
    match cache.get_mut(id % CACHED_ANSWERS) {
        Some(old) => old.copy_from_slice(answer),
        None => cache.push(answer.to_vec()),
    }
}

async fn handle(id: usize, batcher: Sender<Job>) {
    counter!("in_flight", += 1);
    let features = fetch_features(id).await;
    let (reply, answer) = oneshot::channel();
    batcher.send(Job { ticket: Ticket::new(), features, reply }).expect("the batcher runs");
    remember(id, &answer.await.expect("the batcher answers"));
    counter!("in_flight", -= 1);
}

#[profile_op]
fn load_weights(fault: Option<&str>) {
    let (_tag, mut weights) =
        (memory::tag("weights"), WEIGHTS.lock().expect("no thread has panicked"));
    *weights = vec![0.01; WIDTH * WIDTH];
    profile_scope!("warm_up");
    match fault {
        // This thread holds the lock that `infer` needs.
        Some("hang") => drop(black_box(infer(&[vec![1.0; WIDTH]]))),
        Some("crash") => std::process::abort(),
        _ => {}
    }
}

fn main() -> std::io::Result<()> {
    let fault = std::env::args().nth(1);
    if !matches!(fault.as_deref(), None | Some("hang" | "crash")) {
        eprintln!("usage: service [hang | crash]");
        std::process::exit(2);
    }
    load_weights(None);
    let runtime =
        tokio::runtime::Builder::new_multi_thread().worker_threads(2).enable_time().build()?;
    let (batcher, queue) = channel();
    std::thread::Builder::new().name("batcher".into()).spawn(move || run_batches(&queue))?;
    runtime.spawn(async move {
        let mut arrivals = tokio::time::interval(Duration::from_millis(5));
        for id in 0.. {
            arrivals.tick().await;
            // Wrapped before the spawn, a request includes its wait for a worker.
            tokio::spawn(async_scope!("request", args(id)).wrap(handle(id, batcher.clone())));
        }
    });
    loop {
        std::thread::sleep(Duration::from_secs(3));
        load_weights(fault.as_deref());
    }
}
