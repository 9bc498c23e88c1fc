//! The sampler's thread.

use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;
use std::process::{Child, Command};
use std::sync::mpsc::{Receiver, Sender, TryRecvError};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use nix::errno::Errno;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use opscope_format::record::Start;
use opscope_format::record::samples::{LOOKS_EVERY_NS, Samples};
use tempfile::TempPath;

use super::binaries::Binaries;
use super::clock::{Clock, LEAST_STEP_NS, monotonic_ns};
use super::events::{Change, Event};
use super::procfs;
use super::rings::{Rings, errno};
use super::spool::Spool;
use super::threads::Threads;
use super::unwind::Place;

/// The rings are emptied at least this often, and sleeping threads are looked at no more often.
const ROUND: Duration = Duration::from_nanos(LOOKS_EVERY_NS);
/// The most sleeping threads that are looked at in a round.
const LOOKS_IN_A_ROUND: usize = 32;
/// A record gets its time before it reaches its ring. So the newest events wait, in case an older one is still to come.
const SETTLING: Duration = Duration::from_millis(2);
/// How often the threads of a process are listed, to find those that it started while it was being attached to.
const MOST_LISTINGS: usize = 4;

pub enum Request {
    Spawn(Box<Command>, Sender<io::Result<Child>>),
    /// A process, and the step of the wall clock since its recording began.
    Attach(u32, i64, Sender<Result<()>>),
}

/// The samples of a session that has ended, before they have symbols.
pub struct Spooled {
    pub file: TempPath,
    pub places: Vec<Place>,
    pub binaries: Binaries,
}

pub struct Session {
    rings: Rings,
    threads: Threads,
    /// Events that have left the rings, and have not been given to `threads` yet.
    waiting: Vec<Event>,
    /// When sleeping threads were last looked at.
    looked_at: u64,
}

impl Session {
    pub fn open(rate: u32, folder: &Path, origin_unix_ns: Option<u64>) -> Result<Self> {
        let period_ns = 1_000_000_000 / u64::from(rate);
        let rings = Rings::open(period_ns)?;
        let mut clock = Clock::new(origin_unix_ns);
        let host = nix::unistd::gethostname()?.to_string_lossy().into_owned();
        let start = Start::of_samples(host, clock.origin_unix_ns, clock.now());
        let header =
            Samples { period_ns, has_kernel: rings.settings.has_kernel, ..Samples::default() };
        let spool = Spool::create(folder, &start, header)
            .with_context(|| format!("cannot write samples in {}", folder.display()))?;
        Ok(Self { rings, threads: Threads::new(clock, spool), waiting: Vec::new(), looked_at: 0 })
    }

    /// Samples until the other end of `requests` is dropped.
    pub fn serve(self, requests: Receiver<Request>) -> Result<Spooled> {
        let outcome = catch_unwind(AssertUnwindSafe(|| self.sample(&requests)));
        // A program can ask for a signal when the thread that started it ends. So this one outlasts any failure.
        requests.iter().for_each(drop);
        outcome.map_err(|_| anyhow!("the sampler has failed"))?.context("cannot store the samples")
    }

    fn sample(mut self, requests: &Receiver<Request>) -> io::Result<Spooled> {
        while self.threads.spool.outcome.is_ok() {
            match requests.try_recv() {
                Ok(Request::Spawn(mut command, answer)) => {
                    let _ = answer.send(command.spawn());
                    allow_more_files();
                }
                Ok(Request::Attach(pid, step_ns, answer)) => {
                    allow_more_files();
                    let _ = answer.send(self.attach(pid, step_ns));
                }
                Err(TryRecvError::Empty) => self.rings.wait(ROUND),
                Err(TryRecvError::Disconnected) => break,
            }
            self.take_events(monotonic_ns().saturating_sub(SETTLING.as_nanos() as u64));
            self.look_at_sleepers();
        }
        let end = monotonic_ns();
        self.rings.disable();
        self.take_events(u64::MAX);
        self.threads.end_all(end);
        let Threads { mut clock, spool, unwinding, .. } = self.threads;
        let (file, places) = spool.finish(clock.now(), self.rings.losses())?;
        Ok(Spooled { file, places, binaries: unwinding.binaries })
    }

