//! What ran when, and where it came from: the input of `opscope explain`.
//!
//! A report sums spans as they come, and an execution keeps each one. The collector fills an execution instead of
//! building a report: `own` adds opscope's spans, and `guess::execution` adds other tools'.

mod own;
mod split;

use anyhow::Result;
use opscope_format::names::IdMap;

use super::names::Names;

/// Stands for no span, no track, no origin and no call.
pub const NONE: u32 = u32::MAX;

/// What a span is.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Role {
    /// A call on its thread's stack.
    Scope,
    /// A call into the GPU's driver that launched work.
    Launch,
    /// A call into that driver that waited for work.
    Sync,
    /// A marked wait. Its operator is the one that waits.
    Wait,
    /// One call of a closure from `bind_each`. Its operator is the one that bound it.
    Bound,
    /// One poll of a future, or of an async custom operator.
    Poll,
    /// A custom operator's own code.
    Body,
    /// These two are calls on no stack. A task is any that is not polled.
    Future,
    Task,
    /// These three are GPU work. A transfer is a copy or a memset.
    Compute,
    Collective,
    Transfer,
}

impl Role {
    pub fn is_on_track(self) -> bool {
        !matches!(self, Self::Future | Self::Task)
    }

    pub fn is_wait(self) -> bool {
        matches!(self, Self::Wait | Self::Sync)
    }

    pub fn is_on_gpu(self) -> bool {
        matches!(self, Self::Compute | Self::Collective | Self::Transfer)
    }

    /// Whether it is a whole call, and not a part of one.
    pub fn is_call(self) -> bool {
        !matches!(self, Self::Wait | Self::Bound | Self::Poll | Self::Body)
    }
}

/// What has a row in a report: an operator or a kernel.
#[derive(Clone)]
pub struct Operator {
    /// With its variant, and its module where that is needed.
    pub name: String,
    pub domain: String,
}

/// The properties that many spans have in common, stored once.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Label {
    pub operator: u32,
    pub role: Role,
    /// The stored path that the span's children have as their parent, and then the span's own parent path. Both are
    /// [`NONE`] where the trace stores no paths.
    pub paths: [u32; 2],
    pub is_unfinished: bool,
    /// Whether it was written when it ended, and so after the spans inside it.
    pub is_written_last: bool,
    /// Whether the code that it came from is known to block until it has ended.
    pub blocks_origin: bool,
}

impl Label {
    pub fn new(operator: u32, role: Role) -> Self {
        let (is_unfinished, is_written_last, blocks_origin) = (false, false, role == Role::Bound);
        Self { operator, role, paths: [NONE; 2], is_unfinished, is_written_last, blocks_origin }
    }
}

/// A thread, or a stream of a GPU.
#[derive(Clone)]
pub struct Track {
    pub name: String,
    /// The device and the stream.
    pub stream: Option<(u64, u64)>,
    /// The collector's number for the process that it works for.
    pub(super) process: u32,
}

/// Times are nanoseconds on the file's timeline. This size is most of the memory of `explain`.
#[derive(Clone, Copy)]
pub struct Span {
    pub start: i64,
    pub end: i64,
    pub label: u32,
    /// For a call on no stack, the thread on which it began.
    pub track: u32,
    /// The number of its event, by which a second reading finds its arguments.
    pub number: u32,
    pub origin: u32,
    /// A number that a call on no stack shares with its polls or its body.
    pub call: u32,
    /// The span that it stands under. It is [`NONE`] until a graph has been made.
    pub parent: u32,
}

const _: () = assert!(size_of::<Span>() == 40);

impl Span {
    pub fn new((start, end): (i64, i64), label: u32, track: u32, number: u32) -> Self {
        Self { start, end, label, track, number, origin: NONE, call: NONE, parent: NONE }
    }

    pub fn duration(&self) -> u64 {
        self.end.abs_diff(self.start)
    }
}

/// Where work was pushed, bound or launched, and where its last dependency was met.
#[derive(Clone, Copy)]
pub struct Origin {
    pub pushed: i64,
    pub ready: i64,
    pub pusher: u32,
    /// The track that marked the work as ready, or [`NONE`] if none did.
    pub releaser: u32,
}

impl Origin {
    pub fn at(pusher: u32, pushed: i64) -> Self {
        Self { pushed, ready: pushed, pusher, releaser: NONE }
    }
}

/// One process, with its GPUs.
#[derive(Default)]
pub struct Execution {
    pub rank: Option<u32>,
    /// Its process's name or id, if its file holds others too.
    pub process: Option<String>,
    /// The time covered. Every span lies within it.
    pub start: i64,
    pub end: i64,
    /// The wall clock at the timeline's zero, where that is known.
    pub zero_unix_ns: Option<i64>,
    /// Whether opscope recorded it, so that its author can annotate it.
    pub is_own: bool,
    pub operators: Vec<Operator>,
    pub labels: Vec<Label>,
    pub tracks: Vec<Track>,
    pub spans: Vec<Span>,
    pub origins: Vec<Origin>,
}

impl Execution {
    pub fn wall_ns(&self) -> u64 {
        self.end.abs_diff(self.start)
    }
}

/// What a track is known by.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum TrackKey {
    /// The collector's number for a thread of a Chrome trace.
    Listed(u32),
    /// A process, and the system's id for its thread.
    Native(u32, u32),
    /// A process, a device and a stream.
    Stream(u32, u64, u64),
    /// An async id of another tool's trace.
    Async(u32),
}

/// Collects the spans of all processes in some files. They are split into one execution per process at the end.
#[derive(Default)]
pub struct Builder {
    pub(super) all: Execution,
    operator_ids: Names,
    label_ids: IdMap<Label, u32>,
    track_ids: IdMap<TrackKey, u32>,
    own: own::OwnSpanState,
}

impl Builder {
    pub(super) fn operator(&mut self, domain: &str, name: &str) -> Result<u32> {
        let id = self.operator_ids.id(domain, name)?;
        if id as usize == self.all.operators.len() {
            self.all.operators.push(Operator { name: name.into(), domain: domain.into() });
        }
        Ok(id)
    }

    pub(super) fn label(&mut self, label: Label) -> u32 {
        *self.label_ids.entry(label).or_insert_with(|| {
            self.all.labels.push(label);
            self.all.labels.len() as u32 - 1
        })
    }

    /// The index of the track with this key, which is added if it is new. A `Listed` track gets its name and its
    /// process only after all events have been read.
    #[inline]
    pub(super) fn track(&mut self, key: TrackKey) -> u32 {
        if let Some(&known) = self.track_ids.get(&key) {
            return known;
        }
        *self.track_ids.entry(key).or_insert_with(|| {
            let (name, stream, process) = match key {
                TrackKey::Listed(_) => (String::new(), None, NONE),
                TrackKey::Native(process, id) => (format!("thread {id}"), None, process),
                TrackKey::Stream(process, device, stream) => {
                    (format!("cuda:{device} stream {stream}"), Some((device, stream)), process)
                }
                TrackKey::Async(id) => (format!("async {id}"), None, NONE),
            };
            self.all.tracks.push(Track { name, stream, process });
            self.all.tracks.len() as u32 - 1
        })
    }

    pub(super) fn origin(&mut self, origin: Origin) -> u32 {
        self.all.origins.push(origin);
        self.all.origins.len() as u32 - 1
    }
}
