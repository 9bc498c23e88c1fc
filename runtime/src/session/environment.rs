//! The `OPSCOPE_*` variables.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use once_cell::race::OnceBox;
use opscope_format::folder::{LAUNCH_TRACE, LAUNCH_VARIABLE};

use super::Config;
use super::options;
use crate::{Error, os};

/// The variables that name files. Any one of them asks for a recording.
const PATH_VARIABLES: [&str; 3] = ["OPSCOPE_TRACE", "OPSCOPE_REPORT", "OPSCOPE_DIR"];

static WORKING_DIRECTORY: OnceBox<PathBuf> = OnceBox::new();

pub(crate) fn keep_working_directory() {
    if let Some(folder) = asks_for_recording().then(std::env::current_dir).and_then(Result::ok) {
        WORKING_DIRECTORY.get_or_init(|| Box::new(folder));
    }
}

fn anchored(name: &str, value: OsString) -> OsString {
    if name == "OPSCOPE_DIR" && Path::new(&value).is_absolute() {
        return os::folder_as_given(value);
    }
    let is_path = PATH_VARIABLES.contains(&name) && value != "-";
    let has_moved = |then: &&PathBuf| std::env::current_dir().ok().as_ref() != Some(then);
    match WORKING_DIRECTORY.get().filter(|then| is_path && has_moved(then)) {
        Some(then) => then.join(value).into(),
        None => value,
    }
}

fn variable(name: &str) -> Option<OsString> {
    std::env::var_os(name).filter(|value| !value.is_empty() && !os::is_privileged())
}

pub(super) fn asks_for_recording() -> bool {
    PATH_VARIABLES.into_iter().any(|name| variable(name).is_some())
}

/// What `opscope run` or `opscope diff --run` asks of every recording that its program makes.
pub(super) struct Launch {
    /// The command's own folder, which also tells its processes from others.
    pub(super) name: String,
    /// The live folder that it gives.
    pub(super) folder: PathBuf,
    pub(super) wants_trace: bool,
}

pub(super) fn launch() -> Option<Launch> {
    let name = variable(LAUNCH_VARIABLE)?.into_string().ok()?;
    // The command removes its folder when it ends, and the program may have left processes running.
    let folder = variable("OPSCOPE_DIR").filter(|_| Path::new(&name).exists())?.into();
    let trace = variable("OPSCOPE_TRACE");
    let wants_trace = trace.is_some_and(|it| Path::new(&it).ends_with(LAUNCH_TRACE));
    Some(Launch { name, folder, wants_trace })
}

pub(super) fn read() -> Result<Config, Error> {
    let mut config = options::read(|name| variable(name).map(|value| anchored(name, value)))?;
    if launch().is_some_and(|launch| launch.wants_trace) {
        (config.trace, config.has_trace_in_dir) = (None, true);
    }
    Ok(config)
}
