//! The traces of a live folder: what had reached each trace file, and then what was still buffered.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, BufWriter, Read, Seek, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use flate2::read::GzDecoder;
use opscope_format::chrome::ChromeEncoder;
use opscope_format::folder::{
    BLACK_BOX, CAPTURE, ENDED, FileName, FolderFile, Member, REPORT, TRACE, UNFINISHED_TRACES,
    unfinished_trace,
};
use opscope_format::live::Buffered;
use opscope_format::native::{self, NativeEncoder};
use opscope_format::record::{Encoder, Record};
use tempfile::{NamedTempFile, TempPath};

use super::contents::Folder;
use super::file::{PlainFile, open_trace};
use crate::output::tell;
use crate::read::{Depth, Identity, Piece, Source, Survey};

/// How much of a recording's trace is wanted.
#[derive(Clone, Copy, PartialEq)]
pub enum Part {
    /// The program's latest trace, with what is buffered for it.
    Whole,
    /// Only what a ring holds.
    Ring,
    /// The capture that a process was in when it died.
    Capture,
}

/// A recording that has files in the folder, or among those that folds have kept.
pub struct Recording {
    folder: PathBuf,
    pub name: String,
    pub is_folded: bool,
    /// A folded recording may have left nothing but its traces.
    pub member: Option<Arc<Member>>,
}

impl Folder {
    /// The recordings of the chosen runs, by rank and then from the oldest.
    pub fn recordings(&self) -> Vec<Recording> {
        let mut all = BTreeMap::new();
        for member in &self.contents.members {
            let (folder, name) = (member.folder.clone(), member.name.clone());
            let member = Some(Arc::clone(member));
            all.insert(name.clone(), Recording { folder, name, is_folded: false, member });
        }
        let last_fold = &self.contents.summary.last_fold;
        for path in &self.paths {
            // A fold that was killed may have left files where they were.
            for (place, is_aside) in [(path.clone(), false), (path.join(ENDED), true)] {
                for file in PlainFile::list(&place).unwrap_or_default() {
                    let Some(name) = FileName::parse(&file) else { continue };
                    let is_folded =
                        is_aside || last_fold.iter().any(|it| it.name == name.recording);
                    let is_chosen = name.start_unix_ns >= self.since_unix_ns
                        && (self.chosen.is_none() || self.run.covers(name.start_unix_ns));
                    if !is_folded || !is_chosen {
                        continue;
                    }
                    let recording = all.entry(name.recording.to_owned()).or_insert(Recording {
                        folder: path.clone(),
                        name: name.recording.to_owned(),
                        is_folded,
                        member: None,
                    });
                    let is_better = name.suffix == BLACK_BOX
                        || name.suffix == REPORT && recording.member.is_none();
                    if recording.is_folded && is_better {
                        let member = Member::read::<PlainFile>(&place, name.recording);
                        recording.member = member.ok().map(Arc::new);
                    }
                }
            }
        }
        let mut all = Vec::from_iter(all.into_values());
        all.sort_by_cached_key(|it| {
            let rank = it.member.as_ref().and_then(|member| member.process.rank);
            (rank, FileName::parse(&it.name).map(|name| name.start_unix_ns))
        });
        all
    }

    /// The traces that have the wanted `part`. Anything that is missing is reported on stderr.
    pub fn traces(&self, part: Part) -> Vec<Source> {
        for fault in &self.contents.faults {
            tell("warning", fault);
        }
        let mut traces = Vec::new();
        let mut folded = 0;
        for recording in self.recordings() {
            let own = recording.traces(part);
            // One that still says where its trace was has given a warning of its own.
            let is_accounted_for = !own.is_empty() || !recording.trace_paths().is_empty();
            folded += u64::from(recording.is_folded && is_accounted_for);
            traces.extend(own);
        }
        if let (missing @ 1.., Part::Whole) =
            (self.run.counts().traces.saturating_sub(folded), part)
        {
            let why = "the folder keeps only the newest, as far as it has room";
            tell(
                "warning",
                &format!(
                    "traces of processes that have ended are missing, {missing} in all: {why}"
                ),
            );
        }
        traces
    }
}

impl Recording {
    /// Where its file with this suffix is, if it has one.
    pub fn find(&self, suffix: &str) -> Option<PathBuf> {
        let name = format!("{}{suffix}", self.name);
        [self.folder.join(&name), self.folder.join(ENDED).join(&name)]
            .into_iter()
            .find(|it| it.exists())
    }

