//! Turns the files and folders on a command line into sources of bytes.

use std::io::Cursor;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use anyhow::{Context, Result, bail};

use crate::folder::{Folder, Part, RunOption};
use crate::read::{Source, check_strictly};

/// What a live folder is taken as.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum FolderAs {
    /// One report, of all its recordings.
    Report,
    Traces,
    TracesIfAny,
}

fn folder_sources(path: &Path, taken_as: FolderAs, run: RunOption) -> Result<Vec<Source>> {
    let folder = Folder::read(path, run)?;
    if taken_as != FolderAs::Report {
        let traces = folder.traces(Part::Whole);
        if !traces.is_empty() {
            return Ok(traces);
        } else if taken_as == FolderAs::Traces {
            bail!(
                "{}: it has no trace: take one with `opscope capture`, or start the program with OPSCOPE_TRACE or OPSCOPE_ON_FULL=ring",
                path.display()
            );
        }
    }
    let text: Rc<[u8]> = serde_json::to_vec(&folder.profile())?.into();
    Ok(vec![Source::made(path.display().to_string(), move || {
        Ok(Box::new(Cursor::new(Rc::clone(&text))))
    })])
}

/// How every command reads its inputs.
#[derive(clap::Args, Clone, Copy, Default)]
pub(crate) struct Reading {
    #[command(flatten)]
    pub(crate) strictness: Strictness,
    #[command(flatten)]
    pub(crate) run: RunOption,
}

/// The part of [`Reading`] that `diff` has too. Its own `--run` means something else.
#[derive(clap::Args, Clone, Copy, Default)]
pub(crate) struct Strictness {
    /// Refuse a trace that has a bad event or a bad byte, in place of leaving that out with a warning
    #[arg(long)]
    strict: bool,
}

impl Reading {
    /// The files and live folders named.
    pub(crate) fn sources(&self, paths: &[PathBuf], taken_as: FolderAs) -> Result<Vec<Source>> {
        let check = |source: Source| {
            source.make_rereadable()?;
            source.open().and_then(check_strictly).with_context(|| source.name.clone())?;
            Ok(source)
        };
        if self.run.run.is_some() && !paths.iter().any(|path| path.is_dir()) {
            bail!("--run chooses one of a live folder's runs, and no folder is named");
        }
        let sources = sources(paths, taken_as, self.run)?;
        if self.strictness.strict { sources.into_iter().map(check).collect() } else { Ok(sources) }
    }
}

/// The files and live folders named, of which at most one is standard input.
fn sources(paths: &[PathBuf], taken_as: FolderAs, run: RunOption) -> Result<Vec<Source>> {
    if paths.iter().filter(|path| path.as_os_str() == "-").count() > 1 {
        bail!("standard input, `-`, can be read only once");
    }
    let mut sources = Vec::new();
    for path in paths {
        match path.is_dir() && path.as_os_str() != "-" {
            true => sources.extend(folder_sources(path, taken_as, run)?),
            false => sources.push(Source::new(path)),
        }
    }
    Ok(sources)
}
