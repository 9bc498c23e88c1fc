//! Reads an arena while its owner writes to it. The owner never waits for this.

use std::collections::BTreeMap;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed};

use super::arena::{
    LINE_WORDS, PAGE_BUCKETS, PAGES, directory_entry, estimate, head, join_work, least_in,
    optional, path, row,
};
use crate::buckets;
use crate::names::IdMap;
use crate::record::Work;
use crate::totals::{BUCKET_BITS, EstimateTotals, OptionalTotals, PathTotals, RowTotals, Totals};

/// The totals that have been reported already. Only the owning thread may write an arena's sums, so a reset advances
/// this baseline instead of zeroing them.
#[derive(Default)]
pub struct Baseline {
    paths: IdMap<u32, PathTotals>,
    estimates: IdMap<u32, EstimateTotals>,
    rows: IdMap<u32, Reported>,
}

#[derive(Default)]
struct Reported {
    totals: RowTotals,
    futures: u64,
    shared_figures: u64,
}

#[derive(Clone, Copy, PartialEq)]
enum Reading {
    SinceReset,
    AndReset,
    /// Everything since the start, including the minimum and maximum that resets have saved.
    Whole,
}

type RowWords = [AtomicU64; row::LINES * LINE_WORDS];

/// Adds to `into` what has happened since `baseline`. With `reset`, also advances the baseline to now.
pub fn read(words: &[AtomicU64], baseline: &mut Baseline, reset: bool, into: &mut Totals) {
    let reading = if reset { Reading::AndReset } else { Reading::SinceReset };
    let is_sound = read_as(words, baseline, reading, into).is_some();
    debug_assert!(is_sound, "the recorder's own arena is sound");
}

/// Adds everything since the start of the recording to `into`. Returns `None` if the arena is damaged.
pub(super) fn read_whole(words: &[AtomicU64], into: &mut Totals) -> Option<()> {
    read_as(words, &mut Baseline::default(), Reading::Whole, into)
}

fn read_as(
    words: &[AtomicU64],
    baseline: &mut Baseline,
    reading: Reading,
    into: &mut Totals,
) -> Option<()> {
    let (reset, mut room) = (reading == Reading::AndReset, words.len() / PAGE_BUCKETS);
    let (mut calls, mut untimed) = (0_u64, 0_u64);
    for (id, at, line) in list::<LINE_WORDS>(words, head::PATHS)? {
        let word = |word: usize| line[word].load(Relaxed);
        let before = baseline.paths.get(&id).copied().unwrap_or_default();
        let [own, total] = times_since(
            [line[path::TOTAL].load(Acquire), word(path::SELF), word(path::DETACHED)],
            [before.own, before.total],
        );
        let count = word(path::COUNT).saturating_sub(before.count);
        let new =
            PathTotals { count, total, own, bound: word(path::BOUND).saturating_sub(before.bound) };
        calls = calls.saturating_add(count);
        into.paths.entry(id).or_default().add(&new);
        if reset {
            baseline.paths.entry(id).or_default().add(&new);
        }
        if word(path::HAS_ESTIMATES) != 0 {
            let before = baseline.estimates.get(&id).copied().unwrap_or_default();
            let new = estimates_in(words.get(at + LINE_WORDS..)?.first_chunk()?).since(&before);
            untimed = untimed.saturating_add(new.untimed);
            into.estimates.entry(id).or_default().add(&new);
            if reset {
                baseline.estimates.entry(id).or_default().add(&new);
            }
        }
    }
    into.most_calls_on_thread = into.most_calls_on_thread.max((calls, untimed));
    let nothing = Reported::default();
    for (id, _, lines) in list(words, head::ROWS)? {
        let reported = baseline.rows.get(&id).unwrap_or(&nothing);
        let histogram = histogram_since(words, lines, &reported.totals.histogram, &mut room)?;
        let mut new = row_since(lines, histogram, reported, reading);
        if let at @ 1.. = lines[row::LATENCY].load(Acquire) as usize {
            let (lines, before) = (words.get(at..)?.first_chunk()?, &reported.totals.optional);
            let histogram = histogram_since(words, lines, &before.latencies, &mut room)?;
            let RowTotals { histogram, max, .. } =
                row_since(lines, histogram, &nothing, reading).totals;
            (new.totals.optional.latencies, new.totals.optional.most_latency) = (histogram, max);
        }
        // A row with no calls or time yet may hold the waits of a scope that is still open. A reset leaves those for
        // the later report in which the row appears.
        if new.totals.is_used() || new.shared_figures > 0 {
            into.rows.entry(id).or_default().add(&new.totals);
            if reset {
                let reported = baseline.rows.entry(id).or_default();
                reported.totals.add(&new.totals);
                reported.futures += new.futures;
                reported.shared_figures += new.shared_figures;
            }
        } else if !reset {
            into.rows.entry(id).or_default().add(&new.totals);
        }
    }
    Some(())
}

fn estimates_in(line: &[AtomicU64; LINE_WORDS]) -> EstimateTotals {
    let word = |word: usize| line[word].load(Relaxed);
    EstimateTotals {
        untimed: word(estimate::UNTIMED),
        variance: f64::from_bits(word(estimate::VARIANCE)),
        bias: word(estimate::BIAS),
        excess: word(estimate::EXCESS),
    }
}

/// An id, an offset, and the words there.
type ListEntry<'a, const N: usize> = (u32, usize, &'a [AtomicU64; N]);

