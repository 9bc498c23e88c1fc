//! The keys that opscope adds to a span's `args`. `docs/formats.md` says what each means.
#![allow(missing_docs)]

use crate::record::Kind;

pub const FLOPS: &str = "op.flops";
pub const BYTES: &str = "op.bytes";
pub const KIND: &str = "op.kind";
pub const CALL: &str = "op.call";
pub const PARENT: &str = "op.parent";
pub const RELEASED_BY: &str = "op.released_by";
pub const RECURSIVE: &str = "op.recursive";
pub const DEPENDENCY_WAIT: &str = "dependency_wait_ns";
pub const WORKER_WAIT: &str = "worker_wait_ns";
pub const POLL: &str = "poll";
pub const BUSY: &str = "busy_ns";
pub const BODY_TIME: &str = "own_ns";
pub const SELF_TIME: &str = "self_ns";
pub const UNFINISHED: &str = "unfinished";

/// A program's key that is one of these is written with [`ESCAPE`] before it.
pub const ALL: [&str; 14] = [
    FLOPS,
    BYTES,
    KIND,
    CALL,
    PARENT,
    RELEASED_BY,
    RECURSIVE,
    DEPENDENCY_WAIT,
    WORKER_WAIT,
    POLL,
    BUSY,
    BODY_TIME,
    SELF_TIME,
    UNFINISHED,
];
pub const ESCAPE: &str = "field.";

/// The values of [`KIND`], which only calls that are on no thread's stack have.
pub const KINDS: [(Kind, &str); 4] = [
    (Kind::Task, "task"),
    (Kind::Future, "future"),
    (Kind::Operator, "operator"),
    (Kind::AsyncBody, "body"),
];
