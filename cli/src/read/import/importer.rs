//! Collects the events of one group of files, and sends on their spans at its end.

use anyhow::Result;
use opscope_format::names::{Catalog, DEFAULT_DOMAIN, IdMap, Name};

use super::first_release::OwnSpans;
use super::gpu::{Gpu, LaunchArgs};
use super::pairs::{Marks, mark_twins};
use super::pending::{Class, Pending, Place};
use super::sweep::Sweep;
use super::tools;
use crate::read::context::Context;
use crate::read::json::{Event, Phase, text};
use crate::read::limits::LONGEST_SPAN_NS;
use crate::read::record::{NEVER, NONE, Span, spanning};
use crate::read::room;
use crate::read::tables::{OwnedName, Process, Recording};
use crate::read::warning::Warning;

#[derive(Default)]
pub struct Importer {
    /// The index of the group's first process.
    first_process: usize,
    recording: Option<u32>,
    spans: Vec<Pending>,
    thread_marks: Marks,
    async_marks: Marks,
    gpu: Gpu,
    own: OwnSpans,
    /// The importer's id for a name, by the recording that it is from and its id there.
    copied_names: IdMap<(u32, u32), u32>,
    /// What the file says beside its events, and the shift that has put it on the timeline.
    pub rank: Option<u32>,
    pub anchor_unix_ns: Option<i64>,
    pub is_merged: bool,
    pub shift: i64,
}

impl Importer {
    pub fn from_process(first_process: usize) -> Self {
        Self { first_process, ..Self::default() }
    }

    /// The recording that holds what is imported.
    #[inline]
    pub fn recording(&mut self, context: &mut Context<'_>) -> u32 {
        *self.recording.get_or_insert_with(|| {
            let index = context.tables.recordings.len() as u32;
            context.tables.recordings.push(Recording::new(NONE, index, 0, context.window));
            index
        })
    }

    /// The name of an event's row.
    #[inline]
    pub fn name(
        &mut self,
        context: &mut Context<'_>,
        event: &Event<'_>,
        is_own: bool,
    ) -> Result<u32> {
        let recorded = event.variant.filter(|_| is_own).map(|it| text(Some(it)));
        let mut added = None;
        if context.splitter.is_on() && !matches!(event.phase, Phase::End | Phase::AsyncEnd) {
            let args = context.splitter.pack(event.args, is_own);
            added = context.splitter.variant(recorded.as_deref(), args.args());
        }
        let (domain, exact) = (text(event.cat), text(event.name));
        let domain = if domain.is_empty() && !context.draws() { DEFAULT_DOMAIN } else { &domain };
        let name = if is_own || context.options.keeps_exact_names {
            (&*exact).into()
        } else {
            tools::grouped_name(&exact)
        };
        let variant = added.as_deref().or(recorded.as_deref());
        let recording = self.recording(context);
        context.recording(recording).name_id(Name { variant, ..Name::plain(domain, &name) }, false)
    }

    /// The importer's id for a name of one of opscope's recordings.
    pub fn copy_name(&mut self, context: &mut Context<'_>, from: u32, id: u32) -> Result<u32> {
        if let Some(&known) = self.copied_names.get(&(from, id)) {
            return Ok(known);
        }
        let dictionary = &context.recording(from).dictionary;
        let name = OwnedName::of(dictionary.name(id));
        let is_ambiguous = dictionary.shown(id) != name.name;
        let recording = self.recording(context);
        let copy = context.recording(recording).name_id(name.borrowed(), is_ambiguous)?;
        self.copied_names.insert((from, id), copy);
        Ok(copy)
    }

    /// Takes one of opscope's spans, which is to get a new path.
    pub fn own_span(
        &mut self,
        context: &mut Context<'_>,
        name: u32,
        span: &Span<'_>,
    ) -> Result<()> {
        let recording = self.recording(context);
        room::push(&mut self.spans, self.own.add(context.recording(recording), name, span)?);
        Ok(())
    }

    /// Takes another tool's span, or its begin or its end.
    #[inline]
    pub fn event(
        &mut self,
        context: &mut Context<'_>,
        event: &Event<'_>,
        place: Place,
    ) -> Result<()> {
        if event.phase == Phase::Complete {
            return self.complete(context, event, place);
        }
        if event.phase != Phase::AsyncInstant || context.draws() {
            let name = self.name(context, event, false)?;
            let is_on_thread = matches!(event.phase, Phase::Begin | Phase::End);
            let marks = if is_on_thread { &mut self.thread_marks } else { &mut self.async_marks };
            marks.add(&context.tables, event, name, place);
        }
        Ok(())
    }

