//! The bounds that writers keep to, and that readers may therefore enforce.

/// The most call paths in a recording. Past this limit each row may get one more path, under `[overflow: paths]`.
pub const PATHS: usize = 262_144;
/// Steps in one path, after recursion is folded.
pub const PATH_DEPTH: u16 = 1024;
/// Scopes open at once on one thread.
pub const STACK_DEPTH: usize = 16_384;
/// The span of a scope that is nested deeper than this stores its depth and its self time. So a reader can tell that a
/// scope is deep without keeping a stack.
pub const PLAIN_DEPTH: usize = 250;
/// Pairs of a kernel and a path that launched it. Further pairs share one launcher for each kernel.
pub const LAUNCHERS: usize = 65_536;
/// Collected metrics in one row.
pub const ROW_METRICS: usize = 256;
/// The text of a report.
pub const REPORT_BYTES: usize = 512 << 20;
/// The distinct names that a reader takes from one file.
pub const READ_NAMES: usize = 1 << 20;
/// The total bytes of the names that a reader takes from one file.
pub const READ_NAME_BYTES: usize = 256 << 20;
/// Under a budget for overhead, the period of the coarse clock. A call that is longer is always measured.
pub const PULSE_NS: u64 = 1_000_000;

/// How many of the calls that `dump_on` has caught a report lists.
pub const SLOW_CALLS: usize = 16;
