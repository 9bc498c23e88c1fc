//! Which kind of file an output's name stands for.

use std::path::Path;

use opscope_format::{Error, TraceForm, extension};

use crate::os;

/// How a trace file is laid out.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Layout {
    pub(crate) form: TraceForm,
    pub(crate) append: bool,
}

impl Layout {
    pub(crate) fn check(self, path: &Path) -> Result<(), Error> {
        let expected = if self.append && is_gzip(path) {
            "a plain file, since gzip cannot be appended to"
        } else if self.append && is_native(path) {
            "a JSON file, since a .opscope file cannot be appended to"
        } else if is_gzip(path) && is_native(&path.with_extension("")) {
            "a name without `.gz`, since a .opscope file is compressed already"
        } else if extension::of(path).is_some_and(|it| {
            extension::is_known(&it) && !["json", "opscope"].contains(&it.as_str())
        }) {
            "a name that ends in .json, .json.gz or .opscope; `opscope export` converts those to other formats"
        } else {
            return Ok(());
        };
        Err(Error::setting("trace", path.display(), expected))
    }
}

fn has_extension(path: &Path, wanted: &str) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    name.rsplit_once('.').is_some_and(|(_, extension)| extension.eq_ignore_ascii_case(wanted))
}

pub(crate) fn is_gzip(path: &Path) -> bool {
    has_extension(path, "gz")
}

pub(crate) fn is_native(path: &Path) -> bool {
    has_extension(path, "opscope")
}

/// The form of a report.
#[derive(Clone, Copy)]
pub(crate) enum Format {
    Json,
    Csv,
    Table,
}

impl Format {
    pub(crate) fn of(path: &Path) -> Result<Self, Error> {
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
