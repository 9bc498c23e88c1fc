//! Where a recording's report goes.

use std::io::{self, ErrorKind, Seek, Write};
use std::path::{Path, PathBuf};

use opscope_format::report::grid::WHOLE_WIDTH;

use crate::os::{self, FileId};
use crate::output::{LockedOutput, Overwrite, StallTimer};
use crate::settings::files::Format;
use crate::{Error, Report};

impl Format {
    fn render(self, report: &Report) -> String {
        match self {
            Self::Json => report.to_json() + "\n",
            Self::Csv => report.to_csv(),
            Self::Table => format!("{report:#WHOLE_WIDTH$}"),
        }
    }
}

pub(super) enum ReportFile {
    Stderr,
    /// A pipe or a device, which gets one report, at the finish.
    Stream(LockedOutput, Format),
    Regular(RegularFile, Format),
}

/// Why a report is being written.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum ReportOccasion {
    Periodic,
    /// A dump or the finish.
    Asked,
}

impl ReportFile {
    pub(super) fn open(
        path: &Path,
        overwrite: Overwrite,
        warnings: &mut Vec<String>,
    ) -> Result<Self, Error> {
        if path == Path::new("-") {
            return Ok(Self::Stderr);
        }
        let (format, first) = (Format::of(path)?, LockedOutput::open(path, overwrite, warnings)?);
        if !first.is_seekable {
            return Ok(Self::Stream(first, format));
        }
        let target = first.path.canonicalize().ok().filter(|it| FileId::at(it) == Some(first.id));
        Ok(Self::Regular(RegularFile { first, target, latest: None }, format))
    }

    /// Puts an empty report in place of an earlier run's, which must never be taken for this one's.
    pub(super) fn begin(&mut self, empty: &Report) -> Result<(), Error> {
        let Self::Regular(file, format) = self else { return Ok(()) };
        // A failure is not reported here. It comes again at the next write, whose caller can report it.
        let written = os::without_write_signals(|| {
            file.write(&format.render(empty), ReportOccasion::Periodic)
        });
        if written.is_err() || file.latest.is_some() { file.first.truncate(0) } else { Ok(()) }
    }

    /// Whether a later report replaces an earlier one.
    pub(super) fn is_rewritable(&self) -> bool {
        matches!(self, Self::Regular(..))
    }

    pub(super) fn write(&mut self, report: &Report, occasion: ReportOccasion) -> Result<(), Error> {
        os::without_write_signals(|| match self {
            Self::Stderr => {
                let brief = report.brief("a report in a file, such as report.txt");
                os::write_to_stderr(brief.to_string().as_bytes());
                Ok(())
            }
            Self::Stream(stream, format) => UntilStalled(stream)
                .write_all(format.render(report).as_bytes())
                .map_err(|it| stream.error(it)),
            Self::Regular(file, format) => {
                file.write(&format.render(report), occasion).map_err(|it| file.first.error(it))
            }
        })
    }
}

/// A file that is replaced whole, by renaming a new one over it.
pub(super) struct RegularFile {
    /// The file that the path named at the start. The program may have it open, or have another link to it, so the
    /// reports of a dump and of the finish are written to it too.
    first: LockedOutput,
    /// The path, after any symbolic links. A file that was reached through `/proc` may have none.
    target: Option<PathBuf>,
    /// The file that is at the path now. Its lock keeps other recordings from taking the path.
    latest: Option<LockedOutput>,
}

impl RegularFile {
    fn write(&mut self, text: &str, occasion: ReportOccasion) -> io::Result<()> {
        match self.replace(text) {
            Ok(()) if occasion == ReportOccasion::Asked => _ = overwrite(&self.first, text),
            // We may not change the folder, or the file is a mount point. So the file is overwritten in place.
            Err(error) if cannot_be_replaced(error.kind()) => {
                overwrite(self.latest.as_ref().unwrap_or(&self.first), text)?;
            }
            outcome => outcome?,
        }
        Ok(())
    }

    fn replace(&mut self, text: &str) -> io::Result<()> {
        let target = self.target.as_deref().filter(|_| cfg!(unix)).ok_or(ErrorKind::Unsupported)?;
        let mut name = std::ffi::OsString::from(".");
        name.extend([target.file_name().unwrap_or_default(), ".opscope-draft".as_ref()]);
        // Only the recording that has the report locked uses this name. So a draft left by a killed process is
        // simply replaced.
        let draft = target.with_file_name(name);
        let ours = self.latest.as_ref().unwrap_or(&self.first).id;
        let replace = || {
            let mut new = LockedOutput::create_private(&draft)?;
            let earlier = target.metadata().ok();
            if earlier
                .as_ref()
                .is_some_and(|it| FileId::of(it) != ours && LockedOutput::is_held(target))
            {
                return Err(io::Error::other("another recording has taken it"));
            }
            new.with_file(|mut file| {
                earlier.iter().try_for_each(|it| os::copy_permissions(it, file))?;
                file.write_all(text.as_bytes())
            })?;
            new.rename(target).map(|()| new)
        };
        self.latest = Some(replace().inspect_err(|_| _ = std::fs::remove_file(&draft))?);
        Ok(())
    }
}

fn cannot_be_replaced(kind: ErrorKind) -> bool {
    use ErrorKind::{
        CrossesDevices, InvalidFilename, PermissionDenied, ReadOnlyFilesystem, ResourceBusy,
        Unsupported,
    };
    matches!(
        kind,
        PermissionDenied
            | ReadOnlyFilesystem
            | ResourceBusy
            | CrossesDevices
            | InvalidFilename
            | Unsupported
    )
}

fn overwrite(claimed: &LockedOutput, text: &str) -> io::Result<()> {
    claimed.with_file(|mut file| {
        let written = file.rewind().and_then(|()| file.write_all(text.as_bytes()));
        // After a failure the file is emptied, because part of a table, or a mix of two, would pass for a whole
        // one.
        let truncated = file.set_len(if written.is_ok() { text.len() as u64 } else { 0 });
        written.and(truncated)
    })
}

/// Gives up on a pipe that takes no data.
struct UntilStalled<'a>(&'a LockedOutput);

impl Write for UntilStalled<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let mut stall = StallTimer::default();
        self.0.write(bytes, || stall.count_step())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
