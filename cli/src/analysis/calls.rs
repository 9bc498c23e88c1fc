//! Every call of a trace, with its path, its self time and its parent.
//!
//! Paths, self times and parents are known only once the whole trace has been read, and arguments are too large to keep
//! until then. So the trace is read twice: the first pass fills a [`CallTable`], and the second joins the table to each
//! event.

use anyhow::{Context, Result};
use foldhash::HashMap;

use super::{Collector, Options};
use crate::chrome::{Event, Phase, text};
use crate::input::{self, Content, Source, Visitor};

/// Stands for no event, and for no path.
pub(super) const NONE: u32 = u32::MAX;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum CallKind {
    Scope,
    Future,
    /// Only in older traces, which do not say which future a poll belongs to.
    Poll,
    Task,
    Operator,
    Gpu,
}

/// What the first pass finds out about an event. `parent` and `released_by` are the numbers of other events.
#[derive(Clone, Copy)]
pub(super) struct Call {
    /// None if the event is not a call.
    pub kind: Option<CallKind>,
    /// An index in the table's paths. For GPU work, that of its owner.
    pub path: u32,
    pub parent: u32,
    pub released_by: u32,
    pub duration_ns: u64,
    pub self_ns: u64,
}

const NO_CALL: Call =
    Call { kind: None, path: NONE, parent: NONE, released_by: NONE, duration_ns: 0, self_ns: 0 };

#[derive(Default)]
pub(super) struct CallTable {
    /// By the number of an event.
    calls: Vec<Call>,
    /// Each path's parent and name.
    pub paths: Vec<(u32, String)>,
}

impl CallTable {
    pub fn get(&mut self, number: u32) -> &mut Call {
        self.calls.resize(self.calls.len().max(number as usize + 1), NO_CALL);
        &mut self.calls[number as usize]
    }

    /// Marks the event `number` as a call, and returns its entry.
    pub fn add(&mut self, number: u32, kind: CallKind, duration_ns: u64) -> &mut Call {
        let call = self.get(number);
        (call.kind, call.duration_ns) = (Some(kind), duration_ns);
        call
    }

    /// The id that the event has in `CallRow::call`, if the event is a call.
    fn id(&self, number: u32) -> Option<u64> {
        self.calls.get(number as usize)?.kind.map(|_| u64::from(number) + 1)
    }

    fn write_path(&self, path: u32, out: &mut String) {
        if let Some((parent, name)) = self.paths.get(path as usize) {
            self.write_path(*parent, out);
            out.push_str(if *parent == NONE { "" } else { "/" });
            out.push_str(name);
        }
    }
}

/// One call.
pub struct CallRow<'a> {
    pub name: &'a str,
    pub domain: &'a str,
    pub variant: Option<&'a str>,
    /// `scope`, `future`, `task`, `operator` or `gpu`; in an older trace also `poll`.
    pub kind: &'static str,
    /// Names joined by `/`.
    pub path: &'a str,
    pub rank: Option<u32>,
    /// As the file spells them.
    pub pid: &'a str,
    pub tid: &'a str,
    /// The thread's name, or its id if it has none.
    pub thread: &'a str,
    /// On the file's own timeline.
    pub start_ns: i64,
    pub duration_ns: u64,
    pub self_ns: u64,
    /// Unique among these files, from 1. `parent` and `released_by` are other rows' `call`.
    pub call: u64,
    pub parent: Option<u64>,
    pub released_by: Option<u64>,
    /// The JSON text of its arguments.
    pub args: Option<&'a str>,
}

/// Calls `visit` with each call and the index of its part, and returns the warnings. `parts` are one file, or the files
/// of one recording in order. They must be readable twice.
pub fn for_each_call(
    parts: &[&Source],
    visit: &mut dyn FnMut(usize, &CallRow<'_>) -> Result<()>,
) -> Result<Vec<String>> {
    let mut collector = Collector::new(&Options {
        from_events: true,
        keeps_exact_names: true,
        ..Options::default()
    });
    collector.calls = Some(CallTable::default());
    // So that both passes number the events alike.
    collector.takes_native_as_json = true;
    let mut warnings = Vec::new();
    for part in parts {
        let content = part.open().and_then(|bytes| input::read(bytes, &mut collector));
        if let Content::Trace(more) = content.with_context(|| part.name.clone())? {
            warnings.extend(more);
        }
    }
    let threads = collector.thread_facts();
    let (profile, table) = collector.finish_with_calls(warnings)?;
    let (table, path) = (table.unwrap_or_default(), String::new());
    let mut rows = Rows { table, threads, number: 0, part: 0, path, visit };
    for (index, part) in parts.iter().enumerate() {
        rows.part = index;
        let content = part.open().and_then(|bytes| input::read(bytes, &mut rows));
        content.with_context(|| part.name.clone())?;
    }
    Ok(profile.report.warnings)
}

/// By process and thread, as the file spells them: the thread's name, and the process's rank.
pub(super) type ThreadFacts = HashMap<String, HashMap<String, (String, Option<u32>)>>;

/// The second pass.
struct Rows<'a> {
    table: CallTable,
    threads: ThreadFacts,
    number: usize,
    part: usize,
    path: String,
    visit: &'a mut dyn FnMut(usize, &CallRow<'_>) -> Result<()>,
}

impl Visitor for Rows<'_> {
    fn event(&mut self, event: &Event<'_>, _: &str) -> Result<()> {
        let call = self.table.calls.get(self.number).unwrap_or(&NO_CALL);
        self.number += 1;
        let Some(kind) = call.kind.filter(|_| event.phase().ok() != Some(Phase::Metadata)) else {
            return Ok(());
        };
        let (name, domain, variant) = (text(event.name)?, text(event.cat)?, text(event.variant)?);
        let (pid, tid) = (text(event.pid)?, text(event.tid)?);
        let thread = self.threads.get(&*pid).and_then(|threads| threads.get(&*tid));
        self.path.clear();
        self.table.write_path(call.path, &mut self.path);
        if kind == CallKind::Gpu {
            self.path.push_str(if call.path == NONE { "" } else { "/" });
            self.path.push_str(&name);
        }
        let row = CallRow {
            name: &name,
            domain: if domain.is_empty() { opscope_format::names::DEFAULT_DOMAIN } else { &domain },
            variant: event.variant.map(|_| &*variant),
            kind: match kind {
                CallKind::Scope => "scope",
                CallKind::Future => "future",
                CallKind::Poll => "poll",
                CallKind::Task => "task",
                CallKind::Operator => "operator",
                CallKind::Gpu => "gpu",
            },
            path: &self.path,
            rank: thread.and_then(|&(_, rank)| rank),
            pid: &pid,
            tid: &tid,
            thread: thread.map_or(&tid, |(name, _)| name),
            start_ns: event.time()?,
            duration_ns: call.duration_ns,
            self_ns: call.self_ns,
            call: self.number as u64,
            parent: self.table.id(call.parent),
            released_by: self.table.id(call.released_by),
            args: event.args.map(|args| args.get()),
        };
        (self.visit)(self.part, &row)
    }
}
