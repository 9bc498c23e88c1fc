//! A trace's stack samples, and its threads' times with no core, as rows of the table of calls.

use bytes::Bytes;
use opscope_format::names::IdMap;
use serde_json::json;

use crate::read::StackSet;
use crate::trace::samples::{Owner, Samples, sleep_kind};

pub struct SampleRow<'a> {
    pub kind: &'static str,
    pub name: &'a str,
    /// The index of the span that it fell in.
    pub owner: Owner,
    pub track: u32,
    pub start: i64,
    pub duration_ns: u64,
    /// As JSON.
    pub args: Option<Bytes>,
}

/// Stops at the first error of `visit`.
pub fn for_each<'a, E>(
    samples: &'a Samples,
    mut visit: impl FnMut(SampleRow<'a>) -> Result<(), E>,
) -> Result<(), E> {
    let stacks = &samples.stacks;
    let mut described = IdMap::default();
    for thread in &samples.threads {
        let track = thread.track;
        for sample in &thread.samples {
            let (name, args) =
                described.entry(sample.stack).or_insert_with(|| describe(stacks, sample.stack));
            let args = Some(args.clone());
            let duration_ns = thread.period_ns;
            visit(SampleRow {
                kind: "sample",
                name,
                owner: sample.owner,
                track,
                start: sample.time,
                duration_ns,
                args,
            })?;
        }
        for pause in &thread.pauses {
            let kind = if pause.is_sleep() { "asleep" } else { "preempted" };
            let name = pause.channel(stacks).map_or(kind, sleep_kind);
            visit(SampleRow {
                kind,
                name,
                owner: pause.owner,
                track,
                start: pause.start,
                duration_ns: pause.ns(),
                args: None,
            })?;
        }
    }
    Ok(())
}

/// The function that has a stack's self time, and the stack as arguments.
fn describe(stacks: &StackSet, stack: u32) -> (&str, Bytes) {
    let own = stacks.frames(stack).find(|frame| !frame.is_inlined).copied().unwrap_or_default();
    let mut names = Vec::from_iter(stacks.frames(stack).map(|frame| stacks.text(frame.function)));
    names.reverse();
    let mut args = json!({ "stack": names, "binary": stacks.text(own.binary) });
    if own.file != 0 {
        args["file"] = json!(stacks.text(own.file));
        args["line"] = json!(own.line);
    }
    (stacks.text(own.function), args.to_string().into())
}
