//! Counters' values, which belong to the process and outlive recordings.
//!
//! They take no lock, so they work inside an allocator and after a fork.

use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};

use crate::Number;
use crate::catalog::{NameId, Table, names};

/// How a counter changes.
#[derive(Clone, Copy)]
#[allow(missing_docs)]
pub enum Update {
    Set,
    Add,
    Subtract,
}

pub(crate) struct Counter {
    bits: AtomicU64,
    is_float: bool,
    mismatched: AtomicBool,
    /// Whether it is in the list of undrawn counters, and the name of the next one there.
    is_undrawn: AtomicBool,
    next_undrawn: AtomicU32,
}

/// The first in the list of counters that have changed in a pause or a skipped step, and whose values the trace lacks.
static FIRST_UNDRAWN: AtomicU32 = AtomicU32::new(NameId::NONE.0);

static COUNTERS: Table<Counter> = Table::new();

#[inline]
pub(crate) fn get(name: NameId) -> Option<&'static Counter> {
    COUNTERS.get(name.0)
}

/// The first operand decides the counter's type.
#[inline]
pub(crate) fn get_or_create(name: NameId, operand: Number) -> &'static Counter {
    let is_float = matches!(operand, Number::Float(_));
    get(name).unwrap_or_else(|| {
        let counter = Counter {
            bits: AtomicU64::new(0),
            is_float,
            mismatched: AtomicBool::new(false),
            is_undrawn: AtomicBool::new(false),
            next_undrawn: AtomicU32::new(NameId::NONE.0),
        };
        COUNTERS.insert(name.0, counter)
    })
}

pub(crate) fn all() -> impl Iterator<Item = (NameId, &'static Counter)> {
    names::all().filter_map(|name| Some((name, get(name)?)))
}

#[inline]
pub(crate) fn has_undrawn() -> bool {
    FIRST_UNDRAWN.load(Relaxed) != NameId::NONE.0
}

/// Empties the list of undrawn counters, and gives `draw` each of them.
pub(super) fn take_undrawn(mut draw: impl FnMut(NameId, &Counter)) {
    let mut name = NameId(FIRST_UNDRAWN.swap(NameId::NONE.0, Acquire));
    while let Some(counter) = get(name) {
        // The link is read first, because the counter may join a new list once its flag is clear.
        let next = NameId(counter.next_undrawn.load(Relaxed));
        counter.is_undrawn.store(false, Release);
        draw(name, counter);
        name = next;
    }
}

impl Counter {
    /// Adds it to the list of undrawn counters.
    pub(crate) fn note_undrawn(&self, name: NameId) {
        if self.is_undrawn.load(Relaxed) || self.is_undrawn.swap(true, Acquire) {
            return;
        }
        let _ = FIRST_UNDRAWN.fetch_update(Release, Relaxed, |first| {
            self.next_undrawn.store(first, Relaxed);
            Some(name.0)
        });
    }

    /// Its value, with a time that is in order with those of racing updates.
    pub(super) fn value_at(&self, now: impl Fn() -> u64) -> (Number, u64) {
        let mut read = (0, 0);
        crate::backports::update(&self.bits, AcqRel, |bits| {
            read = (bits, now());
            bits
        });
        (self.decode(read.0), read.1)
    }

    pub(crate) fn value(&self) -> Number {
        self.decode(self.bits.load(Relaxed))
    }

    /// Whether it has been given both integers and floats.
    pub(crate) fn is_mismatched(&self) -> bool {
        self.mismatched.load(Relaxed)
    }

    #[inline]
    fn decode(&self, bits: u64) -> Number {
        if self.is_float { Number::Float(f64::from_bits(bits)) } else { Number::Int(bits as i64) }
    }

    /// Adds zero to the value, to synchronise with the threads that update it. `counter_totals` says why.
    pub(super) fn synchronise(&self) {
        self.bits.fetch_add(0, AcqRel);
    }

    /// Gives the new value and its time. The clock is read between the load and the exchange, so
    /// that racing updates have their times in the order in which they took effect.
    #[inline(always)]
    pub(crate) fn apply(
        &self,
        update: Update,
        operand: Number,
        now: impl Fn() -> u64,
    ) -> (Number, u64) {
        if self.is_float != matches!(operand, Number::Float(_)) {
            self.mismatched.store(true, Relaxed);
        }
        let (mut new, mut time) = (0, 0);
        crate::backports::update(&self.bits, AcqRel, |old| {
            (new, time) = (updated(self.decode(old), update, operand), now());
            new
        });
        (self.decode(new), time)
    }
}

#[inline]
fn updated(old: Number, update: Update, operand: Number) -> u64 {
    match old {
        Number::Float(old) => match update {
            Update::Set => operand.as_f64(),
            Update::Add => old + operand.as_f64(),
            Update::Subtract => old - operand.as_f64(),
        }
        .to_bits(),
        Number::Int(old) => {
            let operand = match operand {
                Number::Int(operand) => operand,
                Number::Float(operand) => operand.round() as i64,
            };
            (match update {
                Update::Set => operand,
                Update::Add => old.saturating_add(operand),
                Update::Subtract => old.saturating_sub(operand),
            }) as u64
        }
    }
}
