//! Takes a Chrome trace's events in any order, and hands each to the code for the tool that wrote it.

use std::hash::BuildHasher;

use anyhow::Result;
use foldhash::quality::FixedState;
use opscope_format::names::{DEFAULT_DOMAIN, IdMap, Name};

use super::arguments::Arguments;
use super::context::{Context, Purpose, Start};
use super::import::{Importer, Place, tools};
use super::json::{Event, Phase, Raw, Visitor, for_each_member, number, text, whole};
use super::own_json::{self, OwnJson};
use super::record::{
    Binding, Drawn, FlowPoint, FlowStep, Memory, Record, Role, Span, Window, spanning,
};
use super::split::for_each_argument;
use super::tables::Label;
use super::warning::{Counted, Incomplete, Warning};

/// Such an event counts only at the start of a file, where it can still apply to all of it.
pub fn is_window(event: &Event<'_>) -> bool {
    event.phase == Phase::Metadata && text(event.name) == "opscope_window"
}

/// What an `opscope_window` event says: the part of a longer trace that the file has, and where that trace began.
pub fn exported_window(event: &Event<'_>) -> (Window, i64) {
    let time = |key, open| text(event.arg(key)).parse().unwrap_or(open);
    (Window { from: time("from_ns", i64::MIN), to: time("to_ns", i64::MAX) }, time("origin_ns", 0))
}

/// A value's text as a number, if it is short enough.
#[inline]
fn packed(value: Raw<'_>) -> Option<u64> {
    let text = Some(value?.0).filter(|text| text.len() <= 8)?;
    Some(text.bytes().fold(0, |number, byte| number << 8 | u64::from(byte)))
}

pub struct ChromeFile<'a, 'c> {
    context: &'a mut Context<'c>,
    importer: &'a mut Importer,
    own: OwnJson,
    /// Added to the file's times, it puts them on the timeline.
    shift: i64,
    /// For each process whose recording this file has begun: the recording, and the shift of its times.
    recorded: IdMap<u32, (u32, i64)>,
    /// The tracks that have been seen, by their `pid` and `tid` as numbers, which are quicker to find than texts.
    tracks: IdMap<[u64; 2], u32>,
    is_past_windows: bool,
}

impl Visitor for ChromeFile<'_, '_> {
    #[inline]
    fn event(&mut self, event: &Event<'_>) -> Result<()> {
        let number = self.context.next_event()?;
        self.is_past_windows = self.is_past_windows || !is_window(event);
        let ids = packed(event.pid).zip(packed(event.tid)).map(<[u64; 2]>::from);
        let known_track = ids.and_then(|ids| self.tracks.get(&ids).copied());
        let process = match known_track {
            Some(track) => self.context.tables.tracks[track as usize].process,
            None => self.context.process(&text(event.pid)),
        };
        let is_shared = self.context.tables.processes[process as usize].is_shared;
        let is_own =
            !is_shared || event.phase == Phase::Metadata || own_json::is_from_opscope(event);
        let own = self.recorded.get(&process).copied().filter(|_| is_own);
        let shift = own.map_or(self.shift, |(_, shift)| shift);
        let time = event.time.saturating_add(shift);
        let recording = own.map(|(recording, _)| recording);
        if event.phase == Phase::Metadata {
            return self.metadata(event, process, recording, time);
        }
        let track = known_track
            .map_or_else(|| self.context.tables.thread(process, &text(event.tid)), Ok)?;
        if let (Some(ids), None) = (ids, known_track) {
            self.tracks.insert(ids, track);
        }
        let place = Place { process, track, event: number, time, shift };
        if event.ts.is_some() {
            let times = (time, event.end.map_or(time, |end| end.saturating_add(shift)));
            let extent = &mut self.context.tables.processes[process as usize].extent;
            *extent = Some(extent.map_or(times, |known| spanning(known, times)));
        }
        if self.context.options.purpose > Purpose::Report {
            self.save_for_later(event, place, recording.is_some())?;
        }
        if !self.context.draws() && self.memory(event, place, recording)? {
            return Ok(());
        }
        if let Some(recording) = recording
            && self.own.event(self.context, self.importer, event, recording, place)?
        {
            return Ok(());
        }
        match event.phase {
            Phase::Counter => self.counters(event, place),
            Phase::Sample => self.leave_out(Counted::Samples),
            Phase::Instant | Phase::FlowStart | Phase::FlowStep | Phase::FlowEnd | Phase::Other => {
                self.draw(event, place)
            }
            _ => self.importer.event(self.context, event, place),
        }
    }

    fn member(&mut self, key: &str, value: &str) {
        self.importer.rank = tools::pytorch_rank(key, value).or(self.importer.rank);
        self.importer.anchor_unix_ns =
            tools::anchor_unix_ns(key, value).or(self.importer.anchor_unix_ns);
    }
}

