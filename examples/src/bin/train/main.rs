//! Trains a small network to tell three spirals apart, and profiles it.
//!
//! `kernels` holds the built-in operators, `custom` the two custom ones, and `network` pushes
//! them. The profiler itself takes a few lines, here and in `options`.

mod custom;
mod data;
mod kernels;
mod matrix;
mod network;
mod options;
mod tensor;

use std::error::Error;
use std::io::{self, Write};
use std::process::ExitCode;
use std::sync::atomic::Ordering;

use opscope::{counter, marker, profile_scope};
use opscope_engine::Engine;

use network::Network;
use options::{Command, Options};

const SEED: u64 = 7;

fn main() -> ExitCode {
    let Err(error) = run(&mut io::stdout()) else { return ExitCode::SUCCESS };
    // A reader such as `head` has seen enough, which is no fault.
    if error.downcast_ref::<io::Error>().is_some_and(|e| e.kind() == io::ErrorKind::BrokenPipe) {
        return ExitCode::SUCCESS;
    }
    let _ = writeln!(io::stderr(), "error: {error}");
    ExitCode::FAILURE
}

fn run(out: &mut impl Write) -> Result<(), Box<dyn Error>> {
    let options = match options::parse()? {
        Command::Help => return Ok(out.write_all(options::HELP.as_bytes())?),
        Command::Train(options) => options,
    };
    kernels::WASTED_PERCENT.store(options.slow_matmul, Ordering::Relaxed);
    let engine = options.engine.start()?;

    let profiler = options.config()?.start()?;
    let trace = profiler.trace_path();
    train(&engine, &options, out)?;
    let report = profiler.finish()?;

    writeln!(out, "\n{report}")?;
    if let Some(trace) = trace {
        if let Some(path) = options.report.as_ref().filter(|path| path.as_os_str() != "-") {
            writeln!(out, "Wrote the report to {path:?}.")?;
        }
        writeln!(out, "Wrote the trace to {trace:?}.")?;
        writeln!(out, "To learn where the time went: opscope explain {trace:?}")?;
        writeln!(out, "In a clone, `opscope` is `cargo run --release -p opscope-cli --`.")?;
        if trace.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("opscope")) {
            writeln!(out, "Convert it for a viewer: opscope export {trace:?} -o trace.pftrace")?;
        }
        writeln!(out, "To see it, go to https://ui.perfetto.dev and choose \"Open trace file\".")?;
    }
    Ok(())
}

fn train(
    engine: &dyn Engine,
    options: &Options,
    out: &mut impl Write,
) -> Result<(), Box<dyn Error>> {
    let mut random = fastrand::Rng::with_seed(SEED);
    let batches = data::spirals(&mut random);
    let network = Network::new(&[data::FEATURES, 64, 64, data::CLASSES], &mut random);
    writeln!(out, "Training on the {} engine.", options.engine)?;

    for epoch in 1..=options.epochs.get() {
        profile_scope!("epoch", args(epoch));
        // On the threaded engine the pushes run ahead, and the first `get` is the first wait.
        let losses: Vec<_> = batches.iter().map(|batch| network.step(engine, batch)).collect();
        let mut loss = 0.0;
        for batch_loss in &losses {
            loss += batch_loss.get(engine)? / batches.len() as f32;
        }
        engine.wait_all()?;
        counter!("loss", loss);
        marker!("epoch_end");
        writeln!(out, "epoch {epoch:>3}  loss {loss:.6}")?;
    }
    Ok(())
}