    /// Its file with this suffix, as a trace.
    pub fn trace_file(&self, suffix: &str) -> Option<Source> {
        self.find(suffix).map(source_of)
    }

    pub fn label(&self) -> String {
        let pid = || FileName::parse(&self.name).map_or(0, |name| name.pid);
        self.member.as_ref().map_or_else(|| format!("pid {}", pid()), |it| it.process.label())
    }

    pub fn warn(&self, warning: &str) {
        tell("warning", &format!("{}: {warning}", self.label()));
    }

    /// The files that its latest trace may be in.
    pub fn trace_paths(&self) -> Vec<PathBuf> {
        let recorded = self.member.as_ref().and_then(|member| member.status.trace.as_ref());
        recorded.map(|path| self.places_for(path)).unwrap_or_default()
    }

    /// Its latest trace. A trace that it began in the folder comes before that, if it has since changed to another.
    pub fn traces(&self, part: Part) -> Vec<Source> {
        let in_folder = || self.trace_file(TRACE).filter(|_| part == Part::Whole);
        let Some(member) = &self.member else { return Vec::from_iter(in_folder()) };
        let (latest, path) = self.latest_trace(member, part);
        let is_latest_in_folder =
            path.is_some_and(|it| it.ends_with(&format!("{}{TRACE}", self.name)));
        let first = (!is_latest_in_folder).then(in_folder).flatten();
        first.into_iter().chain(latest).collect()
    }

    /// Also gives the path that the process recorded for it.
    fn latest_trace(&self, member: &Member, part: Part) -> (Option<Source>, Option<String>) {
        let mut path = member.status.trace.clone();
        let recovered = member.black_box::<PlainFile>().map(|black_box| {
            let mut black_box = black_box?;
            let latest = black_box.latest_trace().cloned().unwrap_or_default();
            let is_capture = latest.path.as_ref().is_some_and(|path| path.contains(CAPTURE));
            if !is_capture {
                path = latest.path;
            }
            // If the program has no trace of its own, an interrupted capture serves as its whole trace.
            let is_wanted = match part {
                Part::Whole => !is_capture || path.is_none(),
                Part::Ring => latest.is_ring && !is_capture,
                Part::Capture => is_capture,
            };
            let buffered = is_wanted.then(|| black_box.buffered()).transpose()?.flatten();
            buffered.map(|buffered| self.join(member, &buffered, part)).transpose()
        });
        match recovered {
            Some(Ok(Some(source))) => return (Some(source), path),
            Some(Err(error)) => self.warn(&format!(
                "its buffered events are missing, since its black box cannot be used: {error:#}"
            )),
            // A fold that has just removed the black box has written its events to the trace.
            None if !member.has_final_report && !member.is_exact && path.is_some() => {
                self.warn("its buffered events are missing, since it has no black box");
            }
            _ => {}
        }
        let located = path.as_ref().filter(|_| part == Part::Whole).and_then(|path| {
            self.locate(member, path).map_err(|error| self.warn(&format!("{error:#}"))).ok()
        });
        (located.map(source_of), path)
    }

    /// Where the trace may be that the process recorded as `path`. The live folder may have been copied, or be mounted
    /// elsewhere in another container, so a file of the same name in the folder comes first. A later run may have moved
    /// the file aside.
    fn places_for(&self, path: &str) -> Vec<PathBuf> {
        let name = Path::new(path).file_name().unwrap_or_default();
        let mut places =
            vec![self.folder.join(name), self.folder.join(ENDED).join(name), path.into()];
        for place in [self.folder.join(name), Path::new(path).canonicalize().unwrap_or(path.into())]
        {
            places.extend((1..=UNFINISHED_TRACES).map(|number| unfinished_trace(&place, number)));
        }
        places
    }

    /// Finds the trace that the process recorded as `path`. The file must have been written by this recording, and not
    /// by a later run.
    fn locate(&self, member: &Member, path: &str) -> Result<PathBuf> {
        let is_own = |path: &PathBuf| has_written(member, path).unwrap_or(false);
        let found = self.places_for(path).into_iter().find(is_own);
        found.with_context(|| format!("its trace {path} is gone, or has been replaced"))
    }

