//! A clock that stands still until a test moves it.

use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use opscope::Config;

static NOW: AtomicU64 = AtomicU64::new(0);

/// Lets `ns` pass, for all threads.
pub fn advance(ns: u64) {
    NOW.fetch_add(ns, SeqCst);
}

/// Back to zero.
pub fn reset() {
    NOW.store(0, SeqCst);
}

/// The defaults, on this clock.
pub fn config() -> Config {
    Config::new().clock(|| NOW.load(SeqCst))
}
