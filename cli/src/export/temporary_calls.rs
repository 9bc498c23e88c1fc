//! Stands in for the analysis's `for_each_call`. It knows `X` events that nest, and nothing else.

use std::collections::HashMap;

use anyhow::{Context, Result};

use crate::chrome::{Event, Phase, text};
use crate::input::{self, Content, Source, Visitor};

pub struct CallRow<'a> {
    pub name: &'a str,
    pub domain: &'a str,
    pub variant: Option<&'a str>,
    pub kind: &'static str,
    pub path: &'a str,
    pub rank: Option<u32>,
    pub pid: &'a str,
    pub tid: &'a str,
    pub thread: &'a str,
    pub start_ns: i64,
    pub duration_ns: u64,
    pub self_ns: u64,
    pub call: u64,
    pub parent: Option<u64>,
    pub released_by: Option<u64>,
    pub args: Option<&'a str>,
}

struct Span {
    texts: [String; 6],
    start: i64,
    end: i64,
    part: usize,
    order: usize,
}

#[derive(Default)]
struct Spans {
    all: Vec<Span>,
    threads: HashMap<String, String>,
    rank: Option<u32>,
    part: usize,
}

impl Visitor for Spans {
    fn event(&mut self, event: &Event<'_>, _: &str) -> Result<()> {
        match (event.phase()?, &*text(event.name)?) {
            (Phase::Metadata, "opscope") => self.rank = event.count("rank").map(|it| it as u32),
            (Phase::Metadata, "thread_name") => {
                self.threads.insert(text(event.tid)?.into(), text(event.arg("name"))?.into());
            }
            (Phase::Complete, _) => {
                let (start, end) = event.interval()?;
                let texts =
                    [event.pid, event.tid, event.name, event.cat, event.variant, event.args]
                        .map(|raw| text(raw).unwrap_or_default().into_owned());
                let (part, order) = (self.part, self.all.len());
                self.all.push(Span { texts, start, end: end.unwrap_or(start), part, order });
            }
            _ => {}
        }
        Ok(())
    }
}

pub fn for_each_call(
    parts: &[&Source],
    visit: &mut dyn FnMut(usize, &CallRow<'_>) -> Result<()>,
) -> Result<Vec<String>> {
    let (mut spans, mut warnings) = (Spans::default(), Vec::new());
    for (index, part) in parts.iter().enumerate() {
        spans.part = index;
        let content = input::read(part.open()?, &mut spans).with_context(|| part.name.clone())?;
        if let Content::Trace(more) = content {
            warnings.extend(more);
        }
    }
    let mut all = spans.all;
    all.sort_by_cached_key(|it| (it.texts[..2].to_vec(), it.start, -it.end, !it.order));
    let (mut open, mut found) = (Vec::<usize>::new(), Vec::<(String, u64, Option<u64>)>::new());
    for (index, span) in all.iter().enumerate() {
        let is_over = |top: &Span| top.texts[..2] != span.texts[..2] || top.end <= span.start;
        while open.pop_if(|top| is_over(&all[*top])).is_some() {}
        let (duration, mut path) = (span.end.abs_diff(span.start), span.texts[2].clone());
        if let Some(&parent) = open.last() {
            found[parent].1 = found[parent].1.saturating_sub(duration);
            path = format!("{}/{path}", found[parent].0);
        }
        found.push((path, duration, open.last().map(|&parent| parent as u64 + 1)));
        open.push(index);
    }
    for ((span, (path, self_ns, parent)), call) in all.iter().zip(&found).zip(1..) {
        let [pid, tid, name, domain, variant, args] = &span.texts;
        let row = CallRow {
            name,
            domain,
            variant: Some(&**variant).filter(|text| !text.is_empty()),
            kind: if domain == "opscope" && name == "wait" { "wait" } else { "scope" },
            path,
            rank: spans.rank,
            pid,
            tid,
            thread: spans.threads.get(tid).unwrap_or(tid),
            start_ns: span.start,
            duration_ns: span.end.abs_diff(span.start),
            self_ns: *self_ns,
            call,
            parent: *parent,
            released_by: None,
            args: Some(&**args).filter(|text| !text.is_empty()),
        };
        visit(span.part, &row)?;
    }
    Ok(warnings)
}
