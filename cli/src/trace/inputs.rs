//! Which recordings a command reads, and where each lies on the one timeline.
//!
//! The timeline counts from the start of the earliest recording, or from the first event of another tool's trace. One
//! file alone keeps its own times.

use std::hash::Hash;

use anyhow::{Context, Result, bail};
use foldhash::{HashMap, HashSet};
use indicatif::ProgressIterator;

use super::duplicates::{duplicates, key};
use super::model::Trace;
use super::moment::{WindowOptions, seconds};
use crate::progress;
use crate::read::{
    Depth, File, Identity, Options, Piece, Reader, Source, Survey, Warning, Window, spanning,
};

/// What a command needs of its inputs.
#[derive(Clone, Copy, PartialEq)]
pub enum Needs {
    /// The figures of runs to compare. Two runs may well be equal, so a file counts unless its clock shows it to be a copy.
    Runs,
    Figures,
    /// The figures, and each file's survey even if it is the only file.
    SurveyedFigures,
    /// The calls. A trace is used in preference to its report.
    Events,
    /// The calls, and each file's survey even if it is the only file.
    SurveyedEvents,
}

pub struct Inputs<'a> {
    /// Without the duplicates. One file alone may not have been surveyed, and its survey is then empty.
    pub files: Vec<(&'a Source, Survey)>,
    /// The files that are read together, by their indices: the parts of one recording in order, and then other tools'
    /// traces of the same process. Samples that were just taken are read together with all the files, and first.
    pub groups: Vec<Vec<usize>>,
    /// The files that were left out.
    pub warnings: Vec<Warning>,
    /// What `--from` and `--to` stand for on the timeline.
    pub window: Window,
    pub origin_unix_ns: Option<i64>,
}

impl<'a> Inputs<'a> {
    pub fn new(sources: &'a [Source], window: &WindowOptions, needs: Needs) -> Result<Self> {
        let needs_surveys = matches!(needs, Needs::SurveyedFigures | Needs::SurveyedEvents);
        let mut surveys = if sources.len() > 1 || window.is_given() || needs_surveys {
            survey_all(sources, window.is_given())?
        } else {
            sources.iter().map(|_| Survey::default()).collect()
        };
        let names = Vec::from_iter(sources.iter().map(|source| &*source.name));
        for survey in
            surveys.iter_mut().filter(|it| needs == Needs::Runs && it.origin_unix_ns().is_none())
        {
            survey.pieces.retain(|piece| matches!(piece.recording, Identity::Own(_)));
        }
        let holders =
            duplicates(&surveys, &names, matches!(needs, Needs::Events | Needs::SurveyedEvents))?;
        let mut files = Vec::new();
        let mut warnings = Vec::new();
        for ((source, survey), holder) in sources.iter().zip(surveys).zip(holders) {
            match holder {
                Some(other) if names[other] == source.name => {
                    warnings.push(Warning::NamedTwice.in_file(&source.name))
                }
                Some(other) => {
                    warnings.push(Warning::Duplicate(names[other].to_owned()).in_file(&source.name))
                }
                None => files.push((source, survey)),
            }
        }
        let extent =
            files.iter().filter_map(|(_, survey)| survey.extent_unix_ns()).reduce(spanning);
        let origin_unix_ns = files.iter().filter_map(|(_, survey)| survey.origin_unix_ns()).min();
        let mut inputs =
            Self { groups: groups(&files), files, warnings, window: Window::ALL, origin_unix_ns };
        inputs.window = window.resolve(extent)?.later_by(inputs.origin());
        Ok(inputs)
    }

    /// Where the start of the timeline lies, if the files have been surveyed.
    pub fn origin(&self) -> i64 {
        if let [(_, only)] = &self.files[..] { only.origin() } else { 0 }
    }

    /// Where the start of the timeline lies in a trace that was read from these inputs.
    pub fn origin_in(&self, trace: &Trace) -> i64 {
        if self.files.len() == 1 { trace.tables.origin.unwrap_or(0) } else { 0 }
    }

    /// Added to a file's times, it gives the time since the start of the timeline.
    pub fn shift_to_origin(&self, file: usize) -> i64 {
        let survey = &self.files[file].1;
        let lead = survey
            .origin_unix_ns()
            .zip(self.origin_unix_ns)
            .map(|(start, origin)| start.saturating_sub(origin));
        lead.unwrap_or(0).saturating_sub(survey.origin())
    }

