//! What a live folder holds, and its report.

use std::path::{Path, PathBuf};
use std::str::FromStr;

use anyhow::{Context, Result, bail};
use opscope_format::Report;
use opscope_format::folder::{Contents, Run, Summary};

use super::file::PlainFile;
use super::pieces;
use crate::read::Piece;
use crate::trace::Profile;
use crate::trace::ranks::keep_ranks;

/// The option of every command that reads a live folder.
#[derive(clap::Args, Clone, Copy, Default)]
pub struct RunOption {
    /// Of a live folder's runs, take only the last, or the one with this number [default: all]
    #[arg(long, value_name = "last|N")]
    pub run: Option<RunChoice>,
}

#[derive(Clone, Copy)]
pub enum RunChoice {
    Last,
    Number(u64),
}

impl FromStr for RunChoice {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text.parse() {
            Ok(number @ 1..) => Ok(Self::Number(number)),
            _ if text == "last" => Ok(Self::Last),
            _ => Err("expected `last`, or the number of a run, from 1"),
        }
    }
}

/// What a live folder held when it was read. A program under `opscope run` may have used several.
pub struct Folder {
    pub(super) paths: Vec<PathBuf>,
    pub contents: Contents,
    /// The run that was chosen, or the sum of all.
    pub run: Run,
    pub run_count: u64,
    pub chosen: Option<u64>,
    /// Folded recordings that began before this are left out.
    pub(super) since_unix_ns: u64,
    /// What tells the calls of `run` from all others.
    pieces: Vec<Piece>,
}

impl Folder {
    /// Reads it once. It is an error if it has no recording.
    pub fn read(path: &Path, option: RunOption) -> Result<Self> {
        let folder = Self::of(vec![path.to_owned()], Contents::read::<PlainFile>(path, &[]));
        folder.ensure_recorded()?;
        folder.choose(option).with_context(|| path.display().to_string())
    }

    pub fn ensure_recorded(&self) -> Result<()> {
        if self.is_empty() {
            let none = "it is a folder with no recording: start the program with OPSCOPE_DIR set to it, or name the files in it";
            bail!("{}: {}", self.name(), self.contents.faults.first().map_or(none, |fault| fault));
        }
        Ok(())
    }

    /// Reads what the command `launch`, which began at `began_unix_ns`, has had recorded in these folders.
    pub fn of_launch(paths: Vec<PathBuf>, launch: &str, began_unix_ns: u64) -> Self {
        let mut all = Contents::default();
        for path in paths.iter().filter(|path| path.exists()) {
            let mut contents = Contents::read::<PlainFile>(path, &[]);
            contents.summary.keep_launch(launch, began_unix_ns);
            // A process that was given the folder but not the command's other variable has no launch. It is taken
            // for the command's unless it runs beside an older one.
            contents.members.retain(|member| match &member.status.launch {
                Some(own) => own == launch,
                None => member.together_since_unix_ns() >= began_unix_ns,
            });
            all.summary.last_fold.append(&mut contents.summary.last_fold);
            all.summary.add_all(contents.summary);
            all.members.append(&mut contents.members);
            all.faults.append(&mut contents.faults);
        }
        all.sort();
        let pieces = pieces::of_launch(&all, began_unix_ns);
        Self { since_unix_ns: began_unix_ns, pieces, ..Self::of(paths, all) }
    }

    pub(super) fn of(paths: Vec<PathBuf>, contents: Contents) -> Self {
        let runs = contents.runs();
        let (run, run_count) = (runs.total(), runs.run_count());
        let pieces = pieces::of_runs(&runs, runs.all_runs(), &contents.members);
        Self { paths, contents, run, run_count, chosen: None, since_unix_ns: 0, pieces }
    }

    /// Leaves out all runs but the chosen one.
    pub fn choose(mut self, option: RunOption) -> Result<Self> {
        let number = match option.run {
            Some(_) if self.is_empty() => return Ok(self),
            None => return Ok(self),
            Some(RunChoice::Last) => self.run_count,
            Some(RunChoice::Number(number)) => number,
        };
        let runs = self.contents.runs();
        self.run = run_with_number(&runs, number)?;
        self.chosen = Some(number);
        self.contents.members.retain(|member| self.run.covers(member.opened_unix_ns()));
        self.pieces = pieces::of_runs(&runs, [&self.run], &self.contents.members);
        Ok(self)
    }

    pub fn is_empty(&self) -> bool {
        self.run_count == 0
    }

    pub fn name(&self) -> String {
        self.paths[0].display().to_string()
    }

    /// All the recordings together, with a table of ranks if there are several.
    pub fn profile(&self) -> Profile {
        let ranks = self.run.by_rank();
        let label =
            |rank: &Option<u32>| rank.map_or("no rank".to_owned(), |it| format!("rank {it}"));
        let labels = Vec::from_iter(ranks.keys().map(label));
        let parts = ranks.into_iter().map(|(rank, report)| Profile { rank, ..Profile::of(report) });
        let mut profile =
            Profile::side_by_side(parts.zip(labels.iter().map(String::as_str)).collect());
        keep_ranks(&mut profile.ranks);
        profile.report.warnings.extend_from_slice(&self.contents.faults);
        self.run.complete(&mut profile.report, self.run_count, self.chosen);
        if profile.report.process.is_none() {
            profile.recordings.clone_from(&self.pieces);
        }
        profile
    }

    /// Corrects a profile that was made from the folder's traces, and so took them all to have run side by side.
    pub fn correct(&self, from_traces: &mut Profile) {
        if self.run.counts().processes > 1 {
            let Report { wall_ns, memory, runs, .. } = self.profile().report;
            let report = &mut from_traces.report;
            (report.wall_ns, report.memory, report.runs) = (wall_ns, memory, runs);
            keep_ranks(&mut from_traces.ranks);
            // The ranks that are left no longer name every process.
            if from_traces.report.process.is_none() {
                from_traces.recordings.clone_from(&self.pieces);
            }
        }
    }
}

fn run_with_number(runs: &Summary, number: u64) -> Result<Run> {
    let (first, last) = (runs.first_apart(), runs.run_count());
    match runs.run(number) {
        Some(run) => Ok(run.clone()),
        None if number > last => bail!("it has no run {number}: the last is run {last}"),
        None => bail!("its oldest runs are added up: only runs {first} to {last} can be chosen"),
    }
}
