//! The traces of a live folder: what had reached each trace file, and then what was still buffered.

use std::fs::File;
use std::io::{self, BufWriter, Read, Seek, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use flate2::read::GzDecoder;
use opscope_format::chrome::ChromeEncoder;
use opscope_format::live::folder::{BLACK_BOX, CAPTURE};
use opscope_format::live::{Buffered, Extent};
use opscope_format::native::{self, NativeEncoder};
use opscope_format::record::{Encoder, Record, Sink};
use tempfile::NamedTempFile;

use super::member::{open_regular, read_black_box};
use super::{Folder, Member, State};
use crate::input::Source;
use crate::output::tell;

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

/// A trace for each recording that has the wanted `part`. Anything that is missing is reported on stderr.
pub fn traces(folder: &Folder, part: Part) -> Vec<Source> {
    folder.faults.iter().for_each(|fault| tell("warning", fault));
    folder.members().iter().filter_map(|member| member.trace(part)).collect()
}

impl Member {
    pub fn trace(&self, part: Part) -> Option<Source> {
        let mut path = self.status.trace.clone();
        let black_box = (self.state != State::Finished)
            .then(|| read_black_box(&self.file(BLACK_BOX)))
            .flatten();
        let recovered = black_box.map(|(black_box, _)| {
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
            buffered.map(|buffered| self.join(&buffered, part)).transpose()
        });
        match recovered {
            Some(Ok(Some(source))) => return Some(source),
            Some(Err(error)) => self.warn(&format!(
                "its buffered events are missing, since its black box cannot be used: {error:#}"
            )),
            None if self.state != State::Finished && path.is_some() => {
                self.warn("its buffered events are missing, since it has no black box");
            }
            _ => {}
        }
        let path = path.filter(|_| part == Part::Whole)?;
        self.locate(&path)
            .map(|path| Source::new(&path))
            .map_err(|error| self.warn(&format!("{error:#}")))
            .ok()
    }

    fn warn(&self, warning: &str) {
        tell("warning", &format!("{}: {warning}", self.label()));
    }

    /// Finds the trace file that the process recorded as `path`. The live folder may have been copied, or be mounted
    /// elsewhere in another container, so a file of the same name in the folder is tried first. The file must have been
    /// written by this recording, and not by a later run.
    fn locate(&self, path: &str) -> Result<PathBuf> {
        let beside = self.file("").with_file_name(Path::new(path).file_name().unwrap_or_default());
        let found =
            [beside, path.into()].into_iter().find(|path| self.has_written(path).unwrap_or(false));
        found.with_context(|| format!("its trace {path} is gone, or has been replaced"))
    }

    fn has_written(&self, path: &Path) -> Result<bool> {
        struct Starts(u64, bool);
        impl crate::input::Visitor for Starts {
            fn event(&mut self, event: &crate::chrome::Event<'_>, _: &str) -> Result<()> {
                self.1 = crate::parts::Part::of(event)?
                    .is_some_and(|part| part.start_unix_ns() == self.0);
                Ok(())
            }

            fn has_enough(&self) -> bool {
                self.1
            }
        }
        let mut starts = Starts(self.process.start_unix_ns, false);
        open_regular(path)?.map(|file| crate::input::read(file, &mut starts)).transpose()?;
        Ok(starts.1)
    }

    fn join(&self, buffered: &Buffered<'_, File>, part: Part) -> Result<Source> {
        let (start, trace, commit) = (buffered.start(), &buffered.trace, buffered.commit);
        let written = (part != Part::Ring && commit.length > 0).then(|| {
            let path = trace.path.as_ref().context("its trace went into a pipe")?;
            CommittedFile::of(self.locate(path)?, commit.length)
        });
        let written = written.transpose().unwrap_or_else(|error| {
            self.warn(&format!("{error:#}, so {} earlier events are missing", commit.events));
            None
        });
        let (encoder, tail): (Box<dyn Encoder>, _) = match (&written, &trace.json_tail) {
            (Some(_), Some(tail)) => (
                Box::new(ChromeEncoder::continuing(&start, commit.length, trace.offset_ns)),
                &**tail,
            ),
            (Some(_), None) => (Box::new(NativeEncoder::continuing(&start, commit.events)), ""),
            (None, _) => (Box::<NativeEncoder>::default(), ""),
        };
        let rest = NamedTempFile::new().context("cannot make a temporary file")?;
        let mut sink = ToFile { encoder, out: BufWriter::new(rest.as_file()), outcome: Ok(()) };
        if written.is_none() {
            sink.record(&Record::Start(&start));
        }
        // The recording's report describes the trace only if the trace began when the recording did.
        let extent = if trace.from_ns == 0 && part == Part::Whole {
            Extent::Whole(&self.report)
        } else {
            Extent::Part
        };
        if let damaged @ 1.. = buffered.replay(&mut sink, extent) {
            self.warn(&format!(
                "its black box is damaged, and {damaged} chunks of events are cut short"
            ));
        }
        if buffered.is_partial {
            self.warn("buffered events may be missing: its black box was full, or it kept writing to its trace");
        }
        sink.finish(tail).context("cannot write a temporary file")?;
        let open = move || {
            let first = written
                .as_ref()
                .map_or_else(|| Ok(Box::new(io::empty()) as _), CommittedFile::open)?;
            Ok(Box::new(first.chain(rest.reopen()?)) as _)
        };
        Ok(Source::made(self.label(), open))
    }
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
        let (mut file, mut head) = (File::open(&self.path)?, [0; native::MAGIC.len()]);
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

struct ToFile<'a> {
    encoder: Box<dyn Encoder>,
    out: BufWriter<&'a File>,
    outcome: io::Result<()>,
}

impl ToFile<'_> {
    fn write(&mut self) {
        let bytes = &mut self.encoder.output().bytes;
        if self.outcome.is_ok() {
            self.outcome = self.out.write_all(bytes);
        }
        bytes.clear();
    }

    fn finish(mut self, tail: &str) -> io::Result<()> {
        self.encoder.flush();
        self.write();
        self.outcome
            .and_then(|()| self.out.write_all(tail.as_bytes()))
            .and_then(|()| self.out.flush())
    }
}

impl Sink for ToFile<'_> {
    fn record(&mut self, record: &Record<'_>) {
        self.encoder.record(record);
        self.write();
    }
}