    #[inline]
    fn complete(
        &mut self,
        context: &mut Context<'_>,
        event: &Event<'_>,
        place: Place,
    ) -> Result<()> {
        let (category, name) = (text(event.cat), text(event.name));
        let times = (place.time, event.end.map_or(NEVER, |end| end.saturating_add(place.shift)));
        let span = |class, name| Pending::new(class, name, place.track, times, place.event);
        if let Some(domain) = tools::gpu_domain(&category, &name).filter(|_| event.end.is_some()) {
            let args = LaunchArgs::of(event);
            if args.are_of_gpu_work() {
                let name = Name::plain(if context.draws() { &category } else { domain }, &name);
                let recording = self.recording(context);
                let name = context.recording(recording).name_id(name, false)?;
                self.gpu.add_work(&args, &span(Class::Call, name));
                return Ok(());
            }
        }
        let class = match &*category {
            _ if tools::repeats_others(event, &category, &name) => Class::Repeat,
            _ if tools::is_driver_call(&category) => Class::DriverCall,
            _ => Class::Call,
        };
        if class != Class::Repeat || context.draws() {
            self.gpu.add_caller(event, &category, place);
            let name = self.name(context, event, false)?;
            room::push(&mut self.spans, span(class, name));
        }
        Ok(())
    }

    /// Sends on the spans. In a drawing, `label` is added to the names of the other tools' processes.
    pub fn finish(mut self, context: &mut Context<'_>, label: Option<&str>) -> Result<()> {
        let processes = &context.tables.processes[self.first_process..];
        let last =
            processes.iter().filter_map(|it| it.extent).map(|(_, last)| last).max().unwrap_or(0);
        let others = processes.iter().filter(|it| it.recording.is_none());
        if let Some((first, last)) = others.filter_map(|it| it.extent).reduce(spanning) {
            let recording = self.recording(context);
            let recording = context.recording(recording);
            (recording.zero, recording.from, recording.end) = (first, first, Some(last));
            let tables = &mut context.tables;
            tables.origin = tables.origin.or(Some(first));
            let unix_ns = tools::unix_ns(first.saturating_sub(self.shift), self.anchor_unix_ns);
            tables.zero_unix_ns =
                tables.zero_unix_ns.or(unix_ns.and_then(|ns| ns.checked_sub(first)));
            tables
                .warnings
                .extend((last.abs_diff(first) > LONGEST_SPAN_NS).then_some(Warning::YearApart));
        }
        let mut launching_processes = IdMap::default();
        if let Some(recording) = self.recording {
            let mut spans = self.spans;
            self.thread_marks.join(context, recording, false, &mut spans)?;
            self.async_marks.join(context, recording, true, &mut spans)?;
            mark_twins(&mut spans);
            self.gpu.take_device_tracks(context, recording, &mut spans)?;
            spans.retain(|span| span.class != Class::Repeat || context.draws());
            self.gpu.find_launchers(context, recording, &mut spans);
            launching_processes =
                Sweep::new(context, recording, self.own, self.gpu, last)?.run(spans)?;
        }

        // Other tools make up processes for devices and for categories. So all of theirs are one, unless the file was
        // merged from several. A GPU is part of the process that launched its work.
        let processes = &mut context.tables.processes;
        let is_others = |process: &Process| process.recording.is_none();
        let first_of_others =
            (self.first_process..processes.len()).find(|&it| is_others(&processes[it]));
        for index in self.first_process..processes.len() {
            let host =
                launching_processes.get(&(index as u32)).map_or(index, |&host| host as usize);
            let stands_alone = self.is_merged || !is_others(&processes[host]);
            let process = &mut processes[index];
            if is_others(process) {
                process.whole = first_of_others.filter(|_| !stands_alone).unwrap_or(host) as u32;
                process.rank = self.rank;
                if let Some(label) = label {
                    process.name =
                        Some(format!("{} ({label})", process.name.as_ref().unwrap_or(&process.id)));
                }
            }
        }
        Ok(())
    }
}
