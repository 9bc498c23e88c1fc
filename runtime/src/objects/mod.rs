//! Objects: annotations that are made at run time.
//!
//! Each is a handle to a site, which all objects of its kind, domain and name share. From there on
//! it takes the same way through the recorder as a macro does.

mod domain;
mod event;
mod handle;
mod point;
mod task;
mod timer;

pub use domain::Domain;
pub use event::Event;
pub use point::{Counter, Marker};
pub use task::{Frame, Running, Task};
pub use timer::Timer;

const _: () = assert!(
    crate::ENABLED || size_of::<(Domain, Task, Frame, Event, Counter, Marker, Running)>() == 0
);
