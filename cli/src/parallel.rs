//! Shares the longest steps between two threads.

use std::cmp::Ordering;

/// Runs `first` on another thread while this thread runs `second`. If no thread can be spawned, runs `first`
/// afterwards.
pub fn side_by_side<R>(first: impl FnOnce() + Send, second: impl FnOnce() -> R) -> R {
    let mut first = Some(first);
    let mut run_first = || {
        if let Some(first) = first.take() {
            first();
        }
    };
    let result = std::thread::scope(|threads| {
        let _ =
            std::thread::Builder::new().stack_size(8 << 20).spawn_scoped(threads, &mut run_first);
        second()
    });
    run_first();
    result
}

pub fn sort_in_halves<T: Send>(items: &mut [T], order: impl Fn(&T, &T) -> Ordering + Sync + Copy) {
    if items.len() < 1 << 16 || items.is_sorted_by(|a, b| order(a, b).is_le()) {
        return items.sort_unstable_by(order);
    }
    let (low, _, high) = items.select_nth_unstable_by(items.len() / 2, order);
    let order = &order;
    side_by_side(|| low.sort_unstable_by(order), || high.sort_unstable_by(order));
}
