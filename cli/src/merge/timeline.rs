//! The events of several traces, aligned by the wall clock and with their ids kept apart.

use std::io::Read;

use anyhow::{Context, Result};
use indicatif::ProgressIterator;
use serde_json::json;

use super::ids::Ids;
use super::rewrite::Rewriter;
use super::sharing;
use super::survey::Survey;
use crate::chrome::{Event, write_portable};
use crate::input::{self, Content, Visitor};
use crate::parts::by_recording;
use crate::progress;

/// Opens the file that has this index, from its start.
type Open<'a> = dyn Fn(usize) -> Result<Box<dyn Read + 'a>> + 'a;

/// Takes the text of one event, which is strict JSON as [`write_portable`] writes it.
pub type VisitEvent<'a> = dyn FnMut(&str) -> Result<()> + 'a;

/// Events that can be read several times, and are the same each time.
pub trait Events {
    fn for_each(&self, visit: &mut VisitEvent<'_>) -> Result<Trailer>;

    /// Whether [`Trailer::members`] has any that should be kept.
    fn has_members(&self) -> bool;
}

/// What is known after the last event.
#[derive(Default)]
pub struct Trailer {
    pub warnings: Vec<String>,
    /// The keys beside `traceEvents`, and their values' text. A merged timeline has none.
    pub members: Vec<(String, String)>,
}

pub struct Timeline<'a> {
    names: &'a [&'a str],
    surveys: Vec<Survey>,
    open: &'a Open<'a>,
    /// The earliest start of any file, by the wall clock.
    origin_unix_ns: Option<i64>,
    /// Whether it is one file, whose times and ids stay as they are.
    is_copy: bool,
}

/// Where one file lies on the timeline.
pub struct Placement {
    /// Added to the file's times, it gives the time since the timeline's start.
    pub shift: i64,
    pub warning: Option<&'static str>,
}

/// Reads each file as far as it takes to learn when it began. A report gives `None`.
pub fn survey_all(names: &[&str], open: &Open<'_>) -> Result<Vec<Option<Survey>>> {
    let survey = |index| {
        let mut survey = Survey::default();
        let content = input::read(open(index)?, &mut survey)?;
        anyhow::Ok(matches!(content, Content::Trace(_)).then_some(survey))
    };
    let files = names.iter().enumerate().progress_with(progress::count("files", names.len()));
    files.map(|(index, name)| survey(index).with_context(|| name.to_string())).collect()
}

pub fn visit_portable(visit: &mut VisitEvent<'_>, event: &str) -> Result<()> {
    let mut portable = Vec::with_capacity(event.len());
    write_portable(&mut portable, event)?;
    visit(str::from_utf8(&portable)?)
}

