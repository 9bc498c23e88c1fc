//! The errors of the public API.

use std::io;
use std::path::{Path, PathBuf};

/// Why a recording could not be started, written or read.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// `start` was called while the program's own recording was running.
    #[error("a recording is already running: finish it before starting another")]
    AlreadyRunning,
    /// The call needs a recording with a trace.
    #[error("no trace is being recorded")]
    NoTrace,
    /// `begin_trace` was called while the program's own trace was being recorded.
    #[error("a trace is being recorded already: end it, or call `switch_trace`")]
    AlreadyTracing,
    /// The call needs a recording.
    #[error("no recording is running")]
    NoRecording,
    /// A `Timer` was started while it was running.
    #[error("it has already been started: stop it before starting it again")]
    AlreadyStarted,
    /// A `Timer` was stopped while it was not running.
    #[error("it cannot be stopped, because it has not been started")]
    NotStarted,
    /// An option or an environment variable has a value that cannot be used.
    #[error("invalid {setting} {value:?}: expected {expected}")]
    #[non_exhaustive]
    InvalidSetting {
        /// The option or variable.
        setting: String,
        /// What it was set to.
        value: String,
        /// What it accepts.
        expected: String,
    },
    /// A trace or a report could not be written.
    #[error("cannot write {path:?}: {cause}")]
    #[non_exhaustive]
    Output {
        /// The file.
        path: PathBuf,
        /// What the system said. It is also the error's `source()`.
        #[source]
        cause: io::Error,
    },
    /// The text is not a report that this version can read.
    #[error("cannot read the report: {reason}")]
    #[non_exhaustive]
    InvalidReport {
        /// What is wrong with it.
        reason: String,
    },
}

// The hidden functions are for the runtime, which cannot build these variants itself.
impl Error {
    #[doc(hidden)]
    pub fn setting(setting: &str, value: impl ToString, expected: impl ToString) -> Self {
        Self::InvalidSetting {
            setting: setting.to_owned(),
            value: value.to_string(),
            expected: expected.to_string(),
        }
    }

    #[doc(hidden)]
    pub fn output(path: &Path, cause: io::Error) -> Self {
        Self::Output { path: path.to_owned(), cause }
    }

    pub(crate) fn report(reason: String) -> Self {
        Self::InvalidReport { reason }
    }

    /// Blames an invalid value on the variable that it came from.
    #[doc(hidden)]
    pub fn in_variable(self, variable: &str) -> Self {
        match self {
            Self::InvalidSetting { value, expected, .. } => {
                Self::setting(variable, value, expected)
            }
            other => other,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_outputs_cause_is_its_source() {
        let error = Error::output(Path::new("a"), io::ErrorKind::StorageFull.into());
        let source =
            std::error::Error::source(&error).and_then(|it| it.downcast_ref::<io::Error>());
        assert_eq!(source.map(io::Error::kind), Some(io::ErrorKind::StorageFull));
    }
}
