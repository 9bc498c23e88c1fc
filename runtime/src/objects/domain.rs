//! Domains, which make the other objects.

use super::handle::handle;
use super::{Counter, Event, Frame, Marker, Task};

/// A group of names, as `domain = "…"` is in the macros. It makes the other objects.
///
/// ```
/// let io = opscope::Domain::new("io");
/// let reading = io.task("read").start();
/// io.counter("bytes_read").add(4096);
/// reading.stop();
/// ```
///
/// Objects of one kind, domain and name are the same object, so making them in a loop uses no more
/// memory. Making one takes a lock: keep it where it is used often.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Domain {
    #[cfg(recording)]
    name: Option<std::sync::Arc<str>>,
}

impl Domain {
    /// An empty name stands for the default domain.
    #[inline]
    pub fn new(name: impl AsRef<str>) -> Self {
        Self {
            #[cfg(recording)]
            name: Some(name.as_ref()).filter(|name| !name.is_empty()).map(Into::into),
        }
    }

    /// Work that may overlap other work, and stop on another thread.
    #[inline]
    pub fn task(&self, name: impl AsRef<str>) -> Task {
        Task(handle!(Task, self.name(), name.as_ref()))
    }

    /// One turn of a loop: a training step, a decoded token, a drawn picture.
    #[inline]
    pub fn frame(&self, name: impl AsRef<str>) -> Frame {
        Frame(handle!(Frame, self.name(), name.as_ref()))
    }

    /// A scope whose name is known only at run time.
    #[inline]
    pub fn event(&self, name: impl AsRef<str>) -> Event {
        Event(handle!(Scope, self.name(), name.as_ref()))
    }

    /// A 64-bit value that changes over time.
    #[inline]
    pub fn counter(&self, name: impl AsRef<str>) -> Counter {
        Counter(handle!(Counter, self.name(), name.as_ref()))
    }

    /// A name for moments in the trace.
    #[inline]
    pub fn marker(&self, name: impl AsRef<str>) -> Marker {
        Marker(handle!(Marker, self.name(), name.as_ref()))
    }

    #[cfg(recording)]
    fn name(&self) -> &str {
        self.name.as_deref().unwrap_or(crate::catalog::names::DEFAULT_DOMAIN)
    }
}

/// The domain of macros that name none.
impl Default for Domain {
    #[inline]
    fn default() -> Self {
        Self::new("")
    }
}
