//! Where a recording's report goes.

use std::io::{self, Seek, Write};
use std::path::Path;

use crate::output::{Claimed, Overwrite, StallTimer};
use crate::{Error, Report, os};
use opscope_format::report::grid::FILE_WIDTH;

#[derive(Clone, Copy)]
pub(super) enum Format {
    Json,
    Csv,
    Table,
}

impl Format {
    pub(super) fn of(path: &Path) -> Result<Self, Error> {
        let is_stream = || {
            path.metadata().is_ok_and(|file| !file.is_file() && !file.is_dir())
                || os::is_standard_stream(path)
        };
        match path.extension().unwrap_or_default().to_ascii_lowercase().to_str() {
            Some("json") => Ok(Self::Json),
            Some("csv") => Ok(Self::Csv),
            Some("txt") => Ok(Self::Table),
            _ if path == Path::new("-") || is_stream() => Ok(Self::Table),
            _ => Err(Error::setting(
                "report",
                path.display(),
                "a path that ends in .json, .csv or .txt, or `-`",
            )),
        }
    }
}

pub(super) enum ReportFile {
    Stderr,
    File(Claimed, Format),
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
        let format = Format::of(path)?;
        Ok(Self::File(Claimed::open(path, overwrite, warnings)?, format))
    }

    /// So that an earlier run's report is never taken for this one's.
    pub(super) fn clear(&self) -> Result<(), Error> {
        if let Self::File(claimed, _) = self { claimed.truncate(0) } else { Ok(()) }
    }

    /// Whether a later report replaces an earlier one.
    pub(super) fn is_rewritable(&self) -> bool {
        matches!(self, Self::File(claimed, _) if claimed.is_seekable)
    }

    pub(super) fn write(&self, report: &Report) -> Result<(), Error> {
        os::without_write_signals(|| self.replace_with(report))
    }

    fn replace_with(&self, report: &Report) -> Result<(), Error> {
        let Self::File(claimed, format) = self else {
            os::write_to_stderr(report.to_string().as_bytes());
            return Ok(());
        };
        let text = match format {
            Format::Json => report.to_json() + "\n",
            Format::Csv => report.to_csv(),
            Format::Table => format!("{report:FILE_WIDTH$}"),
        };
        let rewound = if claimed.is_seekable { (&claimed.file).rewind() } else { Ok(()) };
        let written = rewound.and_then(|()| UntilStalled(claimed).write_all(text.as_bytes()));
        // Part of a table, or of two, would pass for a whole one.
        let truncated = claimed.truncate(if written.is_ok() { text.len() as u64 } else { 0 });
        written.map_err(|cause| claimed.error(cause)).and(truncated)
    }
}

/// Gives up on a pipe that takes no data.
struct UntilStalled<'a>(&'a Claimed);

impl Write for UntilStalled<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let mut stall = StallTimer::default();
        self.0.write(bytes, || stall.count_step())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
