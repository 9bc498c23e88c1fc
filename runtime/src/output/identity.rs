//! Which process this is, for file names and metadata.

use std::ffi::CStr;
use std::path::{Path, PathBuf};

use crate::report::Process;
use crate::{Error, os};

/// Set by Open MPI, other MPI launchers and Slurm. The innermost launcher comes first.
const CLUSTER_RANK_VARIABLES: [&CStr; 3] = [c"OMPI_COMM_WORLD_RANK", c"PMI_RANK", c"SLURM_PROCID"];
/// What a node counts for in a rank, where the launcher does not say how many processes each node has.
const RANKS_FOR_NODE: u32 = 1000;

/// The rank that a launcher gave this process. torchrun sets `RANK`, while Lightning's launcher sets only `NODE_RANK`
/// and `LOCAL_RANK`.
fn rank(number: impl Fn(&CStr) -> Option<u32>) -> Option<u32> {
    let on_node = |ranks_for_node: u32| {
        number(c"NODE_RANK")?.checked_mul(ranks_for_node)?.checked_add(number(c"LOCAL_RANK")?)
    };
    let is_first_node = number(c"NODE_RANK") == Some(0);
    number(c"RANK")
        .or_else(|| on_node(number(c"LOCAL_WORLD_SIZE").or(is_first_node.then_some(0))?))
        .or_else(|| CLUSTER_RANK_VARIABLES.into_iter().find_map(&number))
        .or_else(|| on_node(RANKS_FOR_NODE))
        .or_else(|| number(c"LOCAL_RANK"))
}

#[derive(Clone)]
pub(crate) struct Identity {
    pid: u32,
    host: String,
    rank: Option<u32>,
}

impl Identity {
    pub(crate) fn of_this_process() -> Self {
        Self { pid: std::process::id(), host: os::host_name(), rank: Self::rank_now() }
    }

    /// The rank that the variables give at this moment. It takes no lock and does not allocate, so a fork's handlers
    /// may call it. The profiler's own threads must not, since the program may be changing its variables.
    pub(crate) fn rank_now() -> Option<u32> {
        rank(os::number_in_variable)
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

#[cfg(test)]
mod tests {
    #[test]
    fn each_launchers_variables_give_the_rank() {
        for (variables, expected) in [
            ("", None),
            ("RANK=5 NODE_RANK=1 LOCAL_RANK=1 SLURM_PROCID=1", Some(5)),
            ("NODE_RANK=0 LOCAL_RANK=3 SLURM_PROCID=0", Some(3)),
            ("NODE_RANK=1 LOCAL_RANK=2 LOCAL_WORLD_SIZE=4", Some(6)),
            ("NODE_RANK=1 LOCAL_RANK=2 SLURM_PROCID=6", Some(6)),
            ("NODE_RANK=1 LOCAL_RANK=2", Some(1002)),
            ("LOCAL_RANK=2 OMPI_COMM_WORLD_RANK=10", Some(10)),
            ("LOCAL_RANK=2", Some(2)),
        ] {
            let pairs = Vec::from_iter(variables.split(' ').filter_map(|it| it.split_once('=')));
            let number = |name: &std::ffi::CStr| {
                pairs.iter().find(|it| it.0.as_bytes() == name.to_bytes())?.1.parse().ok()
            };
            assert_eq!(super::rank(number), expected, "{variables}");
        }
    }
}
