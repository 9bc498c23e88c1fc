//! Events, as they lie in a chunk on their way to the writer.
//!
//! ```text
//! word 0   words of arguments (23) | further numbers (5) | tag (4) | id (32)
//! word 1   start
//! word 2   end, or a value
//!          then the further numbers, then the arguments
//! ```
//! An event needs no other, so dropping one leaves nothing dangling. A plain span is 24 bytes.

use opscope_format::record::{
    Args, Counter, Details, GpuWork, MARKER_SCOPES, Marker, MarkerScope, Memory, Record, Span,
    Thread, Value,
};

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

#[inline(always)]
pub(super) fn plain_span(path: PathId, start: u64, end: u64) -> [u64; 3] {
    const { assert!(Tag::Span as u8 == 0 && size_of::<[u64; 3]>() == 24) };
    [path.0.into(), start, end]
}

impl<'a> Event<'a> {
    fn new(tag: Tag, id: u32, start: u64, end: u64) -> Self {
        Self { tag, id, start, end, numbers: &[], args: &[] }
    }

    pub(crate) fn span(path: PathId, start: u64, end: u64) -> Self {
        Self::new(Tag::Span, path.0, start, end)
    }

    /// Adds a span's details, which are written into `numbers`.
    #[inline]
    pub(crate) fn with_details(self, details: &Details, numbers: &'a mut Numbers) -> Self {
        details.to_numbers(self.start, |number| numbers.push(number));
        // Flags of zero say nothing.
        Self { numbers: if numbers.all[0] == 0 { &[] } else { numbers.as_slice() }, ..self }
    }

    #[inline]
    pub(crate) fn with_args(self, args: Args<'a>) -> Self {
        Self { args: args.0, ..self }
    }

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

    #[inline]
    pub(super) fn words(&self) -> usize {
        3 + self.numbers.len() + self.args.len().div_ceil(8)
    }

    #[inline]
    pub(super) fn encode(&self, mut put: impl FnMut(u64)) {
        let args = (self.args.len().div_ceil(8) as u64) << ARGS_SHIFT;
        let numbers = (self.numbers.len() as u64) << NUMBERS_SHIFT;
        put(args | numbers | (self.tag as u64) << TAG_SHIFT | u64::from(self.id));
        put(self.start);
        put(self.end);
        self.numbers.iter().copied().for_each(&mut put);
        let (whole, rest) = self.args.as_chunks();
        whole.iter().for_each(|&word| put(u64::from_le_bytes(word)));
        if !rest.is_empty() {
            put(rest.iter().rev().fold(0, |word, &byte| word << 8 | u64::from(byte)));
        }
    }

    /// The span, if it is one with no details. Nearly all events are.
    #[inline(always)]
    pub(crate) fn as_plain_span(&self, thread: Thread) -> Option<Span<'a>> {
        (self.tag == Tag::Span && self.numbers.is_empty()).then(|| self.as_span(thread, None))
    }

    #[inline(always)]
    fn as_span<'b>(&self, thread: Thread, details: Option<&'b Details>) -> Span<'b>
    where
        'a: 'b,
    {
        let &Self { id, start, end, args, .. } = self;
        Span { thread, path: id, start, end, details, args: Args(args) }
    }

    /// Hands the event to `take` as a typed record.
    pub(crate) fn with_record(&self, thread: Thread, take: impl FnOnce(&Record<'_>)) {
        let (name, time, args) = (self.id, self.start, Args(self.args));
        let mut numbers = self.numbers.iter().copied();
        let counter = |value| Record::Counter(Counter { thread, name, time, value });
        match self.tag {
            Tag::Span => {
                let details = Details::from_numbers(self.start, || numbers.next());
                take(&Record::Span(self.as_span(thread, details.as_ref())));
            }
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
    args: Vec<u8>,
}

/// Reads the next event.
#[inline(always)]
pub(super) fn decode<'a>(
    words: &mut impl Iterator<Item = u64>,
    scratch: &'a mut Scratch,
) -> Option<Event<'a>> {
    let (header, start, end) = (words.next()?, words.next()?, words.next()?);
    if header >> TAG_SHIFT == 0 {
        return Some(Event::new(Tag::Span, header as u32, start, end));
    }
    let tag = *TAGS.get((header >> TAG_SHIFT) as usize & 0xf)?;
    scratch.numbers.count = 0;
    for _ in 0..header >> NUMBERS_SHIFT & 0x1f {
        scratch.numbers.push(words.next()?);
    }
    scratch.args.clear();
    for _ in 0..header >> ARGS_SHIFT {
        scratch.args.extend_from_slice(&words.next()?.to_le_bytes());
    }
    let (numbers, args) = (scratch.numbers.as_slice(), &*scratch.args);
    Some(Event { tag, id: header as u32, start, end, numbers, args })
}
