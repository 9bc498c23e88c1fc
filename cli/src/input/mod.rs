//! From a file to JSON values: decompression, decoding, and a window that moves over the text.

mod document;
mod source;
mod utf16;
mod window;

pub use document::{Content, Visitor, read};
pub use source::{Source, decoded};
