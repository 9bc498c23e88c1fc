//! The errors of both interfaces.

use std::fmt::{Debug, Display};

/// Why a call was refused.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// An argument cannot be used.
    #[error("{0}")]
    Value(String),
    /// The call does not fit what came before it.
    #[error("{0}")]
    State(&'static str),
    /// The runtime refused it.
    #[error(transparent)]
    Runtime(#[from] opscope::Error),
    /// A file that the runtime does not own could not be written.
    #[error("cannot write {0:?}: {1}")]
    Output(std::path::PathBuf, std::io::Error),
}

/// The result of a call.
pub type Result<T = ()> = std::result::Result<T, Error>;

impl Error {
    /// The error for an invalid argument, from its name, its value and what is expected.
    #[cold]
    pub fn invalid(what: &str, value: impl Debug, expected: impl Display) -> Self {
        Self::Value(format!("invalid {what} {value:?}: expected {expected}"))
    }
}

/// Looks a word up. The error lists the choices.
pub(crate) fn choose<T: Copy>(what: &str, word: &str, choices: &[(&str, T)]) -> Result<T> {
    choices.iter().find(|choice| choice.0 == word).map(|choice| choice.1).ok_or_else(|| {
        let words = Vec::from_iter(choices.iter().map(|choice| choice.0));
        Error::invalid(what, word, format_args!("one of {}", words.join(", ")))
    })
}
