//! The recordings that a live folder's report names, so that it counts once beside the folder and its processes' files.
//!
//! A folder forgets which processes it has folded. So each run is named too, as a stretch of the folder's whole life.

use std::collections::BTreeMap;
use std::sync::Arc;

use opscope_format::folder::{Contents, Member, Run, Summary};
use opscope_format::report::Process;

use crate::read::{Identity, Piece};

/// The pieces for some of the runs in `all`, and for their processes.
pub(super) fn of_runs<'a>(
    all: &Summary,
    runs: impl IntoIterator<Item = &'a Run>,
    members: &[Arc<Member>],
) -> Vec<Piece> {
    let runs = Vec::from_iter(runs);
    let mut pieces = known_processes(&runs, members);
    for piece in &mut pieces {
        piece.is_in_run = true;
    }
    let first = all.all_runs().find_map(Run::lifetime_unix_ns).map_or(0, |(from, _)| from);
    for (from, until) in runs.into_iter().filter_map(Run::lifetime_unix_ns) {
        let folder = Identity::Hashed(format!("folder {first}"));
        pieces.push(Piece::new(folder, 0, Some(from.saturating_sub(first)), until - from));
    }
    pieces
}

/// The pieces for what one command has had recorded. Other commands' processes may be in the same runs, so those are not
/// named.
pub(super) fn of_launch(contents: &Contents, began_unix_ns: u64) -> Vec<Piece> {
    let all = contents.runs();
    let runs = Vec::from_iter(all.all_runs());
    let mut pieces = known_processes(&runs, &contents.members);
    let processes: u64 = runs.iter().map(|run| run.counts().processes).sum();
    if processes > pieces.len() as u64 {
        // Without this the report could be left out for a file that lacks the folded workers.
        let end = runs.iter().filter_map(|run| Some(run.lifetime_unix_ns()?.1)).max().unwrap_or(0);
        let launch = Identity::Hashed(format!("command {began_unix_ns}"));
        pieces.push(Piece::new(launch, 0, Some(0), end.saturating_sub(began_unix_ns)));
    }
    pieces
}

fn known_processes(runs: &[&Run], members: &[Arc<Member>]) -> Vec<Piece> {
    let mut pieces = BTreeMap::new();
    let mut add = |process: &Process, length_ns| {
        let key = (process.start_unix_ns, process.host.clone(), process.pid);
        pieces.insert(key, Piece::new(Identity::Own(process.clone()), 0, Some(0), length_ns));
    };
    for run in runs {
        // A folded process's own length is not kept, and it ended no later than its run.
        let until = run.lifetime_unix_ns().map_or(0, |(_, until)| until);
        for sighting in &run.sightings {
            add(&sighting.process, until.saturating_sub(sighting.process.start_unix_ns));
        }
    }
    for member in members {
        add(&member.process, member.report.wall_ns);
    }
    pieces.into_values().collect()
}
