//! The calls that steer a recording from inside the code that it measures. A library may make them.

#[cfg(recording)]
use crate::{record::mode::Mode, session};

/// Stops timing new scopes, on all threads, until [`resume`]. It does not nest.
///
/// A scope that is open goes on being timed. The cost is one atomic operation. Under VTune it
/// also pauses the collection.
#[inline]
pub fn pause() {
    if_recording!(session::pause());
}

/// Undoes [`pause`]. It never starts a recording.
///
/// It writes to the trace one value for each counter that has changed in the pause.
#[inline]
pub fn resume() {
    if_recording!(session::resume());
}

/// Whether a recording is running, paused or not.
#[inline]
pub fn is_recording() -> bool {
    if_recording!(Mode::now().epoch().is_some(), false)
}

/// Ends one step of the [schedule](crate::Config::schedule). With no schedule it does nothing.
#[inline]
pub fn step() {
    #[cfg(recording)]
    if is_recording() {
        session::step(session::Stepper::Program);
    }
}