impl<'a, 'c> ChromeFile<'a, 'c> {
    pub fn new(context: &'a mut Context<'c>, importer: &'a mut Importer, shift: i64) -> Self {
        importer.shift = shift;
        Self {
            context,
            importer,
            own: OwnJson::default(),
            shift,
            recorded: IdMap::default(),
            tracks: IdMap::default(),
            is_past_windows: false,
        }
    }

    pub fn finish(mut self) -> Result<()> {
        self.own.finish(self.context, self.importer)
    }

    fn metadata(
        &mut self,
        event: &Event<'_>,
        process: u32,
        recording: Option<u32>,
        time: i64,
    ) -> Result<()> {
        let tables = &mut self.context.tables;
        let given = |key| text(event.arg(key)).into_owned();
        match &*text(event.name) {
            "thread_name" => {
                let track = tables.thread(process, &text(event.tid))?;
                tables.tracks[track as usize].name = Some(given("name").into());
            }
            "process_name" => tables.processes[process as usize].name = Some(given("name")),
            "process_labels" => tables.processes[process as usize].labels = Some(given("labels")),
            "opscope" => {
                self.own.flush(self.context, self.importer)?;
                let start = Start {
                    zero: event.time.saturating_add(self.shift),
                    ..own_json::start(event)?
                };
                // A new recording may give the ids another meaning.
                self.tracks.clear();
                let index = self.context.begin_part(&text(event.pid), start);
                let recording = self.context.recording(index);
                self.recorded
                    .insert(recording.process, (index, recording.zero.saturating_sub(event.time)));
            }
            "opscope_merge" => {
                own_json::check_version(event)?;
                self.importer.is_merged = true;
                self.importer.anchor_unix_ns = text(event.arg("start_unix_ns")).parse().ok();
                tables.note_origin(self.shift);
            }
            "opscope_window" if !self.is_past_windows => {
                let (window, origin) = exported_window(event);
                tables.note_origin(origin.saturating_add(self.shift));
                self.context.window = window.later_by(self.shift).within(self.context.window);
            }
            "opscope_shared" => tables.processes[process as usize].is_shared = true,
            "opscope_warning" => {
                let incomplete = match event.arg("incomplete") {
                    Some(value) => serde_json::from_str(value.0).unwrap_or(None),
                    None => Incomplete::of_released_sentence(&given("text")),
                };
                tables.warnings.push(Warning::Stored(given("text"), incomplete));
            }
            _ => {
                if let Some(recording) = recording {
                    own_json::metadata(self.context, event, recording, time)?;
                }
            }
        }
        Ok(())
    }

    /// Keeps what a table or a drawing shows of a span's event, apart from its times.
    fn save_for_later(&mut self, event: &Event<'_>, place: Place, is_own: bool) -> Result<()> {
        let draws = self.context.draws();
        let is_wanted = match event.phase {
            Phase::Complete | Phase::Begin | Phase::AsyncBegin => true,
            Phase::End | Phase::AsyncEnd | Phase::Instant | Phase::AsyncInstant => draws,
            _ => false,
        };
        if !is_wanted {
            return Ok(());
        }
        // Most of opscope's own spans have only the arguments that it adds, which an explanation leaves out.
        let mut has_wanted = !is_own || self.context.options.purpose >= Purpose::Table;
        if !has_wanted {
            for_each_argument(event.args, true, |_, _| has_wanted = true);
        }
        if let Some(args) = event.args.filter(|_| has_wanted) {
            self.context.save_arguments(place.event, Arguments::Json(args.0))?;
        }
        // A span's own event may be an end of an arrow.
        if draws && event.bind_id.is_some() {
            let step = match ["flow_in", "flow_out"].map(|key| event.rare(key) == "true") {
                [false, false] => return Ok(()),
                [false, true] => FlowStep::Start,
                [true, true] => FlowStep::Middle,
                [true, false] => FlowStep::End,
            };
            let namespace = self.context.tables.processes[place.process as usize].namespace;
            let key = FixedState::default().hash_one((namespace, text(event.bind_id)));
            self.flow(key, step, Binding::OwnSlice, place)?;
        }
        Ok(())
    }

    fn leave_out(&mut self, what: Counted) -> Result<()> {
        self.context.tables.count(what, 1);
        Ok(())
    }

    fn flow(&mut self, key: u64, step: FlowStep, binding: Binding, place: Place) -> Result<()> {
        let Place { time, track, event, .. } = place;
        self.context.emit(&Record::Flow(FlowPoint { key, time, step, binding, track, event }))
    }