    /// Added to a file's times, it puts them on the timeline.
    pub fn shift(&self, file: usize) -> i64 {
        if self.files.len() == 1 { 0 } else { self.shift_to_origin(file) }
    }

    /// What the window has of a group's recordings that only a survey can identify.
    pub fn hashed_pieces(&self, group: &[usize]) -> Vec<Piece> {
        let mut pieces = Vec::new();
        for &file in group {
            for piece in &self.files[file].1.pieces {
                if matches!(piece.recording, Identity::Own(_)) {
                    continue;
                }
                let mut piece = piece.clone();
                if self.window != Window::ALL {
                    piece.zero_ns = piece.zero_ns.saturating_add(self.shift(file));
                    piece.clip(self.window);
                    if piece.length_ns == 0 {
                        continue;
                    }
                }
                // A report has no timeline.
                piece.zero_ns = 0;
                pieces.push(piece);
            }
        }
        pieces
    }

    /// Says that the window is empty, and what the files cover.
    pub fn empty_warning(&self, window: &WindowOptions) -> String {
        let stretches = self.files.iter().enumerate().flat_map(|(file, (_, survey))| {
            survey.pieces.iter().filter_map(move |piece| {
                let (from, to) = piece.stretch(true)?;
                let zero = piece.zero_ns.saturating_add(self.shift_to_origin(file));
                Some((zero.saturating_add_unsigned(from), zero.saturating_add_unsigned(to)))
            })
        });
        let covered = stretches.reduce(spanning).map(|(from, to)| {
            format!(
                ": the input covers {} to {}",
                seconds(from.max(0) as u64),
                seconds(to.max(0) as u64)
            )
        });
        window.empty_warning() + &covered.unwrap_or_default()
    }

    /// A warning for each file that cannot be aligned with the others.
    pub fn unanchored(&self) -> impl Iterator<Item = Warning> {
        let files = self
            .files
            .iter()
            .filter(|(_, survey)| survey.origin_unix_ns().is_none() && self.files.len() > 1);
        files.map(|(source, _)| Warning::NoAnchor.in_file(&source.name))
    }

    /// The id of the process that two tools have traced in a group.
    pub fn shared_pid(&self, group: &[usize]) -> Option<u32> {
        let process = |file: &usize| self.files[*file].1.process();
        Some(
            process(group.first()?)
                .filter(|_| group.iter().any(|file| process(file).is_none()))?
                .pid,
        )
    }

    /// What is added to the names of a file's processes when several are drawn. opscope's names have the rank already.
    pub fn label(&self, file: usize) -> Option<String> {
        let (source, survey) = &self.files[file];
        let is_own = survey.is_merged || survey.process().is_some();
        (!is_own).then(|| survey.rank.map_or(source.name.clone(), |rank| format!("rank {rank}")))
    }

    /// What messages call a group.
    pub fn name(&self, group: &[usize]) -> &'a str {
        &self.files[group[0]].0.name
    }

    /// Reads one group into `reader`. If it is a report, that report's text is given instead.
    pub fn feed(
        &self,
        reader: &mut Reader<'_>,
        group: &[usize],
        names_files: bool,
    ) -> Result<Option<String>> {
        if let Some(pid) = self.shared_pid(group) {
            reader.share_process(&pid.to_string());
        }
        for &index in group {
            let source = self.files[index].0;
            let file = File {
                shift: self.shift(index),
                name: Some(&*source.name).filter(|_| names_files),
            };
            let report = source.open().and_then(|bytes| reader.file(bytes, &file));
            if let Some(report) = report.with_context(|| source.name.clone())? {
                return Ok(Some(report));
            }
        }
        let label = group
            .iter()
            .find_map(|&file| self.label(file))
            .filter(|_| reader.draws() && self.files.len() > 1);
        reader.end_group(label.as_deref()).with_context(|| self.name(group).to_owned())?;
        Ok(None)
    }

    /// As [`Self::feed`], for groups that must be traces.
    pub fn feed_traces(
        &self,
        reader: &mut Reader<'_>,
        groups: &[Vec<usize>],
        names_files: bool,
    ) -> Result<()> {
        for group in groups {
            if self.feed(reader, group, names_files)?.is_some() {
                bail!(
                    "{}: it is a report, which has sums and no events: record a trace, with OPSCOPE_TRACE=run.opscope",
                    self.name(group)
                );
            }
        }
        Ok(())
    }

    /// Reads groups of traces as one trace.
    pub fn trace(
        &self,
        groups: &[Vec<usize>],
        options: &Options,
        names_files: bool,
    ) -> Result<Trace> {
        Trace::read(options, |reader| self.feed_traces(reader, groups, names_files))
    }
}

