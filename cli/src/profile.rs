//! A report, with what the command knows besides: its ranks, and memory over time.

use std::hash::BuildHasher;
use std::io::{Cursor, Read};
use std::path::{Path, PathBuf};
use std::rc::Rc;

use anyhow::{Context, Result, bail};
use opscope_format::Report;
use opscope_format::text::with_module;
use same_file::{Handle, is_same_file};
use serde::{Deserialize, Serialize};

use crate::analysis::{Collector, Options, Series};
use crate::folder::{self, Folder};
use crate::input::{self, Content, Source};
use crate::parts::{self, Part};
use crate::ranks::Rank;

/// What one file holds, or several together. As JSON it is a report, with one more key.
#[derive(Default, Serialize)]
pub struct Profile {
    /// The figures.
    #[serde(flatten)]
    pub report: Report,
    /// The parts of a merged report.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(crate) ranks: Vec<Rank>,
    #[serde(skip)]
    pub(crate) memory_series: Vec<Series>,
    /// For another tool's trace, which has no `process`.
    #[serde(skip)]
    pub(crate) rank: Option<u32>,
}

impl Profile {
    pub(crate) fn of(report: Report) -> Self {
        Self { report, ..Self::default() }
    }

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
        // A finished trace holds its report, and its spans then need neither time nor memory.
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
        spell_alike(&mut loaded.iter_mut().map(|(it, _)| &mut it.report).collect::<Vec<_>>());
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
        }
        merged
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

/// What a live folder is taken as.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum FolderAs {
    /// One report, of all its recordings.
    Report,
    Traces,
    TracesIfAny,
}

fn folder_sources(path: &Path, taken_as: FolderAs) -> Result<Vec<Source>> {
    let folder = Folder::read(path)?;
    if taken_as != FolderAs::Report {
        let traces = folder::traces(&folder, folder::Part::Whole);
        if !traces.is_empty() {
            return Ok(traces);
        } else if taken_as == FolderAs::Traces {
            bail!(
                "{}: it has no trace: take one with `opscope capture`, or start the program with OPSCOPE_TRACE or OPSCOPE_ON_FULL=ring",
                path.display()
            );
        }
    }
    let text: Rc<[u8]> = serde_json::to_vec(&folder.profile())?.into();
    Ok(vec![Source::made(path.display().to_string(), move || {
        Ok(Box::new(Cursor::new(Rc::clone(&text))))
    })])
}

/// How every command reads its inputs.
#[derive(clap::Args, Default)]
pub(crate) struct Reading {
    /// Refuse a trace that has a bad event or a bad byte, in place of leaving that out with a warning
    #[arg(long)]
    strict: bool,
}

impl Reading {
    /// The files and live folders named. None may be named twice.
    pub(crate) fn sources(&self, paths: &[PathBuf], taken_as: FolderAs) -> Result<Vec<Source>> {
        let check = |source: Source| {
            let source = source.rereadable()?;
            source.open().and_then(input::check_strictly).with_context(|| source.name.clone())?;
            Ok(source)
        };
        let sources = distinct_sources(paths, taken_as)?;
        if self.strict { sources.into_iter().map(check).collect() } else { Ok(sources) }
    }
}

/// The files and live folders named, of which at most one is standard input.
fn sources(paths: &[PathBuf], taken_as: FolderAs) -> Result<Vec<Source>> {
    if paths.iter().filter(|path| path.as_os_str() == "-").count() > 1 {
        bail!("standard input, `-`, can be read only once");
    }
    let mut sources = Vec::new();
    for path in paths {
        match path.is_dir() && path.as_os_str() != "-" {
            true => sources.extend(folder_sources(path, taken_as)?),
            false => sources.push(Source::new(path)),
        }
    }
    Ok(sources)
}

/// As [`sources`], for files that are added up: one named twice would double its figures.
fn distinct_sources(paths: &[PathBuf], taken_as: FolderAs) -> Result<Vec<Source>> {
    // By hash, since a handle keeps its file open, and there may be thousands.
    let (hasher, mut seen) =
        (foldhash::quality::FixedState::default(), foldhash::HashMap::default());
    for path in
        paths.iter().filter(|path| path.as_os_str() != "-" && (path.is_file() || path.is_dir()))
    {
        let Ok(handle) = Handle::from_path(path) else { continue };
        if let Some(earlier) = seen.insert(hasher.hash_one(handle), path)
            && is_same_file(earlier, path).unwrap_or(false)
        {
            bail!(
                "{} and {} are the same file, which would count twice: name it once",
                earlier.display(),
                path.display()
            );
        }
    }
    sources(paths, taken_as)
}

/// A report keeps a function's module beside its name; an older trace has it in the name, and only where
/// names collide. This gives the rows of traces their modules from the reports beside them.
pub(crate) fn spell_alike(reports: &mut [&mut Report]) {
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
