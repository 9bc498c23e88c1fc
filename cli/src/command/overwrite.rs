//! Keeps an output from replacing a recording, which could not be made again.

use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use opscope_format::extension;
use opscope_format::folder::{FileName, FolderFile, SUMMARY};
use same_file::is_same_file;

use crate::folder::{Folder, PlainFile, RunOption};
use crate::output::Output;
use crate::read::{Depth, Survey};

/// The output at `path`, for a command that reads `inputs`.
pub fn checked_output(path: Option<&Path>, inputs: &[PathBuf]) -> Result<Output> {
    checked(path, inputs, inputs.len() > 1)
}

/// As [`checked_output`], for a command whose result is always a merged file.
pub fn checked_merged_output(path: &Path, inputs: &[PathBuf]) -> Result<Output> {
    checked(Some(path), inputs, true)
}

fn checked(path: Option<&Path>, inputs: &[PathBuf], is_merged: bool) -> Result<Output> {
    let output = Output::new(path, inputs)?;
    let Some(path) = path.filter(|path| output.is_file() && path.is_file()) else {
        return Ok(output);
    };
    let name = path.display();
    if PlainFile::open(path).is_ok_and(|file| file.is_locked()) {
        bail!("{name} is being written by a running recording: choose another output");
    }
    if let Some(folder) = inputs.iter().find(|it| it.is_dir() && belongs_to(path, it)) {
        bail!(
            "the output would overwrite {name}, which belongs to {}: choose another",
            folder.display()
        );
    }
    if let Some(input) = inputs.iter().find(|input| is_forgotten_input(path, input, is_merged)) {
        bail!(
            "the output would overwrite {name}, which is a recording like {}: name the output after -o, or remove that file first",
            input.display()
        );
    }
    Ok(output)
}

/// Whether a file is one of a live folder's own, or a trace that one of its recordings has written.
fn belongs_to(file: &Path, folder: &Path) -> bool {
    let target = file.canonicalize().unwrap_or(file.to_owned());
    let name = target.file_name().unwrap_or_default().to_string_lossy();
    if name == SUMMARY || FileName::parse(&name).is_some() {
        return folder.canonicalize().is_ok_and(|folder| target.starts_with(folder));
    }
    let recordings = Folder::read(folder, RunOption::default()).map(|it| it.recordings());
    let mut traces = recordings.iter().flatten().flat_map(|recording| recording.trace_paths());
    traces.any(|trace| is_same_file(trace, file).unwrap_or(false))
}

/// Whether `output` seems to be one more input like `input`. With `-o prof/*.json`, the shell makes the first input the
/// output. An earlier result of the same command is either a merged file or has the input's recording, or else is named
/// differently.
fn is_forgotten_input(output: &Path, input: &Path, is_merged: bool) -> bool {
    let without_digits = |path: &Path| {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        name.replace(|c: char| c.is_ascii_digit(), "")
    };
    let is_beside = output.parent() == input.parent();
    let is_alike = without_digits(output) == without_digits(input);
    let fits_pattern = if is_merged { is_beside || is_alike } else { is_beside && is_alike };
    if !fits_pattern || extension::of(output) != extension::of(input) {
        return false;
    }
    let Some(old) = Recorded::of(output) else { return false };
    Recorded::of(input).is_some_and(|it| {
        it.is_report == old.is_report
            && (old.start_unix_ns.is_none() || it.start_unix_ns != old.start_unix_ns)
    })
}

/// A trace or a report that has not been merged.
struct Recorded {
    is_report: bool,
    /// The start of its recording, if opscope made that.
    start_unix_ns: Option<u64>,
}

impl Recorded {
    fn of(path: &Path) -> Option<Self> {
        let survey = |depth| Survey::of(PlainFile::open(path).ok()?, depth).ok();
        let mut found = survey(Depth::FirstEvent).filter(|it| it.has_content() && !it.is_merged)?;
        if found.is_native {
            // Native traces are merged by joining their files, so only a second start shows that.
            found = survey(Depth::Start).filter(|it| it.pieces.len() == 1)?;
        }
        Some(Self {
            is_report: found.is_report,
            start_unix_ns: found.process().map(|it| it.start_unix_ns),
        })
    }
}
