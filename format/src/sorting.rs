//! Stable sorts that share one copy of the standard library's.
//!
//! Each use of `sort_by` compiles about 10 KiB of code of its own. These are for lists that are sorted once for a report, where
//! the time to build and the size of a program matter more than the speed.

use std::cmp::Ordering;

/// Like the slice's own `sort`, `sort_by` and `sort_by_key`.
#[allow(missing_docs)]
pub trait Arrange<T> {
    fn arrange_by(&mut self, compare: impl Fn(&T, &T) -> Ordering);

    fn arrange_by_key<K: Ord>(&mut self, key: impl Fn(&T) -> K) {
        self.arrange_by(|a, b| key(a).cmp(&key(b)));
    }

    fn arrange(&mut self)
    where
        T: Ord,
    {
        self.arrange_by(T::cmp);
    }
}

impl<T> Arrange<T> for [T] {
    fn arrange_by(&mut self, compare: impl Fn(&T, &T) -> Ordering) {
        for (a, b) in swaps(self.len(), &|a, b| compare(&self[a], &self[b])) {
            self.swap(a, b);
        }
    }
}

/// The swaps that put `count` items in order. `compare` takes two of their indices.
fn swaps(count: usize, compare: &dyn Fn(usize, usize) -> Ordering) -> Vec<(usize, usize)> {
    let mut sources = Vec::from_iter(0..count);
    sources.sort_by(|&a, &b| compare(a, b));
    let mut swaps = Vec::new();
    // Each cycle of the permutation is followed once. A place that has its item is marked as its own source.
    for first in 0..count {
        let mut place = first;
        loop {
            let source = std::mem::replace(&mut sources[place], place);
            if source == first || source == place {
                break;
            }
            swaps.push((place, source));
            place = source;
        }
    }
    swaps
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_order_is_that_of_a_stable_sort() {
        for count in 0..200_u64 {
            let key = |index: u64| (index + count).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 59;
            let mut items = Vec::from_iter((0..count).map(|index| (key(index), count - index)));
            let mut expected = items.clone();
            expected.sort_by_key(|item| item.0);
            items.arrange_by_key(|item| item.0);
            assert_eq!(items, expected);
        }
    }
}
