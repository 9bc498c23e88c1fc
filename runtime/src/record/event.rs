//! Events, as they lie in a chunk on their way to the writer.
//!
//! ```text
//! word 0   zero (1) | words of arguments (22) | further numbers (5) | tag (4) | id (32)
//! word 1   start
//! word 2   end, or a value
//!          then the further numbers, then the arguments
//! ```
//! A plain span that took under 2^32 ticks has a short form, of 16 bytes:
//! ```text
//! word 0   one (1) | duration (32) | path (31)
//! word 1   start
//! ```
//! An event needs no other, so dropping one leaves nothing dangling.

use std::sync::atomic::Ordering::Relaxed;

use opscope_format::record::{
    Args, Counter, Details, GpuWork, MARKER_SCOPES, Marker, MarkerScope, Memory, Record, Span,
    Thread, Value,
};

use super::buffer::Word;
use crate::Number;
use crate::catalog::{NameId, PathId};

/// What an event is, and so what its id and its third word hold.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Tag {
    /// A path, and the end. Its further numbers are its [`Details`], if it has any.
    Span,
    /// A name, and the value.
    IntCounter,
    FloatCounter,
    /// A name, and the scope.
    Marker,
    /// A device's name, and its live bytes. The arguments are its tags' bytes.
    Memory,
    /// All is in its further numbers.
    Gpu,
}

const TAGS: [Tag; 6] =
    [Tag::Span, Tag::IntCounter, Tag::FloatCounter, Tag::Marker, Tag::Memory, Tag::Gpu];
const TAG_SHIFT: u32 = 32;
const NUMBERS_SHIFT: u32 = 36;
const ARGS_SHIFT: u32 = 41;
const IS_SHORT: u64 = 1 << 63;
const DURATION_SHIFT: u32 = 31;

/// The further numbers of one event.
#[derive(Default)]
pub(crate) struct Numbers {
    all: [u64; Details::MOST_NUMBERS],
    count: usize,
}

impl Numbers {
    #[inline(always)]
    fn push(&mut self, number: u64) {
        if let Some(slot) = self.all.get_mut(self.count) {
            (*slot, self.count) = (number, self.count + 1);
        }
    }

    #[inline]
    fn as_slice(&self) -> &[u64] {
        &self.all[..self.count]
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Event<'a> {
    tag: Tag,
    pub(super) id: u32,
    pub(super) start: u64,
    pub(super) end: u64,
    numbers: &'a [u64],
    args: &'a [u8],
}

/// The free words of a chunk. There are as many as the event was said to need.
pub(crate) type Slots<'a> = &'a [Word];

/// What every span has.
#[derive(Clone, Copy)]
pub(crate) struct Times {
    pub(crate) path: PathId,
    pub(crate) start: u64,
    pub(crate) end: u64,
}

#[inline(always)]
pub(super) fn short_span(path: PathId, start: u64, duration: u32) -> [u64; 2] {
    [IS_SHORT | u64::from(duration) << DURATION_SHIFT | u64::from(path.0), start]
}

/// The words that a span with details and these arguments can need.
#[inline(always)]
pub(super) fn most_span_words(args: Args<'_>) -> usize {
    3 + Details::MOST_NUMBERS + args.0.len().div_ceil(8)
}

/// Writes a span with details straight into its chunk, and gives the words that it took.
#[inline(always)]
pub(super) fn encode_span(
    slots: Slots<'_>,
    span: Times,
    details: &Details,
    args: Args<'_>,
) -> usize {
    let Some(fixed) = slots.first_chunk::<{ 3 + Details::MOST_NUMBERS }>() else { return 0 };
    let (mut numbers, mut flags) = (0, None);
    details.to_numbers(span.start, |number| {
        fixed[3 + numbers % Details::MOST_NUMBERS].store(number, Relaxed);
        (numbers, flags) = (numbers + 1, flags.or(Some(number)));
    });
    // Flags of zero say nothing.
    let numbers = if flags == Some(0) { 0 } else { numbers };
    Event::span(span.path, span.start, span.end).with_args(args).encode_round(slots, numbers)
}

impl<'a> Event<'a> {
    #[inline(always)]
    fn new(tag: Tag, id: u32, start: u64, end: u64) -> Self {
        Self { tag, id, start, end, numbers: &[], args: &[] }
    }

    #[inline(always)]
    pub(crate) fn span(path: PathId, start: u64, end: u64) -> Self {
        Self::new(Tag::Span, path.0, start, end)
    }

    #[inline]
    pub(crate) fn with_args(self, args: Args<'a>) -> Self {
        Self { args: args.0, ..self }
    }

    #[inline(always)]
    pub(crate) fn counter(name: NameId, time: u64, value: Number) -> Self {
        match value {
            Number::Int(value) => Self::new(Tag::IntCounter, name.0, time, value as u64),
            Number::Float(value) => Self::new(Tag::FloatCounter, name.0, time, value.to_bits()),
        }
    }

    pub(super) fn marker(name: NameId, time: u64, scope: MarkerScope) -> Self {
        let scope = MARKER_SCOPES.iter().position(|&known| known == scope).unwrap_or(0);
        Self::new(Tag::Marker, name.0, time, scope as u64)
    }

    pub(crate) fn memory(device: NameId, time: u64, total: u64) -> Self {
        Self::new(Tag::Memory, device.0, time, total)
    }

