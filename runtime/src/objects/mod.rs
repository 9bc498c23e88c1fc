//! Objects: annotations that are made at run time.
//!
//! Each object is a handle to a site, which all objects of its kind, domain and name share. Its calls then go
//! through the recorder just as a macro's do.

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
