//! Reads an arena while its owner writes to it. The owner never waits for this.

use std::collections::BTreeMap;

use opscope_format::buckets;
use opscope_format::record::Work;
use opscope_format::totals::{BUCKET_BITS, OptionalTotals, PathTotals, RowTotals, Totals};

use super::{
    LINE_WORDS, Line, PAGE_LINES, PAGES, directory_entry, head, least_in, optional, path, row,
};
use crate::catalog::IdMap;

/// What has been reported already. The owner's sums cannot be zeroed from outside, so a reset moves
/// this instead.
#[derive(Default)]
pub(crate) struct Baseline {
    paths: IdMap<u32, PathTotals>,
    rows: IdMap<u32, Reported>,
}

#[derive(Default)]
struct Reported {
    totals: RowTotals,
    futures: u64,
}

/// Adds to `into` what has happened since `baseline`, and moves that if `reset`.
pub(crate) fn read(lines: &[Line], baseline: &mut Baseline, reset: bool, into: &mut Totals) {
    for (id, index) in list(lines, head::PATHS, path::ID_AND_NEXT) {
        let word = |word: usize| lines[index].0[word].get();
        let before = baseline.paths.get(&id).copied().unwrap_or_default();
        let [own, total] = times_since(
            [lines[index].0[path::TOTAL].acquire(), word(path::SELF), word(path::DETACHED)],
            [before.own, before.total],
        );
        let new = PathTotals { count: word(path::COUNT).saturating_sub(before.count), total, own };
        into.paths.entry(id).or_default().add(&new);
        if reset {
            baseline.paths.entry(id).or_default().add(&new);
        }
    }
    let nothing = Reported::default();
    for (id, index) in list(lines, head::ROWS, row::ID_AND_NEXT) {
        let new = row_since(lines, index, baseline.rows.get(&id).unwrap_or(&nothing), reset);
        // The waits of a scope that is still open belong to the report that has its row.
        if new.totals.is_used() {
            into.rows.entry(id).or_default().add(&new.totals);
            if reset {
                let reported = baseline.rows.entry(id).or_default();
                reported.totals.add(&new.totals);
                reported.futures += new.futures;
            }
        } else if !reset {
            into.rows.entry(id).or_default().add(&new.totals);
        }
    }
}

/// The id and the line of each entry in a list. The head is read with acquire, so they are all ready.
fn list(lines: &[Line], list: usize, word: usize) -> impl Iterator<Item = (u32, usize)> {
    let mut index = lines[0].0[list].acquire() as usize / LINE_WORDS;
    std::iter::from_fn(move || {
        let entry = lines.get(index).filter(|_| index != 0)?.0[word].get();
        Some((entry as u32, std::mem::replace(&mut index, (entry >> 32) as usize / LINE_WORDS)))
    })
}

/// The self time and the total that have come since those `before`.
fn times_since([total, own, detached]: [u64; 3], before: [u64; 2]) -> [u64; 2] {
    let total = total.saturating_add(detached);
    let own = own.saturating_sub(before[0]);
    // Self time is ahead where a call ends during the reading, or has outlived the one of its name
    // round it. The excess is counted in the total now, and taken off later readings.
    [own, total.saturating_sub(before[1]).max(own)]
}

/// The whole of a sum of work. `low` may be newer than `high`, by less than 2^63.
pub(super) fn join_work(high: u32, low: u64) -> u128 {
    let from = u128::from(high) << 63;
    from + u128::from(low.wrapping_sub(from as u64))
}

fn row_since(lines: &[Line], index: usize, reported: &Reported, reset: bool) -> Reported {
    let (first, second, before) = (&lines[index].0, &lines[index + 1].0, &reported.totals);
    let histogram = histogram_since(lines, index, &before.histogram);
    let [own, total] = times_since(
        [first[row::TOTAL].acquire(), first[row::SELF].get(), second[optional::DETACHED].get()],
        [before.own, before.total],
    );
    // A call that ends during the reading may show in the extremes alone, or miss them.
    let extreme = |word: usize, fresh: u64, bucket: Option<&usize>| {
        let value = if reset { first[word].swap(fresh) } else { first[word].get() };
        let range = bucket.map(|&bucket| buckets::range::<BUCKET_BITS>(bucket));
        range.map_or(fresh, |range| value.clamp(*range.start(), *range.end()))
    };
    let min = extreme(row::MIN, u64::MAX, histogram.keys().next());
    let max = extreme(row::MAX, 0, histogram.keys().next_back());
    let max = if histogram.is_empty() { max } else { max.max(min) };

    let since = |word: usize, before: u64| second[word].get().saturating_sub(before);
    let high = second[optional::HIGH_WORK].acquire();
    let work = |which: usize, before: u128| {
        join_work((high >> (32 * which)) as u32, first[row::WORK + which].get())
            .saturating_sub(before)
    };
    let (earlier, futures) = (&before.optional, since(optional::FUTURES, reported.futures));
    let optional = OptionalTotals {
        work: Work { flops: work(0, earlier.work.flops), bytes: work(1, earlier.work.bytes) },
        elapsed: (futures > 0).then(|| since(optional::ELAPSED, earlier.elapsed.unwrap_or(0))),
        waited: since(optional::WAITED, earlier.waited),
        queued: since(optional::QUEUED, earlier.queued),
        dependency_wait: since(optional::DEPENDENCY_WAIT, earlier.dependency_wait),
        worker_wait: since(optional::WORKER_WAIT, earlier.worker_wait),
        metrics: Vec::new(),
    };
    let sum = first[row::SUM].get().saturating_sub(before.sum);
    Reported { totals: RowTotals { histogram, total, own, sum, min, max, optional }, futures }
}

fn histogram_since(
    lines: &[Line],
    row: usize,
    before: &BTreeMap<usize, u64>,
) -> BTreeMap<usize, u64> {
    let buckets_of = |page: usize| {
        let (word, shift) = directory_entry(page);
        let first = (lines[row + word / LINE_WORDS].0[word % LINE_WORDS].get() >> shift) as u32;
        let first = first as usize / LINE_WORDS;
        let page_lines = lines.get(first..first + PAGE_LINES).filter(|_| first != 0)?;
        let counts = page_lines.iter().flat_map(|line| &line.0).map(|count| count.get());
        let used = counts.enumerate().filter(|&(_, count)| count > 0);
        Some(
            used.map(move |(it, count)| (buckets::index::<BUCKET_BITS>(least_in(page, it)), count)),
        )
    };
    let new = |(bucket, count): (usize, u64)| {
        let count = count.saturating_sub(before.get(&bucket).copied().unwrap_or(0));
        (count > 0).then_some((bucket, count))
    };
    (0..PAGES).filter_map(buckets_of).flatten().filter_map(new).collect()
}
