//! Which process this is, for file names and metadata.

use std::path::{Path, PathBuf};

use crate::report::Process;
use crate::{Error, os};

/// Set by torchrun, Open MPI, other MPI launchers and Slurm. The innermost launcher comes first.
const RANK_VARIABLES: [&str; 4] = ["RANK", "OMPI_COMM_WORLD_RANK", "PMI_RANK", "SLURM_PROCID"];

#[derive(Clone)]
pub(crate) struct Identity {
    pid: u32,
    host: String,
    rank: Option<u32>,
}

impl Identity {
    pub(crate) fn of_this_process() -> Self {
        let rank = |variable: &&str| std::env::var(variable).ok()?.trim().parse().ok();
        Self {
            pid: std::process::id(),
            host: os::host_name(),
            rank: RANK_VARIABLES.iter().find_map(rank),
        }
    }

    /// This process, for a recording that began this long after 1970.
    pub(crate) fn process(&self, start_unix_ns: u64) -> Process {
        let mut process = Process::default();
        (process.pid, process.host, process.rank) = (self.pid, self.host.clone(), self.rank);
        process.start_unix_ns = start_unix_ns;
        process
    }

    /// Fills in `{pid}`, `{rank}` and `{host}`. Any other word in braces in the file's name is
    /// taken for a typing error.
    pub(crate) fn fill(&self, setting: &str, template: &Path) -> Result<PathBuf, Error> {
        let Some(text) = template.to_str() else {
            return Ok(template.to_owned());
        };
        let filled = text
            .replace("{pid}", &self.pid.to_string())
            .replace("{rank}", &self.rank.unwrap_or(0).to_string())
            .replace("{host}", &self.host.replace(['/', '\\'], "_"));
        let name = Path::new(&filled).file_name().and_then(|name| name.to_str());
        let has_braces =
            |name: &str| name.split_once('{').is_some_and(|(_, rest)| rest.contains('}'));
        if filled.is_empty() || name.is_some_and(has_braces) {
            let expected = "a path, in which only `{pid}`, `{rank}` and `{host}` are filled in";
            return Err(Error::setting(setting, text, expected));
        }
        Ok(filled.into())
    }
}
