//! A live folder: the recordings in it, as one report or as traces.

mod contents;
mod file;
mod pieces;
mod since;
mod trace;
mod watcher;

pub use contents::{Folder, RunOption};
pub use file::PlainFile;
pub use since::events_since;
pub use trace::{Part, Recording};
pub use watcher::Watcher;
