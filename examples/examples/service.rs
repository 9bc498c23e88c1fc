//! A small inference service to leave opscope on in. It makes its own requests, and opens no socket.
//! `docs/tasks/production.md` walks through it.
//!
//! ```sh
//! OPSCOPE_DIR=/dev/shm/service cargo run --release --example service [hang | crash]
//! ```
//!
//! It runs until it is killed. With an argument, it goes wrong in that way after three seconds.

use std::hint::black_box;
use std::sync::Mutex;
use std::time::Duration;

use opscope::memory::{self, TrackingAllocator};
use opscope::{counter, profile_op, profile_scope};

#[global_allocator]
static ALLOCATOR: TrackingAllocator = TrackingAllocator::new(std::alloc::System, 1024);

const WIDTH: usize = 256;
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

#[profile_op(flops = 2 * WIDTH * WIDTH)]
fn infer(features: &[f32]) -> Vec<f32> {
    let weights = WEIGHTS.lock().expect("no thread has panicked");
    weights.chunks(WIDTH).map(|row| row.iter().zip(features).map(|(w, x)| w * x).sum()).collect()
}

#[profile_op]
fn remember(id: usize, answer: &[f32]) {
    let (_tag, mut cache) = (memory::tag("cache"), CACHE.lock().expect("no thread has panicked"));
    match cache.get_mut(id % CACHED_ANSWERS) {
        Some(old) => old.copy_from_slice(answer),
        None => cache.push(answer.to_vec()),
    }
}

#[profile_op(args(id))]
async fn request(id: usize) {
    counter!("in_flight", += 1);
    let features = fetch_features(id).await;
    remember(id, &infer(&features));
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
        Some("hang") => drop(black_box(infer(&[1.0; WIDTH]))),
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
    runtime.spawn(async {
        let mut arrivals = tokio::time::interval(Duration::from_millis(5));
        for id in 0.. {
            arrivals.tick().await;
            tokio::spawn(request(id));
        }
    });
    loop {
        std::thread::sleep(Duration::from_secs(3));
        load_weights(fault.as_deref());
    }
}
