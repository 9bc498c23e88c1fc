//! From a file to events: decompression, decoding, and a window that moves over the text.

mod document;
mod native;
mod source;
mod utf16;
mod window;

pub use document::{Content, Visitor, read};
pub use native::{NativeReader, as_events};
pub use source::{Decoded, Source, decoded};
