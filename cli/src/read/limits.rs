//! What the reader refuses. `docs/command.md` lists these.

/// The text of one event, unless that is a stored report.
pub const EVENT_BYTES: usize = 16 << 20;
/// The text of a report, or of any other value beside a trace's events.
pub const VALUE_BYTES: usize = opscope_format::limits::REPORT_BYTES;
/// One name, with its category.
pub const NAME_BYTES: usize = 1 << 20;
/// Distinct names, and the bytes in all of them.
pub const NAMES: usize = opscope_format::limits::READ_NAMES;
pub const ALL_NAME_BYTES: usize = opscope_format::limits::READ_NAME_BYTES;
/// Events in one file: their numbers take 30 bits.
pub const EVENTS: u32 = 1 << 30;
/// A longer span, or a longer trace, comes from a clock that was misread.
pub const LONGEST_SPAN_NS: u64 = 366 * 24 * 3600 * 1_000_000_000;
