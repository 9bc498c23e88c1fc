//! Tells a slow output from one that has stopped.

use std::io;

use crate::limits::{STALL, STALL_STEP};

/// The steps waited since an output last took data.
#[derive(Default)]
pub(crate) struct StallTimer(u32);

impl StallTimer {
    /// Counts one more wait of [`STALL_STEP`], or gives the error for having waited too long.
    pub(crate) fn count_step(&mut self) -> io::Result<()> {
        self.0 += 1;
        if STALL_STEP * self.0 > STALL { Err(stalled()) } else { Ok(()) }
    }
}

pub(crate) fn stalled() -> io::Error {
    let cause = format!("it has taken no data for {} s", STALL.as_secs());
    io::Error::new(io::ErrorKind::TimedOut, cause)
}
