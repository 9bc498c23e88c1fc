//! What the fast path needs to know of a sampler. It lies in the thread's cache of children, and a frame gets one word of it,
//! so that an untimed call follows as few pointers as it can.

use crate::limits;
use crate::record::children::Vacant;
use crate::record::statistics::NodeLines;

/// The plan for the next calls of one caller and callee.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) struct Plan {
    pub(super) lines: NodeLines,
    /// For each untimed call.
    pub(super) charge: Charge,
    /// The untimed calls that are still to come before the next timed one.
    pub(super) countdown: u32,
    /// The calls that are still to be timed as they are with no budget, which costs less than showing them to the sampler.
    pub(super) ordinary_calls: u32,
}

impl Vacant for Plan {
    #[inline(always)]
    fn is_vacant(&self) -> bool {
        self.lines.is_vacant()
    }
}

/// A budgeted frame's `call` word. From the top, it has a one, a bit that is set if the call is untimed, the index of its
/// sampler, the ticks that it is charged, and the arena's offset of the bucket that counts it.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) struct Charge(pub(super) u64);

const IS_UNTIMED: u64 = 1 << 62;
const SAMPLER_BITS: u32 = 18;
const TICK_BITS: u32 = 20;
const BUCKET_BITS: u32 = 24;

const _: () = assert!(limits::PATHS <= 1 << SAMPLER_BITS);

impl Charge {
    pub(super) const MOST_TICKS: u64 = (1 << TICK_BITS) - 1;
    pub(super) const LAST_BUCKET: u32 = (1 << BUCKET_BITS) - 1;

    /// For an untimed call. Each argument must be within its limit.
    #[inline]
    pub(super) fn new(sampler: usize, ticks: u64, bucket_at: u32) -> Self {
        let fields = ((sampler as u64) << TICK_BITS | ticks) << BUCKET_BITS | u64::from(bucket_at);
        Self(1 << 63 | IS_UNTIMED | fields)
    }

    /// Gives nothing for the word of a frame that is not budgeted.
    pub(super) fn of_word(word: u64) -> Option<Self> {
        (word >> 63 == 1).then_some(Self(word))
    }

    #[inline(always)]
    pub(super) fn for_timed_call(self) -> Self {
        Self(self.0 & !IS_UNTIMED)
    }

    pub(super) fn is_untimed(self) -> bool {
        self.0 & IS_UNTIMED != 0
    }

    #[inline]
    pub(super) fn sampler(self) -> usize {
        (self.0 >> (TICK_BITS + BUCKET_BITS)) as usize % (1 << SAMPLER_BITS)
    }

    #[inline(always)]
    pub(super) fn ticks(self) -> u64 {
        self.0 >> BUCKET_BITS & Self::MOST_TICKS
    }

    #[inline(always)]
    pub(super) fn bucket_at(self) -> u32 {
        self.0 as u32 & Self::LAST_BUCKET
    }
}
