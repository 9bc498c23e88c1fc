//! Writes events into a chunk. `opscope_format::live::event` has their layout.

use std::sync::atomic::Ordering::Relaxed;

use opscope_format::live::event::arg_words_field;
pub(crate) use opscope_format::live::event::{Event, Scratch, decode, formed_span, short_span};
use opscope_format::record::{Args, Details};

use super::buffer::Word;
use super::single_writer::SingleWriterU64;
use crate::catalog::PathId;

/// The free words of a chunk. The caller has checked that the event fits in them.
pub(crate) type Slots<'a> = &'a [Word];

/// What every span has.
#[derive(Clone, Copy)]
pub(crate) struct Times {
    pub(crate) path: PathId,
    pub(crate) start: u64,
    pub(crate) end: u64,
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
    // The first number holds the flags. If they are zero there are no details, and no number is kept.
    let numbers = if flags == Some(0) { 0 } else { numbers };
    encode_round(&Event::span(span.path.0, span.start, span.end).with_args(args), slots, numbers)
}

/// As [`encode_span`], for arguments that are in words already.
#[inline(always)]
pub(super) fn encode_span_with_words(
    slots: Slots<'_>,
    span: Times,
    details: &Details,
    args: &[SingleWriterU64],
) -> usize {
    let used @ 1.. = encode_span(slots, span, details, Args::default()) else { return 0 };
    let Some(arg_slots) = slots.get(used..used + args.len()) else { return 0 };
    for (slot, word) in arg_slots.iter().zip(args) {
        slot.store(word.get(), Relaxed);
    }
    slots[0].store(slots[0].load(Relaxed) | arg_words_field(args.len()), Relaxed);
    used + args.len()
}

/// Passes `take` each word of the packed arguments, with its index. The last word is padded with zeros.
#[inline(always)]
pub(super) fn for_each_word(args: &[u8], mut take: impl FnMut(usize, u64)) {
    let (whole, rest) = args.as_chunks();
    for (index, &word) in whole.iter().enumerate() {
        take(index, u64::from_le_bytes(word));
    }
    // Any argument is longer than a word, so the last bytes can be read as one and shifted down.
    if let Some(&last) = args.last_chunk().filter(|_| !rest.is_empty()) {
        take(whole.len(), u64::from_le_bytes(last) >> (8 * (8 - rest.len())));
    }
}

/// Writes an event, and returns the number of words that it took.
#[inline(always)]
pub(super) fn encode(event: &Event<'_>, slots: Slots<'_>) -> usize {
    slots.iter().skip(3).zip(event.numbers).for_each(|(slot, &word)| slot.store(word, Relaxed));
    encode_round(event, slots, event.numbers.len())
}

/// Writes an event's first three words and its arguments. The caller has already written the `numbers` words that
/// lie between them. Returns the event's length in words.
#[inline(always)]
fn encode_round(event: &Event<'_>, slots: Slots<'_>, numbers: usize) -> usize {
    let arg_words = event.args.len().div_ceil(8);
    let (Some(first), Some(arg_slots)) =
        (slots.first_chunk::<3>(), slots.get(3 + numbers..3 + numbers + arg_words))
    else {
        return 0;
    };
    first[0].store(event.header(numbers), Relaxed);
    first[1].store(event.start, Relaxed);
    first[2].store(event.end, Relaxed);
    for_each_word(event.args, |index, word| arg_slots[index].store(word, Relaxed));
    3 + numbers + arg_words
}
