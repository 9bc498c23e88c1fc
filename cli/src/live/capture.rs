//! `opscope capture`.

use std::io::Write;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use clap::{ArgGroup, Args};
use opscope_format::live::folder::{MOST_CAPTURE_MS, REQUEST, Request};

use crate::diff::quantity;
use crate::export::Export;
use crate::folder::{self, Folder, Member, Part, State};
use crate::input::Source;
use crate::output::tell;
use crate::progress;

const POLL: Duration = Duration::from_millis(50);
/// How long a process gets to take the request, and to complete its trace.
const TIME_TO_BEGIN: Duration = Duration::from_secs(10);
const TIME_TO_END: Duration = Duration::from_secs(60);

/// Take a trace from the running processes of a live folder
#[derive(Args)]
#[command(group = ArgGroup::new("what").required(true), after_help = "\
Examples:
  opscope capture /dev/shm/job --for 5s -o now.pftrace
  opscope capture /dev/shm/job --last -o ring.json        with OPSCOPE_ON_FULL=ring")]
pub struct Options {
    /// The folder that the programs were given as OPSCOPE_DIR
    #[arg(value_name = "DIR")]
    folder: PathBuf,
    /// Trace processes that keep only statistics for this long, such as 5s
    #[arg(long = "for", value_name = "TIME", group = "what", value_parser = quantity::time)]
    duration: Option<u64>,
    /// Copy what their rings hold. The rings stay as they are
    #[arg(long, group = "what")]
    last: bool,
    /// A name that ends in .opscope, .json, .json.gz, .pftrace or .parquet
    #[arg(short, long, value_name = "OUT")]
    output: PathBuf,
}

pub fn run(options: &Options) -> Result<()> {
    let export = Export::to(&options.output, &[])?;
    let mut folder = Folder::read(&options.folder)?;
    let Some(ns) = options.duration else {
        let rings = folder::traces(&folder, Part::Ring);
        ensure!(
            !rings.is_empty(),
            "no process there holds a ring: start one with OPSCOPE_ON_FULL=ring, or use --for. `opscope export` takes the trace of one that has finished"
        );
        return export.write(rings, None);
    };
    let request = Request { id: folder::unix_ns(), ms: ns.div_ceil(1_000_000) };
    ensure!(
        (1..=MOST_CAPTURE_MS).contains(&request.ms),
        "--for must be above 0, and at most an hour"
    );
    let mut members = folder.members();
    members.retain(|it| it.state.is_alive());
    ensure!(
        !members.is_empty(),
        "no process there is running: `opscope export` takes any trace that one has left"
    );
    let asked = members.into_iter().filter_map(|member| {
        let asked = RequestedProcess::new(Arc::clone(&member), request);
        asked.map_err(|error| tell("warning", &format!("{}: {error:#}", member.label()))).ok()
    });
    let mut asked = Vec::from_iter(asked);
    let traces = wait_for(&mut asked, &mut folder, Duration::from_millis(request.ms));
    ensure!(!traces.is_empty(), "no process gave a trace");
    let kept = || format!("the captured files stay in {}", options.folder.display());
    export.write(traces, None).with_context(kept)?;
    asked.iter().for_each(|it| _ = std::fs::remove_file(it.member.file(&request.trace_suffix())));
    Ok(())
}

fn wait_for(
    asked: &mut [RequestedProcess],
    folder: &mut Folder,
    duration: Duration,
) -> Vec<Source> {
    let bar = progress::show(
        Some(duration.as_millis() as u64),
        "{msg} {wide_bar} {eta}",
        "capturing".to_owned(),
    );
    let (began, mut checked, mut traces) = (Instant::now(), Instant::now(), Vec::new());
    while asked.iter().any(|it| !it.is_done) {
        std::thread::sleep(POLL);
        bar.set_position(began.elapsed().as_millis() as u64);
        if checked.elapsed() > Duration::from_secs(1) {
            folder.refresh();
            checked = Instant::now();
        }
        let members = folder.members();
        for it in asked.iter_mut().filter(|it| !it.is_done) {
            let now = members
                .iter()
                .find(|member| member.file("") == it.member.file(""))
                .unwrap_or(&it.member);
            let Some(outcome) = it.outcome(now, began.elapsed(), duration).transpose() else {
                continue;
            };
            it.is_done = true;
            match outcome {
                Ok(trace) => traces.push(trace),
                Err(error) => {
                    bar.suspend(|| tell("warning", &format!("{}: {error:#}", it.member.label())))
                }
            }
        }
    }
    traces
}

/// A process that has been given the request.
struct RequestedProcess {
    member: Arc<Member>,
    request: Request,
    is_done: bool,
}

impl RequestedProcess {
    fn new(member: Arc<Member>, request: Request) -> Result<Self> {
        ensure!(member.state != State::Stopped, "it is stopped, and so records nothing");
        let path = member.file(REQUEST);
        let put = || {
            let mut draft = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(&path))?;
            // Others may read it, so that the superuser can ask another user's process.
            #[cfg(unix)]
            draft.as_file().set_permissions(std::os::unix::fs::PermissionsExt::from_mode(0o644))?;
            draft.write_all(&serde_json::to_vec(&request)?)?;
            anyhow::Ok(draft.persist(&path).map(drop)?)
        };
        put().with_context(|| format!("cannot write {}", path.display()))?;
        Ok(Self { member, request, is_done: false })
    }

    /// Gives nothing while the capture goes on. `now` is the process as it was last read.
    fn outcome(
        &self,
        now: &Member,
        waited: Duration,
        duration: Duration,
    ) -> Result<Option<Source>> {
        let [answer, trace] =
            [self.request.answer_suffix(), self.request.trace_suffix()].map(|it| now.file(&it));
        if answer.is_file() {
            let refusal = std::fs::read_to_string(&answer)?;
            let _ = std::fs::remove_file(&answer);
            ensure!(refusal.is_empty(), "{refusal}");
            return Ok(Some(Source::new(&trace)));
        }
        if !trace.exists() && (waited > TIME_TO_BEGIN || now.state.has_ended()) {
            let _ = std::fs::remove_file(now.file(REQUEST));
            bail!("it did not take the request");
        }
        if now.state.has_ended() || waited > duration + TIME_TO_END {
            tell("warning", &format!("{}: it ended or stopped during the capture", now.label()));
            return Ok(Some(now.trace(Part::Capture).unwrap_or_else(|| Source::new(&trace))));
        }
        Ok(None)
    }
}
