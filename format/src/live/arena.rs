//! One thread's statistics, in an arena that holds no pointer.
//!
//! The arena is an array of 64-byte lines, which refer to each other by offset, in words. So it means the same
//! wherever it lies: on the heap, in a black box, or in a copy. Lines are only ever added.
//!
//! ```text
//! line 0    the newest path, and the newest row: the heads of two lists; and the events dropped
//! lines 1-6 zeros: a frame with no node points here, and so finds no page to count a call in
//! a path    1 line    its calls and its time; under a budget for overhead, a second line for its estimates
//! a row     7 lines   its times and work; what only some rows have; each page's offset; earlier extremes
//! a page    4 lines   a histogram's 32 buckets for one power of two
//! ```
//!
//! The writer stores a call's self time before its total, and a reader loads the total first. So a reader may see a
//! call's self time without its total, but never the total without the self time. The reader adds such early self time
//! to the total too. Between two readings, self time therefore never grows by more than the total.

#![allow(missing_docs)]

use crate::totals::BUCKET_BITS;

/// The words of line 0.
pub mod head {
    pub const PATHS: usize = 0;
    pub const ROWS: usize = 1;
    /// The number of events that found no room in the buffer.
    pub const DROPPED_EVENTS: usize = 2;
    /// Spans shorter than this many ticks are left out of the trace. Only the recorder uses this word.
    pub const MIN_TICKS: usize = 3;
}

/// The words of a path's line.
pub mod path {
    /// The path's id, and in the high half the offset of the path that was added before it.
    pub const ID_AND_NEXT: usize = 0;
    /// One if the next line is the path's too, with the words of [`estimate`](super::estimate).
    pub const HAS_ESTIMATES: usize = 1;
    pub const COUNT: usize = 2;
    pub const SELF: usize = 3;
    /// The total time of calls on a thread's stack. The time of other calls is in the next word, `DETACHED`.
    pub const TOTAL: usize = 4;
    pub const DETACHED: usize = 5;
    /// The location of the histogram bucket that the path's last call fell in. It is only a hint for prefetching.
    pub const LAST_BUCKET: usize = 6;
    /// Time in closures from `bind_each` that is no scope's self time.
    pub const BOUND: usize = 7;
}

/// The words of a path's second line, which are those of [`EstimateTotals`](crate::totals::EstimateTotals).
pub mod estimate {
    pub const UNTIMED: usize = 0;
    /// The bits of a float.
    pub const VARIANCE: usize = 1;
    pub const BIAS: usize = 2;
    pub const EXCESS: usize = 3;
}

/// The words of a row's first line, which is the one that every call touches.
pub mod row {
    /// The id of the row's name, and in the high half the offset of the row that was added before it.
    pub const ID_AND_NEXT: usize = 0;
    pub const SELF: usize = 1;
    pub const TOTAL: usize = 2;
    pub const SUM: usize = 3;
    pub const MIN: usize = 4;
    pub const MAX: usize = 5;
    /// The low 64 bits of the flops, and in the next word those of the bytes.
    pub const WORK: usize = 6;

    pub const LINES: usize = 7;
    /// The first of the words that hold the pages' offsets, two to a word. Zero is no page.
    pub const DIRECTORY: usize = 16;
    /// The extremes that resets have taken out of `MIN` and `MAX`. Only a reader writes them.
    pub const EARLIER_MIN: usize = 48;
    pub const EARLIER_MAX: usize = 49;
    /// For a future, the offset of a second row that counts each call's time from start to end. That row is in no list.
    /// The offset is stored with release ordering, once the row is ready.
    pub const LATENCY: usize = 50;
    /// How many of the row's times and latencies were counted in an arena that threads share.
    pub const SHARED_FIGURES: usize = 51;
}

/// The words of a row's second line.
pub mod optional {
    /// Bits 63 and up of the sum of flops, and in the high half the same bits of the sum of bytes. Bit 63 is also in
    /// the word that holds the low 64 bits. The overlap lets a reader join the two words correctly even if it sees an
    /// update to only one of them.
    pub const HIGH_WORK: usize = 0;
    pub const DETACHED: usize = 1;
    pub const FUTURES: usize = 2;
    pub const ELAPSED: usize = 3;
    pub const WAITED: usize = 4;
    pub const QUEUED: usize = 5;
    pub const DEPENDENCY_WAIT: usize = 6;
    pub const WORKER_WAIT: usize = 7;
}

pub const LINE_WORDS: usize = 8;
pub const PAGES: usize = 64;
pub const PAGE_BUCKETS: usize = 1 << BUCKET_BITS;
pub const PAGE_LINES: usize = PAGE_BUCKETS / LINE_WORDS;

/// The page and the bucket of a duration: the exponent and the top bits of `2 * ticks + 1`. The
/// added one gives zero a bucket too.
#[inline]
pub fn bucket_of(ticks: u64) -> (usize, usize) {
    let odd = 2 * ticks.min(u64::MAX / 2) + 1;
    let page = odd.ilog2();
    (page as usize, ((u128::from(odd) << BUCKET_BITS) >> page) as usize % PAGE_BUCKETS)
}

/// As [`bucket_of`], by converting to a float. On Zen 3 a bit scan is microcoded, and costs more.
#[inline(always)]
pub fn short_bucket_of(ticks: u32) -> (usize, usize) {
    const EXPONENT_OF_ONE: usize = 1023;
    let bits = ((2 * i64::from(ticks) + 1) as f64).to_bits() >> (52 - BUCKET_BITS);
    let page = (bits as usize >> BUCKET_BITS).wrapping_sub(EXPONENT_OF_ONE);
    (page, bits as usize % PAGE_BUCKETS)
}

/// The least duration in a bucket.
pub fn least_in(page: usize, bucket: usize) -> u64 {
    (((PAGE_BUCKETS + bucket) as u128) << page >> (BUCKET_BITS + 1)) as u64
}

/// Where a row's lines keep the offset of a page: the word from their start, and the shift within it.
#[inline(always)]
pub fn directory_entry(page: usize) -> (usize, usize) {
    (row::DIRECTORY + page / 2, page % 2 * 32)
}

/// Joins the two words of a sum of flops or bytes. `low` may have been read after it grew past `high`, by less than
/// 2^63.
pub fn join_work(high: u32, low: u64) -> u128 {
    let from = u128::from(high) << 63;
    from + u128::from(low.wrapping_sub(from as u64))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::buckets;

    #[test]
    fn both_ways_give_the_bucket_that_a_replay_gives() {
        let edges =
            (0..=buckets::index::<BUCKET_BITS>(u64::MAX / 2)).map(buckets::range::<BUCKET_BITS>);
        for ticks in edges.flat_map(|range| [*range.start(), *range.end()]) {
            let (page, bucket) = bucket_of(ticks);
            let index = buckets::index::<BUCKET_BITS>;
            assert_eq!(index(least_in(page, bucket)), index(ticks), "{ticks}");
            if let Ok(short) = ticks.try_into() {
                assert_eq!(short_bucket_of(short), (page, bucket), "{ticks}");
            }
        }
    }
}