fn survey_all(sources: &[Source], needs_ends: bool) -> Result<Vec<Survey>> {
    let survey = |source: &Source, depth| {
        source.make_rereadable()?;
        source
            .open()
            .and_then(|bytes| Survey::of(bytes, depth))
            .with_context(|| source.name.clone())
    };
    let bar = || progress::count("files", sources.len());
    let depth = if needs_ends { Depth::Whole } else { Depth::Start };
    let mut surveys: Vec<_> =
        sources.iter().progress_with(bar()).map(|it| survey(it, depth)).collect::<Result<_>>()?;
    // Distinct recordings as the runtime wrote them are the common case, and need no second look.
    let mut seen = HashSet::default();
    let are_distinct =
        surveys.iter().flat_map(|it| &it.pieces).all(|piece| seen.insert(key(piece)));
    if needs_ends || are_distinct && surveys.iter().all(Survey::is_as_recorded) {
        return Ok(surveys);
    }
    for (source, known) in sources.iter().zip(&mut surveys).progress_with(bar()) {
        if known.is_as_recorded() {
            *known = survey(source, Depth::Whole)?;
        }
    }
    Ok(surveys)
}

fn groups(files: &[(&Source, Survey)]) -> Vec<Vec<usize>> {
    if files.first().is_some_and(|(source, _)| source.is_of_samples) {
        return vec![Vec::from_iter(0..files.len())];
    }
    let recording = |survey: &Survey| {
        let process = survey.process().filter(|_| !survey.is_report)?;
        Some((process.host.clone(), process.pid, process.start_unix_ns))
    };
    let mut groups = group_by_key(files.iter().map(|(_, survey)| recording(survey)));
    for group in &mut groups {
        group.sort_by_key(|&index| files[index].1.pieces.first().map(|piece| piece.from_ns));
    }
    for (guest, (_, other)) in files.iter().enumerate() {
        let is_other_tools =
            matches!(&other.pieces[..], [piece] if matches!(piece.recording, Identity::Hashed(_)));
        let is_host =
            |group: &Vec<usize>| group.iter().any(|&own| is_same_process(&files[own].1, other));
        let mut hosts = groups.iter_mut().filter(|group| is_other_tools && is_host(group));
        if let (Some(only), None) = (hosts.next(), hosts.next()) {
            only.push(guest);
            groups.retain(|group| *group != [guest]);
        }
    }
    groups
}

/// Whether another tool's trace is of the process that opscope recorded. Their threads are then the same threads.
fn is_same_process(own: &Survey, other: &Survey) -> bool {
    let Some(process) = own.process().filter(|_| !own.is_report) else { return false };
    let extents = own.extent_unix_ns().zip(other.extent_unix_ns());
    // Most tools do not name their host. Ranks in containers may all have one process id.
    other.pids.contains(&process.pid.to_string())
        && other.host.as_ref().is_none_or(|host| *host == process.host)
        && process.rank.zip(other.rank).is_none_or(|(own, other)| own == other)
        && extents.is_some_and(|(own, other)| own.0 <= other.1 && other.0 <= own.1)
}

/// The indices of equal keys, in order of first appearance. One with no key stands alone.
pub fn group_by_key<K: Hash + Eq>(keys: impl IntoIterator<Item = Option<K>>) -> Vec<Vec<usize>> {
    let (mut groups, mut places) = (Vec::<Vec<usize>>::new(), HashMap::default());
    for (index, key) in keys.into_iter().enumerate() {
        let place = key.map_or(groups.len(), |key| *places.entry(key).or_insert(groups.len()));
        match groups.get_mut(place) {
            Some(group) => group.push(index),
            None => groups.push(vec![index]),
        }
    }
    groups
}
