//! Gives each sample, and each pause, to the span whose self time it is in.
//!
//! A thread cannot open or close a scope while it has no core. So a pause lies within one span's self time, and is joined
//! by its middle as a sample is by its time. A thread's spans come in the order of their ends, so the first that contains
//! a moment is the innermost. Only a scope that was closed out of order has to be kept for this.

use std::ops::Range;

use opscope_format::record::Kind;

/// The label of a span, or its index if calls are kept.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Owner(pub u32);

impl Owner {
    pub const NOBODY: Self = Self(u32::MAX);
    /// A span that `--within` leaves out.
    pub const LEFT_OUT: Self = Self(u32::MAX - 1);
}

pub trait Moment {
    fn time(&self) -> i64;
    fn owner(&mut self) -> &mut Owner;
}

/// A span on a thread's stack.
#[derive(Clone, Copy)]
pub struct Claimant {
    pub start: i64,
    pub end: i64,
    pub owner: Owner,
    pub kind: Kind,
    /// Whether a span that began inside it may end after it.
    pub may_overlap: bool,
}

/// How many of the spans that overlap are searched for the one that has a moment.
const MOST_OVERLAPS: usize = 64;

/// How far one list of moments, in order of time, has been given out.
#[derive(Default)]
pub struct Claims {
    /// The moments from here on are later than every span so far.
    next: usize,
    /// The earlier ones that a later span may still take, in order.
    open: Vec<Range<usize>>,
    /// The spans that may overlap and have taken any moment, in the order of their ends.
    overlapping: Vec<Claimant>,
}

impl Claims {
    #[inline]
    pub fn claim<T: Moment>(&mut self, moments: &mut [T], span: &Claimant) {
        let passed = moments[self.next..].iter().take_while(|it| it.time() < span.end).count();
        match self.open.last_mut() {
            _ if passed == 0 => {}
            Some(last) if last.end == self.next => last.end += passed,
            _ => self.open.push(self.next..self.next + passed),
        }
        self.next += passed;
        let is_final = span.kind != Kind::Bound && !span.may_overlap;
        let mut has_taken = false;
        let mut kept = self.open.len();
        while let Some(range) = self.open[..kept].last().cloned()
            && moments[range.end - 1].time() >= span.start
        {
            let first =
                range.start + moments[range.clone()].partition_point(|it| it.time() < span.start);
            for moment in &mut moments[first..range.end] {
                if self.takes(span, moment.time(), *moment.owner()) {
                    *moment.owner() = span.owner;
                    has_taken = true;
                }
            }
            if first > range.start {
                self.open[kept - 1].end = if is_final { first } else { range.end };
                break;
            }
            kept -= 1;
        }
        if is_final {
            self.open.truncate(kept);
        } else if has_taken && span.kind != Kind::Bound {
            self.overlapping.push(*span);
        }
    }

    /// Whether a span takes an open moment from its present owner. These are the rules by which `nesting` gives self time.
    fn takes(&self, span: &Claimant, time: i64, owner: Owner) -> bool {
        if owner == Owner::NOBODY {
            return true;
        }
        let later = &self.overlapping[self.overlapping.partition_point(|it| it.end <= time)..];
        let holders =
            later.iter().take(MOST_OVERLAPS).filter(|it| it.owner == owner && it.start <= time);
        match holders.map(|it| it.start).max() {
            // Of spans that overlap, the one that began last has the time.
            Some(start) => span.start > start,
            // A closure from `bind_each` gives its time to a scope round it, but not to a wait.
            None => span.kind != Kind::Wait,
        }
    }
}
