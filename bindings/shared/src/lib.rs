//! What the C and Python interfaces share, so that neither has rules of its own.
//!
//! It is no API for programs, and changes with any release.

mod counter;
mod details;
mod error;
pub mod guards;
pub mod handles;
mod locks;
pub mod mxnet;
pub mod objects;
pub mod options;
pub mod recording;

pub use counter::Counter;
pub use details::{Details, Value};
pub use error::{Error, Result};
pub use locks::{PerProcess, lock};
