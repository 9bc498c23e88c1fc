//! Starting and stopping with no guard to hold.

use super::handle::Handle;
use super::{Event, Frame, Running, Task};
use crate::Error;
use crate::annotate::details::no_details;

/// A task, frame or event that keeps its own [`Running`], for callbacks and foreign interfaces.
/// Dropping it stops it.
///
/// ```
/// let mut timer = opscope::Timer::from(opscope::Domain::new("io").task("read"));
/// timer.start()?;
/// assert!(timer.start().is_err());
/// timer.stop()?;
/// assert!(timer.stop().is_err());
/// # Ok::<(), opscope::Error>(())
/// ```
///
/// Its errors are the same with no recording, and when profiling is compiled out.
#[derive(Debug)]
pub struct Timer {
    handle: Handle,
    running: Option<Running>,
}

impl Timer {
    /// Starts it.
    ///
    /// # Errors
    /// [`Error::AlreadyStarted`] if it is running. The first start then stands.
    #[inline]
    pub fn start(&mut self) -> Result<(), Error> {
        if self.is_running() {
            return Err(Error::AlreadyStarted);
        }
        self.running = Some(Running::new(self.handle, no_details));
        Ok(())
    }

    /// Stops it.
    ///
    /// # Errors
    /// [`Error::NotStarted`] if it is not running. Nothing is then recorded.
    #[inline]
    pub fn stop(&mut self) -> Result<(), Error> {
        if !self.is_running() {
            return Err(Error::NotStarted);
        }
        self.running = None;
        Ok(())
    }

    /// Whether it has been started and not stopped.
    #[inline]
    pub fn is_running(&self) -> bool {
        self.running.is_some()
    }
}

macro_rules! timers {
    ($($object:ty),*) => {$(
        impl From<$object> for Timer {
            #[inline]
            fn from(object: $object) -> Self {
                Self { handle: object.0, running: None }
            }
        }
    )*};
}
timers!(Task, Frame, Event);
