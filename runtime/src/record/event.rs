//! Events, and their records in a chunk.
//!
//! ```text
//! word 0   argument words (23) | has origin (1) | kind (8) | name (32)
//! word 1   start
//! word 2   end, or a counter's value
//!          then the origin (4 words), then the arguments
//! ```
//! A record needs no other, so dropping one leaves nothing dangling. A plain span is 24 bytes.

use crate::Number;
use crate::catalog::NameId;
pub use crate::vendor::MarkerScope;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Kind {
    /// Nests with the others of its thread.
    Span,
    /// May overlap anything.
    Async,
    IntCounter,
    FloatCounter,
    ThreadMarker,
    ProcessMarker,
    GlobalMarker,
    /// Counters whose values are its arguments.
    Gauge,
    /// Work on a GPU. Its times are not ticks, but nanoseconds since the start.
    Gpu,
}

const KINDS: [Kind; 9] = [
    Kind::Span,
    Kind::Async,
    Kind::IntCounter,
    Kind::FloatCounter,
    Kind::ThreadMarker,
    Kind::ProcessMarker,
    Kind::GlobalMarker,
    Kind::Gauge,
    Kind::Gpu,
];

/// A thread's id and name, in one word.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Thread(pub(super) u64);

impl Thread {
    pub(crate) fn new(id: u32, name: NameId) -> Self {
        Self(u64::from(id) << 32 | u64::from(name.0))
    }

    pub(crate) fn id(self) -> u32 {
        (self.0 >> 32) as u32
    }

    pub(crate) fn name(self) -> String {
        match NameId(self.0 as u32) {
            NameId::NONE => format!("thread {}", self.id()),
            name => name.get().name.to_owned(),
        }
    }
}

/// Where and when a piece of work was queued.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Origin {
    pub(crate) thread: Thread,
    pub(crate) pushed: u64,
    pub(crate) ready: u64,
    /// When a worker took it up, which may be long before its first scope.
    pub(crate) began: u64,
}

impl Origin {
    pub(crate) fn dependency_wait(self) -> u64 {
        self.ready.saturating_sub(self.pushed)
    }

    pub(crate) fn worker_wait(self) -> u64 {
        self.began.saturating_sub(self.ready)
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Event<'a> {
    pub(crate) kind: Kind,
    pub(crate) name: NameId,
    pub(crate) start: u64,
    pub(crate) end: u64,
    pub(crate) origin: Option<Origin>,
    pub(crate) args: &'a [u8],
}

const HAS_ORIGIN: u64 = 1 << 40;
const ARGS_SHIFT: u32 = 41;

#[inline(always)]
pub(super) fn plain_span(name: NameId, start: u64, end: u64) -> [u64; 3] {
    const { assert!(Kind::Span as u8 == 0 && size_of::<[u64; 3]>() == 24) };
    [name.0.into(), start, end]
}

impl Event<'_> {
    pub(crate) fn new(kind: Kind, name: NameId, start: u64, end: u64) -> Self {
        Self { kind, name, start, end, origin: None, args: &[] }
    }

    pub(crate) fn counter(name: NameId, time: u64, value: Number) -> Self {
        match value {
            Number::Int(value) => Self::new(Kind::IntCounter, name, time, value as u64),
            Number::Float(value) => Self::new(Kind::FloatCounter, name, time, value.to_bits()),
        }
    }

    pub(super) fn marker(name: NameId, time: u64, scope: MarkerScope) -> Self {
        let kind = match scope {
            MarkerScope::Thread => Kind::ThreadMarker,
            MarkerScope::Process => Kind::ProcessMarker,
            MarkerScope::Global => Kind::GlobalMarker,
        };
        Self::new(kind, name, time, time)
    }

    pub(super) fn words(&self) -> usize {
        3 + if self.origin.is_some() { 4 } else { 0 } + self.args.len().div_ceil(8)
    }

    #[inline]
    pub(super) fn encode(&self, mut put: impl FnMut(u64)) {
        let origin = if self.origin.is_some() { HAS_ORIGIN } else { 0 };
        let args = (self.args.len().div_ceil(8) as u64) << ARGS_SHIFT;
        put(args | origin | (self.kind as u64) << 32 | u64::from(self.name.0));
        put(self.start);
        put(self.end);
        if let Some(origin) = self.origin {
            [origin.thread.0, origin.pushed, origin.ready, origin.began]
                .into_iter()
                .for_each(&mut put);
        }
        let (whole, rest) = self.args.as_chunks();
        whole.iter().for_each(|&word| put(u64::from_le_bytes(word)));
        if !rest.is_empty() {
            put(rest.iter().rev().fold(0, |word, &byte| word << 8 | u64::from(byte)));
        }
    }
}

/// Reads the next record. Its arguments are copied to `scratch`.
#[inline]
pub(super) fn decode<'a>(
    words: &mut impl Iterator<Item = u64>,
    scratch: &'a mut Vec<u8>,
) -> Option<Event<'a>> {
    let (header, start, end) = (words.next()?, words.next()?, words.next()?);
    let origin = match header & HAS_ORIGIN {
        0 => None,
        _ => Some(Origin {
            thread: Thread(words.next()?),
            pushed: words.next()?,
            ready: words.next()?,
            began: words.next()?,
        }),
    };
    scratch.clear();
    for _ in 0..header >> ARGS_SHIFT {
        scratch.extend_from_slice(&words.next()?.to_le_bytes());
    }
    let kind = *KINDS.get(usize::from((header >> 32) as u8))?;
    Some(Event { kind, name: NameId(header as u32), start, end, origin, args: scratch })
}
