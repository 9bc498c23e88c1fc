//! The figures of rows and paths, laid out so that a span's label finds both at once.

use opscope_format::buckets;
use opscope_format::names::IdMap;
use opscope_format::record::{Details, Kind};
use opscope_format::totals::{BUCKET_BITS, FINE_BUCKET_BITS, PathTotals, RowTotals, Totals};

use super::call::Frame;
use crate::read::{Tables, Window};

/// Adds without wrapping.
#[inline]
pub fn add(sum: &mut u64, amount: u64) {
    *sum = sum.saturating_add(amount);
}

/// The path and the row that a label's spans count under, as indices.
#[derive(Clone, Copy)]
struct Slot {
    path: u32,
    row: u32,
    /// opscope's recordings are counted in the recorder's buckets, so that the report is the live one.
    has_fine_buckets: bool,
}

/// The figures of a row or a path.
#[derive(Default)]
struct Entry<T> {
    /// A recording, and the id of the path or of the row's name.
    key: (u32, u32),
    totals: T,
    /// How far its total has been charged: on which track, and back to which time.
    charged: Option<(u32, i64)>,
}

#[derive(Default)]
struct Entries<T> {
    all: Vec<Entry<T>>,
    places: IdMap<(u32, u32), u32>,
}

impl<T: Default> Entries<T> {
    fn place(&mut self, key: (u32, u32)) -> u32 {
        *self.places.entry(key).or_insert_with(|| {
            self.all.push(Entry { key, ..Entry::default() });
            self.all.len() as u32 - 1
        })
    }
}

impl<T> Entry<T> {
    /// The part of a stretch that is not charged yet. A track's stretches come by descending end.
    #[inline]
    fn uncharged(&mut self, track: u32, (start, end): (i64, i64)) -> u64 {
        let from = self.charged.filter(|&(on, _)| on == track).map_or(i64::MAX, |(_, from)| from);
        self.charged = Some((track, start.min(from)));
        end.min(from).max(start).abs_diff(start)
    }
}

/// Buckets that are allocated together.
const PAGE: usize = 32;

#[derive(Default)]
pub struct Tally {
    /// By label.
    slots: Vec<Slot>,
    paths: Entries<PathTotals>,
    /// The rows' histograms are kept in `pages` until the end, where they are quicker to add to.
    rows: Entries<RowTotals>,
    /// Calls by bucket. A trace has too few events to overflow a `u32`.
    pages: Vec<[u32; PAGE]>,
    /// Indices in `pages`, by a row's index and the number of a page.
    page_places: IdMap<(u32, u32), u32>,
}

impl Slot {
    #[inline]
    fn bucket(self, time: u64) -> usize {
        if self.has_fine_buckets {
            buckets::index::<FINE_BUCKET_BITS>(time)
        } else {
            buckets::index::<BUCKET_BITS>(time)
        }
    }
}

impl Tally {
    /// Makes room for the labels that are new.
    #[inline]
    pub fn add_labels(&mut self, tables: &Tables) {
        if self.slots.len() < tables.labels.len() {
            self.add_slots(tables);
        }
    }

    #[cold]
    fn add_slots(&mut self, tables: &Tables) {
        for index in self.slots.len()..tables.labels.len() {
            let label = &tables.labels[index];
            let has_fine_buckets = tables.recordings[label.recording as usize].identity.is_none();
            let path = self.paths.place((label.recording, label.path));
            self.slots.push(Slot {
                path,
                row: self.rows.place((label.recording, label.name)),
                has_fine_buckets,
            });
        }
    }

    #[inline]
    pub fn figures(&mut self, label: u32) -> (&mut RowTotals, &mut PathTotals) {
        let Slot { path, row, .. } = self.slots[label as usize];
        (&mut self.rows.all[row as usize].totals, &mut self.paths.all[path as usize].totals)
    }

    /// Counts one call of this length.
    #[inline(always)]
    pub fn count(&mut self, label: u32, time: u64) {
        let (row, path) = self.figures(label);
        row.min = row.min.min(time);
        row.max = row.max.max(time);
        add(&mut row.sum, time);
        path.count += 1;
        let slot = self.slots[label as usize];
        let bucket = slot.bucket(time);
        let key = (slot.row, (bucket / PAGE) as u32);
        let page = self.page_places.get(&key).copied().unwrap_or_else(|| self.add_page(key));
        self.pages[page as usize][bucket % PAGE] += 1;
    }

    #[cold]
    fn add_page(&mut self, key: (u32, u32)) -> u32 {
        self.page_places.insert(key, self.pages.len() as u32);
        self.pages.push([0; PAGE]);
        self.pages.len() as u32 - 1
    }

    /// Adds the figures that need only the span itself. A call that reaches outside `bounds` counts with its whole
    /// length, but only its part inside is in the totals.
    pub fn count_detailed(
        &mut self,
        label: u32,
        (start, end): (i64, i64),
        details: &Details,
        bounds: Window,
    ) {
        let duration = end.abs_diff(start);
        match details.kind {
            Kind::Scope | Kind::Task | Kind::Operator => self.count(label, duration),
            Kind::Body | Kind::Future | Kind::AsyncBody => {
                self.count(label, details.stated_time.unwrap_or(0))
            }
            Kind::Poll | Kind::BodyPoll | Kind::Wait | Kind::Bound | Kind::Lifetime => {}
        }
        let bucket = self.slots[label as usize].bucket(duration);
        let (row, path) = self.figures(label);
        if matches!(details.kind, Kind::Task | Kind::Operator) && !details.is_recursive {
            add(&mut row.total, bounds.length_inside(start, end));
            add(&mut path.total, bounds.length_inside(start, end));
        }
        row.optional.work.add(details.work);
        if matches!(details.kind, Kind::Future | Kind::Lifetime) {
            row.optional.add_latency(duration, bucket);
        }
        if let Some(queued) = details.queued.filter(|_| details.kind != Kind::Bound) {
            row.optional.add_queued(1, queued.dependency_wait(), queued.worker_wait());
        }
    }

    /// Adds the time for which a frame was open to its totals. Recursion on one track counts once.
    #[inline]
    pub fn add_open_time(&mut self, track: u32, frame: &Frame, bounds: Window) {
        let Slot { path, row, .. } = self.slots[frame.label as usize];
        let (row, path) = (&mut self.rows.all[row as usize], &mut self.paths.all[path as usize]);
        let times = bounds.clip(frame.start, frame.end);
        let (for_row, for_path) = (row.uncharged(track, times), path.uncharged(track, times));
        add(&mut row.totals.total, for_row);
        add(&mut path.totals.total, for_path);
    }

    /// The totals of each recording.
    pub fn into_totals(mut self, tables: &Tables) -> Vec<Totals> {
        for ((row, number), page) in self.page_places {
            let counts = (number as usize * PAGE..).zip(self.pages[page as usize].map(u64::from));
            self.rows.all[row as usize]
                .totals
                .histogram
                .extend(counts.filter(|&(_, calls)| calls > 0));
        }
        let empty = |has_fine_buckets| Totals { has_fine_buckets, ..Totals::default() };
        let mut all =
            Vec::from_iter(tables.recordings.iter().map(|it| empty(it.identity.is_none())));
        for Entry { key: (recording, id), totals, .. } in self.paths.all {
            all[recording as usize].paths.insert(id, totals);
        }
        for Entry { key: (recording, id), totals, .. } in self.rows.all {
            all[recording as usize].rows.insert(id, totals);
        }
        all
    }
}
