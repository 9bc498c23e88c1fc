//! Gives each sample, and each pause, to the span whose self time it is in.
//!
//! A thread cannot open or close a scope while it has no core. So a pause lies within one span's self time, and is joined
//! by its middle as a sample is by its time. A thread's spans come in the order of their ends, so the first that contains
//! a moment is the innermost. No span has to be kept for this.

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

/// How far one list of moments, in order of time, has been given out.
#[derive(Default)]
pub struct Claims {
    /// The moments from here on are later than every span so far.
    next: usize,
    /// The earlier ones that a later span may still take, in order.
    open: Vec<Range<usize>>,
}

impl Claims {
    #[inline]
    pub fn claim<T: Moment>(
        &mut self,
        moments: &mut [T],
        times: (i64, i64),
        owner: Owner,
        kind: Kind,
    ) {
        let (start, end) = times;
        let passed = moments[self.next..].iter().take_while(|it| it.time() < end).count();
        match self.open.last_mut() {
            _ if passed == 0 => {}
            Some(last) if last.end == self.next => last.end += passed,
            _ => self.open.push(self.next..self.next + passed),
        }
        self.next += passed;
        let mut kept = self.open.len();
        while let Some(range) = self.open[..kept].last_mut()
            && moments[range.end - 1].time() >= start
        {
            let outside = moments[range.clone()].partition_point(|it| it.time() < start);
            for moment in &mut moments[range.start + outside..range.end] {
                // A closure from `bind_each` gives its time to a scope round it, but not to a wait.
                if kind != Kind::Wait || *moment.owner() == Owner::NOBODY {
                    *moment.owner() = owner;
                }
            }
            if outside > 0 {
                if kind != Kind::Bound {
                    range.end = range.start + outside;
                }
                break;
            }
            kept -= 1;
        }
        if kind != Kind::Bound {
            self.open.truncate(kept);
        }
    }
}