    fn join(
        &self,
        member: &Member,
        buffered: &Buffered<'_, PlainFile>,
        part: Part,
    ) -> Result<Source> {
        let (trace, commit) = (&buffered.trace, buffered.commit);
        let start = if part == Part::Ring { buffered.start_of_ring() } else { buffered.start() };
        let written = (part != Part::Ring && commit.length > 0).then(|| {
            let path = trace.path.as_ref().context("its trace went into a pipe")?;
            CommittedFile::of(self.locate(member, path)?, commit.length)
        });
        let written = written.transpose().unwrap_or_else(|error| {
            if commit.events > 0 {
                self.warn(&format!("{error:#}, so {} earlier events are missing", commit.events));
            }
            None
        });
        let (mut encoder, tail): (Box<dyn Encoder>, _) = match (&written, &trace.json_tail) {
            (Some(_), Some(tail)) => (
                Box::new(ChromeEncoder::continuing(&start, commit.length, trace.offset_ns)),
                &**tail,
            ),
            (Some(_), None) => (Box::new(NativeEncoder::continuing(&start, commit.events)), ""),
            (None, _) => (Box::<NativeEncoder>::default(), ""),
        };
        if written.is_none() {
            encoder.record(&Record::Start(&start));
        }
        let rest = temporary_file(|out| {
            let report = (part == Part::Whole).then_some(&member.report);
            if let damaged @ 1.. = buffered.write(&mut *encoder, out, report)? {
                self.warn(&format!(
                    "its black box is damaged, and {damaged} chunks of events are cut short"
                ));
            }
            Ok(out.write_all(tail.as_bytes())?)
        })?;
        if buffered.is_partial {
            self.warn("buffered events may be missing: its black box was full, or it kept writing to its trace");
        }
        let open = move || {
            let first = written
                .as_ref()
                .map_or_else(|| Ok(Box::new(io::empty()) as _), CommittedFile::open)?;
            Ok(Box::new(first.chain(open_temporary(&rest)?)) as _)
        };
        Ok(Source::made(self.label(), open))
    }
}

fn has_written(member: &Member, path: &Path) -> Result<bool> {
    let has_start = |depth| {
        let is_own = |piece: &Piece| matches!(&piece.recording, Identity::Own(it) if it.start_unix_ns == member.process.start_unix_ns);
        anyhow::Ok(Survey::of(open_trace(path)?, depth)?.pieces.iter().any(is_own))
    };
    // The recording may have been appended to the file.
    Ok(has_start(Depth::FirstEvent)? || has_start(Depth::Whole)?)
}

fn source_of(path: PathBuf) -> Source {
    if path.file_name().and_then(|name| FileName::parse(name.to_str()?)).is_none() {
        return Source::new(&path);
    }
    Source::made(path.display().to_string(), move || Ok(Box::new(open_trace(&path)?)))
}

/// Writes a temporary file and closes it, since a folder can have more traces than a process may have open files.
pub(super) fn temporary_file(write: impl FnOnce(&mut dyn Write) -> Result<()>) -> Result<TempPath> {
    let mut out = BufWriter::new(NamedTempFile::new().context("cannot make a temporary file")?);
    let written = write(&mut out).and_then(|()| Ok(out.into_inner()?.into_temp_path()));
    written.context("cannot write a temporary file")
}

pub(super) fn open_temporary(path: &TempPath) -> io::Result<Box<dyn Read>> {
    Ok(Box::new(File::open(path)?))
}

/// The start of a trace file, up to its last commit.
struct CommittedFile {
    path: PathBuf,
    /// Before compression.
    length: u64,
}

impl CommittedFile {
    fn of(path: PathBuf, length: u64) -> Result<Self> {
        let written = Self { path, length };
        let is_whole = match written.open_file()? {
            (file, false) => file.metadata()?.len() >= length,
            (_, true) => {
                io::copy(&mut written.open()?, &mut io::sink()).is_ok_and(|it| it == length)
            }
        };
        if !is_whole {
            bail!("its trace {} has been cut short", written.path.display());
        }
        Ok(written)
    }

    /// Opens the file, and says whether it is compressed.
    fn open_file(&self) -> io::Result<(File, bool)> {
        let (mut file, mut head) = (open_trace(&self.path)?, [0; native::MAGIC.len()]);
        file.read_exact(&mut head).and_then(|()| file.rewind())?;
        Ok((file, head.starts_with(&[0x1f, 0x8b])))
    }

    fn open(&self) -> io::Result<Box<dyn Read>> {
        Ok(match self.open_file()? {
            (file, true) => Box::new(GzDecoder::new(file).take(self.length)),
            (file, false) => Box::new(file.take(self.length)),
        })
    }
}
