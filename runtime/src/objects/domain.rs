//! Domains, which make the other objects.

use std::sync::Arc;

use super::handle::Handle;
use super::{Counter, Event, Frame, Marker, Task};
use crate::annotate::IfEnabled;
use crate::catalog::names::DEFAULT_DOMAIN;
use crate::catalog::sites::SiteKind;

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
pub struct Domain {
    name: IfEnabled<Arc<str>>,
}

impl Domain {
    /// An empty name stands for the default domain.
    #[inline]
    pub fn new(name: impl AsRef<str>) -> Self {
        Self {
            name: IfEnabled::new(|| Some(name.as_ref()).filter(|n| !n.is_empty()).map(Arc::from)),
        }
    }

    /// Work that may overlap other work, and stop on another thread.
    #[inline]
    pub fn task(&self, name: impl AsRef<str>) -> Task {
        Task(self.handle(SiteKind::Task, name))
    }

    /// One turn of a loop: a training step, a decoded token, a drawn picture.
    #[inline]
    pub fn frame(&self, name: impl AsRef<str>) -> Frame {
        Frame(self.handle(SiteKind::Frame, name))
    }

    /// A scope whose name is known only at run time.
    #[inline]
    pub fn event(&self, name: impl AsRef<str>) -> Event {
        Event(self.handle(SiteKind::Scope, name))
    }

    /// A 64-bit value that changes over time.
    #[inline]
    pub fn counter(&self, name: impl AsRef<str>) -> Counter {
        Counter(self.handle(SiteKind::Counter, name))
    }

    /// A name for moments in the trace.
    #[inline]
    pub fn marker(&self, name: impl AsRef<str>) -> Marker {
        Marker(self.handle(SiteKind::Marker, name))
    }

    #[inline]
    fn handle(&self, kind: SiteKind, name: impl AsRef<str>) -> Handle {
        Handle::new(kind, self.name.get().map_or(DEFAULT_DOMAIN, |name| name), name.as_ref())
    }
}

/// The domain of macros that name none.
impl Default for Domain {
    #[inline]
    fn default() -> Self {
        Self { name: IfEnabled::EMPTY }
    }
}
