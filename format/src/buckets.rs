//! Log-linear buckets: each power of two is cut into `2^BITS` equal parts.

use std::ops::RangeInclusive;

/// The bucket of a value.
#[inline(always)]
pub fn index<const BITS: u32>(value: u64) -> usize {
    let shift = (value | 1 << BITS).ilog2() - BITS;
    ((u64::from(shift) << BITS) + (value >> shift)) as usize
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
            assert!(high - low <= low / 32);
            next = high.checked_add(1);
        }
        assert_eq!(next, None);
    }
}
