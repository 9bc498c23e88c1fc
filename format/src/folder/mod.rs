//! A live folder: its files, its recordings, and how their figures add up. `docs/formats.md` specifies the files.
//!
//! The runtime *folds* a recording whose process has ended: it adds the figures to the folder's [`Summary`], and removes
//! the files. A reader adds the recordings that are left to its own copy of the summary, with the same code. So a
//! folder gives the same figures before and after a fold.

mod contents;
mod files;
mod member;
mod memory;
mod run;
mod summary;

pub use contents::Contents;
pub use files::*;
pub use member::{Member, State, read_report, unix_ns};
pub use run::{Counts, Run, Sighting, Subtotal};
pub use summary::{Folded, Kept, Summary};
