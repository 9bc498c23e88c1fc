//! The keys that opscope adds to a span's `args`. `docs/formats.md` says what each means.
#![allow(missing_docs)]

use std::borrow::Cow;

use crate::clock::Rate;
use crate::names::ROOT;
use crate::record::{Details, GpuSize, GpuWork, Kind, NO_CALL, Value};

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
pub const KINDS: [(Kind, &str); 5] = [
    (Kind::Task, "task"),
    (Kind::Future, "future"),
    (Kind::Operator, "operator"),
    (Kind::AsyncBody, "body"),
    (Kind::Lifetime, "lifetime"),
];

/// A program's key, as a trace spells it. Readers recognise GPU work by a `gpu_` domain together with a `stream` key, so
/// that key is escaped too in such a domain.
#[inline]
pub fn escaped<'a, 'b>(key: &'a str, domain: impl FnOnce() -> &'b str) -> Cow<'a, str> {
    if ALL.contains(&key) || key == "stream" && domain().starts_with("gpu_") {
        format!("{ESCAPE}{key}").into()
    } else {
        key.into()
    }
}

/// Gives the arguments that stand for a span's details.
#[inline(always)]
pub fn for_each_added(details: &Details, rate: Rate, mut add: impl FnMut(&str, Value<'_>)) {
    for (key, amount) in [(FLOPS, details.work.flops), (BYTES, details.work.bytes)] {
        match u64::try_from(amount) {
            Ok(0) => {}
            Ok(amount) => add(key, Value::Unsigned(amount)),
            Err(_) => add(key, Value::Float(amount as f64)),
        }
    }
    let flags = [
        (POLL, matches!(details.kind, Kind::Poll | Kind::BodyPoll)),
        (UNFINISHED, details.is_unfinished),
        (RECURSIVE, details.is_recursive),
    ];
    for (key, _) in flags.into_iter().filter(|&(_, is_set)| is_set) {
        add(key, Value::Bool(true));
    }
    if let Some(ticks) = details.stated_time {
        let key = match details.kind {
            Kind::Future | Kind::AsyncBody => BUSY,
            Kind::Body | Kind::BodyPoll => BODY_TIME,
            _ => SELF_TIME,
        };
        add(key, Value::Unsigned(rate.ns(ticks)));
    }
    if let Some(queued) = &details.queued {
        add(DEPENDENCY_WAIT, Value::Unsigned(rate.ns(queued.dependency_wait())));
        add(WORKER_WAIT, Value::Unsigned(rate.ns(queued.worker_wait())));
    }
    if let Some((_, word)) = KINDS.iter().find(|(kind, _)| *kind == details.kind) {
        add(KIND, Value::Text(word));
    }
    let released_by = details.queued.map_or(NO_CALL, |queued| queued.released_by);
    let ids = [(CALL, details.call), (PARENT, details.parent), (RELEASED_BY, released_by)];
    for (key, id) in ids.into_iter().filter(|&(_, id)| id != NO_CALL) {
        add(key, Value::Unsigned(id));
    }
}

/// Gives the arguments of GPU work.
pub fn for_each_of_gpu_work(work: &GpuWork, mut add: impl FnMut(&str, Value<'_>)) {
    add("device", Value::Unsigned(work.device));
    add("stream", Value::Unsigned(work.stream));
    if work.owner != ROOT {
        add("owner", Value::Unsigned(work.owner.into()));
    }
    match work.size {
        GpuSize::Kernel { grid, block } => {
            for (key, [x, y, z]) in [("grid", grid), ("block", block)] {
                add(key, Value::Text(&format!("{x}x{y}x{z}")));
            }
        }
        GpuSize::Bytes(bytes) => add("bytes", Value::Unsigned(bytes)),
        GpuSize::Unknown => {}
    }
    if work.parent != NO_CALL {
        add(PARENT, Value::Unsigned(work.parent));
    }
}
