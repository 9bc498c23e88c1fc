//! Reads traces and reports into profiles.

use std::io::Read;

use anyhow::{Context, Result, bail};
use opscope_format::Report;
use serde::Deserialize;

use crate::analysis::{Collector, Options};
use crate::input::{self, Content, Source};
use crate::parts::{self, Part};
use crate::profile::{Profile, unify_module_names};
use crate::ranks::Rank;

impl Profile {
    /// Reads a trace or a report.
    ///
    /// # Errors
    /// If it is neither, with the position and the cause.
    pub fn read(bytes: impl Read) -> Result<Self> {
        Self::read_with(bytes, &Options::default())
    }

    /// As [`Self::read`], but recomputes from a trace's events even if it holds its report.
    ///
    /// # Errors
    /// If it is not a trace.
    pub fn from_events(bytes: impl Read) -> Result<Self> {
        Self::read_with(bytes, &Options { from_events: true, ..Options::default() })
    }

    fn read_with(bytes: impl Read, options: &Options) -> Result<Self> {
        #[derive(Deserialize)]
        struct Merged {
            #[serde(default)]
            ranks: Vec<Rank>,
        }
        let mut collector = Collector::new(options);
        match input::read(bytes, &mut collector)? {
            Content::Trace(warnings) => collector.finish(warnings),
            Content::Report(_) if options.needs_events() => {
                bail!(
                    "it is a report, which has no events: --from-events and --split-by need a trace"
                )
            }
            Content::Report(text) => {
                let report = Report::from_json(&text)?;
                let Merged { ranks } = serde_json::from_str(&text)?;
                Ok(Self { ranks, ..Self::of(report) })
            }
        }
    }

    /// Reads the traces of one recording as one, since a span's calls may be in an earlier file.
    fn load_parts(parts: &[&Source], options: &Options) -> Result<Self> {
        let are_native = parts.iter().all(|part| part.is_native_file());
        // A finished trace holds its report, so first try reading that and skipping the spans.
        if are_native && !options.needs_events() {
            let (collector, warnings) = collect(parts, Collector::for_stored_reports())?;
            if collector.has_stored_reports() {
                return collector.finish(warnings).with_context(|| parts[0].name.clone());
            }
        }
        if let [only] = parts {
            let profile = only.open().and_then(|bytes| Self::read_with(bytes, options));
            return profile.with_context(|| only.name.clone());
        }
        let new_collector = if are_native { Collector::new } else { Collector::for_json_parts };
        let (collector, warnings) = collect(parts, new_collector(options))?;
        collector.finish(warnings).with_context(|| parts[0].name.clone())
    }

    /// One profile for each recording, with the name of its first file.
    fn load_recordings<'a>(
        sources: &'a [Source],
        options: &Options,
    ) -> Result<Vec<(Self, &'a str)>> {
        let mut loaded = Vec::new();
        for group in parts::by_recording(&Vec::from_iter(sources.iter().map(Part::peek))) {
            let parts: Vec<_> = group.into_iter().map(|index| &sources[index]).collect();
            loaded.push((Self::load_parts(&parts, options)?, &*parts[0].name));
        }
        unify_module_names(
            &mut loaded.iter_mut().map(|(it, _)| &mut it.report).collect::<Vec<_>>(),
        );
        let groups = parts::group(loaded.iter().map(|(profile, _)| {
            let process = profile.report.process.as_ref()?;
            Some((&process.host, process.pid, process.rank, process.start_unix_ns))
        }));
        let join = |group: Vec<usize>| {
            let taken = group.into_iter().map(|index| std::mem::take(&mut loaded[index]));
            taken.reduce(|(mut whole, name), (later, _)| {
                whole.report.merge(&later.report);
                whole.memory_series.extend(later.memory_series);
                (whole, name)
            })
        };
        Ok(groups.into_iter().filter_map(join).collect())
    }

    /// Merges the files, if there are several.
    pub(crate) fn load_all(sources: &[Source], options: &Options) -> Result<Self> {
        if let [only] = sources {
            return Self::load_parts(&[only], options);
        }
        Self::load_recordings(sources, options).map(Self::side_by_side)
    }
}

/// Reads traces into `collector`, and gives that with the readers' warnings.
fn collect(parts: &[&Source], mut collector: Collector) -> Result<(Collector, Vec<String>)> {
    let mut warnings = Vec::new();
    for part in parts {
        let content = part.open().and_then(|bytes| input::read(bytes, &mut collector));
        if let Content::Trace(more) = content.with_context(|| part.name.clone())? {
            let name = if parts.len() > 1 { format!("{}: ", part.name) } else { String::new() };
            warnings.extend(more.iter().map(|text| format!("{name}{text}")));
        }
    }
    Ok((collector, warnings))
}
