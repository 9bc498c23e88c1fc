//! Log-linear buckets: each power of two is cut into `2^BITS` equal parts.

use std::ops::RangeInclusive;

/// The bucket of a value.
#[inline(always)]
pub fn index<const BITS: u32>(value: u64) -> usize {
    let shift = (value | 1 << BITS).ilog2() - BITS;
    ((u64::from(shift) << BITS) + (value >> shift)) as usize
}

/// [`index`] as a page of `2^BITS` buckets and a place in it. The page takes only two steps, which
/// matters because the next clock read waits for all that depends on the last. The place reuses its
/// logarithm: on Zen 3 a second one, a microcoded `bsr`, costs most of a floor.
#[inline(always)]
pub fn page_and_place<const BITS: u32>(value: u64) -> (usize, usize) {
    let page = (value | 1 << (BITS - 1)).ilog2() - (BITS - 1);
    (page as usize, (value >> page.saturating_sub(1)) as usize % (1 << BITS))
}

/// The values in a bucket.
pub fn range<const BITS: u32>(index: usize) -> RangeInclusive<u64> {
    let shift = (index >> BITS).saturating_sub(1);
    let low = ((index - (shift << BITS)) as u64) << shift;
    low..=low + ((1 << shift) - 1)
}

/// The value that stands for all in a bucket.
pub fn middle<const BITS: u32>(index: usize) -> u64 {
    let range = range::<BITS>(index);
    range.start().midpoint(*range.end())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn buckets_tile_all_values() {
        let mut next = Some(0);
        for bucket in 0..=index::<5>(u64::MAX) {
            let (low, high) = range::<5>(bucket).into_inner();
            assert_eq!(Some(low), next);
            assert_eq!((index::<5>(low), index::<5>(high)), (bucket, bucket));
            assert_eq!(page_and_place::<5>(high), (bucket / 32, bucket % 32));
            assert_eq!(page_and_place::<5>(low), (bucket / 32, bucket % 32));
            assert!(high - low <= low / 32);
            next = high.checked_add(1);
        }
        assert_eq!(next, None);
    }
}
