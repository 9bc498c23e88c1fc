//! `opscope capture`.

use std::collections::BTreeMap;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Context, Result, ensure};
use clap::{ArgGroup, Args};
use opscope_format::folder::{
    FolderFile, MOST_CAPTURE_MS, Member, REQUEST, Request, STANDING_REQUEST, State, TRACE, unix_ns,
};
use opscope_format::report::all_calls;
use opscope_format::report::units::time;
use tempfile::{NamedTempFile, TempPath};

use super::export::{Export, NEEDS_SAMPLES};
use super::folder_sampler::FolderSampler;
use super::quantity;
use crate::command::child::Interruptions;
use crate::folder::{Folder, Part, PlainFile, Recording, RunOption, Watcher, events_since};
use crate::output::tell;
use crate::progress;
use crate::read::Source;
use crate::sample::SampleOptions;

const POLL: Duration = Duration::from_millis(100);
/// The wait after a reading of the folder is this many times as long as the reading, so that the command takes little
/// from the program that it measures.
const IDLE_FACTOR: u32 = 50;
/// A process may have died this long after its last heartbeat.
const BEAT_NS: u64 = opscope_format::live::layout::HEARTBEAT_PERIOD.as_nanos() as u64;
/// The calls of a running process cannot be counted at exactly the moment at which its capture begins.
const CALLS_IN_DOUBT: u64 = 100;
/// How long a process gets to take the request, and to complete its trace.
const TIME_TO_BEGIN: Duration = Duration::from_secs(10);
const TIME_TO_END: Duration = Duration::from_secs(60);
/// How long the capture waits for a new process when all have ended.
const TIME_TO_RESTART: Duration = Duration::from_secs(5);

/// Take a trace from the running processes of a live folder
#[derive(Args)]
#[command(group = ArgGroup::new("what").required(true), after_help = "\
Examples:
  opscope capture /dev/shm/job --for 5s -o now.pftrace
  opscope capture /dev/shm/job --for 5s --sample -o now.opscope
  opscope capture /dev/shm/job --last -o ring.json        with OPSCOPE_ON_FULL=ring")]
pub struct Options {
    /// The folder that the programs were given as OPSCOPE_DIR
    #[arg(value_name = "DIR")]
    folder: PathBuf,
    /// Trace the processes for this long, such as 5s. Ctrl-C ends it early
    #[arg(long = "for", value_name = "TIME", group = "what", value_parser = quantity::time)]
    duration: Option<u64>,
    /// Copy what their rings hold. The rings stay as they are
    #[arg(long, group = "what", conflicts_with = "sample")]
    last: bool,
    /// A name that ends in .opscope, .json, .json.gz, .pftrace, .parquet or .pprof
    #[arg(short, long, value_name = "OUT")]
    output: PathBuf,
    #[command(flatten)]
    run: RunOption,
    #[command(flatten)]
    sampling: SampleOptions,
}

pub fn run(options: &Options) -> Result<()> {
    let export = Export::to(&options.output, std::slice::from_ref(&options.folder))?;
    let rate = options.sampling.rate();
    ensure!(rate.is_some() || !export.needs_samples(), NEEDS_SAMPLES);
    ensure!(
        rate.is_none() || export.can_hold_samples(),
        "Chrome's JSON has no place for stack samples: choose .opscope, .pftrace, .pprof or .parquet"
    );
    let folder = Folder::read(&options.folder, options.run)?;
    let Some(ns) = options.duration else {
        let rings = folder.traces(Part::Ring);
        ensure!(
            !rings.is_empty(),
            "no process there holds a ring: start one with OPSCOPE_ON_FULL=ring, or use --for. `opscope export` takes the trace of one that has finished"
        );
        return export.write(&rings);
    };
    let ms = ns.div_ceil(1_000_000);
    ensure!((1..=MOST_CAPTURE_MS).contains(&ms), "--for must be above 0, and at most an hour");
    ensure!(
        folder.contents.members.iter().any(|it| it.state.is_alive()),
        "no process there is running: `opscope export` takes any trace that one has left"
    );
    // The sampler comes first and ends last, so that it covers the whole of each trace.
    let sampler = rate.map(|rate| FolderSampler::start(rate, &folder)).transpose()?;
    let request = Request { id: unix_ns(), ms, is_standing: true };
    let mut capture = Capture::begin(&options.folder, request, sampler)?;
    let (mut traces, parts) = capture.wait()?;
    ensure!(!traces.is_empty(), "no process gave a trace");
    let kept = || format!("the captured files stay in {}", options.folder.display());
    if let Some(sampler) = capture.sampler {
        traces.insert(0, sampler.finish().with_context(kept)?);
    }
    export.write(&traces).with_context(kept)?;
    for recording in parts {
        recording.find(&request.trace_suffix()).map(std::fs::remove_file);
    }
    Ok(())
}