/// The entries of a list. The head is read with acquire, so they are all ready.
fn list<const N: usize>(words: &[AtomicU64], list: usize) -> Option<Vec<ListEntry<'_, N>>> {
    let mut at = words.first_chunk::<LINE_WORDS>()?[list].load(Acquire) as usize;
    let (mut entries, mut before) = (Vec::new(), words);
    while at != 0 {
        // Each entry lies wholly before the one that was added after it. Checking this ensures that a damaged list
        // cannot loop.
        let rest;
        (before, rest) = before.split_at_checked(at)?;
        let entry = rest.first_chunk::<N>()?;
        let id_and_next = entry.first()?.load(Relaxed);
        entries.push((id_and_next as u32, at, entry));
        at = (id_and_next >> 32) as usize;
    }
    Some(entries)
}

/// The self time and the total since `before`, which holds an earlier self time and total.
fn times_since([total, own, detached]: [u64; 3], before: [u64; 2]) -> [u64; 2] {
    let total = total.saturating_add(detached);
    let own = own.saturating_sub(before[0]);
    // Self time can exceed the total if a call ends during the reading, or has outlived an enclosing call of the same
    // name. The excess is counted in the total now, and taken off later readings.
    [own, total.saturating_sub(before[1]).max(own)]
}

fn row_since(
    words: &RowWords,
    histogram: BTreeMap<usize, u64>,
    reported: &Reported,
    reading: Reading,
) -> Reported {
    let (first, second) = (|word: usize| words[word].load(Relaxed), &words[LINE_WORDS..]);
    let before = &reported.totals;
    let [own, total] = times_since(
        [
            words[row::TOTAL].load(Acquire),
            first(row::SELF),
            second[optional::DETACHED].load(Relaxed),
        ],
        [before.own, before.total],
    );
    // A call that ends during the reading may show in the extremes alone, or miss them.
    let extreme =
        |[word, earlier]: [usize; 2], fresh, pick: fn(u64, u64) -> u64, bucket: Option<&usize>| {
            let put_aside = |value: u64| words[earlier].store(pick(first(earlier), value), Relaxed);
            let value = match reading {
                Reading::SinceReset => first(word),
                Reading::Whole => pick(first(word), first(earlier)),
                Reading::AndReset => {
                    // Save the value before the swap as well, in case the process is killed just after the swap.
                    put_aside(first(word));
                    let value = words[word].swap(fresh, Relaxed);
                    put_aside(value);
                    value
                }
            };
            let range = bucket.map(|&bucket| buckets::range::<BUCKET_BITS>(bucket));
            range.map_or(fresh, |range| value.clamp(*range.start(), *range.end()))
        };
    let min = extreme([row::MIN, row::EARLIER_MIN], u64::MAX, u64::min, histogram.keys().next());
    let max = extreme([row::MAX, row::EARLIER_MAX], 0, u64::max, histogram.keys().next_back());
    let max = if histogram.is_empty() { max } else { max.max(min) };

    let since = |word: usize, before: u64| second[word].load(Relaxed).saturating_sub(before);
    let high = second[optional::HIGH_WORK].load(Acquire);
    let work = |which: usize, before: u128| {
        join_work((high >> (32 * which)) as u32, first(row::WORK + which)).saturating_sub(before)
    };
    let (earlier, futures) = (&before.optional, since(optional::FUTURES, reported.futures));
    let optional = OptionalTotals {
        work: Work { flops: work(0, earlier.work.flops), bytes: work(1, earlier.work.bytes) },
        elapsed: (futures > 0).then(|| since(optional::ELAPSED, earlier.elapsed.unwrap_or(0))),
        waited: since(optional::WAITED, earlier.waited),
        queued: since(optional::QUEUED, earlier.queued),
        dependency_wait: since(optional::DEPENDENCY_WAIT, earlier.dependency_wait),
        worker_wait: since(optional::WORKER_WAIT, earlier.worker_wait),
        ..OptionalTotals::default()
    };
    let sum = first(row::SUM).saturating_sub(before.sum);
    let totals = RowTotals { histogram, total, own, sum, min, max, optional };
    let shared_figures = first(row::SHARED_FIGURES).saturating_sub(reported.shared_figures);
    Reported { totals, futures, shared_figures }
}

/// The row's calls since `before`, by bucket. `room` is how many more pages the arena could hold. Without that bound, a
/// damaged arena could make every row read the same pages.
fn histogram_since(
    words: &[AtomicU64],
    row: &RowWords,
    before: &BTreeMap<usize, u64>,
    room: &mut usize,
) -> Option<BTreeMap<usize, u64>> {
    let mut histogram = Vec::new();
    for page in 0..PAGES {
        let (word, shift) = directory_entry(page);
        let at @ 1.. = (row[word].load(Relaxed) >> shift) as u32 else { continue };
        *room = room.checked_sub(1)?;
        for (index, count) in words.get(at as usize..)?.get(..PAGE_BUCKETS)?.iter().enumerate() {
            let count @ 1.. = count.load(Relaxed) else { continue };
            let bucket = buckets::index::<BUCKET_BITS>(least_in(page, index));
            let new = count.saturating_sub(before.get(&bucket).copied().unwrap_or(0));
            histogram.extend((new > 0).then_some((bucket, new)));
        }
    }
    Some(histogram.into_iter().collect())
}
