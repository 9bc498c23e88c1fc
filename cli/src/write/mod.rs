//! The formats that the command writes.

pub mod folded;
pub mod html;
mod ids;
pub mod json;
mod launches;
pub mod parquet;
pub mod perfetto;
pub mod pprof;
pub mod prometheus;
mod sample_rows;