/// A capture that is under way.
struct Capture {
    request: Request,
    watcher: Watcher,
    /// The standing request, with its lock. Processes stop capturing once it is removed or the command is killed.
    standing: Option<NamedTempFile>,
    /// What has become of each recording that was alive during the capture.
    seen: BTreeMap<String, Progress>,
    sampler: Option<FolderSampler>,
}

#[derive(Clone, Copy, PartialEq)]
enum Progress {
    /// It was given the request at this time.
    Asked(Instant),
    /// It keeps a ring, and had made this many calls when the capture began.
    InRing(u128),
    Done,
    Refused,
}

/// Writes a request under a name of its own, with a lock on it.
fn draft(folder: &Path, request: Request) -> Result<NamedTempFile> {
    let mut draft = NamedTempFile::new_in(folder)?;
    // Others may read it, so that the superuser can ask another user's process.
    #[cfg(unix)]
    draft.as_file().set_permissions(std::os::unix::fs::PermissionsExt::from_mode(0o644))?;
    draft.write_all(&serde_json::to_vec(&request)?)?;
    // Where the file system has no locks, the processes do not look for this one.
    let _ = draft.as_file().try_lock();
    Ok(draft)
}

fn keeps_ring(member: &Member) -> bool {
    member.status.has_ring && member.status.trace.is_some()
}

impl Capture {
    fn begin(folder: &Path, request: Request, sampler: Option<FolderSampler>) -> Result<Self> {
        let path = folder.join(STANDING_REQUEST);
        let is_taken = PlainFile::open(&path).is_ok_and(|file| file.is_locked());
        ensure!(!is_taken, "another capture is running");
        let put = || anyhow::Ok(draft(folder, request)?.persist(&path)?);
        let file = put().with_context(|| format!("cannot write {}", path.display()))?;
        let standing = Some(NamedTempFile::from_parts(file, TempPath::try_from_path(path)?));
        Ok(Self {
            request,
            watcher: Watcher::new(folder),
            standing,
            seen: BTreeMap::new(),
            sampler,
        })
    }

    /// Gives the traces, and the recordings that have left a part in the folder. A signal ends the capture early.
    fn wait(&mut self) -> Result<(Vec<Source>, Vec<Recording>)> {
        let mut interruptions = Interruptions::catch()?;
        let duration = Duration::from_millis(self.request.ms);
        let bar =
            progress::show(Some(self.request.ms), "{msg} {wide_bar} {eta}", "capturing".to_owned());
        let began = Instant::now();
        let mut last_alive = began;
        loop {
            let read_at = Instant::now();
            let folder = self.watcher.read();
            bar.suspend(|| self.follow(&folder, true));
            let is_wanted = |it: &Progress| matches!(it, Progress::Asked(_) | Progress::InRing(_));
            let next_read = Instant::now() + POLL.max(read_at.elapsed() * IDLE_FACTOR);
            while Instant::now() < next_read.min(began + duration)
                && interruptions.caught().is_none()
            {
                std::thread::sleep(POLL.min(duration.saturating_sub(began.elapsed())));
                bar.set_position(began.elapsed().as_millis() as u64);
            }
            let is_anybody_alive = folder.contents.members.iter().any(|it| it.state.is_alive());
            if is_anybody_alive {
                last_alive = read_at;
            }
            let may_restart = !is_anybody_alive && last_alive.elapsed() < TIME_TO_RESTART;
            let has_more = may_restart || self.seen.values().any(is_wanted);
            if began.elapsed() >= duration || !has_more || interruptions.caught().is_some() {
                break;
            }
        }
        bar.finish_and_clear();
        let is_interrupted = interruptions.caught().is_some();
        drop(interruptions);
        if is_interrupted || began.elapsed() < duration {
            let why =
                if is_interrupted { "it was interrupted" } else { "no process had more to give" };
            let length = time(began.elapsed().as_nanos() as u64);
            tell("warning", &format!("the capture has ended after {length}, because {why}"));
            self.standing = None;
        }

        // The rings go on being overwritten, so they are copied first.
        let mut traces = self.copy_rings();
        let ended = Instant::now();
        let folder = loop {
            let folder = self.watcher.read();
            self.follow(&folder, false);
            let is_waiting = self.seen.values().any(|it| matches!(it, Progress::Asked(_)));
            if !is_waiting || ended.elapsed() > TIME_TO_END {
                break folder;
            }
            std::thread::sleep(POLL);
        };
        self.standing = None;
        let suffix = self.request.trace_suffix();
        let mut parts = folder.recordings();
        parts.retain(|recording| recording.find(&suffix).is_some());
        for recording in &parts {
            // A process that has not completed its part has the rest of it in its black box.
            let is_complete = self.seen.get(&recording.name) == Some(&Progress::Done);
            let joined = if is_complete { None } else { recording.traces(Part::Capture).pop() };
            traces.extend(joined.or_else(|| recording.trace_file(&suffix)));
        }
        Ok((traces, parts))
    }

