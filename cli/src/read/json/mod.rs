//! From text to Chrome's events, as loosely as tools write them. Nothing here knows what an event means.

mod damage;
mod decimal;
mod document;
mod event;
mod members;
mod portable;
mod window;

pub use decimal::{Micros, scaled};
pub use document::{Content, Visitor, read};
pub use event::{Event, Phase, Raw, for_each_element, for_each_member, number, text, whole};
pub use members::Json;
pub use portable::write_portable;
