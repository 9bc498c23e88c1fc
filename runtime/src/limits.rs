//! The bounds that keep memory fixed. `docs/guarantees.md` says what happens past each.

/// Distinct names that are not constants in the program.
pub(crate) const RUN_TIME_NAMES: usize = 65_536;
/// Bytes in one such name, and in all of them.
pub(crate) const NAME_BYTES: usize = 128 << 10;
pub(crate) const ALL_NAME_BYTES: usize = 16 << 20;
/// Bytes for threads' names: about 15,000 distinct ones.
pub(crate) const THREAD_NAME_BYTES: usize = 4 << 20;
pub(crate) const PATHS: usize = 262_144;
/// Steps in one path, after recursion is folded.
pub(crate) const PATH_DEPTH: u16 = 1024;
/// Scopes open at once on one thread.
pub(crate) const STACK_DEPTH: usize = 16_384;
/// Deeper scopes are drawn as async slices, because Perfetto cannot nest them on a thread.
pub(crate) const DRAWN_DEPTH: usize = 250;
/// Encoded arguments of one event.
pub(crate) const ARGUMENT_BYTES: usize = 256 << 10;
/// Unfinished custom operators that one call keeps open above it.
pub(crate) const CALL_DEPTH: u32 = 64;
/// How long a dump or a finish waits for an output that takes no data.
pub(crate) const STALL: std::time::Duration = std::time::Duration::from_secs(10);
/// Waits are counted in these steps, not by the clock, which also runs while a process is stopped.
pub(crate) const STALL_STEP: std::time::Duration = std::time::Duration::from_millis(50);
