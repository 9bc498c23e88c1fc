//! Writes events as a Chrome trace.

use std::io::Write;

use anyhow::Result;
use serde_json::json;

use super::timeline::{Events, visit_portable};
use crate::chrome::write_portable;

/// Writes the trace, and returns the warnings, which the trace holds too.
pub fn write_json(out: &mut dyn Write, events: &dyn Events) -> Result<Vec<String>> {
    out.write_all(if events.has_members() { b"{\"traceEvents\":[" } else { b"[" })?;
    let mut separator = "\n";
    let mut write = |event: &str| {
        out.write_all(std::mem::replace(&mut separator, ",\n").as_bytes())?;
        Ok(out.write_all(event.as_bytes())?)
    };
    let trailer = events.for_each(&mut write)?;
    for warning in &trailer.warnings {
        visit_portable(&mut write, &warning_event(warning))?;
    }
    out.write_all(b"\n]")?;
    if events.has_members() {
        for (key, value) in &trailer.members {
            write_portable(out, &format!(",\n{}:", json!(key)))?;
            write_portable(out, value)?;
        }
        out.write_all(b"}")?;
    }
    out.write_all(b"\n")?;
    Ok(trailer.warnings)
}

/// The event from which `opscope report` repeats a warning.
pub fn warning_event(text: &str) -> String {
    let args = json!({"text": text});
    format!(r#"{{"name":"opscope_warning","ph":"M","pid":0,"tid":0,"ts":0,"args":{args}}}"#)
}
