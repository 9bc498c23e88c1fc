//! The black box, through which a recording can be seen from outside and outlives its process.
//! `docs/formats.md` specifies it.
//!
//! The recorder's memory has the same layout on the heap as in a black box. So the runtime makes its
//! own reports with the readers here, and the command uses them on the file.

pub mod arena;
mod black_box;
mod buffered;
pub mod event;
pub mod frames;
pub mod layout;
pub mod statistics;

pub use black_box::{BlackBox, BoxError};
pub use buffered::{Buffered, Extent};
