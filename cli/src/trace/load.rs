//! Reads traces and reports into profiles.

use std::io::Read;

use anyhow::{Result, anyhow, ensure};

use super::inputs::{Inputs, Needs, group_by_key};
use super::model::Trace;
use super::moment::WindowOptions;
use super::profile::{Profile, unify_module_names};
use crate::read::{File, Options, Purpose, Reader, Source};

/// How a trace is turned into a report.
#[derive(Clone, Default)]
pub struct Analysis {
    /// Whether to recompute even where a trace holds its report.
    pub from_events: bool,
    /// The arguments to split rows by.
    pub split_by: Vec<String>,
    /// Whether other tools' names keep their addresses and the numbers of their steps.
    pub keeps_exact_names: bool,
    pub window: WindowOptions,
    /// A glob for the calls that count, with those under them.
    pub within: Option<String>,
    /// Whether the report will be stored, and so must name other tools' traces. That takes a second pass over them.
    pub is_for_storing: bool,
}

impl Analysis {
    pub fn needs_events(&self) -> bool {
        self.from_events
            || !self.split_by.is_empty()
            || self.window.is_given()
            || self.within.is_some()
    }

    fn options(&self) -> Options {
        Options {
            within: self.within.clone(),
            split_by: self.split_by.clone(),
            keeps_exact_names: self.keeps_exact_names,
            ..Options::new(Purpose::Report)
        }
    }

    /// `feed` gives the text of its input if that is a report.
    fn profile(
        &self,
        options: &Options,
        feed: impl FnOnce(&mut Reader<'_>) -> Result<Option<String>>,
        name: &str,
    ) -> Result<Profile> {
        let mut report = None;
        let trace = Trace::read(options, |reader| feed(reader).map(|text| report = text))?;
        let Some(report) = report else { return Ok(trace.into_profile(self.needs_events())) };
        ensure!(
            !self.needs_events(),
            "{name}it is a report, which has no events: --from-events, --split-by, --within, --from and --to need a trace"
        );
        Profile::from_json(&report).map_err(|error| anyhow!("{name}{error:#}"))
    }

    fn of_group(&self, inputs: &Inputs<'_>, group: &[usize]) -> Result<Profile> {
        let are_native = group.iter().all(|&file| inputs.files[file].0.is_native_file());
        // A finished trace holds its report, so first try reading that and skipping the spans.
        if are_native && !self.needs_events() {
            let trace = inputs.trace(
                &[group.to_vec()],
                &Options::new(Purpose::StoredReport),
                group.len() > 1,
            )?;
            if trace.tables.recordings.iter().all(|it| it.has_final_reports())
                && trace.samples_fit_stored_reports()
            {
                return Ok(trace.into_profile(false));
            }
        }
        let options = Options {
            window: inputs.window,
            may_keep_ticks: are_native || group.len() == 1,
            ..self.options()
        };
        let name = format!("{}: ", inputs.name(group));
        self.profile(&options, |reader| inputs.feed(reader, group, group.len() > 1), &name)
    }
}

impl Profile {
    /// Reads a trace or a report.
    ///
    /// # Errors
    /// If it is neither, with the position and the cause.
    pub fn read(bytes: impl Read) -> Result<Self> {
        Self::read_with(bytes, &Analysis::default())
    }

    /// As [`Self::read`], but recomputes from a trace's events even if it holds its report.
    ///
    /// # Errors
    /// If it is not a trace.
    pub fn from_events(bytes: impl Read) -> Result<Self> {
        Self::read_with(bytes, &Analysis { from_events: true, ..Analysis::default() })
    }

    fn read_with(bytes: impl Read, analysis: &Analysis) -> Result<Self> {
        analysis.profile(&analysis.options(), |reader| reader.file(bytes, &File::default()), "")
    }

    /// Merges the files, if there are several.
    pub(crate) fn load_all(sources: &[Source], analysis: &Analysis) -> Result<Self> {
        let needs_survey = analysis.is_for_storing && !sources.iter().all(Source::is_native_file);
        let needs = match (analysis.needs_events(), needs_survey) {
            (true, true) => Needs::SurveyedEvents,
            (true, false) => Needs::Events,
            (false, true) => Needs::SurveyedFigures,
            (false, false) => Needs::Figures,
        };
        Self::load(&Inputs::new(sources, &analysis.window, needs)?, analysis)
    }

    pub(crate) fn load(inputs: &Inputs<'_>, analysis: &Analysis) -> Result<Self> {
        let mut loaded = Vec::new();
        for group in &inputs.groups {
            let mut profile = analysis.of_group(inputs, group)?;
            let mut pieces = inputs.hashed_pieces(group);
            // A stored report has named its own.
            pieces.retain(|new| profile.recordings.iter().all(|it| it.recording != new.recording));
            profile.recordings.append(&mut pieces);
            loaded.push((profile, inputs.name(group)));
        }
        unify_module_names(&mut Vec::from_iter(loaded.iter_mut().map(|(it, _)| &mut it.report)));
        // The reports that `take_report` made of one recording follow each other.
        let groups = group_by_key(loaded.iter().map(|(profile, _)| {
            let process = profile.report.process.as_ref()?;
            Some((&process.host, process.pid, process.rank, process.start_unix_ns))
        }));
        let join = |mut group: Vec<usize>| {
            group.sort_by_key(|&index| loaded[index].0.report.from_ns);
            let taken = group.into_iter().map(|index| std::mem::take(&mut loaded[index]));
            taken.reduce(|(mut whole, name), (mut later, _)| {
                whole.report.merge(&later.report);
                whole.memory_series.append(&mut later.memory_series);
                whole.recordings.append(&mut later.recordings);
                whole.incomplete.append(&mut later.incomplete);
                (whole, name)
            })
        };
        let mut profile = Self::side_by_side(groups.into_iter().filter_map(join).collect());
        profile.warn_first(&inputs.warnings);
        if analysis.window.is_given() {
            profile.warn_first(&Vec::from_iter(inputs.unanchored()));
            let is_empty = profile.report.rows.is_empty() && profile.report.gpu.is_none();
            profile
                .report
                .warnings
                .extend(is_empty.then(|| inputs.empty_warning(&analysis.window)));
        }
        Ok(profile)
    }
}
