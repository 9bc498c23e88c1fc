//! Finds the files that hold the same calls, such as a trace and its report, a copy, or a merged file and its parts.

use std::cmp::Reverse;

use anyhow::{Result, bail};
use foldhash::HashMap;

use crate::read::{Identity, Piece, Survey};

/// Process ids from here on were made up by a merge, which does not keep the real one.
const FIRST_MADE_UP_PID: u32 = 1 << 22;

/// What pieces of one recording have in common. The rank is left out, because a process may get one later.
pub fn key(piece: &Piece) -> (&str, u64) {
    match &piece.recording {
        Identity::Own(process) => (&process.host, process.start_unix_ns),
        Identity::Hashed(hash) => (hash, 0),
    }
}

/// Whether two pieces with one key have calls in common.
fn overlap(left: &Piece, right: &Piece) -> bool {
    if let (Identity::Own(left), Identity::Own(right)) = (&left.recording, &right.recording) {
        let are_other_ranks = left.rank.zip(right.rank).is_some_and(|(left, right)| left != right);
        if are_other_ranks || left.pid != right.pid && left.pid.max(right.pid) < FIRST_MADE_UP_PID {
            return false;
        }
    }
    match (left.from_ns, right.from_ns) {
        (Some(first), Some(second)) => {
            first == second && (left.length_ns == 0) == (right.length_ns == 0)
                || first < second.saturating_add(right.length_ns)
                    && second < first.saturating_add(left.length_ns)
        }
        // The release 0abb651 did not store where a report begins. Two of one recording are then from `take_report`,
        // and follow each other, unless one is a copy.
        (None, None) => left.length_ns == right.length_ns,
        _ => true,
    }
}

/// For each file that must be left out, the index of a file that has its calls. The files that cover most are kept.
/// If `needs_events`, any trace is kept in preference to a report.
pub fn duplicates(
    surveys: &[Survey],
    names: &[&str],
    needs_events: bool,
) -> Result<Vec<Option<usize>>> {
    let mut order = Vec::from_iter(0..surveys.len());
    order.sort_by_key(|&index| {
        let survey = &surveys[index];
        let ns = survey.pieces.iter().map(|piece| u128::from(piece.length_ns)).sum::<u128>();
        // A trace and its report end a moment apart, and the trace has more to show.
        (
            needs_events && survey.is_report,
            Reverse((if survey.is_report { ns - ns / 100 } else { ns }, survey.pieces.len())),
            survey.is_report,
        )
    });
    let mut kept = HashMap::<_, Vec<(&Piece, usize)>>::default();
    let mut holders = vec![None; surveys.len()];
    for index in order {
        let pieces = &surveys[index].pieces;
        let holder =
            |piece| Some(kept.get(&key(piece))?.iter().find(|(other, _)| overlap(piece, other))?.1);
        let found = Vec::from_iter(pieces.iter().filter_map(holder));
        match found.first() {
            None => {
                for piece in pieces {
                    kept.entry(key(piece)).or_default().push((piece, index));
                }
            }
            Some(&other) if found.len() == pieces.len() => holders[index] = Some(other),
            Some(&other) => bail!(
                "{} and {} have a recording in common, which would count twice, and {0} has others too: give the files that it was made from",
                names[index],
                names[other]
            ),
        }
    }
    Ok(holders)
}
