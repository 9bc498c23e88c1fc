//! Reads a native trace, whose records need only their threads and their times translated.

use std::io::Read;

use anyhow::{Error, Result};
use opscope_format::Number;
use opscope_format::chrome::{GpuTracks, keys, nests};
use opscope_format::names::{Catalog, DEFAULT_DOMAIN, IdMap, Name, OWN_DOMAIN};
use opscope_format::native::Reader;
use opscope_format::record::{
    self as stored, Args, ArgsWriter, Details, GpuWork, Kind, MarkerScope, Thread, Value,
};

use super::arguments::Arguments;
use super::context::{Context, Purpose, Start};
use super::import::Importer;
use super::own::{self, OwnGpuWork};
use super::record::{
    Binding, Drawn, FlowPoint, FlowStep, Memory, NONE, Origin, Record, Role, SampleRecord, Span,
};
use super::tables::Label;
use super::warning::Warning;

/// `shift` is where the start of the file's first recording lies on the timeline.
pub fn read(
    context: &mut Context<'_>,
    importer: &mut Importer,
    bytes: impl Read,
    shift: i64,
) -> Result<Vec<Warning>> {
    let mut reader = Reader::new(bytes)?;
    let skips_spans = |context: &Context<'_>| {
        context.options.purpose == Purpose::StoredReport && context.samplings == 0
    };
    reader.skip_spans(skips_spans(context));
    let mut file = NativeFile {
        context,
        importer,
        shift,
        first_unix_ns: None,
        part: Part::default(),
        samples_zero: None,
        failure: None,
    };
    while reader.next_block(&mut file)? {
        file.failure.take().map_or(Ok(()), Err)?;
        reader.skip_spans(skips_spans(file.context));
    }
    Ok(reader.warnings().into_iter().map(Warning::Native).collect())
}

struct NativeFile<'a, 'c> {
    context: &'a mut Context<'c>,
    importer: &'a mut Importer,
    shift: i64,
    /// Later recordings in the file are placed by the wall clock.
    first_unix_ns: Option<u64>,
    part: Part,
    /// While a recording of samples is being read: where it begins on the timeline.
    samples_zero: Option<i64>,
    failure: Option<Error>,
}

/// What holds until the next start record. A file always begins with one.
#[derive(Default)]
struct Part {
    recording: u32,
    process: u32,
    is_shared: bool,
    tracks: IdMap<Thread, u32>,
    /// The label of a plain scope on each path.
    scope_labels: IdMap<u32, u32>,
    gpu_tracks: GpuTracks,
    arguments: ArgsWriter,
}

impl stored::Sink for NativeFile<'_, '_> {
    #[inline]
    fn record(&mut self, record: &stored::Record<'_>) {
        let outcome = match record {
            stored::Record::Start(start) => self.start(start),
            _ if self.samples_zero.is_some() => self.samples(record),
            stored::Record::Span(span) => self.span(span),
            other => self.other(other),
        };
        if let Err(failure) = outcome {
            self.failure.get_or_insert(failure);
        }
    }
}

impl NativeFile<'_, '_> {
    #[inline]
    fn track(&mut self, thread: Thread) -> Result<u32> {
        self.part.tracks.get(&thread).copied().map_or_else(|| self.add_track(thread), Ok)
    }

    #[cold]
    fn add_track(&mut self, thread: Thread) -> Result<u32> {
        let tables = &mut self.context.tables;
        let track = tables.thread(self.part.process, &thread.id.to_string())?;
        let name = &mut tables.tracks[track as usize].name;
        if thread.name != 0 || name.is_none() && thread != Thread::NONE {
            *name = Some(
                thread.label(&tables.recordings[self.part.recording as usize].dictionary).into(),
            );
        }
        self.part.tracks.insert(thread, track);
        Ok(track)
    }

    /// The track of a thread of which a record has only the id.
    fn other_track(&mut self, id: u32) -> Result<u32> {
        if id == 0 { Ok(NONE) } else { self.track(Thread { id, name: 0 }) }
    }

