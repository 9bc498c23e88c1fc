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
//! A scope that has only work, and arguments with a [form], has the form's id in the high half of
//! word 2 and its duration in the low half. Its further numbers are its flops, its bytes and its values.
//!
//! An event needs no other, so dropping one leaves nothing dangling.
#![allow(missing_docs)]

use crate::Number;
use crate::names::Catalog;
use crate::record::form::{self, FormedSpan};
use crate::record::{
    Args, ArgsWriter, Counter, Details, GpuWork, MARKER_SCOPES, Marker, MarkerScope, Memory,
    Record, Span, Thread, Value,
};

/// What an event is, and so what its id and its third word hold.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Tag {
    /// A span: a path, and the end time. Its further numbers are its [`Details`], if it has any.
    Span,
    /// A name, and the value. A further number says that the value is no update, but one that stands.
    IntCounter,
    FloatCounter,
    /// A name, and the scope.
    Marker,
    /// A device's name, and its live bytes. The arguments are its tags' bytes.
    Memory,
    /// GPU work. All of its fields are in the further numbers.
    Gpu,
    /// A [`FormedSpan`].
    Formed,
}

const TAGS: [Tag; 7] = [
    Tag::Span,
    Tag::IntCounter,
    Tag::FloatCounter,
    Tag::Marker,
    Tag::Memory,
    Tag::Gpu,
    Tag::Formed,
];
const TAG_SHIFT: u32 = 32;
const NUMBERS_SHIFT: u32 = 36;
const ARGS_SHIFT: u32 = 41;
const IS_SHORT: u64 = 1 << 63;
const DURATION_SHIFT: u32 = 31;

/// The further numbers of one event.
#[derive(Default)]
pub struct Numbers {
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
pub struct Event<'a> {
    tag: Tag,
    pub id: u32,
    pub start: u64,
    pub end: u64,
    pub numbers: &'a [u64],
    pub args: &'a [u8],
}

#[inline(always)]
pub fn short_span(path: u32, start: u64, duration: u32) -> [u64; 2] {
    [IS_SHORT | u64::from(duration) << DURATION_SHIFT | u64::from(path), start]
}

/// The first three words of a [`FormedSpan`] with this many values.
#[inline(always)]
pub fn formed_span(path: u32, start: u64, duration: u32, form: u32, values: usize) -> [u64; 3] {
    let header = Event::new(Tag::Formed, path, 0, 0).header(2 + values);
    [header, start, u64::from(form) << 32 | u64::from(duration)]
}

/// The part of an event's first word that counts the words of its arguments.
#[inline(always)]
pub fn arg_words_field(words: usize) -> u64 {
    (words as u64) << ARGS_SHIFT
}

impl<'a> Event<'a> {
    #[inline(always)]
    fn new(tag: Tag, id: u32, start: u64, end: u64) -> Self {
        Self { tag, id, start, end, numbers: &[], args: &[] }
    }

    #[inline(always)]
    pub fn span(path: u32, start: u64, end: u64) -> Self {
        Self::new(Tag::Span, path, start, end)
    }

    #[inline]
    pub fn with_args(self, args: Args<'a>) -> Self {
        Self { args: args.0, ..self }
    }

    #[inline(always)]
    pub fn counter(name: u32, time: u64, value: Number) -> Self {
        match value {
            Number::Int(value) => Self::new(Tag::IntCounter, name, time, value as u64),
            Number::Float(value) => Self::new(Tag::FloatCounter, name, time, value.to_bits()),
        }
    }

    /// A counter's value that is no update. Its record is on thread 0, as a file's initial values are.
    pub fn standing_counter(name: u32, time: u64, value: Number) -> Self {
        Self { numbers: &[0], ..Self::counter(name, time, value) }
    }

    #[inline]
    pub fn marker(name: u32, time: u64, scope: MarkerScope) -> Self {
        let scope = MARKER_SCOPES.iter().position(|&known| known == scope).unwrap_or(0);
        Self::new(Tag::Marker, name, time, scope as u64)
    }

