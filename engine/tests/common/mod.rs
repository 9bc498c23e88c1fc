//! What both test programs use.

use std::panic::resume_unwind;
use std::sync::Arc;
use std::sync::mpsc::{RecvTimeoutError, channel};
use std::thread;
use std::time::Duration;

use opscope_engine::{Engine, Naive, Op, Operator, Threaded, Var};

/// Only a deadlock takes this long.
const PATIENCE: Duration = Duration::from_secs(60);

pub type Shared = Arc<dyn Engine>;

/// The naive engine, then threaded ones with one worker and with four.
pub const WORKERS: [usize; 3] = [0, 1, 4];

/// Runs `test` on a new engine, naive for zero workers, and fails rather than hangs.
pub fn on_engine<T: Send + 'static>(
    workers: usize,
    test: impl FnOnce(&Shared) -> T + Send + 'static,
) -> T {
    let (alive, ended) = channel::<()>();
    let runner = thread::Builder::new().name(format!("{workers} workers")).spawn(move || {
        let _alive = alive;
        let engine: Shared = match workers {
            0 => Arc::new(Naive::new()),
            _ => Arc::new(Threaded::with_workers(workers).unwrap()),
        };
        test(&engine)
    });
    let hung = ended.recv_timeout(PATIENCE) == Err(RecvTimeoutError::Timeout);
    assert!(!hung, "deadlock with {workers} workers");
    runner.unwrap().join().unwrap_or_else(|panic| resume_unwind(panic))
}

/// The operator `add`.
pub fn add(var: &Var<i64>, amount: i64) -> Operator {
    let var = var.clone();
    Op::named("add").writes(&var).run(move |cx| {
        *cx.write(&var)? += amount;
        Ok(())
    })
}

pub fn fail(name: &'static str, var: &Var<i64>) -> Operator {
    Op::named(name).writes(var).run(|_| Err("out of range".into()))
}
