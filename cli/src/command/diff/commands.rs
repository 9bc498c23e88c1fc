//! `--run`: runs two commands in turn, until the answer is clear or a limit is reached.

use std::io::{Read, Seek, SeekFrom};
use std::process::{Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use opscope_format::report::units::time;
use opscope_format::report::{all_calls, open};

use super::compare::{Comparison, Gate};
use super::side::Side;
use crate::command::child::{Interruptions, Job};
use crate::command::launch::{Launch, NOTHING_RECORDED};
use crate::progress;
use crate::trace::Profile;

/// The runs are first compared after this many on each side, and again each time that number has doubled.
const FIRST_LOOK: usize = 5;
/// How much of a failed command's standard error is shown.
const ERROR_BYTES: u64 = 2000;
/// A run is never taken for hung before this, however short the limit on time is.
const LEAST_PATIENCE: Duration = Duration::from_secs(10);
/// A run that goes on making calls is given up only once it has taken this many times as long as any before it.
const SLOWEST_FACTOR: u32 = 10;
/// How often a run is looked at, to see whether it has ended.
const POLL: Duration = Duration::from_millis(5);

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
    let patience = limits.time.max(LEAST_PATIENCE);
    let mut runner = Runner { interruptions: Interruptions::catch()?, patience, longest: None };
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
            let report = runner.run(&commands[side]);
            if runner.interruptions.caught().is_some() {
                bar.finish_and_clear();
                runner.interruptions.end_if_caught();
                bail!("it was interrupted");
            }
            let report = report.with_context(|| format!("{name}, `{}`", commands[side]))?;
            sides[side].add(name, report);
            bar.inc(1);
        }
        // The first round is compared so that a command with no rows is refused at once.
        let answer = (round == 1 || looks.contains(&round))
            .then(|| compare(&mut sides, &gate))
            .transpose()?;
        let is_clear = |it: Comparison| round > 1 && it.is_clear();
        if answer.is_some_and(is_clear) || round > 1 && began.elapsed() >= limits.time {
            break;
        }
    }
    Ok((sides, gate))
}

struct Runner {
    interruptions: Interruptions,
    /// How long a run may go on without ending a call.
    patience: Duration,
    /// The time of the longest run so far.
    longest: Option<Duration>,
}

impl Runner {
    /// Runs a command with a live folder of its own, and gives the report of all its processes.
    fn run(&mut self, line: &str) -> Result<Profile> {
        let launch = Launch::new(None)?;
        let mut errors = tempfile::tempfile().context("cannot make a temporary file")?;
        let (shell, flag) = if cfg!(windows) { ("cmd", "/C") } else { ("sh", "-c") };
        let mut command = Command::new(shell);
        launch.set_variables(command.args([flag, line]), false);
        command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(errors.try_clone()?);
        let job = Job::start(&mut command).with_context(|| format!("cannot run {shell}"))?;
        let status = self.wait_for(job, &launch)?;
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
        let folder = launch.read();
        ensure!(!folder.is_empty(), NOTHING_RECORDED);
        Ok(folder.profile())
    }

    /// On an error, dropping the job ends its processes.
    fn wait_for(&mut self, mut job: Job, launch: &Launch) -> Result<ExitStatus> {
        let began = Instant::now();
        let (mut calls, mut progressed, mut checked) = (0, began, began);
        loop {
            if let Some(status) = job.try_wait()? {
                self.longest = self.longest.max(Some(began.elapsed()));
                return Ok(status);
            }
            ensure!(self.interruptions.caught().is_none(), "it was interrupted");
            // The folder is seldom read, since that takes time from the program that is being measured.
            if checked.elapsed() >= self.patience / 10 {
                checked = Instant::now();
                let report = launch.read().profile().report;
                if std::mem::replace(&mut calls, all_calls(&report)) != calls {
                    progressed = checked;
                }
                let limit = self.longest.map(|it| self.patience.max(it * SLOWEST_FACTOR));
                if progressed.elapsed() >= self.patience
                    || limit.is_some_and(|it| began.elapsed() >= it)
                {
                    let scopes = open::depth_first(&report.open);
                    let names = Vec::from_iter(scopes.iter().take(5).map(|(_, it)| &*it.name));
                    let place = if names.is_empty() {
                        String::new()
                    } else {
                        format!(" in {}", names.join(", "))
                    };
                    bail!(
                        "it seems to hang{place}, and was ended after {}: raise --max-time if it needs longer",
                        time(began.elapsed().as_nanos() as u64)
                    );
                }
            }
            std::thread::sleep(POLL);
        }
    }
}
