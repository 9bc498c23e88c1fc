//! Writes Chrome's JSON. Events are copied as text, so that nothing is lost of what another tool wrote.

mod events;
mod file;
mod native;
mod rewrite;
mod timeline;
mod window;

pub use events::{Events, Trailer, VisitEvent, visit_portable};
pub use file::write;
pub use timeline::Timeline;
pub use window::Windowed;