    /// Takes an event that only a drawing has a use for.
    fn draw(&mut self, event: &Event<'_>, place: Place) -> Result<()> {
        if !self.context.draws() {
            return Ok(());
        }
        if event.phase == Phase::Instant {
            let drawn = match &*event.rare("s") {
                "g" => Drawn::Everywhere,
                "p" => Drawn::OnProcess,
                _ => Drawn::OnTrack,
            };
            let name = self.importer.name(self.context, event, false)?;
            let label =
                Label::uncounted(self.importer.recording(self.context), name, Role::Marker, drawn);
            let label = self.context.tables.label_id(label);
            return self.context.emit(&Record::Span(Span::plain(
                label,
                place.track,
                (place.time, place.time),
                place.event,
            )));
        }
        let (step, binding) = match event.phase {
            _ if event.id().is_none() => return self.leave_out(Counted::UndrawnEvents),
            Phase::FlowStart => (FlowStep::Start, Binding::Enclosing),
            Phase::FlowStep => (FlowStep::Middle, Binding::Enclosing),
            Phase::FlowEnd if event.rare("bp") == "e" => (FlowStep::End, Binding::Enclosing),
            Phase::FlowEnd => (FlowStep::End, Binding::Next),
            _ => return self.leave_out(Counted::UndrawnEvents),
        };
        self.flow(place.hash_of_id(&self.context.tables, event, event.name), step, binding, place)
    }

    /// Takes the event if it is a change of memory: opscope's and MXNet's counters, and PyTorch's instants.
    #[inline]
    fn memory(&mut self, event: &Event<'_>, place: Place, recording: Option<u32>) -> Result<bool> {
        if !matches!(event.phase, Phase::Counter | Phase::Instant) {
            return Ok(false);
        }
        let name = text(event.name);
        let mut tags = Vec::new();
        let (device, total, pooled) = if event.phase == Phase::Instant && name == "[memory]" {
            let Some(total) = event.arg("Total Allocated").map(|it| whole(it).unwrap_or(0)) else {
                return Ok(false);
            };
            let kind = event.count("Device Type").unwrap_or(0);
            let pooled =
                event.count("Total Reserved").map(|reserved| reserved.saturating_sub(total));
            (tools::pytorch_device(kind, &text(event.arg("Device Id"))), total, pooled)
        } else if let Some(device) = name.strip_prefix("Memory: ")
            && event.phase == Phase::Counter
            && matches!(&*text(event.cat), "memory" | "Device Storage")
            && let Some(total) = event.arg("total").or_else(|| event.arg(&name)).and_then(whole)
        {
            for_each_member(event.args, |key, value| {
                tags.extend(
                    key.strip_prefix("tag ").map(|tag| (tag.to_owned(), whole(value).unwrap_or(0))),
                );
            });
            (device.to_owned(), total, None)
        } else {
            return Ok(false);
        };
        let recording = recording.unwrap_or_else(|| self.importer.recording(self.context));
        let tags = &Vec::from_iter(tags.iter().map(|(tag, bytes)| (&**tag, *bytes)));
        let Place { process, time, .. } = place;
        self.context.emit(&Record::Memory(Memory {
            recording,
            process,
            device: &device,
            time,
            total,
            tags,
            pooled,
        }))?;
        Ok(true)
    }

    /// Each argument of a `C` event is a counter of its own, named after the event and the key. An id tells apart
    /// counters of one name. A drawing names them as Perfetto does.
    fn counters(&mut self, event: &Event<'_>, Place { process, time, .. }: Place) -> Result<()> {
        let (domain, name) = (text(event.cat), text(event.name));
        let domain = if domain.is_empty() { DEFAULT_DOMAIN } else { &domain };
        let id = event.id().unwrap_or_default().0;
        let draws = self.context.draws();
        let counter = match &*id {
            "" => name.to_string(),
            id if draws => format!("{name} id: {id}"),
            id => format!("{name}[{id}]"),
        };
        let mut values = Vec::new();
        for_each_member(event.args, |key, value| {
            let adds_nothing = !draws && (key == "value" || key == name);
            values.push((
                if adds_nothing { counter.clone() } else { format!("{counter} {key}") },
                number(value),
            ));
        });
        for (name, value) in &values {
            match value.filter(|value| value.as_f64().is_finite()) {
                None => self.context.tables.count(Counted::BadCounterValues, 1),
                Some(value) if draws => {
                    self.context.emit(&Record::Point { process, name, time, value })?
                }
                Some(value) => {
                    let (recording, name) =
                        (self.importer.recording(self.context), Name::plain(domain, name));
                    self.context.emit(&Record::Counter {
                        recording,
                        process,
                        name,
                        time,
                        value,
                        is_update: true,
                    })?;
                }
            }
        }
        Ok(())
    }
}
