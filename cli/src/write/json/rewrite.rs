//! Copies each event of a merge unchanged, except for its time, its ids and anything that a viewer
//! would misread.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::ops::Range;

use anyhow::{Context, Result};
use serde_json::json;

use super::events::{VisitEvent, visit_metadata};
use crate::read::json::{
    Event, Json, Micros, Phase, Visitor, for_each_member, text, whole, write_portable,
};
use crate::read::tools::{REPEAT, XLA_CORRELATION, repeats_others};
use crate::write::ids::Ids;

enum Replacement {
    Time(i64),
    Id(u32),
}

pub struct Rewriter<'a> {
    visit: &'a mut VisitEvent<'a>,
    /// The event that is being written, before and after it is made portable.
    text: String,
    portable: Vec<u8>,
    ids: &'a mut Ids,
    shift: i64,
    /// Added to the names of another tool's processes.
    label: Option<&'a str>,
    /// The processes' names, by their new ids.
    process_names: BTreeMap<u32, String>,
    edits: Vec<(Range<usize>, Replacement)>,
}

impl<'a> Rewriter<'a> {
    pub fn new(
        visit: &'a mut VisitEvent<'a>,
        ids: &'a mut Ids,
        shift: i64,
        label: Option<&'a str>,
    ) -> Self {
        Self {
            visit,
            text: String::new(),
            portable: Vec::new(),
            ids,
            shift,
            label,
            process_names: BTreeMap::new(),
            edits: Vec::new(),
        }
    }

    /// Writes the names of another tool's processes, each with the file's label. The process `shared` is skipped, and
    /// keeps the name that opscope's trace gave it.
    pub fn name_processes(self, shared: Option<u32>) -> Result<()> {
        for (pid, name) in self.process_names.iter().filter(|(pid, _)| Some(**pid) != shared) {
            let args = json!({"name": format!("{name} ({})", self.label.unwrap_or_default())});
            visit_metadata(self.visit, "process_name", *pid, &args)?;
        }
        Ok(())
    }

    /// Fills `edits` with the replacements for an event. Returns false for an event that is not to be copied.
    fn plan(&mut self, event: &Event<'_>, pid: u32) -> Result<bool> {
        let (phase, edits) = (event.phase, &mut self.edits);
        let mut replace = |old: Json<'_>, new| {
            let start = old.0.as_ptr().addr() - event.text.as_ptr().addr();
            edits.push((start..start + old.0.len(), new));
        };
        if phase == Phase::Metadata {
            match &*text(event.name) {
                "opscope_merge" | "opscope_window" => return Ok(false),
                "process_name" if self.label.is_some() => {
                    self.process_names.insert(pid, text(event.arg("name")).into_owned());
                    return Ok(false);
                }
                _ => {}
            }
        }
        if self.label.is_some() && !self.process_names.contains_key(&pid) {
            self.process_names.insert(pid, text(event.pid).into_owned());
        }
        if let Some(ts) = event.ts {
            let time = match phase {
                // Metadata events often have a time of zero, whatever the clock, so their new time is clamped.
                Phase::Metadata => event.time.saturating_add(self.shift).max(0),
                _ => event
                    .time
                    .checked_add(self.shift)
                    .context("the event's time is past 2^63 ns")?,
            };
            replace(ts, Replacement::Time(time));
        }
        event.pid.into_iter().for_each(|old| replace(old, Replacement::Id(pid)));
        // Thread 0 stands for its process.
        let tids = [event.tid, event.begin_tid, event.release_tid].into_iter().flatten();
        for tid in tids.filter(|&tid| whole(tid) != Some(0)) {
            replace(tid, Replacement::Id(self.ids.task(&text(Some(tid)))));
        }
        // Two kinds of id need no replacing. A counter's id is part of its name. A local id is unique within its
        // process, which is enough unless an earlier file has the same process.
        let mut links = Vec::from_iter(event.id.filter(|_| phase != Phase::Counter));
        links.extend(event.bind_id);
        for_each_member(event.id2, |key, id| {
            links.extend((key != "local" || self.ids.is_continued).then_some(id))
        });
        if phase == Phase::Complete {
            for_each_member(event.args, |key, id| {
                let is_link =
                    matches!(key, "correlation" | XLA_CORRELATION | "External id" | "external id")
                        && whole(id) != Some(0);
                links.extend(is_link.then_some(id));
            });
        }
        for id in links {
            replace(id, Replacement::Id(self.ids.link(&text(Some(id)))));
        }
        Ok(true)
    }
}

impl Visitor for Rewriter<'_> {
    fn event(&mut self, event: &Event<'_>) -> Result<()> {
        self.edits.clear();
        let pid = self.ids.task(&text(event.pid));
        if !self.plan(event, pid)? {
            return Ok(());
        }
        self.edits.sort_unstable_by_key(|(range, _)| range.start);
        let (source, out) = (event.text, &mut self.text);
        out.clear();
        // An event with no `pid` is given one, or such events from all files would fall into one process.
        let lacks_pid = event.pid.is_none() && !source.contains("\"pid\"");
        let mut copied = 0;
        for (range, replacement) in &self.edits {
            out.push_str(&source[copied..range.start]);
            match replacement {
                Replacement::Time(ns) => write!(out, "{}", Micros(*ns))?,
                Replacement::Id(id) => out.push_str(itoa::Buffer::new().format(*id)),
            }
            copied = range.end;
        }
        out.push_str(&source[copied..source.len() - 1]);
        if lacks_pid {
            write!(out, ",\"pid\":{pid}")?;
        }
        let has_made_up_pid = event.pid.is_some_and(|pid| whole(pid).is_none());
        if has_made_up_pid && repeats_others(event, &text(event.cat), &text(event.name)) {
            write!(out, ",\"{REPEAT}\":true")?;
        }
        out.push('}');
        self.portable.clear();
        write_portable(&mut self.portable, out)?;
        (self.visit)(str::from_utf8(&self.portable)?)
    }
}
