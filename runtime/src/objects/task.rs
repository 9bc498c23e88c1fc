//! Tasks and frames: time from a start to a stop, on no thread's stack.

use super::handle::{Handle, if_timed};
use crate::annotate::details::{Details, no_details};
#[cfg(recording)]
use {
    crate::annotate::gathering::with_details,
    crate::catalog::sites::Site,
    crate::record::{Busy, SuspendableCall, vendor_scopes::Interval},
    opscope_format::record::Kind,
};

/// Work that may overlap other work, and stop on another thread.
///
/// ```
/// let request = opscope::Domain::new("server").task("request");
/// let (first, second) = (request.start(), request.start());
/// std::thread::spawn(move || first.stop()).join().unwrap();
/// second.stop();
/// ```
///
/// Its row has the time from start to stop, and no self time. It stands under the path on which it
/// started, and nothing stands under it.
#[derive(Clone, Copy, Debug)]
pub struct Task(pub(super) Handle);

/// One turn of a loop. Frames of one name have a track of their own, and the percentiles in their
/// row are frame times.
///
/// ```
/// let step = opscope::Domain::new("train").frame("step");
/// for _ in 0..3 {
///     let _frame = step.start();
/// }
/// ```
#[derive(Clone, Copy, Debug)]
pub struct Frame(pub(super) Handle);

impl Task {
    /// Starts one run of the task. Any number may be running.
    #[inline]
    pub fn start(&self) -> Running {
        Running::new(self.0, no_details)
    }

    /// As [`Task::start`], with arguments and work. `describe` runs only if the run is timed.
    #[inline]
    pub fn start_with(&self, describe: impl FnOnce(&mut Details<'_>)) -> Running {
        Running::new(self.0, describe)
    }
}

impl Frame {
    /// Starts one frame.
    #[inline]
    pub fn start(&self) -> Running {
        Running::new(self.0, no_details)
    }

    /// As [`Frame::start`], with arguments and work. `describe` runs only if the frame is timed.
    #[inline]
    pub fn start_with(&self, describe: impl FnOnce(&mut Details<'_>)) -> Running {
        Running::new(self.0, describe)
    }
}

/// A task, frame or event that has started. It stops when it is dropped, on any thread.
///
/// Only a start gives one, and a stop uses it up:
///
/// ```compile_fail,E0382
/// let running = opscope::Domain::default().task("read").start();
/// running.stop();
/// running.stop();
/// ```
#[must_use = "it stops when this is dropped"]
#[non_exhaustive]
pub struct Running {
    #[cfg(recording)]
    run: Option<Run>,
}

#[cfg(recording)]
struct Run {
    recorded: Option<SuspendableCall>,
    _shown: Option<Box<Interval>>,
}

impl Running {
    #[inline(always)]
    pub(super) fn new(handle: Handle, describe: impl FnOnce(&mut Details<'_>)) -> Self {
        #[cfg(recording)]
        #[inline(never)]
        fn start(site: &'static Site, describe: impl FnOnce(&mut Details<'_>)) -> Option<Run> {
            with_details(site, if_timed(describe), |call| {
                let _shown = Interval::start(site.kind, call.shown).map(Box::new);
                Some(Run {
                    recorded: call.record(|recorder, name| Some(recorder.begin(name, Kind::Task))),
                    _shown,
                })
            })
        }
        Self {
            #[cfg(recording)]
            run: handle.active().and_then(|site| start(site, describe)),
        }
    }

    /// Stops it now.
    #[inline]
    pub fn stop(self) {}
}

impl Drop for Running {
    #[inline]
    fn drop(&mut self) {
        #[cfg(recording)]
        fn stop(activity: SuspendableCall) -> Option<()> {
            Busy::enter()?.recorder_of(activity.epoch).map(|recorder| recorder.stop(activity))
        }
        #[cfg(recording)]
        self.run.as_mut().and_then(|run| stop(run.recorded.take()?));
    }
}

impl std::fmt::Debug for Running {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Running").finish_non_exhaustive()
    }
}
