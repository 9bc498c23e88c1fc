//! Samples the running processes of a live folder, for a capture.

use std::collections::BTreeSet;

use anyhow::{Error, Result, ensure};
use opscope_format::folder::Member;

use crate::folder::{Folder, PlainFile};
use crate::output::tell;
use crate::read::Source;
use crate::sample::{Sampler, is_process_of};

pub struct FolderSampler {
    sampler: Sampler,
    /// The recordings that it has tried to attach to.
    tried: BTreeSet<String>,
}

impl FolderSampler {
    /// It is an error if none of the processes can be sampled.
    pub fn start(rate: u32, folder: &Folder) -> Result<Self> {
        // In a native file the oldest recording comes first, and the samples must come before any spans.
        let starts = folder.contents.members.iter().map(|member| member.process.start_unix_ns);
        let origin_unix_ns = starts.min().map(|oldest| oldest.saturating_sub(1));
        let sampler = Sampler::start(rate, &std::env::temp_dir(), origin_unix_ns)?;
        let mut new = Self { sampler, tried: BTreeSet::new() };
        let mut failures = new.attach_to_new(folder);
        if failures.len() == new.tried.len()
            && let Some(failure) = failures.pop()
        {
            return Err(failure);
        }
        warn(failures);
        Ok(new)
    }

    /// Attaches to the processes that have started since the last call.
    pub fn follow(&mut self, folder: &Folder) {
        warn(self.attach_to_new(folder));
    }

    fn attach_to_new(&mut self, folder: &Folder) -> Vec<Error> {
        let mut failures = Vec::new();
        for member in folder.contents.members.iter().filter(|member| member.state.is_alive()) {
            if self.tried.insert(member.name.clone())
                && let Err(error) = self.attach(member)
            {
                failures
                    .push(error.context(format!("{} cannot be sampled", member.process.label())));
            }
        }
        failures
    }

    fn attach(&self, member: &Member) -> Result<()> {
        let black_box = member.black_box::<PlainFile>().and_then(Result::ok);
        let name = black_box.as_ref().map(|_| &*member.name);
        ensure!(
            is_process_of(member.process.pid, name, &member.status.program),
            "it is in another container, on another host or of another user: run the command beside it, as its user"
        );
        self.sampler.attach(member.process.pid, black_box.map_or(0, |it| it.clock_step_ns()))
    }

    pub fn finish(self) -> Result<Source> {
        self.sampler.finish()
    }
}

fn warn(failures: Vec<Error>) {
    for failure in failures {
        tell("warning", &format!("{failure:#}"));
    }
}
