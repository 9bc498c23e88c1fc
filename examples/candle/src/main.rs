//! Embeds sentences, and prints where the time and the memory went.

use std::alloc::System;
use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Instant;

use anyhow::{Context, Result};
use candle_core::Device;
use clap::{Parser, value_parser};
use opscope::memory::{self, TrackingAllocator};
use opscope::report::{Column, Order};
use opscope::{Config, Profiler, profile_scope};
use opscope_candle::{Batch, Embedder, Source};
use tracing_subscriber::prelude::*;

#[global_allocator]
static ALLOCATOR: TrackingAllocator = TrackingAllocator::new(System, 1024);

/// Embeds sentences with a BERT model, and prints where the time and the memory went.
#[derive(Parser)]
#[command(name = "embed")]
struct Options {
    /// Each is compared with the first
    #[arg(default_values = ["A cat sits outside", "The kitten is in the garden", "Prices rose"])]
    sentences: Vec<String>,
    /// A name on Hugging Face, or a folder with config.json, tokenizer.json and model.safetensors
    #[arg(long, default_value = "sentence-transformers/all-MiniLM-L6-v2")]
    model: String,
    /// Use MiniLM's architecture with random weights, which needs no download
    #[arg(long, conflicts_with = "model")]
    random: bool,
    /// Forward passes to time
    #[arg(long, value_name = "N", default_value_t = 10, value_parser = value_parser!(u32).range(1..))]
    passes: u32,
    /// Forward passes before those
    #[arg(long, value_name = "N", default_value_t = 1)]
    warm_up: u32,
    /// Write a trace for https://ui.perfetto.dev
    #[arg(long, value_name = "PATH")]
    trace: Option<PathBuf>,
    /// Write the report, as .json, .csv or .txt
    #[arg(long, value_name = "PATH")]
    report: Option<PathBuf>,
    /// Write the embeddings, as JSON
    #[arg(long, value_name = "PATH")]
    embeddings: Option<PathBuf>,
    /// Print the whole report, and not only one screen of it
    #[arg(long)]
    long: bool,
    /// Also print the call tree, with each layer's operators
    #[arg(long)]
    tree: bool,
    /// Install no subscriber and start no recording
    #[arg(long, conflicts_with_all = ["trace", "report", "long", "tree"])]
    no_profile: bool,
}

fn start_profiling(options: &Options) -> Result<Profiler> {
    tracing_subscriber::registry().with(opscope::tracing::layer().numbered("layer")).init();
    let mut config = Config::from_env()?;
    if let Some(path) = &options.trace {
        config = config.trace(path);
    }
    if let Some(path) = &options.report {
        config = config.report(path);
    }
    Ok(config.start()?)
}

fn load(source: &Source, tokens: &[Vec<u32>]) -> Result<(Embedder, Batch)> {
    profile_scope!("load", domain = "example");
    let device = if cfg!(feature = "cuda") { Device::new_cuda(0)? } else { Device::Cpu };
    Ok((Embedder::load(source, &device)?, Batch::new(tokens, &device)?))
}

fn run(options: &Options, out: &mut impl Write) -> Result<()> {
    // Before the recording, which a download would fill with its own events and buffers.
    let source = if options.random { Source::random() } else { Source::find(&options.model)? };
    let tokens = source.tokenize(&options.sentences)?;
    let profiler = (!options.no_profile).then(|| start_profiling(options)).transpose()?;

    // Paused, nothing is timed, but memory still gets its owners.
    opscope::pause();
    let (embedder, batch) = load(&source, &tokens)?;
    (0..options.warm_up).try_for_each(|_| embedder.embed(&batch).map(drop))?;
    // Loading held the file beside the weights.
    memory::reset_peak();
    opscope::resume();

    let (mut embeddings, mut times) = (Vec::new(), Vec::new());
    for _ in 0..options.passes {
        let start = Instant::now();
        embeddings = embedder.embed(&batch)?;
        times.push(start.elapsed());
    }
    let report = profiler.map(Profiler::finish).transpose()?;

    if let Some(path) = &options.embeddings {
        std::fs::write(path, serde_json::to_vec(&embeddings)?)
            .with_context(|| format!("cannot write {}", path.display()))?;
    }
    writeln!(out, "Similarity  Sentence")?;
    for (sentence, embedding) in options.sentences.iter().zip(&embeddings) {
        let similarity: f32 = embedding.iter().zip(&embeddings[0]).map(|(x, y)| x * y).sum();
        writeln!(out, "{similarity:10.3}  {sentence:?}")?;
    }
    times.sort_unstable();
    writeln!(out, "\nMedian forward pass: {:.3} ms", times[times.len() / 2].as_secs_f64() * 1e3)?;
    if let Some(mut report) = report {
        report.sort(Column::SelfTime, Order::Descending);
        match options.long {
            true => write!(out, "\n{report:#}")?,
            false => write!(out, "\n{}", report.brief("`--long`"))?,
        }
        if options.tree {
            write!(out, "\n{}", report.tree())?;
        }
    }
    Ok(())
}

fn main() -> ExitCode {
    let Err(error) = run(&Options::parse(), &mut io::stdout()) else {
        return ExitCode::SUCCESS;
    };
    eprintln!("embed: {error:#}");
    ExitCode::FAILURE
}
