//! The bounds that keep memory fixed. `docs/guarantees.md` says what happens past each.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

pub(crate) use opscope_format::limits::{PATH_DEPTH, PATHS, PLAIN_DEPTH, STACK_DEPTH};

/// The most distinct names that are not constants in the program. The limit applies once to a recording's own
/// names, and once to the process-wide names that objects and counters make from one start to the next.
pub(crate) const RUN_TIME_NAMES: usize = 65_536;
/// Process-wide names are never freed, so all recordings together get only this many times those limits.
pub(crate) const LASTING_ALLOWANCES: usize = 4;
/// Bytes in one such name, and in all of them.
pub(crate) const NAME_BYTES: usize = 128 << 10;
pub(crate) const ALL_NAME_BYTES: usize = 16 << 20;
/// Bytes for the names of threads, of tags and buffers, and of kernels. Each name
/// costs its length and 256 bytes.
pub(crate) const LABEL_BYTES: [usize; 3] = [4 << 20, 16 << 20, 16 << 20];
/// Bytes for a recording's variants, the argument values by which rows are split. They cost what a label costs.
pub(crate) const VARIANT_BYTES: usize = 4 << 20;
/// Pages of histograms, of 256 bytes each: those that every thread may have, those that it keeps for durations that turn
/// out to be frequent, and those that a recording's threads draw on together. See `record::shared_rows`.
pub(crate) const FIRST_PAGES: usize = 256;
pub(crate) const RESERVED_PAGES: usize = 128;
pub(crate) const POOLED_PAGES: usize = 24_576;
/// Open futures, tasks and custom operators that are listed at once, apart from the first few of each shard.
pub(crate) const LISTED_CALLS: usize = 16_384;
/// Calls with collectors that are open at once on one thread.
pub(crate) const MEASURED_DEPTH: usize = 16;
/// Tags inside each other.
pub(crate) const TAG_DEPTH: usize = 64;
/// Distinct (path, tag, buffer name) on one device.
pub(crate) const HOLDERS: usize = 65_536;
/// The most holders that one shard of the host's blocks tracks while it is lent out. See `ledger::lending`.
pub(crate) const HOLDERS_IN_SHARD: usize = 1024;
/// Failed allocations that are kept in full.
pub(crate) const FAILURES: usize = 16;
/// Living `tracing` spans of one name that get a number.
pub(crate) const SPAN_NUMBERS: usize = 1024;
/// Tickets that are entered for one batch. A thread's stack is limited, and the batch's own scopes need room on it.
pub(crate) const BATCH_TICKETS: usize = STACK_DEPTH / 4 + 1;
/// The longest chain of unfinished custom operators that a call keeps open as its callers.
pub(crate) const CALL_DEPTH: u32 = 64;
/// How long a dump or a finish waits for an output that takes no data.
pub(crate) const STALL: std::time::Duration = std::time::Duration::from_secs(10);
/// Waits are counted in these steps, not by the clock, which also runs while a process is stopped.
pub(crate) const STALL_STEP: std::time::Duration = std::time::Duration::from_millis(50);

/// What a limit has kept out of a recording, for its report's warnings. The counts belong to the process, because the code
/// that meets a limit may have no way to reach the recording.
#[derive(Clone, Copy)]
pub(crate) enum Excess {
    BatchTickets,
    ThreadNames,
    NestedOperators,
    SpanNumbers,
}

static EXCESSES: [AtomicU64; 4] = [const { AtomicU64::new(0) }; 4];
/// The living spans that got no number. A model's spans may be older than the recording that times them.
pub(crate) static UNNUMBERED_SPANS: AtomicU64 = AtomicU64::new(0);

impl Excess {
    #[cold]
    pub(crate) fn add(self, count: u64) {
        EXCESSES[self as usize].fetch_add(count, Relaxed);
    }

    pub(crate) fn count(self) -> u64 {
        EXCESSES[self as usize].load(Relaxed)
    }

    /// Starts the counts of a new recording.
    pub(crate) fn reset_all() {
        for count in &EXCESSES {
            count.store(0, Relaxed);
        }
        Self::SpanNumbers.add(UNNUMBERED_SPANS.load(Relaxed));
    }
}
