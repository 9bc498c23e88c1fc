//! Spans: scopes on a thread's stack, and calls that are on none.

use super::{Args, Thread};

/// Stands where there is no call id. Real ones count from 1 within a recording.
pub const NO_CALL: u64 = 0;

/// Anything that took time on the host. A thread's spans come in the order in which they ended.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Span<'a> {
    /// The thread on which it ended.
    pub thread: Thread,
    /// The id of its path. A wait has the path of the scope that waits.
    pub path: u32,
    /// When it began.
    pub start: u64,
    /// When it ended. Never before its start.
    pub end: u64,
    /// None for a plain nested scope.
    pub details: Option<&'a Details>,
    /// The program's arguments.
    pub args: Args<'a>,
}

/// How a span counts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Kind {
    /// One call, on its thread's stack.
    #[default]
    Scope,
    /// One poll of a future. Its time counts for the future's row, but it is not counted as a call.
    Poll,
    /// A custom operator's own code. Its self time is its total too.
    Body,
    /// One poll of an [`AsyncBody`](Self::AsyncBody).
    BodyPoll,
    /// A marked wait, which is nobody's self time.
    Wait,
    /// A call that was started and stopped by hand. It has no self time.
    Task,
    /// A call that ran in polls, from its start to its end.
    Future,
    /// A custom operator, until the last work that it started had ended.
    Operator,
    /// A custom operator's own code that ran in polls, from its start to its end.
    AsyncBody,
    /// One call of a closure from `bind_each`. Its self time is its binder's, and its `queued` says where the
    /// closure was bound.
    Bound,
    /// A `tracing` span, from its creation until it closed. It counts only in its row's latency. Each time that it was
    /// entered is a scope with the same call id.
    Lifetime,
}

impl Kind {
    /// Every kind, indexed by the number that stored forms use for it.
    pub const ALL: [Self; 11] = [
        Self::Scope,
        Self::Poll,
        Self::Body,
        Self::BodyPoll,
        Self::Wait,
        Self::Task,
        Self::Future,
        Self::Operator,
        Self::AsyncBody,
        Self::Bound,
        Self::Lifetime,
    ];

    /// The fixed name that a trace gives spans of this kind. `None` if they are named after their path.
    #[inline]
    pub fn own_name(self) -> Option<&'static str> {
        match self {
            Self::Wait => Some("wait"),
            Self::Bound => Some("bound work"),
            _ => None,
        }
    }

    /// Whether such a span is a frame on its thread's stack.
    #[inline]
    pub fn is_on_stack(self) -> bool {
        !matches!(
            self,
            Self::Task | Self::Future | Self::Operator | Self::AsyncBody | Self::Lifetime
        )
    }
}

/// The arithmetic and the traffic that a call declares.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Work {
    /// Floating-point operations.
    pub flops: u128,
    /// Bytes moved.
    pub bytes: u128,
}

impl Work {
    /// Adds without wrapping.
    #[inline]
    pub fn add(&mut self, other: Self) {
        self.flops = self.flops.saturating_add(other.flops);
        self.bytes = self.bytes.saturating_add(other.bytes);
    }
}

/// How a piece of work went through a queue.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Queued {
    /// The thread that pushed it. A future's poll has none: it is `ready` when the future is woken.
    pub pusher: Thread,
    /// When that was.
    pub pushed: u64,
    /// When its dependencies were met.
    pub ready: u64,
    /// When a worker took it up, which may be long before its first scope.
    pub began: u64,
    /// The call that met its last dependency, or [`NO_CALL`].
    pub released_by: u64,
    /// The id of the thread that marked the work as ready, or zero if none did.
    pub released_on: u32,
}

impl Queued {
    /// Whether it is a future's wait for its executor.
    #[inline]
    pub fn is_wake(&self, kind: Kind) -> bool {
        self.pusher == Thread::NONE && matches!(kind, Kind::Poll | Kind::BodyPoll)
    }

    /// Ticks from the push until its dependencies were met.
    #[inline]
    pub fn dependency_wait(&self) -> u64 {
        self.ready.saturating_sub(self.pushed)
    }

    /// Ticks from when its dependencies were met until a worker took it up.
    #[inline]
    pub fn worker_wait(&self) -> u64 {
        self.began.saturating_sub(self.ready)
    }
}

/// What a span has besides its path and its times. The default is what a plain scope has.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Details {
    /// How it counts.
    pub kind: Kind,
    /// It was still open when its thread or its recording ended, and is in no row.
    pub is_unfinished: bool,
    /// It ended before a scope that began inside it.
    pub overlaps: bool,
    /// It is a custom operator inside another call with the same path. The outer call counts the time.
    pub is_recursive: bool,
    /// Its place on its thread's stack, from 1, where that is past
    /// [`PLAIN_DEPTH`](crate::limits::PLAIN_DEPTH). Otherwise zero.
    pub depth: u32,
    /// A time that readers cannot compute from nesting: the self time of a body, or of a scope that overlaps or is
    /// deep; or the time in a future's polls.
    pub stated_time: Option<u64>,
    /// The span's call id, or [`NO_CALL`]. A poll or a body has the id of the call that it belongs to.
    pub call: u64,
    /// The nearest call with an id that it stands under, or [`NO_CALL`]. A scope that simply nests
    /// in another has none.
    pub parent: u64,
    /// The id of the thread on which it began, if it ended on a different thread. Otherwise zero.
    pub began_on: u32,
    /// For the first scope of work that came through a queue.
    pub queued: Option<Queued>,
    /// The flops and bytes that the call declared.
    pub work: Work,
}

