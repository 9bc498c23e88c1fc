//! Replacements for standard library functions that Rust 1.88 does not have yet.

use std::fmt;
use std::sync::atomic::{AtomicU64, Ordering};

/// Tells the compiler that the calling branch is rarely taken. It leaves no instruction.
#[cold]
#[inline]
pub fn cold_path() {}

/// The longest prefix of `text` that is at most `bytes` long and ends between characters.
pub fn start_of(text: &str, bytes: usize) -> &str {
    (0..=bytes.min(text.len())).rev().find_map(|end| text.get(..end)).unwrap_or_default()
}

/// Replaces the value with what `change` makes of it, as one step.
#[inline]
pub fn update(value: &AtomicU64, order: Ordering, mut change: impl FnMut(u64) -> u64) {
    let _ = value.fetch_update(order, Ordering::Relaxed, |old| Some(change(old)));
}

/// Displays as whatever the function writes.
pub(crate) fn display(write: impl Fn(&mut fmt::Formatter<'_>) -> fmt::Result) -> impl fmt::Display {
    struct Written<F>(F);

    impl<F: Fn(&mut fmt::Formatter<'_>) -> fmt::Result> fmt::Display for Written<F> {
        fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
            self.0(f)
        }
    }
    Written(write)
}
