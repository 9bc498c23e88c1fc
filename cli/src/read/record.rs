//! What leaves a reader. Records refer to the `Tables`, and say nothing of the kind of file that they came from.
//!
//! Times are nanoseconds on the timeline that all the inputs share, except in a recording that keeps its ticks.

use opscope_format::Number;
use opscope_format::names::Name;
use opscope_format::record::samples::Samples;
use opscope_format::record::{Args, Details, Kind};

/// Stands for no track, no call and no event.
pub const NONE: u32 = u32::MAX;
/// The end of a span that was not seen to end.
pub const NEVER: i64 = i64::MAX;

pub enum Record<'a> {
    /// The spans on one track's stack come in the order of their ends, unless the file has been reordered.
    Span(Span<'a>),
    /// `is_update` is false for the value that a counter already had when a file began.
    Counter {
        recording: u32,
        process: u32,
        name: Name<'a>,
        time: i64,
        value: Number,
        is_update: bool,
    },
    Memory(Memory<'a>),
    /// A drawing gets these two, and no `Counter` or `Memory`. A point is on a named chart.
    Point {
        process: u32,
        name: &'a str,
        time: i64,
        value: Number,
    },
    Flow(FlowPoint),
    /// They come before the spans that they fall in.
    Samples(SampleRecord<'a>),
}

/// Some stack samples and switches, as they are stored.
pub struct SampleRecord<'a> {
    /// Tells its recording from any other recordings of samples.
    pub recording: u32,
    /// Where its times count from, and the part of the timeline that is wanted.
    pub zero: i64,
    pub window: Window,
    pub samples: &'a Samples,
}

/// Anything that has a time and a name: a call or a part of one, GPU work, or a marker.
#[derive(Clone, Copy)]
pub struct Span<'a> {
    pub label: u32,
    /// For a call on no stack, the thread on which it began.
    pub track: u32,
    pub start: i64,
    pub end: i64,
    /// The number of its first event, under which its arguments are saved.
    pub event: u32,
    pub details: Option<&'a Details>,
    pub origin: Option<&'a Origin>,
    /// It has at least the arguments that rows are split by, and all of them if it is unfinished.
    pub args: Args<'a>,
}

impl Span<'_> {
    #[inline]
    pub fn plain(label: u32, track: u32, (start, end): (i64, i64), event: u32) -> Self {
        Self { label, track, start, end, event, details: None, origin: None, args: Args(&[]) }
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

/// A change in a device's live memory.
pub struct Memory<'a> {
    pub recording: u32,
    pub process: u32,
    pub device: &'a str,
    pub time: i64,
    pub total: u64,
    /// The live bytes of the tags that changed.
    pub tags: &'a [(&'a str, u64)],
    /// The unused bytes in the device's pool, if the event says.
    pub pooled: Option<u64>,
}

/// A flow is a chain of points that share a key. A point names a track and a time, and stands for the slice there.
#[derive(Clone, Copy)]
pub struct FlowPoint {
    pub key: u64,
    pub time: i64,
    pub step: FlowStep,
    pub binding: Binding,
    pub track: u32,
    pub event: u32,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum FlowStep {
    Start,
    Middle,
    End,
}

/// Which slice a point stands for.
#[derive(Clone, Copy, PartialEq)]
pub enum Binding {
    /// The innermost on its track at its time.
    Enclosing,
    /// The first on its track that begins at its time or later.
    Next,
    /// The one that its own event begins.
    OwnSlice,
}

/// What a span does.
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
    /// These two are calls that hold no thread. A task is any that is not polled.
    Future,
    Task,
    /// These three are GPU work. A transfer is a copy or a memset.
    Compute,
    Collective,
    Transfer,
    /// These two are only drawn. A repeat is a span that repeats or sums others.
    Marker,
    Repeat,
}

impl Role {
    pub fn of(kind: Kind) -> Self {
        match kind {
            Kind::Scope => Self::Scope,
            Kind::Poll | Kind::BodyPoll => Self::Poll,
            Kind::Body => Self::Body,
            Kind::Wait => Self::Wait,
            Kind::Bound => Self::Bound,
            Kind::Future | Kind::Lifetime => Self::Future,
            Kind::Task | Kind::Operator | Kind::AsyncBody => Self::Task,
        }
    }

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

/// Where a viewer draws a span.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Drawn {
    OnTrack,
    /// On a track of its own, under its process.
    Apart,
    /// These two are for markers.
    OnProcess,
    Everywhere,
}

/// A stretch of the timeline. It includes `from`, and not `to`. An open side is the least or the greatest time.
#[derive(Clone, Copy, PartialEq)]
pub struct Window {
    pub from: i64,
    pub to: i64,
}

impl Window {
    pub const ALL: Self = Self { from: i64::MIN, to: i64::MAX };

    /// A span that only touches the window is outside it, unless it is an instant at its start.
    #[inline]
    pub fn overlaps(self, start: i64, end: i64) -> bool {
        (start < self.to || self.to == i64::MAX) && (end > self.from || start == self.from)
    }

    /// The part of a span that is inside. If none is, it has no length.
    #[inline]
    pub fn clip(self, start: i64, end: i64) -> (i64, i64) {
        let start = start.max(self.from);
        (start, end.min(self.to).max(start))
    }

    #[inline]
    pub fn length_inside(self, start: i64, end: i64) -> u64 {
        let (start, end) = self.clip(start, end);
        end.abs_diff(start)
    }

    pub fn within(self, other: Self) -> Self {
        let (from, to) = other.clip(self.from, self.to);
        Self { from, to }
    }

    pub fn later_by(self, ns: i64) -> Self {
        let shift = |time: i64| match time {
            i64::MIN | i64::MAX => time,
            _ => time.saturating_add(ns),
        };
        Self { from: shift(self.from), to: shift(self.to) }
    }
}

/// The least stretch that has both.
pub fn spanning(left: (i64, i64), right: (i64, i64)) -> (i64, i64) {
    (left.0.min(right.0), left.1.max(right.1))
}