    #[cfg(feature = "cuda")]
    pub(crate) fn gpu(work: &GpuWork, numbers: &'a mut Numbers) -> Self {
        work.to_numbers(|number| numbers.push(number));
        Self { numbers: numbers.as_slice(), ..Self::new(Tag::Gpu, 0, 0, 0) }
    }

    #[inline(always)]
    pub(super) fn words(&self) -> usize {
        3 + self.numbers.len() + self.args.len().div_ceil(8)
    }

    /// Gives the words that it took.
    #[inline(always)]
    pub(super) fn encode(&self, slots: Slots<'_>) -> usize {
        slots.iter().skip(3).zip(self.numbers).for_each(|(slot, &word)| slot.store(word, Relaxed));
        self.encode_round(slots, self.numbers.len())
    }

    /// Writes all but the further numbers, of which so many are there already.
    #[inline(always)]
    fn encode_round(&self, slots: Slots<'_>, numbers: usize) -> usize {
        let arg_words = self.args.len().div_ceil(8);
        let sizes = (arg_words as u64) << ARGS_SHIFT | (numbers as u64) << NUMBERS_SHIFT;
        let header = sizes | (self.tag as u64) << TAG_SHIFT | u64::from(self.id);
        let (Some(first), Some(arg_slots)) =
            (slots.first_chunk::<3>(), slots.get(3 + numbers..3 + numbers + arg_words))
        else {
            return 0;
        };
        first[0].store(header, Relaxed);
        first[1].store(self.start, Relaxed);
        first[2].store(self.end, Relaxed);
        let (whole, rest) = self.args.as_chunks();
        arg_slots
            .iter()
            .zip(whole)
            .for_each(|(slot, &word)| slot.store(u64::from_le_bytes(word), Relaxed));
        // Any argument is longer than a word, so the last bytes can be read as one and shifted down.
        if let (Some(slot), Some(&last)) = (arg_slots.get(whole.len()), self.args.last_chunk()) {
            slot.store(u64::from_le_bytes(last).wrapping_shr(8 * (8 - rest.len() as u32)), Relaxed);
        }
        3 + numbers + arg_words
    }

    /// Hands the event to `take` if it is a span, as nearly all are.
    #[inline(always)]
    pub(crate) fn with_span(&self, thread: Thread, take: impl FnOnce(&Span<'_>)) -> Option<()> {
        let (mut numbers, details) = (self.numbers.iter().copied(), &mut None);
        if self.tag != Tag::Span {
            return None;
        } else if !self.numbers.is_empty() {
            *details = Details::from_numbers(self.start, || numbers.next());
        }
        let &Self { id, start, end, args, .. } = self;
        take(&Span { thread, path: id, start, end, details: details.as_ref(), args: Args(args) });
        Some(())
    }

    /// Hands the event to `take` as a typed record.
    pub(crate) fn with_record(&self, thread: Thread, take: impl FnOnce(&Record<'_>)) {
        let (name, time, args) = (self.id, self.start, Args(self.args));
        let mut numbers = self.numbers.iter().copied();
        let counter = |value| Record::Counter(Counter { thread, name, time, value });
        match self.tag {
            Tag::Span => _ = self.with_span(thread, |span| take(&Record::Span(*span))),
            Tag::IntCounter => take(&counter(Number::Int(self.end as i64))),
            Tag::FloatCounter => take(&counter(Number::Float(f64::from_bits(self.end)))),
            Tag::Marker => {
                let scope = MARKER_SCOPES[self.end as usize % MARKER_SCOPES.len()];
                take(&Record::Marker(Marker { thread, name, time, scope, args }));
            }
            Tag::Memory => {
                let bytes = |value| if let Value::Unsigned(bytes) = value { bytes } else { 0 };
                let tags = &Vec::from_iter(args.into_iter().map(|(tag, it)| (tag, bytes(it))));
                take(&Record::Memory(Memory { thread, device: name, time, total: self.end, tags }));
            }
            Tag::Gpu => {
                take(&Record::Gpu(GpuWork::from_numbers(|| numbers.next()).unwrap_or_default()))
            }
        }
    }
}

/// Where an event's numbers and arguments are copied to, since a chunk's words are atomics.
#[derive(Default)]
pub(super) struct Scratch {
    numbers: Numbers,
    args: Vec<[u8; 8]>,
}

/// Reads the next event.
#[inline(always)]
pub(super) fn decode<'a>(
    words: &mut impl Iterator<Item = u64>,
    scratch: &'a mut Scratch,
) -> Option<Event<'a>> {
    let (header, start) = (words.next()?, words.next()?);
    if header & IS_SHORT != 0 {
        let (path, duration) =
            (header as u32 & !(1 << DURATION_SHIFT), (header >> DURATION_SHIFT) as u32);
        return Some(Event::new(Tag::Span, path, start, start + u64::from(duration)));
    }
    let end = words.next()?;
    let tag = *TAGS.get((header >> TAG_SHIFT) as usize & 0xf)?;
    scratch.numbers.count = 0;
    for _ in 0..header >> NUMBERS_SHIFT & 0x1f {
        scratch.numbers.push(words.next()?);
    }
    scratch.args.resize((header >> ARGS_SHIFT) as usize, [0; 8]);
    for bytes in &mut scratch.args {
        *bytes = words.next()?.to_le_bytes();
    }
    let (numbers, args) = (scratch.numbers.as_slice(), scratch.args.as_flattened());
    Some(Event { tag, id: header as u32, start, end, numbers, args })
}
