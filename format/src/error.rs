//! The errors of the public API.

use std::path::{Path, PathBuf};
use std::{fmt, io};

/// Why a recording could not be started, written or read.
#[derive(Debug)]
#[non_exhaustive]
pub enum Error {
    /// `start` was called while the program's own recording was running.
    AlreadyRunning,
    /// The call needs a recording with a trace.
    NoTrace,
    /// `begin_trace` was called while the program's own trace was being recorded.
    AlreadyTracing,
    /// The call needs a recording.
    NoRecording,
    /// A `Timer` was started while it was running.
    AlreadyStarted,
    /// A `Timer` was stopped while it was not running.
    NotStarted,
    /// An option or an environment variable has a value that cannot be used.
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
    #[non_exhaustive]
    Output {
        /// The file.
        path: PathBuf,
        /// What the system said. It is also the error's `source()`.
        cause: io::Error,
    },
    /// The text is not a report that this version can read.
    #[non_exhaustive]
    InvalidReport {
        /// What is wrong with it.
        reason: String,
    },
}

// These two are written out, because a library that only annotates must not have to build a derive macro for them.
impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::AlreadyRunning => {
                write!(f, "a recording is already running: finish it before starting another")
            }
            Self::NoTrace => write!(f, "no trace is being recorded"),
            Self::AlreadyTracing => {
                write!(f, "a trace is being recorded already: end it, or call `switch_trace`")
            }
            Self::NoRecording => write!(f, "no recording is running"),
            Self::AlreadyStarted => {
                write!(f, "it has already been started: stop it before starting it again")
            }
            Self::NotStarted => write!(f, "it cannot be stopped, because it has not been started"),
            Self::InvalidSetting { setting, value, expected } => {
                write!(f, "invalid {setting} {value:?}: expected {expected}")
            }
            Self::Output { path, cause } => write!(f, "cannot write {path:?}: {cause}"),
            Self::InvalidReport { reason } => write!(f, "cannot read the report: {reason}"),
        }
    }
}

impl std::error::Error for Error {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        match self {
            Self::Output { cause, .. } => Some(cause),
            _ => None,
        }
    }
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
