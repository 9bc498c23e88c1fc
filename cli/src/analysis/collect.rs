//! Takes events one by one, in any order, and hands each to the code for its kind of trace.

use anyhow::{Result, bail};
use opscope_format::names::OWN_DOMAIN;
use opscope_format::report::{Process, Report};

use super::calls::{CallTable, ThreadFacts};
use super::counters::Counters;
use super::execution;
use super::guess::{EventPosition, Guess};
use super::memory::{Memory, Owner};
use super::names::Names;
use super::own_json::OwnJson;
use super::recordings::Recordings;
use super::replay::Replay;
use super::split::Splitter;
use crate::chrome::{Event, Phase, pytorch_rank, text};
use crate::input::{NativeReader, Visitor, as_events};
use crate::limits;

/// How a trace is turned into a report.
#[derive(Clone, Default)]
pub struct Options {
    /// Whether to recompute even where a trace holds its report.
    pub from_events: bool,
    /// The arguments to split rows by, which needs the events too.
    pub split_by: Vec<String>,
    /// Whether other tools' names keep their addresses and the numbers of their steps.
    pub keeps_exact_names: bool,
}

impl Options {
    pub fn needs_events(&self) -> bool {
        self.from_events || !self.split_by.is_empty()
    }
}

pub(super) struct Thread {
    pub process: u32,
    pid: String,
    tid: String,
    name: Option<String>,
}

impl Thread {
    pub fn system_id(&self) -> Option<u32> {
        self.tid.parse().ok()
    }

    /// Its name, or else its id with a word that says so.
    pub fn title(&self) -> String {
        self.name.clone().unwrap_or_else(|| format!("thread {}", self.tid))
    }

    pub fn label(&self) -> &str {
        self.name.as_ref().unwrap_or(&self.tid)
    }
}

#[derive(Default)]
pub struct Collector {
    pub(super) needs_events: bool,
    /// Whether a native trace's spans are passed over, in the hope that it holds its report.
    pub(super) skips_spans: bool,
    /// Whether a native trace is taken as Chrome's events, and not as its own records.
    pub(super) takes_native_as_json: bool,
    pub(super) splitter: Splitter,
    pub(super) calls: Option<CallTable>,
    /// Present if every span is to be kept, in place of being counted.
    pub(super) execution: Option<execution::Builder>,
    /// Whether `opscope merge` wrote the trace, and the processes that it has joined to another tool's trace.
    pub(super) is_merged: bool,
    pub(super) shared_processes: Vec<u32>,
    /// The number of events so far. `number` and `process` belong to the event that is being read.
    pub(super) events: u32,
    pub(super) number: u32,
    pub(super) process: u32,
    pub(super) threads: Vec<Thread>,
    thread_ids: Names,
    process_ids: Names,
    /// The first and the last time seen in each process.
    extents: Vec<Option<(i64, i64)>>,
    pub(super) recordings: Recordings,
    pub(super) replays: Vec<Replay>,
    pub(super) own_json: OwnJson,
    pub(super) guess: Guess,
    /// The counters of other tools' traces.
    pub(super) counters: Counters,
    pub(super) memory: Memory,
    pub(super) samples: u64,
    pub(super) warnings: Vec<String>,
    /// The rank that a PyTorch trace stores next to its list of events.
    pub(super) rank: Option<u32>,
}

/// Tells opscope's events from another tool's, in a process that has both.
fn is_from_opscope(event: &Event<'_>, phase: Phase) -> bool {
    let is_category = |names: &[&str]| text(event.cat).is_ok_and(|it| names.contains(&&*it));
    event.path.is_some()
        || phase == Phase::Counter
        || is_category(&[OWN_DOMAIN, "gpu_kernel", "gpu_copy", "gpu_memset"])
}

impl Visitor for Collector {
    fn event(&mut self, event: &Event<'_>, _: &str) -> Result<()> {
        self.count_event()?;
        let phase = event.phase()?;
        let track = self.enter_thread(&text(event.pid)?, &text(event.tid)?)?;
        let (process, is_own) = (self.process, self.recordings.is_own(self.process));
        // In a process that has two tools' spans, opscope's go to `Guess` too, because only `Guess` can nest them with
        // the other tool's. An execution does not need that, since it nests all spans by their times.
        let is_shared = self.shared_processes.contains(&process);
        let is_guessed = is_shared && event.path.is_some() && self.execution.is_none();
        let is_own = is_own && (!is_shared || is_from_opscope(event, phase));
        if is_own && !is_guessed && self.own_event(event, phase, track)? {
            return Ok(());
        }
        match phase {
            Phase::Counter => {
                let time = self.time(event)?;
                if !self.memory.counter(event, self.memory_owner(), time)? {
                    self.counters.update(event, time)?;
                }
            }
            Phase::Instant if event.ts.is_some() => {
                let time = self.time(event)?;
                self.memory.instant(event, self.memory_owner(), time)?;
            }
            Phase::Metadata => match &*text(event.name)? {
                "thread_name" => {
                    self.threads[track as usize].name = Some(text(event.arg("name"))?.into_owned())
                }
                "opscope_merge" => self.is_merged = true,
                "opscope_shared" => self.shared_processes.push(process),
                "process_name" => self.guess.name_process(process, &text(event.arg("name"))?),
                name => self.own_metadata(event, name)?,
            },
            Phase::Sample => self.samples += 1,
            _ => {
                let position = EventPosition { process, track, number: self.number, is_own };
                if let Some((start, end)) =
                    self.guess.take(event, phase, position, &mut self.splitter)?
                {
                    self.reach(start, end, phase == Phase::Complete);
                }
            }
        }
        Ok(())
    }

