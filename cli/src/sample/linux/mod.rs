//! Sampling by Linux's perf events.
//!
//! One thread does all the work while the program runs. It takes `events` from the kernel's `rings`, follows the
//! program's `threads` through them, and has `unwind` turn each copy of a stack into addresses. Those wait in the
//! `spool`. They get their `symbols` only at the end, because reading debug information is slow.

mod binaries;
mod clock;
mod events;
mod mappings;
mod procfs;
mod rings;
mod session;
mod spool;
mod symbols;
mod threads;
mod unwind;

use std::fs::File;
use std::io;
use std::path::Path;
use std::process::{Child, Command};
use std::sync::mpsc::{self, Sender};
use std::thread::JoinHandle;

use anyhow::{Context, Result, anyhow};

pub use procfs::is_process_of;
use session::{Request, Session, Spooled};

use crate::read::Source;

const STOPPED: &str = "the sampler has stopped";

/// Samples the programs that it has started or has been attached to, and all that they start.
pub struct Sampler {
    requests: Sender<Request>,
    thread: JoinHandle<Result<Spooled>>,
}

impl Sampler {
    /// Fails with a `Refusal` if the kernel will not sample. Temporary files go into `folder`. The samples' times count
    /// from `origin_unix_ns`, or else from now.
    pub fn start(rate: u32, folder: &Path, origin_unix_ns: Option<u64>) -> Result<Self> {
        let (requests, received) = mpsc::channel();
        let (opened, has_opened) = mpsc::channel();
        let folder = folder.to_owned();
        let work = move || {
            let session = Session::open(rate, &folder, origin_unix_ns)?;
            let _ = opened.send(());
            session.serve(received)
        };
        let thread = std::thread::Builder::new().name("opscope-sampler".to_owned()).spawn(work)?;
        let sampler = Self { requests, thread };
        match has_opened.recv() {
            Ok(()) => Ok(sampler),
            Err(_) => Err(sampler.stop().err().unwrap_or_else(|| anyhow!(STOPPED))),
        }
    }

    /// Starts a program, which is sampled from its first instruction.
    pub fn spawn(&self, command: Command) -> io::Result<Child> {
        let (answer, answered) = mpsc::channel();
        let _ = self.requests.send(Request::Spawn(Box::new(command), answer));
        answered.recv().map_err(|_| io::Error::other(STOPPED))?
    }

    /// Samples a running process and its descendants, unless they are sampled already. `clock_step_ns` is how far the
    /// wall clock has been set forward since that process began its recording.
    pub fn attach(&self, pid: u32, clock_step_ns: i64) -> Result<()> {
        let (answer, answered) = mpsc::channel();
        let _ = self.requests.send(Request::Attach(pid, clock_step_ns, answer));
        answered.recv().context(STOPPED)?
    }

    fn stop(self) -> Result<Spooled> {
        drop(self.requests);
        self.thread.join().map_err(|_| anyhow!(STOPPED))?
    }

    /// Stops sampling, and gives a trace of the samples.
    pub fn finish(self) -> Result<Source> {
        let file = symbols::resolve(self.stop()?).context("cannot store the samples")?;
        Ok(Source::made("the run".to_owned(), move || Ok(Box::new(File::open(&file)?)))
            .of_samples())
    }
}