    #[inline]
    fn span(&mut self, span: &stored::Span<'_>) -> Result<()> {
        let event = self.context.next_event()?;
        let track = self.track(span.thread)?;
        let recording = self.context.recording(self.part.recording);
        let start = recording.span_time(span.start);
        let times = (start, recording.span_time(span.end).max(start));
        let mut plain = Span { args: span.args, ..Span::plain(NONE, track, times, event) };
        if self.context.options.purpose > Purpose::Report {
            self.save_arguments(event, span.args, Some(span.path), span.details)?;
        }
        if let Some(details) = span.details {
            return self.detailed_span(span, details, plain);
        }
        if self.part.is_shared {
            return own::span(self.context, self.importer, (self.part.recording, span.path), plain);
        }
        let tables = &mut self.context.tables;
        let new_label =
            || tables.label_id(tables.on_stored_path(self.part.recording, span.path, Kind::Scope));
        plain.label = *self.part.scope_labels.entry(span.path).or_insert_with(new_label);
        self.context.emit(&Record::Span(plain))
    }

    fn detailed_span(
        &mut self,
        span: &stored::Span<'_>,
        details: &Details,
        mut plain: Span<'_>,
    ) -> Result<()> {
        let recording = self.context.recording(self.part.recording);
        let mut details = *details;
        let mut origin = None;
        if !recording.keeps_ticks {
            let rate = recording.dictionary.timeline.last().rate;
            details.stated_time = details.stated_time.map(|ticks| rate.ns(ticks));
        }
        if let Some(queued) = &mut details.queued {
            let pushed = recording.span_time(queued.pushed).min(plain.start);
            let ready = recording.span_time(queued.ready);
            if !recording.keeps_ticks {
                for ticks in [&mut queued.pushed, &mut queued.ready, &mut queued.began] {
                    *ticks = recording.dictionary.timeline.ns(*ticks);
                }
            }
            let pusher =
                if queued.pusher == Thread::NONE { NONE } else { self.track(queued.pusher)? };
            let found =
                Origin { pushed, ready, pusher, releaser: self.other_track(queued.released_on)? };
            if details.kind != Kind::Bound && !queued.is_wake(details.kind) {
                self.draw_arrow(&found, "push", (plain.track, plain.start), nests(&details))?;
            }
            origin = Some(found);
        }
        if details.began_on != 0 && !details.kind.is_on_stack() {
            plain.track = self.other_track(details.began_on)?;
        }
        let detailed = Span { details: Some(&details), origin: origin.as_ref(), ..plain };
        own::span(self.context, self.importer, (self.part.recording, span.path), detailed)
    }

    #[inline]
    fn save_arguments(
        &mut self,
        event: u32,
        args: Args<'_>,
        path: Option<u32>,
        details: Option<&Details>,
    ) -> Result<()> {
        let details = details.filter(|_| self.context.options.purpose >= Purpose::Table);
        if args.is_empty() && details.is_none() {
            return Ok(());
        }
        let dictionary = &self.context.tables.recordings[self.part.recording as usize].dictionary;
        let domain = || path.map_or("", |path| dictionary.name(dictionary.path(path).name).domain);
        let all = &mut self.part.arguments;
        all.clear();
        for (key, value) in args {
            all.push(&keys::escaped(key, domain), value);
        }
        if let Some(details) = details {
            keys::for_each_added(details, dictionary.timeline.last().rate, |key, value| {
                all.push(key, value)
            });
        }
        self.context.save_arguments(event, Arguments::Packed(all.args()))
    }