impl<'a> Timeline<'a> {
    /// It starts at zero, even if it has only one file.
    pub fn merged(names: &'a [&'a str], surveys: Vec<Survey>, open: &'a Open<'a>) -> Self {
        let origin_unix_ns = surveys.iter().filter_map(Survey::start_unix_ns).min();
        Self { names, surveys, open, origin_unix_ns, is_copy: false }
    }

    /// As [`Self::merged`], but one file alone keeps its times and its ids.
    pub fn new(names: &'a [&'a str], surveys: Vec<Survey>, open: &'a Open<'a>) -> Self {
        Self { is_copy: names.len() == 1, ..Self::merged(names, surveys, open) }
    }

    /// The time that an event at the start of the timeline has.
    pub fn start(&self) -> i64 {
        if self.is_copy { self.surveys[0].first_time() } else { 0 }
    }

    /// The files' indices, by recording and then by time.
    pub fn recordings(&self) -> Vec<Vec<usize>> {
        by_recording(&Vec::from_iter(self.surveys.iter().map(|survey| survey.part.clone())))
    }

    pub fn placement(&self, index: usize) -> Placement {
        let survey = &self.surveys[index];
        let starts = survey.start_unix_ns().zip(self.origin_unix_ns);
        let lead = starts.map(|(start, origin)| start.saturating_sub(origin));
        Placement {
            shift: lead.unwrap_or(0).saturating_sub(survey.first_time()),
            warning: (lead.is_none() && !self.is_copy).then_some(
                "it has no clock anchor, so its first event is put at the start of the timeline",
            ),
        }
    }

    /// Gives the file's warnings, with its name.
    fn read(&self, index: usize, visitor: &mut impl Visitor) -> Result<Vec<String>> {
        let name = self.names[index];
        let mut warnings = Vec::from_iter(self.placement(index).warning.map(str::to_owned));
        let content = (self.open)(index).and_then(|bytes| input::read(bytes, visitor));
        if let Content::Trace(more) = content.with_context(|| name.to_owned())? {
            warnings.extend(more);
        }
        Ok(warnings.iter().map(|warning| format!("{name}: {warning}")).collect())
    }

    fn merge(&self, visit: &mut VisitEvent<'_>) -> Result<Vec<String>> {
        let head = json!({
            "version": opscope_format::chrome::VERSION,
            "start_unix_ns": self.origin_unix_ns,
            "files": self.names,
        });
        let opening =
            format!(r#"{{"name":"opscope_merge","ph":"M","pid":0,"tid":0,"ts":0,"args":{head}}}"#);
        visit_portable(visit, &opening)?;
        let (mut ids, mut warnings) = (Ids::default(), Vec::new());
        let last_time = |index: usize| {
            let mut survey = Survey::of_all();
            input::read((self.open)(index).ok()?, &mut survey).ok().and(survey.last_time)
        };
        let (partners, bar) = (
            sharing::partners(&self.surveys, last_time),
            progress::count("files", self.names.len()),
        );
        for parts in self.recordings().into_iter().filter(|parts| partners[parts[0]].is_none()) {
            // Another tool's trace of the same process shares the recording's ids, as a later part of it does.
            let guests = (0..partners.len())
                .filter(|&it| partners[it].is_some_and(|own| parts.contains(&own)));
            let (guests, part) = (Vec::from_iter(guests), self.surveys[parts[0]].part.as_ref());
            let shared_pid = part.filter(|_| !guests.is_empty()).map(|part| part.pid());
            for (place, &index) in parts.iter().chain(&guests).enumerate() {
                ids.next_file(place > 0);
                let shared_pid = shared_pid.map(|pid| ids.task(pid));
                if let Some(pid) = shared_pid.filter(|_| place == 0) {
                    visit(&format!(
                        r#"{{"name":"opscope_shared","ph":"M","pid":{pid},"tid":0,"ts":0}}"#
                    ))?;
                }
                let label = self.surveys[index].label(self.names[index]);
                let shift = self.placement(index).shift;
                let mut rewriter = Rewriter::new(&mut *visit, &mut ids, shift, label.as_deref());
                warnings.extend(self.read(index, &mut rewriter)?);
                rewriter.name_processes(shared_pid)?;
                bar.inc(1);
            }
        }
        Ok(warnings)
    }
}

impl Events for Timeline<'_> {
    fn for_each(&self, visit: &mut VisitEvent<'_>) -> Result<Trailer> {
        if !self.is_copy {
            return Ok(Trailer { warnings: self.merge(visit)?, members: Vec::new() });
        }
        let mut copier = Copier { visit, members: Vec::new() };
        Ok(Trailer { warnings: self.read(0, &mut copier)?, members: copier.members })
    }

    fn has_members(&self) -> bool {
        self.is_copy && self.surveys[0].has_members
    }
}

struct Copier<'a> {
    visit: &'a mut VisitEvent<'a>,
    members: Vec<(String, String)>,
}

impl Visitor for Copier<'_> {
    fn event(&mut self, _: &Event<'_>, text: &str) -> Result<()> {
        visit_portable(self.visit, text)
    }

    fn member(&mut self, key: &str, value: &str) {
        self.members.push((key.to_owned(), value.to_owned()));
    }
}