    #[inline]
    pub fn memory(device: u32, time: u64, total: u64) -> Self {
        Self::new(Tag::Memory, device, time, total)
    }

    pub fn gpu(work: &GpuWork, numbers: &'a mut Numbers) -> Self {
        work.to_numbers(|number| numbers.push(number));
        Self { numbers: numbers.as_slice(), ..Self::new(Tag::Gpu, 0, 0, 0) }
    }

    #[inline(always)]
    pub fn words(&self) -> usize {
        3 + self.numbers.len() + self.args.len().div_ceil(8)
    }

    /// Its first word, given how many further numbers it has.
    #[inline(always)]
    pub fn header(&self, numbers: usize) -> u64 {
        let sizes =
            arg_words_field(self.args.len().div_ceil(8)) | (numbers as u64) << NUMBERS_SHIFT;
        sizes | (self.tag as u64) << TAG_SHIFT | u64::from(self.id)
    }

    /// Whether a recorder could have written it.
    pub(super) fn is_sound(&self) -> bool {
        self.tag != Tag::Span || self.start <= self.end
    }

    /// Hands the event to `take` if it is a span, as nearly all are.
    #[inline(always)]
    pub fn with_span(&self, thread: Thread, take: impl FnOnce(&Span<'_>)) -> Option<()> {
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

    #[inline(always)]
    pub fn as_formed(&self, thread: Thread) -> Option<FormedSpan<'a>> {
        let (&work, values) =
            self.numbers.split_first_chunk().filter(|_| self.tag == Tag::Formed)?;
        let (start, end) = (self.start, self.start.saturating_add(self.end & u64::from(u32::MAX)));
        let span = Span { thread, path: self.id, start, end, details: None, args: Args::default() };
        Some(FormedSpan { span, work, form: (self.end >> 32) as u32, values })
    }

    /// Hands the event to `take` as a typed record.
    pub fn with_record(
        &self,
        thread: Thread,
        catalog: &impl Catalog,
        take: impl FnOnce(&Record<'_>),
    ) {
        let (name, time, args) = (self.id, self.start, Args(self.args));
        let mut numbers = self.numbers.iter().copied();
        let counter = |value| {
            let thread = if self.numbers.is_empty() { thread } else { Thread::NONE };
            Record::Counter(Counter { thread, name, time, value })
        };
        match self.tag {
            Tag::Span => _ = self.with_span(thread, |span| take(&Record::Span(*span))),
            Tag::Formed => {
                if let Some(formed) = self.as_formed(thread) {
                    let (text, args) =
                        (form::text_in(catalog, formed.form), &mut ArgsWriter::default());
                    formed.with_keys(text, args, |span| take(&Record::Span(span)));
                }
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
pub struct Scratch {
    numbers: Numbers,
    args: Vec<[u8; 8]>,
}

/// Reads the next event.
#[inline(always)]
pub fn decode<'a>(
    words: &mut impl ExactSizeIterator<Item = u64>,
    scratch: &'a mut Scratch,
) -> Option<Event<'a>> {
    let (header, start) = (words.next()?, words.next()?);
    if header & IS_SHORT != 0 {
        let (path, duration) =
            (header as u32 & !(1 << DURATION_SHIFT), (header >> DURATION_SHIFT) as u32);
        return Some(Event::new(Tag::Span, path, start, start.wrapping_add(duration.into())));
    }
    let end = words.next()?;
    let tag = *TAGS.get((header >> TAG_SHIFT) as usize & 0xf)?;
    scratch.numbers.count = (header >> NUMBERS_SHIFT & 0x1f) as usize;
    for number in scratch.numbers.all.get_mut(..scratch.numbers.count)? {
        *number = words.next()?;
    }
    let arg_words = Some((header >> ARGS_SHIFT) as usize).filter(|&count| count <= words.len())?;
    scratch.args.resize(arg_words, [0; 8]);
    for bytes in &mut scratch.args {
        *bytes = words.next()?.to_le_bytes();
    }
    let (numbers, args) = (scratch.numbers.as_slice(), scratch.args.as_flattened());
    Some(Event { tag, id: header as u32, start, end, numbers, args })
}