    fn other(&mut self, record: &stored::Record<'_>) -> Result<()> {
        let event = self.context.next_event()?;
        let draws = self.context.draws();
        let index = self.part.recording;
        let recording = self.context.recording(index);
        match *record {
            stored::Record::Gpu(work) => self.gpu_work(&work, event)?,
            stored::Record::Marker(marker) if draws => {
                let drawn = match marker.scope {
                    MarkerScope::Process => Drawn::OnProcess,
                    MarkerScope::Global => Drawn::Everywhere,
                    _ => Drawn::OnTrack,
                };
                let time = recording.ns(marker.time);
                let track = self.track(marker.thread)?;
                self.draw_marker(marker.name, drawn, (track, time), marker.args)?;
            }
            stored::Record::Counter(counter) => {
                let (time, value) = (recording.ns(counter.time), counter.value);
                let name = recording.dictionary.name(counter.name);
                let (domain, shown) = (name.domain.to_owned(), name.name.to_owned());
                if draws {
                    let key = if domain == DEFAULT_DOMAIN { "value" } else { &domain };
                    return self.draw_point(&format!("{shown} {key}"), time, value);
                }
                let (name, is_update) = (Name::plain(&domain, &shown), record.is_event());
                self.context.emit(&Record::Counter {
                    recording: index,
                    process: self.part.process,
                    name,
                    time,
                    value,
                    is_update,
                })?;
            }
            stored::Record::Memory(stored::Memory { device, time, total, tags, .. }) => {
                let (device, time) =
                    (&recording.dictionary.name(device).name.to_owned(), recording.ns(time));
                if !draws {
                    let process = self.part.process;
                    let memory = Memory {
                        recording: index,
                        process,
                        device,
                        time,
                        total,
                        tags,
                        pooled: None,
                    };
                    return self.context.emit(&Record::Memory(memory));
                }
                let tags = tags.iter().map(|&(tag, bytes)| (format!("tag {tag}"), bytes));
                for (key, bytes) in [("total".to_owned(), total)].into_iter().chain(tags) {
                    let bytes = Number::Int(bytes.try_into().unwrap_or(i64::MAX));
                    self.draw_point(&format!("Memory: {device} {key}"), time, bytes)?;
                }
            }
            stored::Record::Loss { time, events } => {
                recording.lost_in_part = recording.lost_in_part.max(events);
                if draws {
                    let (name, time) = (
                        recording.name_id(Name::plain(OWN_DOMAIN, "events lost"), false)?,
                        recording.ns(time),
                    );
                    let mut args = ArgsWriter::default();
                    args.push("events", Value::Unsigned(events));
                    let track = self.track(Thread::NONE)?;
                    self.draw_marker(name, Drawn::OnProcess, (track, time), args.args())?;
                }
            }
            stored::Record::End(end) => {
                let time = recording.ns(end.time);
                recording.rate = Some(end.rate);
                self.context.end_part(index, time, end.report.map(|report| &report.lost));
                if let Some(report) = end.report {
                    self.context.store_report(index, time, report.clone());
                }
            }
            _ => recording.dictionary.learn(record),
        }
        Ok(())
    }

    /// Takes any record of a recording of samples.
    #[cold]
    fn samples(&mut self, record: &stored::Record<'_>) -> Result<()> {
        let (&stored::Record::Samples(samples), Some(zero)) = (record, self.samples_zero) else {
            return Ok(());
        };
        let (recording, window) = (self.context.samplings, self.context.window);
        self.context.emit(&Record::Samples(SampleRecord { recording, zero, window, samples }))?;
        self.context.check_limits()
    }

    fn start(&mut self, start: &stored::Start) -> Result<()> {
        self.context.next_event()?;
        let unix_ns = start.process.start_unix_ns;
        let later_ns = unix_ns.saturating_sub(*self.first_unix_ns.get_or_insert(unix_ns));
        let zero = self.shift.saturating_add_unsigned(later_ns);
        self.samples_zero = start.is_of_samples().then_some(zero);
        if start.is_of_samples() {
            self.context.samplings += 1;
            self.context.tables.note_start(zero, unix_ns);
            return Ok(());
        }
        let part = Start {
            identity: start.process.clone(),
            zero,
            from_ns: start.from_ns,
            is_native: true,
        };
        let recording = self.context.begin_part(&start.process.pid.to_string(), part);
        let index = self.context.recording(recording).process;
        let process = &mut self.context.tables.processes[index as usize];
        let rank = start.process.rank.map(|rank| format!(" (rank {rank})")).unwrap_or_default();
        process.name = Some(format!("{}{rank}", start.program));
        self.part =
            Part { recording, process: index, is_shared: process.is_shared, ..Part::default() };
        Ok(())
    }