    /// Empties the rings, and passes on the events up to `time`. A thread's events may be in any ring.
    fn take_events(&mut self, time: u64) {
        self.rings.drain(&mut self.waiting);
        self.waiting.sort_by_key(|event| event.time);
        let settled = self.waiting.partition_point(|event| event.time <= time);
        for event in self.waiting.drain(..settled) {
            self.threads.take(event);
        }
    }

    /// A switch does not say what a thread sleeps on, and only a privileged user may take a sample there. But `/proc`
    /// says it of a thread that is asleep now. A long sleep is always seen, and a short one in proportion to its length.
    fn look_at_sleepers(&mut self) {
        if monotonic_ns() < self.looked_at + ROUND.as_nanos() as u64 {
            return;
        }
        self.looked_at = monotonic_ns();
        for (pid, tid) in std::iter::from_fn(|| self.threads.next_sleeper()).take(LOOKS_IN_A_ROUND)
        {
            let time = monotonic_ns();
            if let Some(channel) = procfs::wait_channel(pid, tid) {
                self.waiting.push(Event { time, pid, tid, change: Change::SleepsIn(channel) });
            }
        }
    }

    /// Attaches to a process and to its descendants. Only the first must allow it.
    fn attach(&mut self, pid: u32, step_ns: i64) -> Result<()> {
        let shift_ns = self.threads.clock.shift_ns();
        let step_ns = if step_ns.unsigned_abs() < LEAST_STEP_NS { 0 } else { step_ns };
        self.attach_process(pid, shift_ns.saturating_sub(step_ns))?;
        let mut parents = vec![pid];
        while let Some(parent) = parents.pop() {
            for child in
                procfs::threads(parent).into_iter().flat_map(|tid| procfs::children(parent, tid))
            {
                if child != std::process::id() && self.attach_process(child, shift_ns).is_ok() {
                    parents.push(child);
                }
            }
        }
        Ok(())
    }

    fn attach_process(&mut self, pid: u32, shift_ns: i64) -> Result<()> {
        for _ in 0..MOST_LISTINGS {
            let mut tids = procfs::threads(pid);
            // A thread that has inherited events must not get a second set. The record of its start is there by now.
            std::thread::sleep(SETTLING);
            self.take_events(u64::MAX);
            tids.retain(|&tid| !self.threads.knows(tid));
            if tids.is_empty() {
                break;
            }
            for tid in tids {
                match self.attach_thread(pid, tid, shift_ns) {
                    Ok(()) => self.take_events(monotonic_ns()),
                    Err(error) => match errno(&error) {
                        Errno::ESRCH => {}
                        Errno::EACCES | Errno::EPERM => bail!(
                            "the kernel does not let this user sample it: run the command as the process's user, or grant CAP_PERFMON"
                        ),
                        Errno::EMFILE => bail!(
                            "each of its threads needs two open files for each core: raise the hard limit of `ulimit -n`"
                        ),
                        _ => return Err(error.into()),
                    },
                }
            }
        }
        Ok(())
    }

    fn attach_thread(&mut self, pid: u32, tid: u32, shift_ns: i64) -> io::Result<()> {
        let events = self.rings.open_for(tid)?;
        let time = monotonic_ns();
        self.rings.enable(events)?;
        // This is read after the events are on, and is dated before. So any change meanwhile has an event that follows it.
        let mut found = vec![Change::Found(shift_ns), Change::Named(procfs::thread_name(pid, tid))];
        if !self.threads.knows_process(pid) {
            found.extend(procfs::mappings(pid).into_iter().map(Change::Mapped));
        }
        found.extend(
            procfs::is_asleep(pid, tid).then_some(Change::LeftCore { is_preempted: false }),
        );
        self.waiting.extend(found.into_iter().map(|change| Event { time, pid, tid, change }));
        Ok(())
    }
}

/// Each binary and each attached thread takes descriptors. A program must have been started before this, since it would
/// inherit the limit.
fn allow_more_files() {
    if let Ok((_, most)) = getrlimit(Resource::RLIMIT_NOFILE) {
        let _ = setrlimit(Resource::RLIMIT_NOFILE, most, most);
    }
}
