//! Statistics that one thread writes, and any thread reads.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use once_cell::race::OnceBox;

use opscope_format::buckets;
use opscope_format::totals::{
    BUCKET_BITS, CounterTotals, OptionalTotals, PathTotals, RowTotals, Totals,
};

use crate::catalog::{IdMap, NameId, PathId};
use crate::os;

/// A number with a single writer, which therefore needs no read-modify-write instruction.
#[derive(Default)]
pub(super) struct SingleWriterU64(AtomicU64);

impl SingleWriterU64 {
    #[inline(always)]
    pub(super) fn get(&self) -> u64 {
        self.0.load(Relaxed)
    }

    #[inline(always)]
    pub(super) fn set(&self, value: u64) {
        self.0.store(value, Relaxed);
    }

    #[inline(always)]
    pub(super) fn increment(&self) {
        self.set(self.get().wrapping_add(1));
    }
}

const PAGE: usize = 1 << BUCKET_BITS;
const PAGES: usize = 65 - BUCKET_BITS as usize;

#[repr(C)]
pub(super) struct RowCell {
    pub(super) total: SingleWriterU64,
    sum: SingleWriterU64,
    min: SingleWriterU64,
    max: SingleWriterU64,
    /// A page for each power of two that has been seen.
    histogram: [OnceBox<[SingleWriterU64; PAGE]>; PAGES],
    /// Plain spans never take this lock, and only a report contends for it.
    pub(super) optional: Mutex<OptionalTotals>,
}

impl Default for RowCell {
    fn default() -> Self {
        Self {
            total: SingleWriterU64::default(),
            sum: SingleWriterU64::default(),
            min: SingleWriterU64(AtomicU64::new(u64::MAX)),
            max: SingleWriterU64::default(),
            histogram: [const { OnceBox::new() }; PAGES],
            optional: Mutex::default(),
        }
    }
}

impl RowCell {
    /// The bucket of `duration`, unless it would have to be allocated.
    #[inline(always)]
    pub(super) fn bucket(&self, duration: u64) -> Option<&SingleWriterU64> {
        let (page, place) = buckets::page_and_place::<BUCKET_BITS>(duration);
        Some(&self.histogram[page].get()?[place])
    }

    fn read(&self, reset: bool) -> RowTotals {
        let pages = self.histogram.iter().enumerate();
        let pages = pages.filter_map(|(number, page)| Some((number * PAGE..).zip(page.get()?)));
        let counts = pages.flatten().map(|(bucket, count)| (bucket, count.get()));
        let histogram = counts.filter(|&(_, count)| count > 0).collect();
        let extreme = |cell: &SingleWriterU64, fresh| {
            if reset { cell.0.swap(fresh, Relaxed) } else { cell.get() }
        };
        let mut optional = os::lock(&self.optional);
        RowTotals {
            histogram,
            total: self.total.get(),
            own: 0,
            sum: self.sum.get(),
            min: extreme(&self.min, u64::MAX),
            max: extreme(&self.max, 0),
            optional: if reset { std::mem::take(&mut optional) } else { optional.clone() },
        }
    }
}

/// One path's statistics, and the row that it feeds.
pub(super) struct Node {
    count: SingleWriterU64,
    total: SingleWriterU64,
    own: SingleWriterU64,
    pub(super) row: Arc<RowCell>,
    /// The path, as [`PathId::key`] gives it.
    pub(super) key: u64,
    /// The row's name.
    pub(super) name: NameId,
}

/// How sums grow. The fast path's clock cannot fill 64 bits, so it spares itself saturation.
pub(super) type Add = fn(u64, u64) -> u64;

impl Node {
    pub(super) fn new(path: PathId, row: Arc<RowCell>) -> Self {
        let [count, total, own] = Default::default();
        Self { count, total, own, row, key: path.key(), name: path.get().row }
    }

    #[inline]
    pub(super) fn path(&self) -> PathId {
        PathId::from_key(self.key)
    }

    /// The path's total and the row's.
    #[inline(always)]
    pub(super) fn totals(&self) -> (u64, u64) {
        (self.total.get(), self.row.total.get())
    }

