//! From a file to events: decompression, decoding, and a window that moves over the text.

mod damage;
mod document;
mod native;
mod source;
mod utf16;
mod window;

pub use damage::LEFT_OUT;
pub use document::{CUT_SHORT, Content, Visitor, check_strictly, read};
pub use native::{NativeReader, as_events};
pub use source::{Decoded, Source, decoded};
