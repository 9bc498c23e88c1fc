//! The values of options, which a `Config` holds whether or not there is a recorder to act on them.

pub(crate) mod files;
pub(crate) mod rules;

use std::str::FromStr;

use opscope_format::Error;

/// What happens to trace events when the buffer is full. Statistics stay exact in every case.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum OnFull {
    /// Drop and count new events. The program is never stalled.
    #[default]
    Drop,
    /// Block the thread until the writer has made room. Nothing is lost, but for GPU work while the
    /// output takes no data for 10 s.
    Wait,
    /// Overwrite the oldest events, and write only at a dump, a panic or the finish.
    Ring,
}

impl FromStr for OnFull {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        match text.trim().to_ascii_lowercase().as_str() {
            "drop" => Ok(Self::Drop),
            "wait" => Ok(Self::Wait),
            "ring" => Ok(Self::Ring),
            _ => Err(Error::setting("on_full", text, "`drop`, `wait` or `ring`")),
        }
    }
}
