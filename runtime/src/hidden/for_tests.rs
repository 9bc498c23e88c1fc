//! What the project's own tests use. It is not part of the API.

pub use crate::record::budget::make_pulse;
pub use crate::record::general_path_uses;