// The first number holds the kind in its low four bits, and these flags above.
const HAS_FLOPS: u64 = 1 << 4;
const HAS_BYTES: u64 = 1 << 5;
const HAS_CALL: u64 = 1 << 6;
const HAS_PARENT: u64 = 1 << 7;
const HAS_STATED_TIME: u64 = 1 << 8;
const IS_QUEUED: u64 = 1 << 9;
const HAS_BEGAN_ON: u64 = 1 << 10;
const HAS_DEPTH: u64 = 1 << 11;
const HAS_HIGH_WORK: u64 = 1 << 12;
const IS_UNFINISHED: u64 = 1 << 13;
const OVERLAPS: u64 = 1 << 14;
const IS_RECURSIVE: u64 = 1 << 15;

impl Details {
    /// The most numbers that [`Self::to_numbers`] gives.
    pub const MOST_NUMBERS: usize = 16;

    /// The details of a span that has only its kind.
    #[inline]
    pub fn of(kind: Kind) -> Self {
        Self { kind, ..Self::default() }
    }

    /// The first of the numbers that [`Self::to_numbers`] gives. It has 16 bits.
    #[inline(always)]
    pub(crate) fn flags(&self) -> u64 {
        let Work { flops, bytes } = self.work;
        let flag = |flag: u64, is_set: bool| if is_set { flag } else { 0 };
        self.kind as u64
            | flag(HAS_FLOPS, flops != 0)
            | flag(HAS_BYTES, bytes != 0)
            | flag(HAS_CALL, self.call != NO_CALL)
            | flag(HAS_PARENT, self.parent != NO_CALL)
            | flag(HAS_STATED_TIME, self.stated_time.is_some())
            | flag(IS_QUEUED, self.queued.is_some())
            | flag(HAS_BEGAN_ON, self.began_on != 0)
            | flag(HAS_DEPTH, self.depth != 0)
            | flag(HAS_HIGH_WORK, (flops | bytes) >> 64 != 0)
            | flag(IS_UNFINISHED, self.is_unfinished)
            | flag(OVERLAPS, self.overlaps)
            | flag(IS_RECURSIVE, self.is_recursive)
    }

    /// Gives the details as a run of small numbers: flags, and then the fields that they announce.
    /// `start` is the span's.
    #[inline(always)]
    pub fn to_numbers(&self, start: u64, mut put: impl FnMut(u64)) {
        let (Work { flops, bytes }, flags) = (self.work, self.flags());
        put(flags);
        let mut put_if = |flag: u64, number: u64| {
            if flags & flag != 0 {
                put(number);
            }
        };
        put_if(HAS_FLOPS, flops as u64);
        put_if(HAS_BYTES, bytes as u64);
        put_if(HAS_CALL, self.call);
        put_if(HAS_PARENT, self.parent);
        put_if(HAS_STATED_TIME, self.stated_time.unwrap_or(0));
        if let Some(queued) = &self.queued {
            put_if(IS_QUEUED, queued.pusher.to_word());
            put_if(IS_QUEUED, start.wrapping_sub(queued.began));
            put_if(IS_QUEUED, queued.began.wrapping_sub(queued.ready));
            put_if(IS_QUEUED, queued.ready.wrapping_sub(queued.pushed));
            put_if(IS_QUEUED, queued.released_by);
            put_if(IS_QUEUED, queued.released_on.into());
        }
        put_if(HAS_BEGAN_ON, self.began_on.into());
        put_if(HAS_DEPTH, self.depth.into());
        put_if(HAS_HIGH_WORK, (flops >> 64) as u64);
        put_if(HAS_HIGH_WORK, (bytes >> 64) as u64);
    }

    /// Undoes [`Self::to_numbers`]. Gives nothing if the numbers run out, or the kind is unknown.
    #[inline(always)]
    pub fn from_numbers(start: u64, mut next: impl FnMut() -> Option<u64>) -> Option<Self> {
        let flags = next()?;
        let has = |flag: u64| flags & flag != 0;
        let mut next_if = |flag: u64| if has(flag) { next() } else { Some(0) };
        let (flops, bytes) = (next_if(HAS_FLOPS)?, next_if(HAS_BYTES)?);
        let (call, parent) = (next_if(HAS_CALL)?, next_if(HAS_PARENT)?);
        let stated_time = has(HAS_STATED_TIME).then_some(next_if(HAS_STATED_TIME)?);
        let mut queued = None;
        if has(IS_QUEUED) {
            let pusher = Thread::from_word(next_if(IS_QUEUED)?);
            let began = start.wrapping_sub(next_if(IS_QUEUED)?);
            let ready = began.wrapping_sub(next_if(IS_QUEUED)?);
            let pushed = ready.wrapping_sub(next_if(IS_QUEUED)?);
            let (released_by, released_on) = (next_if(IS_QUEUED)?, next_if(IS_QUEUED)? as u32);
            queued = Some(Queued { pusher, pushed, ready, began, released_by, released_on });
        }
        let (began_on, depth) = (next_if(HAS_BEGAN_ON)? as u32, next_if(HAS_DEPTH)? as u32);
        let mut whole =
            |low: u64| Some(u128::from(next_if(HAS_HIGH_WORK)?) << 64 | u128::from(low));
        Some(Self {
            kind: *Kind::ALL.get(flags as usize & 0xf)?,
            is_unfinished: has(IS_UNFINISHED),
            overlaps: has(OVERLAPS),
            is_recursive: has(IS_RECURSIVE),
            depth,
            stated_time,
            call,
            parent,
            began_on,
            queued,
            work: Work { flops: whole(flops)?, bytes: whole(bytes)? },
        })
    }
}
