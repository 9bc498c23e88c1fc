//! Events as text.

use anyhow::Result;
use serde_json::Value;

use crate::read::json::write_portable;
use crate::read::{Piece, Warning, Window};

/// Takes the text of one event, which is strict JSON as [`write_portable`] writes it.
pub type VisitEvent<'a> = dyn FnMut(&str) -> Result<()> + 'a;

/// Events that can be read several times, and are the same each time.
pub trait Events {
    fn for_each(&self, visit: &mut VisitEvent<'_>) -> Result<Trailer>;

    /// Whether [`Trailer::members`] has any that should be kept.
    fn has_members(&self) -> bool;
}

/// What is known after the last event.
#[derive(Default)]
pub struct Trailer {
    pub warnings: Vec<Warning>,
    /// The keys beside `traceEvents`, and their values' text. A merged timeline has none.
    pub members: Vec<(String, String)>,
}

pub fn visit_portable(visit: &mut VisitEvent<'_>, event: &str) -> Result<()> {
    let mut portable = Vec::with_capacity(event.len());
    write_portable(&mut portable, event)?;
    visit(str::from_utf8(&portable)?)
}

pub fn visit_metadata(
    visit: &mut VisitEvent<'_>,
    name: &str,
    pid: u32,
    args: &Value,
) -> Result<()> {
    visit_portable(
        visit,
        &format!(r#"{{"name":"{name}","ph":"M","pid":{pid},"tid":0,"ts":0,"args":{args}}}"#),
    )
}

/// Says that the file has only a window of a trace whose times count from `origin`.
pub fn visit_window(
    visit: &mut VisitEvent<'_>,
    Window { from, to }: Window,
    origin: i64,
    others: &[Piece],
) -> Result<()> {
    let args = serde_json::json!({
        "from_ns": Some(from).filter(|&it| it != i64::MIN),
        "to_ns": Some(to).filter(|&it| it != i64::MAX),
        "origin_ns": origin,
        "others": others,
    });
    visit_metadata(visit, "opscope_window", 0, &args)
}
