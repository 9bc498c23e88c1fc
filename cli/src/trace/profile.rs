//! A report, with what the command knows besides: its ranks, and memory over time.

use std::collections::BTreeSet;

use anyhow::Result;
use opscope_format::Report;
use opscope_format::text::with_module;
use serde::{Deserialize, Serialize};

use super::ranks::Rank;
use crate::read::{Incomplete, Piece, Warning};

/// What one file holds, or several together. As JSON it is a report, with more keys.
#[derive(Default, Serialize)]
pub struct Profile {
    /// The figures.
    #[serde(flatten, serialize_with = "with_groups")]
    pub report: Report,
    /// The parts of a merged report.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(crate) ranks: Vec<Rank>,
    /// The recordings that it was made from, apart from those that `process` and `ranks` tell from all others.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(crate) recordings: Vec<Piece>,
    /// What the report's warnings say that it lacks.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub(crate) incomplete: BTreeSet<Incomplete>,
    #[serde(skip)]
    pub(crate) memory_series: Vec<Series>,
    /// For another tool's trace, which has no `process`.
    #[serde(skip)]
    pub(crate) rank: Option<u32>,
}

fn with_groups<S: serde::Serializer>(report: &Report, serializer: S) -> Result<S::Ok, S::Error> {
    opscope_format::report::with_groups(report).serialize(serializer)
}

#[derive(Clone, Serialize)]
pub struct Sample {
    /// From the start of the trace.
    pub ns: i64,
    pub total: u64,
    /// In the order of the series' tags.
    pub tagged: Vec<u64>,
}

/// One device's memory in one process.
#[derive(Clone, Serialize)]
pub struct Series {
    pub device: String,
    pub tags: Vec<String>,
    pub samples: Vec<Sample>,
}

impl Profile {
    pub(crate) fn of(report: Report) -> Self {
        Self { report, ..Self::default() }
    }

    pub(super) fn from_json(text: &str) -> Result<Self> {
        #[derive(Deserialize)]
        struct Added {
            #[serde(default)]
            ranks: Vec<Rank>,
            #[serde(default)]
            recordings: Vec<Piece>,
            incomplete: Option<BTreeSet<Incomplete>>,
        }
        let report = Report::from_json(text)?;
        let Added { ranks, recordings, incomplete } = serde_json::from_str(text)?;
        let released = || {
            report.warnings.iter().filter_map(|it| Incomplete::of_released_sentence(it)).collect()
        };
        Ok(Self {
            ranks,
            recordings,
            incomplete: incomplete.unwrap_or_else(released),
            ..Self::of(report)
        })
    }

    /// Puts warnings before those that the report has.
    pub(super) fn warn_first(&mut self, warnings: &[Warning]) {
        self.report.warnings.splice(..0, warnings.iter().map(Warning::to_string));
        self.incomplete.extend(warnings.iter().filter_map(Warning::incomplete));
    }

    /// Merges recordings, each of which has a name.
    pub(crate) fn side_by_side(parts: Vec<(Self, &str)>) -> Self {
        let parts = match <[_; 1]>::try_from(parts) {
            Ok([(only, _)]) => return only,
            Err(parts) => parts,
        };
        // A warning names its file, unless every file has it.
        let mut shared =
            parts.first().map(|(it, _)| it.report.warnings.clone()).unwrap_or_default();
        shared.retain(|text| parts.iter().all(|(part, _)| part.report.warnings.contains(text)));
        let mut merged = Self::default();
        for (mut part, name) in parts {
            for text in part.report.warnings.iter_mut().filter(|text| !shared.contains(text)) {
                *text = format!("{name}: {text}");
            }
            if part.ranks.is_empty() {
                part.ranks.push(Rank::of(&part.report, part.rank, name));
            }
            for mut series in part.memory_series {
                series.device = format!("{}, {}", series.device, part.ranks[0].label());
                merged.memory_series.push(series);
            }
            merged.report.merge(&part.report);
            merged.ranks.append(&mut part.ranks);
            merged.recordings.append(&mut part.recordings);
            merged.incomplete.append(&mut part.incomplete);
        }
        merged
    }
}

/// Makes rows' names agree across reports. A report keeps a function's module beside its name; an older trace has it in
/// the name, and only where names collide. So a report whose rows have no modules takes them from the other reports.
pub fn unify_module_names(reports: &mut [&mut Report]) {
    let mut spellings = foldhash::HashMap::default();
    for row in reports.iter().flat_map(|report| &report.rows) {
        let Some(module) = &row.module else { continue };
        for spelling in [row.name.clone(), with_module(&row.name, module)] {
            let meant = Some((row.name.clone(), row.module.clone()));
            let known = spellings.entry((row.domain.clone(), spelling)).or_insert(meant.clone());
            known.take_if(|known| Some(&*known) != meant.as_ref());
        }
    }
    for report in
        reports.iter_mut().filter(|report| report.rows.iter().all(|row| row.module.is_none()))
    {
        let rows = report.rows.iter_mut().map(|row| (&row.domain, &mut row.name, &mut row.module));
        let paths =
            report.paths.iter_mut().map(|path| (&path.domain, &mut path.name, &mut path.module));
        for (domain, name, module) in rows.chain(paths) {
            if let Some(Some(meant)) = spellings.get(&(domain.clone(), name.clone())) {
                (*name, *module) = meant.clone();
            }
        }
    }
}
