//! What the readers of all kinds of file share: the caller's options, the tables, and the sink for records.

use anyhow::{Result, ensure};
use foldhash::HashMap;
use opscope_format::report::{self, Lost, Report};

use super::arguments::{ArgumentWriter, Arguments};
use super::limits;
use super::record::{Record, Window};
use super::room::Room;
use super::split::Splitter;
use super::tables::{Recording, Tables};

/// What the records are wanted for. Each purpose needs more than the one before it.
#[derive(Clone, Copy, Default, PartialEq, PartialOrd)]
pub enum Purpose {
    /// Only the reports that traces end with. A native trace's spans are passed over, unless samples need them.
    StoredReport,
    #[default]
    Report,
    /// Each call, with the program's arguments.
    Explanation,
    /// Each call, with the arguments that opscope adds too.
    Table,
    /// All that a viewer shows: also markers, arrows, charts and the spans that repeat others.
    Drawing,
}

#[derive(Clone)]
pub struct Options {
    pub purpose: Purpose,
    pub window: Window,
    /// A glob. Only the calls that it matches count, and those under them.
    pub within: Option<String>,
    /// The arguments to split rows by.
    pub split_by: Vec<String>,
    /// Whether other tools' names keep their addresses and the numbers of their steps.
    pub keeps_exact_names: bool,
    /// Whether a native trace may keep its ticks. It cannot if it shares a recording or a process with JSON.
    pub may_keep_ticks: bool,
    /// Whether an explanation keeps each value of the counters and of memory, as points on charts.
    pub keeps_charts: bool,
}

impl Options {
    pub fn new(purpose: Purpose) -> Self {
        let keeps_exact_names = purpose >= Purpose::Table;
        let may_keep_ticks = purpose <= Purpose::Report;
        Self {
            purpose,
            window: Window::ALL,
            within: None,
            split_by: Vec::new(),
            keeps_exact_names,
            may_keep_ticks,
            keeps_charts: false,
        }
    }

    /// Whether each call is kept with its parent, and not only summed.
    pub fn keeps_calls(&self) -> bool {
        self.purpose > Purpose::Report || !self.split_by.is_empty()
    }
}

pub trait Sink {
    fn take(
        &mut self,
        record: &Record<'_>,
        tables: &mut Tables,
        splitter: &mut Splitter,
    ) -> Result<()>;
}

/// How one of opscope's files begins a recording, or a later part of one.
pub struct Start {
    pub identity: report::Process,
    /// Where the file puts the start of the recording on the timeline, and how long after that this part begins.
    pub zero: i64,
    pub from_ns: u64,
    pub is_native: bool,
}

pub struct Context<'a> {
    pub options: &'a Options,
    pub tables: Tables,
    pub arguments: ArgumentWriter,
    pub splitter: Splitter,
    sink: &'a mut dyn Sink,
    /// The part of the timeline that is wanted from the present file.
    pub window: Window,
    /// The processes of the present group of files by their ids, and the namespace of those ids.
    processes: HashMap<Box<str>, u32>,
    namespace: u32,
    /// How many recordings of samples have begun.
    pub samplings: u32,
    events: u32,
    room: Option<Room>,
}

impl<'a> Context<'a> {
    pub fn new(options: &'a Options, sink: &'a mut dyn Sink) -> Self {
        Self {
            options,
            tables: Tables::default(),
            arguments: ArgumentWriter::default(),
            splitter: Splitter::new(&options.split_by),
            sink,
            window: options.window,
            processes: HashMap::default(),
            namespace: 0,
            samplings: 0,
            events: 0,
            room: None,
        }
    }

    #[inline]
    pub fn emit(&mut self, record: &Record<'_>) -> Result<()> {
        self.sink.take(record, &mut self.tables, &mut self.splitter)
    }

    #[inline]
    pub fn draws(&self) -> bool {
        self.options.purpose == Purpose::Drawing
    }

    /// Gives the next event its number.
    #[inline]
    pub fn next_event(&mut self) -> Result<u32> {
        self.events += 1;
        if self.events.is_multiple_of(1 << 16) {
            self.check_limits()?;
        }
        Ok(self.events - 1)
    }