    /// Takes the processes' answers. With `asks`, it also gives the request to those that have not seen it.
    fn follow(&mut self, folder: &Folder, asks: bool) {
        if let Some(sampler) = self.sampler.as_mut().filter(|_| asks) {
            sampler.follow(folder);
        }
        let members = &folder.contents.members;
        let is_running =
            |name: &str| members.iter().any(|it| it.name == name && !it.state.has_ended());
        for member in members {
            let has_part = member.file(&self.request.trace_suffix()).exists();
            let progress = match self.seen.get(&member.name) {
                Some(&progress) => Ok(progress),
                None if has_part => Ok(Progress::Asked(Instant::now())),
                None if asks && member.state.is_alive() => self.ask(member),
                None => continue,
            };
            let progress = progress.and_then(|it| self.check(member, it, has_part));
            let progress = progress.unwrap_or_else(|error| {
                tell("warning", &format!("{}: {error:#}", member.process.label()));
                Progress::Refused
            });
            self.seen.insert(member.name.clone(), progress);
        }
        // Those that have ended have nothing more to say, and their parts are looked for at the end.
        self.seen.retain(|name, it| {
            is_running(name) || matches!(it, Progress::Done | Progress::Refused)
        });
    }

    fn ask(&self, member: &Member) -> Result<Progress> {
        if keeps_ring(member) {
            let is_new = member.process.start_unix_ns >= self.request.id;
            return Ok(Progress::InRing(if is_new { 0 } else { all_calls(&member.report) }));
        }
        ensure!(member.state != State::Stopped, "it is stopped, and so records nothing");
        let path = member.file(REQUEST);
        let request = self.request.rest().unwrap_or(Request { ms: 1, ..self.request });
        let put = || anyhow::Ok(draft(&member.folder, request)?.persist(&path)?);
        put().with_context(|| format!("cannot write {}", path.display()))?;
        Ok(Progress::Asked(Instant::now()))
    }

    fn check(&self, member: &Member, progress: Progress, has_part: bool) -> Result<Progress> {
        let Progress::Asked(asked) = progress else { return Ok(progress) };
        let answer = member.file(&self.request.answer_suffix());
        if let Ok(refusal) = PlainFile::open(&answer).and_then(std::io::read_to_string) {
            let _ = std::fs::remove_file(&answer);
            ensure!(refusal.is_empty(), "{refusal}");
            return Ok(Progress::Done);
        }
        if !has_part && (asked.elapsed() > TIME_TO_BEGIN || member.state.has_ended()) {
            let _ = std::fs::remove_file(member.file(REQUEST));
            ensure!(member.state.has_ended(), "it did not take the request");
        }
        ensure!(member.state != State::Died, "it died during the capture");
        Ok(progress)
    }

    /// The events since the capture began, of the processes that keep rings, and of those that have ended meanwhile and
    /// left a trace.
    fn copy_rings(&mut self) -> Vec<Source> {
        let began = SystemTime::UNIX_EPOCH + Duration::from_nanos(self.request.id);
        let mut traces = Vec::new();
        for recording in self.watcher.read().recordings() {
            let was_alive = match &recording.member {
                Some(member) => {
                    keeps_ring(member)
                        && (member.state.is_alive()
                            || member.last_seen_unix_ns + BEAT_NS >= self.request.id)
                }
                None => {
                    recording.find(TRACE).and_then(|it| it.metadata().ok()?.modified().ok())
                        >= Some(began)
                }
            };
            if !was_alive {
                continue;
            }
            // The trace file has the events that a dump has taken out of the ring.
            let whole = recording.traces(Part::Whole).pop().filter(Source::is_native_file);
            let Some(trace) = whole.or_else(|| recording.traces(Part::Ring).pop()) else {
                recording
                    .warn("its ring cannot be read from outside: `opscope export` takes its trace");
                continue;
            };
            match events_since(&trace, self.request.id) {
                Ok((trace, spans)) => {
                    self.warn_of_lost_calls(&recording, spans);
                    traces.push(trace);
                }
                Err(error) => recording.warn(&format!("{error:#}")),
            }
        }
        traces
    }

    fn warn_of_lost_calls(&self, recording: &Recording, spans: u64) {
        if let (Some(member), Some(&Progress::InRing(before))) =
            (&recording.member, self.seen.get(&recording.name))
            && let missing @ 1.. =
                all_calls(&member.report).saturating_sub(before + u128::from(spans))
            && missing > u128::from(spans / 100 + CALLS_IN_DOUBT)
        {
            recording.warn(&format!(
                "about {missing} of its calls are missing, since its ring no longer held them"
            ));
        }
    }
}
