//! Writes events as a Chrome trace.

use std::io::Write;

use anyhow::Result;
use serde_json::json;

use super::events::{Events, visit_metadata};
use crate::read::Warning;
use crate::read::json::write_portable;

/// Writes the trace, and returns the warnings, which the trace holds too.
pub fn write(out: &mut dyn Write, events: &dyn Events) -> Result<Vec<Warning>> {
    out.write_all(if events.has_members() { b"{\"traceEvents\":[" } else { b"[" })?;
    let mut separator = "\n";
    let mut write = |event: &str| {
        out.write_all(std::mem::replace(&mut separator, ",\n").as_bytes())?;
        Ok(out.write_all(event.as_bytes())?)
    };
    let trailer = events.for_each(&mut write)?;
    for warning in &trailer.warnings {
        let args = json!({"text": warning.to_string(), "incomplete": warning.incomplete()});
        visit_metadata(&mut write, "opscope_warning", 0, &args)?;
    }
    out.write_all(b"\n]")?;
    if events.has_members() {
        for (key, value) in &trailer.members {
            out.write_all(b",\n")?;
            write_portable(out, &json!(key).to_string())?;
            out.write_all(b":")?;
            write_portable(out, value)?;
        }
        out.write_all(b"}")?;
    }
    out.write_all(b"\n")?;
    Ok(trailer.warnings)
}