    #[cold]
    pub fn check_limits(&mut self) -> Result<()> {
        ensure!(
            self.events < limits::EVENTS,
            "the trace is over the limit of {} events",
            limits::EVENTS
        );
        // What the command needs at its peak, as a multiple of what the reading leaves.
        let growth = match self.options.purpose {
            Purpose::Explanation => 2.6,
            _ if self.options.keeps_calls() => 1.7,
            _ => 1.15,
        };
        self.room.get_or_insert_with(Room::now).check(growth)
    }

    #[inline]
    pub fn save_arguments(&mut self, event: u32, arguments: Arguments<'_>) -> Result<()> {
        if self.options.purpose > Purpose::Report {
            self.arguments.save(event, arguments)?;
        }
        Ok(())
    }

    /// The process with this id in the present group of files, which is added if it is new.
    #[inline]
    pub fn process(&mut self, id: &str) -> u32 {
        if let Some(&known) = self.processes.get(id) {
            return known;
        }
        let process = self.tables.add_process(id, self.namespace);
        self.processes.insert(id.into(), process);
        process
    }

    /// After this, the same id means another process.
    pub fn begin_namespace(&mut self) {
        self.processes.clear();
        self.namespace += 1;
    }

    /// Returns the recording that the part belongs to. Its `zero` may differ from the file's, if an earlier file has set it.
    pub fn begin_part(&mut self, pid: &str, start: Start) -> u32 {
        let keeps_ticks = start.is_native && self.options.may_keep_ticks && start.from_ns == 0;
        let mut process = self.process(pid);
        let latest = self.tables.processes[process as usize].recording;
        let mut latest = latest.map(|index| (index, &self.tables.recordings[index as usize]));
        if let Some((_, other)) =
            latest.filter(|(_, it)| it.identity.as_ref() != Some(&start.identity))
        {
            // Containers reuse process ids, and two recordings' ticks cannot share a thread's stack.
            let place = |it: &report::Process| (it.host.clone(), it.rank);
            if other.identity.as_ref().map(place) != Some(place(&start.identity))
                || other.keeps_ticks
            {
                self.begin_namespace();
                process = self.process(pid);
            }
            latest = None;
        }
        let latest = latest.map(|(index, _)| (index, &self.tables.recordings[index as usize]));
        let zero = latest.map_or(start.zero, |(_, it)| it.zero);
        let from = zero.saturating_add_unsigned(start.from_ns);
        let continued = latest.filter(|(_, it)| it.end == Some(from) && it.window == self.window);
        let index = match continued {
            Some((index, _)) => index,
            None => {
                let index = self.tables.recordings.len() as u32;
                let first = latest.map_or(index, |(_, it)| it.first);
                let mut recording = Recording::new(process, first, zero, self.window);
                recording.keeps_ticks = keeps_ticks && self.window == Window::ALL;
                recording.from = from;
                self.tables.recordings.push(recording);
                index
            }
        };
        self.tables.note_start(zero, start.identity.start_unix_ns);
        let process = &mut self.tables.processes[process as usize];
        process.recording = Some(index);
        process.rank = start.identity.rank;
        let recording = self.recording(index);
        recording.identity = Some(start.identity);
        recording.end = None;
        recording.parts += 1;
        recording.unended_parts += 1;
        if !recording.keeps_ticks {
            recording.dictionary.timeline = Default::default();
        }
        index
    }

    #[inline]
    pub fn recording(&mut self, index: u32) -> &mut Recording {
        &mut self.tables.recordings[index as usize]
    }

    pub fn end_part(&mut self, recording: u32, time: i64, lost: Option<&Lost>) {
        let recording = self.recording(recording);
        recording.end = Some(time);
        recording.unended_parts = recording.unended_parts.saturating_sub(1);
        let so_far = std::mem::take(&mut recording.lost_in_part);
        let sums = &mut recording.lost;
        sums.events = sums.events.saturating_add(lost.map_or(so_far, |it| it.events));
        let records = lost.map_or(0, |it| it.gpu_records.saturating_add(it.invalid_gpu_records));
        sums.gpu_records = sums.gpu_records.saturating_add(records);
    }

    /// Takes the report that a part ends with at `time`.
    pub fn store_report(&mut self, recording: u32, time: i64, report: Report) {
        let recording = self.recording(recording);
        if let Some(section) = &report.memory {
            recording.memory = Some((time, section.clone()));
        }
        recording.reports.push(report);
    }
}
