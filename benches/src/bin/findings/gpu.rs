//! A host that launches kernels. A thread stands in for the GPU's stream, and the trace has PyTorch's form.

use std::sync::mpsc::channel;
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use crate::Run;

/// Does `work`, and gives its event.
fn timed(zero: Instant, (category, name): (&str, &str), launch: u32, work: impl FnOnce()) -> Value {
    let micros = |time: Duration| time.as_secs_f64() * 1e6;
    let start = zero.elapsed();
    work();
    let (ts, dur) = (micros(start), micros(zero.elapsed() - start));
    let id = if category == "kernel" { 7 } else { 1 };
    json!({"ph": "X", "cat": category, "name": name, "pid": id, "tid": id, "ts": ts, "dur": dur, "args": {"correlation": launch, "stream": id}})
}

pub fn steps(run: Run, host_ms: u64, kernel_ms: u64) -> Duration {
    let zero = Instant::now();
    let (stream, launches) = channel();
    let kernel =
        move |launch| timed(zero, ("kernel", "gemm"), launch, || run.sleep("gemm", kernel_ms));
    let device = std::thread::spawn(move || Vec::from_iter(launches.into_iter().map(kernel)));
    let mut events = Vec::new();
    for launch in 1..=20 {
        events.push(timed(zero, ("cpu_op", "prepare"), 0, || run.sleep("prepare", host_ms)));
        events.push(timed(zero, ("cuda_runtime", "cudaLaunchKernel"), launch, || {
            stream.send(launch).expect("the stream runs")
        }));
    }
    drop(stream);
    let mut kernels = Vec::new();
    events.push(timed(zero, ("cuda_runtime", "cudaDeviceSynchronize"), 0, || {
        kernels = device.join().expect("the stream ends")
    }));
    let length = zero.elapsed();
    std::fs::write(run.trace, json!([events, kernels].concat()).to_string())
        .expect("the trace is written");
    length
}