    fn member(&mut self, key: &str, value: &str) {
        self.rank = pytorch_rank(key, value).or(self.rank);
    }

    fn native(&mut self, reader: &mut NativeReader<'_>) -> Result<()> {
        if self.takes_native_as_json { as_events(reader, self) } else { self.read_native(reader) }
    }
}

impl Collector {
    pub fn new(options: &Options) -> Self {
        let splitter = Splitter::new(&options.split_by);
        let mut collector =
            Self { needs_events: options.needs_events(), splitter, ..Self::default() };
        collector.guess.keeps_exact_names = options.keeps_exact_names;
        collector
    }

    /// A collector for a recording whose parts are not all native. JSON has neither a native file's ticks nor its ids
    /// of names, so the native parts are converted to JSON events in order to share a replay with the others.
    pub fn for_json_parts(options: &Options) -> Self {
        Self { takes_native_as_json: true, ..Self::new(options) }
    }

    /// A collector that keeps no spans of a native trace. Its result holds only if
    /// [`Self::has_stored_reports`] is then true.
    pub fn for_stored_reports() -> Self {
        Self { skips_spans: true, ..Self::default() }
    }

    /// Whether each of opscope's recordings so far ends with a report that no event is newer than.
    pub fn has_stored_reports(&self) -> bool {
        self.replays.iter().all(Replay::has_final_report)
    }

    /// Takes what is kept apart from the replay, from the report that the current part ends with at `time`.
    pub(super) fn note_stored_report(&mut self, report: &Report, time: i64) {
        self.recordings.note_report(self.process, report);
        if let Some(section) = &report.memory {
            self.memory.section(section.clone(), self.memory_owner(), time);
        }
    }

    pub(super) fn memory_owner(&self) -> Owner {
        Owner { process: self.process, replay: self.recordings.own_replay(self.process) }
    }

    #[inline]
    pub(super) fn count_event(&mut self) -> Result<()> {
        if self.events == limits::EVENTS {
            bail!("the trace is over the limit of {} events", limits::EVENTS);
        }
        (self.number, self.events) = (self.events, self.events + 1);
        Ok(())
    }

    /// Makes the thread's process the current one, and returns the thread's track.
    #[inline]
    pub(super) fn enter_thread(&mut self, pid: &str, tid: &str) -> Result<u32> {
        let track = self.thread_ids.id(pid, tid)?;
        if track as usize == self.threads.len() {
            let process = self.process_ids.id(pid, "")?;
            self.extents.resize(self.extents.len().max(process as usize + 1), None);
            self.threads.push(Thread { process, pid: pid.into(), tid: tid.into(), name: None });
        }
        self.process = self.threads[track as usize].process;
        Ok(track)
    }

    /// Begins a recording of the current process, or a later part of one, and returns the index of its replay. On the
    /// file's timeline the recording began at `zero`, and this part at `start`.
    pub(super) fn begin_recording(&mut self, identity: Process, zero: i64, start: i64) -> usize {
        let replay =
            self.recordings.begin(self.process, identity, (zero, start), self.replays.len());
        if replay == self.replays.len() {
            self.replays.push(Replay::new(self.calls.is_some() || self.splitter.is_on()));
        }
        self.replays[replay].begin_part();
        replay
    }

    /// Notes the times of a slice.
    #[inline]
    pub(super) fn reach(&mut self, start: i64, end: i64, is_on_stack: bool) {
        self.cover(start, end);
        self.recordings.reach(self.process, end);
        if is_on_stack {
            self.recordings.note_start(self.process, start);
        }
    }

    #[inline]
    fn cover(&mut self, start: i64, end: i64) {
        let extent = &mut self.extents[self.process as usize];
        let (first, last) = extent.unwrap_or((start, end));
        *extent = Some((first.min(start), last.max(end)));
    }

    /// The first and the last time seen in the processes that are wanted.
    pub(super) fn extent(&self, is_wanted: impl Fn(u32) -> bool) -> Option<(i64, i64)> {
        let wanted = self.extents.iter().zip(0..).filter(|&(_, process)| is_wanted(process));
        let extents = wanted.filter_map(|(extent, _)| *extent);
        extents.reduce(|a, b| (a.0.min(b.0), a.1.max(b.1)))
    }

    pub(super) fn time(&mut self, event: &Event<'_>) -> Result<i64> {
        event.time().inspect(|&time| self.cover(time, time))
    }

    pub(super) fn process_title(&self, process: u32) -> Option<String> {
        let thread = self.threads.iter().find(|thread| thread.process == process)?;
        let named = self.guess.process_name(process).filter(|_| !self.recordings.is_own(process));
        Some(named.map(str::to_owned).unwrap_or_else(|| format!("process {}", thread.pid)))
    }

    pub(super) fn thread_facts(&self) -> ThreadFacts {
        let mut facts = ThreadFacts::default();
        for thread in &self.threads {
            let rank = self.recordings.rank(thread.process).or(self.rank);
            let threads = facts.entry(thread.pid.clone()).or_default();
            threads.insert(thread.tid.clone(), (thread.label().to_owned(), rank));
        }
        facts
    }
}
