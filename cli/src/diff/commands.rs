//! `--run`: runs two commands in turn, until the answer is clear or a limit is reached.

use std::io::{Read, Seek, SeekFrom};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};

use super::Side;
use super::compare::{Comparison, Gate};
use crate::folder::{Folder, NOTHING_RECORDED};
use crate::progress;

/// The runs are first compared after this many on each side, and again each time that number has doubled.
const FIRST_LOOK: usize = 5;
/// How much of a failed command's standard error is shown.
const ERROR_BYTES: u64 = 2000;

pub struct Limits {
    pub runs: usize,
    pub time: Duration,
}

/// Runs the commands in turn. `compare` judges the runs so far. Returns the runs, and the gate that they must be judged
/// by.
pub fn run_in_turn(
    commands: &[String],
    limits: &Limits,
    gate: Gate,
    compare: impl Fn(&mut [Side; 2], &Gate) -> Result<Comparison>,
) -> Result<([Side; 2], Gate)> {
    // Each comparison is another chance for noise to look like a change, so the risk is divided among them. The last
    // comparison is at the limit on runs.
    let looks =
        Vec::from_iter((0..32).map(|it| FIRST_LOOK << it).take_while(|&runs| runs < limits.runs));
    let gate = Gate { risk: gate.risk / (looks.len() + 1) as f64, ..gate };
    let mut sides = [0, 1].map(|side| Side { title: commands[side].clone(), ..Side::default() });
    let template = "{msg} {wide_bar} {pos}/{len} {elapsed}";
    let (bar, began) =
        (progress::show(Some(2 * limits.runs as u64), template, "runs".into()), Instant::now());
    for round in 1..=limits.runs {
        // The command that runs second may find a warmer machine, so the order alternates.
        for side in if round % 2 == 1 { [0, 1] } else { [1, 0] } {
            bar.tick();
            let name = format!("run {round} of the {} command", ["old", "new"][side]);
            let report = run_once(&commands[side])
                .with_context(|| format!("{name}, `{}`", commands[side]))?;
            sides[side].add(name, report);
            bar.inc(1);
        }
        // The first round is compared so that a command with no rows is refused at once.
        let answer = (round == 1 || looks.contains(&round))
            .then(|| compare(&mut sides, &gate))
            .transpose()?;
        let is_clear = |it: Comparison| round > 1 && (it.failed || it.in_doubt().next().is_none());
        if answer.is_some_and(is_clear) || round > 1 && began.elapsed() >= limits.time {
            break;
        }
    }
    Ok((sides, gate))
}

/// Runs a command with a live folder of its own, and gives the report of all its processes.
fn run_once(line: &str) -> Result<opscope_format::Report> {
    let folder = tempfile::Builder::new()
        .prefix("opscope-")
        .tempdir()
        .context("cannot make a temporary folder")?;
    let mut errors = tempfile::tempfile().context("cannot make a temporary file")?;
    let (shell, flag) = if cfg!(windows) { ("cmd", "/C") } else { ("sh", "-c") };
    let mut command = Command::new(shell);
    command.args([flag, line]).env("OPSCOPE_DIR", folder.path());
    command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(errors.try_clone()?);
    let status = command.status().with_context(|| format!("cannot run {shell}"))?;
    if !status.success() {
        let mut last = Vec::new();
        errors.seek(SeekFrom::Start(errors.metadata()?.len().saturating_sub(ERROR_BYTES)))?;
        errors.read_to_end(&mut last)?;
        let last = String::from_utf8_lossy(&last);
        bail!(
            "it ended with {status}{}{}",
            if last.is_empty() { "" } else { ", and said: " },
            last.trim()
        );
    }
    let mut folder = Folder::new(folder.path());
    folder.refresh();
    ensure!(!folder.members().is_empty(), NOTHING_RECORDED);
    Ok(folder.profile().report)
}