    /// Charges `duration` on top of the totals that stood `before` it began.
    #[inline(always)]
    pub(super) fn add_time(&self, before: (u64, u64), duration: u64, own: u64, add: Add) {
        self.row.total.set(add(before.1, duration));
        self.total.set(add(before.0, duration));
        self.own.set(add(self.own.get(), own));
    }

    #[inline(always)]
    pub(super) fn count_in(&self, bucket: &SingleWriterU64, duration: u64, add: Add) {
        let row = &*self.row;
        if duration < row.min.get() {
            std::hint::cold_path();
            row.min.set(duration);
        }
        if duration > row.max.get() {
            std::hint::cold_path();
            row.max.set(duration);
        }
        bucket.increment();
        row.sum.set(add(row.sum.get(), duration));
        self.count.increment();
    }

    #[inline]
    pub(super) fn count(&self, duration: u64) {
        let (page, place) = buckets::page_and_place::<BUCKET_BITS>(duration);
        let page = self.row.histogram[page].get_or_init(Box::default);
        self.count_in(&page[place], duration, u64::saturating_add);
    }
}

/// All of one thread's statistics.
#[derive(Clone, Default)]
pub(super) struct Cells {
    /// Never removed from: the recorder points to these.
    pub(super) paths: IdMap<PathId, Arc<Node>>,
    pub(super) rows: IdMap<NameId, Arc<RowCell>>,
    pub(super) counters: IdMap<NameId, Arc<Mutex<CounterTotals>>>,
}

impl Cells {
    /// Adds to `into` what has happened since `baseline`. The owner's sums cannot be zeroed from
    /// outside, so a reset moves the baseline.
    pub(super) fn read(&self, baseline: &mut Totals, reset: bool, into: &mut Totals) {
        for (&PathId(path), cell) in &self.paths {
            let now = PathTotals {
                count: cell.count.get(),
                total: cell.total.get(),
                own: cell.own.get(),
            };
            let before = baseline.paths.get(&path).copied().unwrap_or_default();
            let new = PathTotals {
                count: now.count.saturating_sub(before.count),
                total: now.total.saturating_sub(before.total),
                own: now.own.saturating_sub(before.own),
            };
            into.paths.entry(path).or_default().add(&new);
            let row = into.rows.entry(cell.name.0).or_default();
            row.own = row.own.saturating_add(new.own);
            if reset {
                baseline.paths.insert(path, now);
            }
        }
        for (&NameId(name), cell) in &self.rows {
            let now = cell.read(reset);
            let mut new = since(&now, baseline.rows.get(&name));
            if reset && !new.is_used() {
                // The waits of a scope that is still open belong to the report that has its row.
                os::lock(&cell.optional).add(&std::mem::take(&mut new.optional));
            }
            into.rows.entry(name).or_default().add(&new);
            if reset {
                baseline.rows.insert(name, now);
            }
        }
        for (&NameId(name), cell) in &self.counters {
            let mut totals = os::lock(cell);
            into.counters.entry(name).or_default().add(&totals);
            if reset {
                *totals = CounterTotals::default();
            }
        }
    }
}

/// What a row has gained since an `earlier` reading.
fn since(now: &RowTotals, earlier: Option<&RowTotals>) -> RowTotals {
    let mut new = now.clone();
    if let Some(earlier) = earlier {
        new.total = new.total.saturating_sub(earlier.total);
        new.sum = new.sum.saturating_sub(earlier.sum);
        new.histogram.retain(|bucket, count| {
            *count = count.saturating_sub(earlier.histogram.get(bucket).copied().unwrap_or(0));
            *count > 0
        });
    }
    // A call that ends during the reading may show in the extremes alone, or miss them.
    let clamp = |value: u64, bucket: Option<&usize>| {
        let range = buckets::range::<BUCKET_BITS>(*bucket?);
        Some(value.clamp(*range.start(), *range.end()))
    };
    new.min = clamp(new.min, new.histogram.keys().next()).unwrap_or(u64::MAX);
    new.max = clamp(new.max, new.histogram.keys().next_back()).map_or(0, |max| max.max(new.min));
    new
}
