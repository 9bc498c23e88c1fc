//! Programs whose length is measured.

use std::sync::mpsc::{Receiver, Sender, channel};
use std::time::{Duration, Instant};

use opscope::{Ticket, bind_each, profile_scope, waiting};
use opscope_engine::{Engine, Op, Threaded, Var};
use rayon::prelude::*;

use crate::Run;

/// Each operator has a name, its milliseconds and the earlier operators that it reads.
fn graph(run: Run, workers: usize, operators: &[(&'static str, u64, &[usize])]) -> Duration {
    let engine = Threaded::with_workers(workers).expect("the workers start");
    let outputs = Vec::from_iter(operators.iter().map(|_| Var::new(())));
    let start = Instant::now();
    for (&(name, ms, inputs), output) in operators.iter().zip(&outputs) {
        let op = inputs.iter().fold(Op::named(name), |op, &input| op.reads(&outputs[input]));
        engine.push(op.writes(output).run(move |_| {
            run.sleep(name, ms);
            Ok(())
        }));
    }
    engine.wait_all().expect("no operator fails");
    start.elapsed()
}

pub fn diamond(run: Run) -> Duration {
    graph(
        run,
        2,
        &[("load", 20, &[]), ("attention", 80, &[0]), ("embed", 30, &[0]), ("merge", 10, &[1, 2])],
    )
}

/// `bulk` has the most time, and none of it matters.
pub fn chain_beside_bulk(run: Run) -> Duration {
    let chain: [(_, _, &[usize]); 3] =
        [("chain", 40, &[]), ("chain", 40, &[0]), ("chain", 40, &[1])];
    graph(run, 5, &[&chain[..], &[("bulk", 50, &[][..]); 4]].concat())
}

/// `right` becomes the longer branch long before `left` is halved.
pub fn close_branches(run: Run) -> Duration {
    graph(run, 2, &[("load", 20, &[]), ("left", 120, &[0]), ("right", 90, &[0])])
}

/// `head` is the slowest operator, and the layers together are slower.
pub fn layers(run: Run) -> Duration {
    let start = Instant::now();
    for _ in 0..2 {
        for layer in 0..12 {
            run.work(&format!("layers.{layer}"), 5);
        }
        run.work("head", 15);
    }
    start.elapsed()
}

/// `matmul` works for 80 ms on four threads, and `normalize` on one.
pub fn rayon(run: Run, normalize_ms: u64) -> Duration {
    let pool = rayon::ThreadPoolBuilder::new().num_threads(4).build().expect("the pool starts");
    let start = Instant::now();
    for _ in 0..4 {
        {
            profile_scope!("matmul");
            let tile = bind_each(|_| run.sleep("matmul", 10));
            pool.install(|| (0..8).into_par_iter().with_max_len(1).for_each(tile));
        }
        run.work("normalize", normalize_ms);
    }
    start.elapsed()
}

fn stage(
    run: Run,
    (name, ms): (&str, u64),
    input: Receiver<Ticket>,
    output: Option<Sender<Ticket>>,
) {
    for ticket in input {
        let _entered = ticket.enter();
        profile_scope!(name);
        run.sleep(name, ms);
        if let Some(output) = &output {
            output.send(Ticket::new()).expect("the next stage runs");
        }
    }
}

/// Once `decode` is halved, `infer` sets the pace.
pub fn pipeline(run: Run) -> Duration {
    let start = Instant::now();
    let [(to_decode, decode_input), (to_infer, infer_input)] = [channel(), channel()];
    std::thread::scope(|threads| {
        threads.spawn(|| stage(run, ("decode", 12), decode_input, Some(to_infer)));
        let last = threads.spawn(|| stage(run, ("infer", 8), infer_input, None));
        for _ in 0..15 {
            profile_scope!("read");
            run.sleep("read", 3);
            to_decode.send(Ticket::new()).expect("the next stage runs");
        }
        drop(to_decode);
        let _waiting = waiting();
        last.join().expect("the stage ends");
    });
    start.elapsed()
}
