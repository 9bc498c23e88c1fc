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

/// For how long two pieces with one key have the same calls, if they have any. It is endless where that is not known.
fn common_ns(left: &Piece, right: &Piece, of_events: bool) -> Option<u64> {
    if let (Identity::Own(left), Identity::Own(right)) = (&left.recording, &right.recording) {
        let are_other_ranks = left.rank.zip(right.rank).is_some_and(|(left, right)| left != right);
        if are_other_ranks || left.pid != right.pid && left.pid.max(right.pid) < FIRST_MADE_UP_PID {
            return None;
        }
    }
    match (left.stretch(of_events), right.stretch(of_events)) {
        (Some(first), Some(second)) if first == second => Some(u64::MAX),
        (Some(first), Some(second)) => {
            first.1.min(second.1).checked_sub(first.0.max(second.0)).filter(|&ns| ns > 0)
        }
        // The release 0abb651 did not store where a report begins. Two of one recording are then from `take_report`,
        // and follow each other, unless one is a copy.
        (None, None) => (left.length_ns == right.length_ns).then_some(u64::MAX),
        _ => Some(u64::MAX),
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
        let Survey { pieces, is_report, .. } = &surveys[index];
        let mut holder = None;
        let mut is_all_held = true;
        for piece in pieces {
            let mut held_ns = 0_u64;
            for &(other, file) in kept.get(&key(piece)).into_iter().flatten() {
                let Some(ns) = common_ns(piece, other, needs_events) else { continue };
                holder = holder.or(Some(file));
                held_ns = held_ns.saturating_add(ns);
            }
            let length_ns =
                piece.stretch(needs_events).map_or(piece.length_ns, |(from, to)| to - from);
            // A report ends a moment after its trace, and an export rounds its times.
            let slack_ns = (length_ns / 100).min(if *is_report { u64::MAX } else { 1_000_000 });
            // A later report of a folder may no longer list a process, and still has its calls.
            is_all_held &= piece.is_in_run || held_ns > 0 && held_ns >= length_ns - slack_ns;
        }
        match holder {
            None => {
                for piece in pieces {
                    kept.entry(key(piece)).or_default().push((piece, index));
                }
            }
            Some(_) if is_all_held || needs_events && *is_report => holders[index] = holder,
            Some(other) => bail!(
                "{} and {} have calls in common, which would count twice, and each has others too: give one of them, or the files that they were made from",
                names[index],
                names[other]
            ),
        }
    }
    Ok(holders)
}
