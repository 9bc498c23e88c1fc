//! Where there are no performance counters to open.

use super::{Count, Covers, Event, Unavailable};

#[derive(Debug)]
pub(super) enum Counter {}

impl Counter {
    pub(super) fn open(_: Event, _: Covers) -> Result<Self, Unavailable> {
        Err(if cfg!(target_os = "linux") {
            Unavailable::new(
                "this build has no performance counters",
                "build with `--features opscope/perf`",
            )
        } else {
            Unavailable::new("performance counters are read on Linux only", "measure there")
        })
    }

    pub(super) fn start(&mut self) {}

    pub(super) fn stop(&mut self) {}

    pub(super) fn take(&mut self) -> Result<Count, Unavailable> {
        match *self {}
    }
}
