//! Choosing an engine by name.

use std::fmt;
use std::str::FromStr;

use crate::{Engine, Error, Naive, Threaded};

const VARIABLE: &str = "OPSCOPE_ENGINE";

/// Which engine to use. It parses from `naive` or `threaded`, in either case.
///
/// ```
/// let engine = opscope_engine::Kind::from_env()?.start()?;
/// engine.wait_all()?;
/// # Ok::<(), opscope_engine::Error>(())
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Kind {
    /// [`Naive`].
    Naive,
    /// [`Threaded`], with a worker for each core.
    #[default]
    Threaded,
}

impl Kind {
    /// The engine that `OPSCOPE_ENGINE` names, or the threaded one if it is unset or empty.
    pub fn from_env() -> Result<Self, Error> {
        let value = std::env::var_os(VARIABLE).filter(|value| !value.is_empty());
        value.map_or(Ok(Self::default()), |value| Self::parse(VARIABLE, &value.to_string_lossy()))
    }

    /// Makes an engine of this kind.
    pub fn start(self) -> Result<Box<dyn Engine>, Error> {
        Ok(match self {
            Self::Naive => Box::new(Naive::new()),
            Self::Threaded => Box::new(Threaded::new()?),
        })
    }

    fn name(self) -> &'static str {
        match self {
            Self::Naive => "naive",
            Self::Threaded => "threaded",
        }
    }

    fn parse(setting: &'static str, value: &str) -> Result<Self, Error> {
        let named = |kind: &Self| kind.name().eq_ignore_ascii_case(value);
        [Self::Naive, Self::Threaded].into_iter().find(named).ok_or_else(|| Error::InvalidSetting {
            setting: setting.into(),
            value: value.into(),
            expected: "naive or threaded".into(),
        })
    }
}

impl FromStr for Kind {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self, Error> {
        Self::parse("engine", name)
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}
