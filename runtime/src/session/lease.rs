//! A recording for as long as a collector needs one.

use std::sync::Arc;

use super::plan::Plan;
use super::{Config, lifecycle};
use crate::ENABLED;
use crate::metric::Unavailable;
use crate::record::Busy;
use crate::record::mode::{Epoch, Mode};

/// The use of the program's recording, or else of a private one, which ends with its last lease.
#[derive(Debug)]
pub(crate) struct Lease {
    epoch: Epoch,
    _private: Option<Arc<Private>>,
}

#[derive(Debug)]
pub(super) struct Private(Epoch);

impl Lease {
    /// A private recording gives way to the program's own `start`, as an automatic one does.
    pub(crate) fn take(watch_gpus: bool) -> Result<Self, Unavailable> {
        if !ENABLED {
            let remedy = match cfg!(opscope_off) {
                true => "build without `--cfg opscope_off`",
                false => "build with `--features opscope/enable`",
            };
            return Err(Unavailable::new("it needs the recorder, which is compiled out", remedy));
        }
        // Inside the profiler, it is for a collector that is attached to the recording.
        let Some(_busy) = Busy::enter() else {
            let epoch = Mode::now().epoch().ok_or_else(Self::ended)?;
            return Ok(Self { epoch, _private: None });
        };
        lifecycle::start_from_environment();
        let mut lifecycle = lifecycle::lock();
        if let Some(epoch) = lifecycle.session.as_ref().map(|session| session.recording.epoch) {
            match lifecycle.private.as_ref().filter(|private| private.0 == epoch) {
                None => return Ok(Self { epoch, _private: None }),
                Some((_, private)) => match private.upgrade() {
                    Some(private) => return Ok(Self { epoch, _private: Some(private) }),
                    // Its last lease is being dropped.
                    None => lifecycle.end_private(epoch),
                },
            }
        }
        let unclaimed = lifecycle.unclaimed.take();
        let config = Config::new().filter("-*").gpu(watch_gpus);
        let begun = Plan::new(&config).and_then(|plan| lifecycle.begin(plan, true));
        lifecycle.unclaimed = unclaimed;
        let epoch =
            begun.map_err(|error| Unavailable::new(error.to_string(), "start a recording"))?;
        let private = Arc::new(Private(epoch));
        lifecycle.private = Some((epoch, Arc::downgrade(&private)));
        Ok(Self { epoch, _private: Some(private) })
    }

    /// Whether a lease was granted, and its recording still runs.
    pub(crate) fn check(lease: &Option<Result<Self, Unavailable>>) -> Result<(), Unavailable> {
        match lease {
            Some(Ok(lease)) if Mode::now().epoch() == Some(lease.epoch) => Ok(()),
            Some(Err(why)) => Err(why.clone()),
            _ => Err(Self::ended()),
        }
    }

    pub(crate) fn ended() -> Unavailable {
        Unavailable::new(
            "a recording began or ended during the measurement",
            "start and finish recordings outside it",
        )
    }
}

impl Drop for Private {
    fn drop(&mut self) {
        if ENABLED {
            let _busy = Busy::enter();
            lifecycle::lock().end_private(self.0);
        }
    }
}

impl lifecycle::Lifecycle {
    fn end_private(&mut self, epoch: Epoch) {
        if self.session.as_ref().is_some_and(|session| session.recording.epoch == epoch) {
            // It has no output that could fail, and nobody wants its report.
            let _ = self.detach().map(|session| session.finish());
        }
    }
}
