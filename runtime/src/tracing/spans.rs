//! What the layer keeps about each living span.
//!
//! The registry's extensions cost an allocation for each span, and four atomic updates each time it is entered. So
//! the layer keeps spans in a table of its own, and uses the extensions only for those that find no room there.

use std::sync::Mutex;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};

use tracing_core::Subscriber;
use tracing_core::span::Id;
use tracing_subscriber::layer::Context;
use tracing_subscriber::registry::LookupSpan;

use super::callsites;
use super::numbers::Number;
use crate::catalog::sites::Site;
use crate::catalog::{NameId, spread};
use crate::os;
use crate::record::Busy;
use crate::record::lifetimes::Lifetime;
use opscope_format::record::ArgsWriter;

const SLOTS: usize = 4096;
const PROBES: usize = 4;
/// No span has this id.
const FREE: u64 = 0;

/// One span's name and fields. They are set before the span's handle exists, and whatever passes the handle to
/// another thread orders that thread's reads. So the atomics are relaxed.
#[derive(Default)]
pub(super) struct Span {
    name: AtomicU32,
    /// For a numbered span, its name without the number. Otherwise `NameId::NONE`.
    family: AtomicU32,
    index: AtomicU32,
    has_fields: AtomicBool,
    fields: Mutex<ArgsWriter>,
    pub(super) life: Lifetime,
}

impl Span {
    #[inline]
    pub(super) fn set_name(&self, name: NameId, number: Option<Number>) {
        self.name.store(name.0, Relaxed);
        self.family.store(number.map_or(NameId::NONE, |number| number.family).0, Relaxed);
        self.index.store(number.map_or(0, |number| number.index), Relaxed);
    }

    #[inline]
    pub(super) fn site(&self) -> Option<&'static Site> {
        callsites::scope(NameId(self.name.load(Relaxed)))
    }

    /// Whether the span declares any field, with a value yet or not.
    #[inline]
    pub(super) fn has_fields(&self) -> bool {
        self.has_fields.load(Relaxed)
    }

    #[inline]
    pub(super) fn fields(&self) -> os::Guard<'_, ArgsWriter> {
        if !self.has_fields() {
            self.has_fields.store(true, Relaxed);
        }
        os::lock(&self.fields)
    }

    fn end_lifetime(&self) -> Option<()> {
        let mut busy = Busy::enter()?;
        let recorder = busy.recorder()?;
        recorder.payload.clear();
        if self.has_fields() && recorder.has_trace() {
            recorder.payload.args.append(&self.fields());
        }
        recorder.end_lifetime(&self.life);
        Some(())
    }

    #[inline]
    fn close(&self) -> Option<Number> {
        if self.life.is_timed() {
            self.end_lifetime();
            self.life.clear();
        }
        if self.has_fields() {
            self.fields().clear();
            self.has_fields.store(false, Relaxed);
        }
        let (family, index) = (NameId(self.family.load(Relaxed)), self.index.load(Relaxed));
        (family != NameId::NONE).then_some(Number { family, index })
    }
}

/// Whole cache lines, so that threads share none by accident.
#[derive(Default)]
#[repr(align(64))]
struct Slot {
    /// Taken with acquire and freed with release, which orders one span's writes before the next's.
    id: AtomicU64,
    span: Span,
}

pub(super) struct Spans(Box<[Slot]>);

impl Spans {
    pub(super) fn new() -> Self {
        Self((0..SLOTS).map(|_| Slot::default()).collect())
    }

    /// The slots in which a span may be. The top bits of the registry's ids count how often the registry has reused
    /// an entry. Leaving them out keeps a thread's short spans in one cache line; nothing else depends on it.
    #[inline]
    fn probe(&self, id: &Id) -> impl Iterator<Item = &Slot> {
        let first = spread(id.into_u64() & (u64::MAX >> 16));
        (first..first + PROBES).map(|index| &self.0[index % SLOTS])
    }

    #[inline]
    fn find(&self, id: &Id) -> Option<&Slot> {
        self.probe(id).find(|slot| slot.id.load(Relaxed) == id.into_u64())
    }

    #[inline]
    pub(super) fn insert<S>(&self, id: &Id, context: &Context<'_, S>, fill: impl FnOnce(&Span))
    where
        S: Subscriber + for<'a> LookupSpan<'a>,
    {
        let take = |slot: &&Slot| {
            slot.id.load(Relaxed) == FREE
                && slot.id.compare_exchange(FREE, id.into_u64(), Acquire, Relaxed).is_ok()
        };
        if let Some(slot) = self.probe(id).find(take) {
            return fill(&slot.span);
        }
        let span = Span::default();
        fill(&span);
        if let Some(registered) = context.span(id) {
            let _busy = Busy::enter();
            registered.extensions_mut().replace(span);
        }
    }

    /// Gives nothing for a span that was never inserted.
    #[inline]
    pub(super) fn with<S, R>(
        &self,
        id: &Id,
        context: &Context<'_, S>,
        action: impl FnOnce(&Span) -> R,
    ) -> Option<R>
    where
        S: Subscriber + for<'a> LookupSpan<'a>,
    {
        match self.find(id) {
            Some(slot) => Some(action(&slot.span)),
            None => context.span(id)?.extensions().get().map(action),
        }
    }

    /// Removes a span, and returns its number if it had one.
    #[inline]
    pub(super) fn remove<S>(&self, id: &Id, context: &Context<'_, S>) -> Option<Number>
    where
        S: Subscriber + for<'a> LookupSpan<'a>,
    {
        let Some(slot) = self.find(id) else {
            return context.span(id)?.extensions_mut().remove::<Span>()?.close();
        };
        let number = slot.span.close();
        slot.id.store(FREE, Release);
        number
    }
}
