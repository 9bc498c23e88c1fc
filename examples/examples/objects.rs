//! A small server loop that uses every object.
//!
//! `cargo run --release --example objects [TRACE]` prints the table and writes a trace, by default
//! `objects.json`.

use std::hint::black_box;
use std::process::ExitCode;
use std::sync::mpsc;
use std::thread;

use opscope::{Config, Domain, Error, MarkerScope, Running, Timer};

const STEPS: usize = 40;
const REQUESTS: usize = 4;

fn compute(rounds: usize) {
    black_box((0..rounds).fold(1.0_f32, |x, _| black_box(x).sqrt() + 1.0));
}

fn serve() -> Result<(), Error> {
    let (server, model) = (Domain::new("server"), Domain::new("model"));
    let (step, request) = (server.frame("step"), server.task("request"));
    let (in_flight, checkpoint) = (server.counter("in_flight"), server.marker("checkpoint"));
    let layers: Vec<_> = (0..3).map(|index| model.event(format!("layer{index}"))).collect();

    // A timer is for a start and a stop that cannot pass a guard between them.
    let mut loading = Timer::from(model.task("load"));
    loading.start()?;
    compute(100_000);
    loading.stop()?;
    model.marker("loaded").mark(MarkerScope::Thread);

    // Requests start on this thread, overlap, and stop on the one that answers them.
    let (finished, to_answer) = mpsc::channel::<Running>();
    let reply = server.event("reply");
    let answerer = thread::spawn(move || {
        for running in to_answer {
            let _scope = reply.enter();
            compute(5_000);
            in_flight.subtract(1);
            running.stop();
        }
    });

    for number in 0..STEPS {
        let _frame = step.start_with(|frame| frame.value("number", &number));
        let batch: Vec<_> = (0..REQUESTS).map(|_| request.start()).collect();
        in_flight.add(batch.len());
        for (index, layer) in layers.iter().enumerate() {
            let rounds = 10_000 * (index + 1);
            let _scope = layer.enter_with(|call| call.flops(2 * rounds));
            compute(rounds);
        }
        for running in batch {
            finished.send(running).expect("the answerer runs until the channel closes");
        }
        if number % 10 == 9 {
            checkpoint.mark_with(MarkerScope::Process, |moment| moment.value("step", &number));
        }
    }
    drop(finished);
    answerer.join().expect("the answerer does not panic");
    server.marker("done").mark(MarkerScope::Global);
    Ok(())
}

fn run() -> Result<(), Error> {
    let trace = std::env::args_os().nth(1).unwrap_or_else(|| "objects.json".into());
    let profiler = Config::from_env()?.gpu(false).trace(trace).start()?;
    serve()?;
    let trace = profiler.trace_path();
    println!("{}", profiler.finish()?);
    if let Some(trace) = trace {
        println!("Open {} at https://ui.perfetto.dev", trace.display());
    }
    Ok(())
}

fn main() -> ExitCode {
    run().map_or_else(
        |error| {
            eprintln!("objects: {error}");
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    )
}
