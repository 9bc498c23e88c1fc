//! What a recording of the engines shows.

#[path = "../common/mod.rs"]
mod common;
mod rows;
mod times;
mod trace;

use std::sync::{Mutex, PoisonError};

use opscope::{Config, Report};

use common::{Shared, on_engine};

/// Records `work`, which must wait for what it pushes: the recording ends before the engine does.
fn record(config: Config, workers: usize, work: fn(&Shared)) -> Report {
    static ONE_RECORDING: Mutex<()> = Mutex::new(());
    let _only = ONE_RECORDING.lock().unwrap_or_else(PoisonError::into_inner);
    on_engine(workers, move |engine| {
        let profiler = config.start().unwrap();
        work(engine);
        profiler.finish().unwrap()
    })
}
