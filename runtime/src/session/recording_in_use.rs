//! Keeps a recording running for as long as a collector needs one.

use std::sync::Arc;

use super::Config;
use super::lifecycle::{self, LifecycleTurn, TURN_TIMEOUT};
use super::plan::Plan;
use crate::metric::Unavailable;
use crate::record::mode::{Epoch, Mode};
use crate::record::{Busy, Call};

/// A collector's hold on a recording. That is the program's recording if one runs. Otherwise it is a private one,
/// which ends when its last `RecordingInUse` is dropped.
#[derive(Debug)]
pub(crate) struct RecordingInUse {
    epoch: Epoch,
    _private: Option<Arc<PrivateRecording>>,
}

#[derive(Debug)]
pub(super) struct PrivateRecording(Epoch);

impl RecordingInUse {
    /// Uses the running recording, or starts a private one. The program's own `start` ends a private recording, as
    /// it ends one that the variables started.
    pub(crate) fn take(watch_gpus: bool) -> Result<Self, Unavailable> {
        // If the thread is inside the profiler already, the caller is a collector that is attached to the running
        // recording.
        let Some(busy) = Busy::enter() else {
            let epoch = Mode::now().epoch().ok_or_else(Self::ended)?;
            return Ok(Self { epoch, _private: None });
        };
        let may_lock = busy.may_lock();
        lifecycle::start_from_environment(may_lock);
        let turn = LifecycleTurn::take(may_lock, TURN_TIMEOUT).ok_or_else(Self::ended)?;
        if let Some(epoch) = lifecycle::session(may_lock).map(|session| session.recording.epoch) {
            let private = lifecycle::lock(may_lock).private.clone().filter(|it| it.0 == epoch);
            match private.map(|(_, private)| private.upgrade()) {
                None => return Ok(Self { epoch, _private: None }),
                Some(Some(private)) => return Ok(Self { epoch, _private: Some(private) }),
                // The private recording's last user is being dropped. It is finished here, and a new one is
                // started.
                Some(None) => drop(turn.finish(|_| true)),
            }
        }
        let unclaimed = lifecycle::lock(may_lock).unclaimed.take();
        let config = Config::new().filter("-*").gpu(watch_gpus);
        let begun = Plan::new(&config).and_then(|plan| turn.begin(plan, true));
        lifecycle::lock(may_lock).unclaimed = unclaimed;
        let epoch =
            begun.map_err(|error| Unavailable::new(error.to_string(), "start a recording"))?;
        let private = Arc::new(PrivateRecording(epoch));
        lifecycle::lock(may_lock).private = Some((epoch, Arc::downgrade(&private)));
        Ok(Self { epoch, _private: Some(private) })
    }

    /// Checks that `take` succeeded, and that its recording still runs.
    pub(crate) fn check(in_use: &Option<Result<Self, Unavailable>>) -> Result<(), Unavailable> {
        match in_use {
            Some(Ok(in_use)) if Mode::now().epoch() == Some(in_use.epoch) => Ok(()),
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

impl Drop for PrivateRecording {
    fn drop(&mut self) {
        if let Some(call) = Call::enter()
            && let Some(turn) = LifecycleTurn::take(call.may_lock(), TURN_TIMEOUT)
        {
            // A private recording has no output that could fail, and nobody wants its report.
            turn.finish(|running| running == self.0);
        }
    }
}
