//! Chrome's trace events, as loosely as tools write them.

mod decimal;
mod dialect;
mod event;
mod scan;

pub use decimal::{Micros, scaled};
pub use dialect::{NON_FINITE, masked, write_portable};
pub use event::{Event, LONGEST_SPAN_NS, Phase, Raw, for_each_member, text, whole};
pub use scan::Json;

/// The rank, if `key` is the top-level key in which PyTorch stores it.
pub fn pytorch_rank(key: &str, value: &str) -> Option<u32> {
    let info =
        (key == "distributedInfo").then(|| serde_json::from_str::<serde_json::Value>(value))?;
    Some(info.ok()?["rank"].as_f64()? as u32)
}
