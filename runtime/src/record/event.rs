//! Writes events into a chunk. `opscope_format::live::event` has their layout.

use std::sync::atomic::Ordering::Relaxed;

pub(crate) use opscope_format::live::event::{Event, Scratch, decode, short_span};
use opscope_format::record::{Args, Details};

use super::buffer::Word;
use crate::catalog::PathId;

/// The free words of a chunk. There are as many as the event was said to need.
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
    // Flags of zero say nothing.
    let numbers = if flags == Some(0) { 0 } else { numbers };
    encode_round(&Event::span(span.path.0, span.start, span.end).with_args(args), slots, numbers)
}

/// Gives the words that it took.
#[inline(always)]
pub(super) fn encode(event: &Event<'_>, slots: Slots<'_>) -> usize {
    slots.iter().skip(3).zip(event.numbers).for_each(|(slot, &word)| slot.store(word, Relaxed));
    encode_round(event, slots, event.numbers.len())
}

/// Writes all but the further numbers, of which so many are there already.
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
    let (whole, rest) = event.args.as_chunks();
    for (slot, &word) in arg_slots.iter().zip(whole) {
        slot.store(u64::from_le_bytes(word), Relaxed);
    }
    // Any argument is longer than a word, so the last bytes can be read as one and shifted down.
    if let (Some(slot), Some(&last)) = (arg_slots.get(whole.len()), event.args.last_chunk()) {
        slot.store(u64::from_le_bytes(last).wrapping_shr(8 * (8 - rest.len() as u32)), Relaxed);
    }
    3 + numbers + arg_words
}