    fn gpu_work(&mut self, work: &GpuWork, event: u32) -> Result<()> {
        let end_ns = work.start_ns.saturating_add(work.duration_ns);
        let made_up = self.part.gpu_tracks.place(work.device, work.stream, work.start_ns, end_ns);
        let track = self.other_track(made_up.id)?;
        if let Some(name) = made_up.name {
            self.context.tables.tracks[track as usize].name = Some(name.into());
        }
        let recording = self.part.recording;
        let zero = self.context.recording(recording).zero;
        let times =
            (zero.saturating_add_unsigned(work.start_ns), zero.saturating_add_unsigned(end_ns));
        let mut launch = None;
        if let Some((thread, ticks)) = work.launch {
            let origin =
                Origin::at(self.track(thread)?, self.context.recording(recording).span_time(ticks));
            self.draw_arrow(&origin, "launch", (track, times.0), made_up.is_free)?;
            launch = Some(origin);
        }
        if self.context.options.purpose > Purpose::Report {
            let all = &mut self.part.arguments;
            all.clear();
            keys::for_each_of_gpu_work(work, |key, value| all.push(key, value));
            self.context.save_arguments(event, Arguments::Packed(all.args()))?;
        }
        let drawn = if made_up.is_free { Drawn::OnTrack } else { Drawn::Apart };
        own::gpu_work(
            self.context,
            work,
            &OwnGpuWork { recording, track, times, event, drawn, launch },
        )
    }

    fn draw_marker(
        &mut self,
        name: u32,
        drawn: Drawn,
        (track, time): (u32, i64),
        args: Args<'_>,
    ) -> Result<()> {
        let event = self.context.next_event()?;
        self.save_arguments(event, args, None, None)?;
        let label = self.context.tables.label_id(Label::uncounted(
            self.part.recording,
            name,
            Role::Marker,
            drawn,
        ));
        self.context.emit(&Record::Span(Span::plain(label, track, (time, time), event)))
    }

    fn draw_point(&mut self, name: &str, time: i64, value: Number) -> Result<()> {
        self.context.emit(&Record::Point { process: self.part.process, name, time, value })
    }

    /// Draws what a Chrome trace has for the same work. An arrow needs a slice at each end, so its tail gets a marker
    /// named `cause`. So does its head, unless the work is `on_track`.
    fn draw_arrow(
        &mut self,
        origin: &Origin,
        cause: &str,
        head: (u32, i64),
        on_track: bool,
    ) -> Result<()> {
        if !self.context.draws() || origin.pusher == NONE {
            return Ok(());
        }
        let key = self.context.next_event()?.into();
        let tail = (origin.pusher, origin.pushed.min(head.1));
        let ends = [
            (FlowStep::Start, tail, Some(cause)),
            (FlowStep::End, head, (!on_track).then_some("start")),
        ];
        for (step, (track, time), marker) in ends {
            if let Some(marker) = marker {
                let name = self
                    .context
                    .recording(self.part.recording)
                    .name_id(Name::plain(OWN_DOMAIN, marker), false)?;
                self.draw_marker(name, Drawn::OnTrack, (track, time), Args::default())?;
            }
            let (binding, event) = (Binding::Enclosing, self.context.next_event()?);
            self.context.emit(&Record::Flow(FlowPoint {
                key,
                time,
                step,
                binding,
                track,
                event,
            }))?;
        }
        Ok(())
    }
}
