//! Trains a small network to tell three spirals apart, and profiles it.
//!
//! `kernels` holds the built-in operators, `custom` the two custom ones, and `network` pushes
//! them. The profiler itself takes a few lines, here and in `options` and `summary`.

mod custom;
mod data;
mod kernels;
mod matrix;
mod network;
mod options;
mod summary;
mod tensor;

use std::error::Error;
use std::io::{self, Write};
use std::process::ExitCode;
use std::sync::atomic::Ordering;

use opscope::{counter, marker, profile_scope};
use opscope_engine::Engine;

use network::Network;
use options::{Command, DEFAULT_EPOCHS, Options};

const SEED: u64 = 7;
/// All that a run with the default options prints fits so many lines.
const SCREEN_LINES: usize = 60;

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

    let Some(trace) = trace else { return Ok(writeln!(out, "\n{report}")?) };
    let ending = summary::ending(&options, &trace, &report)?;
    let progress_lines = 2 + options.epochs.get().min(DEFAULT_EPOCHS) as usize;
    let lines = SCREEN_LINES.saturating_sub(progress_lines + ending.lines().count());
    let see_all = format!("`opscope report {} --long`", trace.display());
    Ok(write!(out, "\n{:.lines$}{ending}", report.brief(&see_all))?)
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
