//! Takes events one by one, in any order.

use std::hash::BuildHasher;

use anyhow::{Result, bail};
use foldhash::quality::FixedState;

use super::counters::Counters;
use super::gpu::Gpu;
use super::memory::Memory;
use super::names::Names;
use super::own::Halves;
use super::pairs::Mark;
use super::recordings::Recordings;
use super::span::{Kind, Push, Rows, Span};
use crate::chrome::{Event, Phase, pytorch_rank, text};
use crate::input::Visitor;
use crate::limits;

/// PyTorch's categories for spans that repeat others: the whole profile, and an annotation's
/// shadow on the GPU.
const PYTORCH_ECHOES: [(&str, &str); 2] =
    [("Trace", "PyTorch Profiler"), ("gpu_user_annotation", "")];

#[derive(Default)]
pub(super) struct Thread {
    pub process: u32,
    pub tid: String,
    pub name: Option<String>,
}

#[derive(Default)]
pub struct Collector {
    pub(super) rows: Rows,
    pub(super) spans: Vec<Span>,
    /// Begins and ends on threads, and async ones.
    pub(super) marks: [Vec<Mark>; 2],
    pub(super) pushes: Vec<Push>,
    /// The spans and begins so far.
    pub(super) numbered: u32,
    pub(super) threads: Vec<Thread>,
    thread_ids: Names,
    process_ids: Names,
    pub(super) recordings: Recordings,
    pub(super) halves: Halves,
    pub(super) counters: Counters,
    pub(super) gpu: Gpu,
    pub(super) memory: Memory,
    /// The first and the last time seen in each process.
    extents: Vec<Option<(i64, i64)>>,
    /// That of the event in hand.
    process: u32,
    pub(super) samples: u64,
    /// PyTorch's, from beside the events.
    pub(super) rank: Option<u32>,
}

impl Visitor for Collector {
    fn event(&mut self, event: &Event<'_>, _: &str) -> Result<()> {
        let phase = event.phase()?;
        let track = self.track(event)?;
        let process = self.threads[track as usize].process;
        self.process = process;
        if self.recordings.is_own(process) && self.own_event(event, phase, track)? {
            return Ok(());
        }
        match phase {
            Phase::Complete => self.complete(event, track)?,
            Phase::Begin | Phase::End => self.mark(event, phase, track.into(), false)?,
            Phase::AsyncBegin | Phase::AsyncEnd => {
                let (id, is_local) = event.async_id()?;
                let key = (is_local.then_some(process), text(event.cat)?, text(event.scope)?, &id);
                let may_be_twin = id == text(event.tid)?;
                self.mark(event, phase, FixedState::default().hash_one(key), may_be_twin)?;
            }
            Phase::Counter => {
                let time = self.time(event)?;
                if !self.memory.counter(event, process, time)? {
                    self.counters.update(event, time, self.recordings.is_own(process))?;
                }
            }
            Phase::Instant if event.ts.is_some() => {
                let time = self.time(event)?;
                self.memory.instant(event, process, time)?;
            }
            Phase::Metadata => self.metadata(event, track)?,
            Phase::Sample => self.samples += 1,
            _ => {}
        }
        Ok(())
    }

    fn member(&mut self, key: &str, value: &str) {
        self.rank = pytorch_rank(key, value).or(self.rank);
    }
}

impl Collector {
    #[inline]
    fn track(&mut self, event: &Event<'_>) -> Result<u32> {
        let (pid, tid) = (text(event.pid)?, text(event.tid)?);
        let track = self.thread_ids.id(&pid, &tid)?;
        if track as usize == self.threads.len() {
            let process = self.process_ids.id(&pid, "")?;
            self.extents.resize(self.extents.len().max(process as usize + 1), None);
            self.threads.push(Thread { process, tid: tid.into_owned(), name: None });
        }
        Ok(track)
    }

    #[inline]
    pub(super) fn cover(&mut self, start: i64, end: i64) {
        let extent = &mut self.extents[self.process as usize];
        let (first, last) = extent.unwrap_or((start, end));
        *extent = Some((first.min(start), last.max(end)));
    }

    /// The first and the last time seen in the processes that are wanted.
    pub(super) fn extent(&self, is_wanted: impl Fn(u32) -> bool) -> (i64, i64) {
        let wanted = self.extents.iter().zip(0..).filter(|&(_, process)| is_wanted(process));
        let extents = wanted.filter_map(|(extent, _)| *extent);
        extents.reduce(|a, b| (a.0.min(b.0), a.1.max(b.1))).unwrap_or_default()
    }

    pub(super) fn time(&mut self, event: &Event<'_>) -> Result<i64> {
        event.time().inspect(|&time| self.cover(time, time))
    }

    #[inline]
    pub(super) fn next_number(&mut self) -> Result<u32> {
        if self.numbered == limits::EVENTS {
            bail!("the trace is over the limit of {} begins, ends and spans", limits::EVENTS);
        }
        self.numbered += 1;
        Ok(self.numbered - 1)
    }

    fn complete(&mut self, event: &Event<'_>, track: u32) -> Result<()> {
        let (category, name) = (text(event.cat)?, text(event.name)?);
        let (start, end) = event.interval()?;
        self.cover(start, end.unwrap_or(start));
        if PYTORCH_ECHOES.iter().any(|&(echo, start)| category == echo && name.starts_with(start)) {
            return Ok(());
        }
        let process = self.threads[track as usize].process;
        if let Some(end) = end
            && self.gpu.pytorch_work(event, &category, &name, process, (start, end))?
        {
            return Ok(());
        }
        let (row, number) = (self.rows.id(&category, &name)?, self.next_number()?);
        let is_launch = self.gpu.pytorch_caller(event, &category, number);
        let kind = match end {
            None => Kind::Unfinished,
            Some(_) if is_launch => Kind::Launch,
            Some(_) => Kind::Call,
        };
        self.spans.push(Span::new(kind, row, track, (start, end.unwrap_or(i64::MAX)), number));
        Ok(())
    }

    fn mark(&mut self, event: &Event<'_>, phase: Phase, key: u64, may_be_twin: bool) -> Result<()> {
        let (time, order) = (self.time(event)?, self.next_number()?);
        let row = self.rows.id(&text(event.cat)?, &text(event.name)?)?;
        let is_end = matches!(phase, Phase::End | Phase::AsyncEnd);
        let is_async = matches!(phase, Phase::AsyncBegin | Phase::AsyncEnd);
        self.marks[usize::from(is_async)].push(Mark::new(
            key,
            time,
            order,
            row,
            is_end,
            may_be_twin,
        ));
        Ok(())
    }

    fn metadata(&mut self, event: &Event<'_>, track: u32) -> Result<()> {
        let thread = &mut self.threads[track as usize];
        let process = thread.process;
        match &*text(event.name)? {
            "thread_name" => thread.name = Some(text(event.arg("name"))?.into_owned()),
            "opscope" => self.recordings.begin(event, process)?,
            "opscope_end" => self.recordings.end(event, process)?,
            "opscope_warning" => {
                self.recordings.warnings.push(text(event.arg("text"))?.into_owned())
            }
            "opscope_path" => {
                self.gpu.define_path(event, self.recordings.number(process), &mut self.rows)?
            }
            "opscope_memory" => {
                self.memory.section(event, (process, self.recordings.start_unix_ns(process)))?
            }
            _ => {}
        }
        Ok(())
    }
}
