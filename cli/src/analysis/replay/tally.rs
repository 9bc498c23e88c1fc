//! The figures of a replay's rows and paths, laid out so that a span finds both at once.

use anyhow::{Result, ensure};
use opscope_format::buckets;
use opscope_format::names::{Catalog, IdMap, Name, ROOT};
use opscope_format::record::{Dictionary, Record};
use opscope_format::totals::{BUCKET_BITS, PathTotals, RowTotals, Totals};

use super::nesting::Charged;
use crate::analysis::add;
use crate::analysis::names::Names;

/// A frame keeps a slot's index in this many bits.
pub const SLOT_BITS: u32 = 26;
/// Stands for all the paths that a trace uses and does not define.
const UNDEFINED_PATH: u32 = u32::MAX;

/// The path and the row that a span counts under, as indices. Without a split, a path has one slot.
#[derive(Clone, Copy)]
pub struct Slot {
    pub path: u32,
    pub row: u32,
}

/// The figures of a row or a path.
pub struct Entry<T> {
    /// The id of the path, or of the row's name.
    id: u32,
    pub totals: T,
    pub charged: Charged,
}

impl<T: Default> Entry<T> {
    fn new(id: u32) -> Self {
        Self { id, totals: T::default(), charged: Charged::default() }
    }
}

/// The buckets of one power of two.
const PAGE: usize = 1 << BUCKET_BITS;

#[derive(Default)]
pub struct Tally {
    pub slots: Vec<Slot>,
    pub paths: Vec<Entry<PathTotals>>,
    /// The rows. Their histograms are kept in `pages` until the end, where they are quicker to add to.
    pub rows: Vec<Entry<RowTotals>>,
    /// Calls by bucket. A file has too few events to overflow a `u32`.
    pages: Vec<[u32; PAGE]>,
    /// Indices in `pages`, by a row's index and a power of two.
    page_places: IdMap<(u32, u32), u32>,
    /// The slot of each path id. Below it: the index in `rows` of each name id, and the slot of each pair of a path id
    /// and a split row's name id.
    path_slots: IdMap<u32, u32>,
    row_places: IdMap<u32, u32>,
    split_slots: IdMap<(u32, u32), u32>,
    split_names: Names,
}

impl Tally {
    #[inline]
    pub fn slot(&mut self, path: u32, dictionary: &Dictionary) -> u32 {
        self.path_slots.get(&path).copied().unwrap_or_else(|| self.add_path(path, dictionary))
    }

    #[cold]
    fn add_path(&mut self, path: u32, dictionary: &Dictionary) -> u32 {
        let name = dictionary.path(path).name;
        if name == 0 && path != ROOT && path != UNDEFINED_PATH {
            return self.slot(UNDEFINED_PATH, dictionary);
        }
        let slot = Slot { path: self.paths.len() as u32, row: self.row(name) };
        self.paths.push(Entry::new(path));
        self.slots.push(slot);
        self.path_slots.insert(path, self.slots.len() as u32 - 1);
        self.slots.len() as u32 - 1
    }

    fn row(&mut self, name: u32) -> u32 {
        *self.row_places.entry(name).or_insert_with(|| {
            self.rows.push(Entry::new(name));
            self.rows.len() as u32 - 1
        })
    }

    /// The slot for a call on `path` whose row is that of `variant`. The path is not split.
    pub fn split_slot(&mut self, path: u32, variant: &str, names: &mut Dictionary) -> Result<u32> {
        let whole = self.slot(path, names);
        let Name { domain, name, module, .. } = names.name(names.path(path).name);
        let operator = format!("{domain:?}{name:?}{module:?}");
        // A recording's own name ids count up from 1, so the ids of split rows count down from the top.
        let id = u32::MAX - self.split_names.id(&operator, variant)?;
        if let Some(&slot) = self.split_slots.get(&(path, id)) {
            return Ok(slot);
        }
        let (domain, name, module) =
            (domain.to_owned(), name.to_owned(), module.map(str::to_owned));
        let name = Name {
            module: module.as_deref(),
            variant: Some(variant),
            ..Name::plain(&domain, &name)
        };
        names.learn(&Record::Name { id, name, is_ambiguous: false });
        // Split rows may use only half of the slots. The rest are left for paths, which the reader's limits keep far
        // fewer.
        ensure!(
            self.slots.len() >> (SLOT_BITS - 1) == 0,
            "the arguments have too many values to split by"
        );
        let slot = Slot { row: self.row(id), ..self.slots[whole as usize] };
        self.slots.push(slot);
        self.split_slots.insert((path, id), self.slots.len() as u32 - 1);
        Ok(self.slots.len() as u32 - 1)
    }

    #[inline]
    pub fn figures(&mut self, slot: u32) -> (&mut RowTotals, &mut PathTotals) {
        let Slot { path, row } = self.slots[slot as usize];
        (&mut self.rows[row as usize].totals, &mut self.paths[path as usize].totals)
    }

    /// The id of a slot's path.
    #[inline]
    pub fn path_id(&self, slot: u32) -> u32 {
        self.paths[self.slots[slot as usize].path as usize].id
    }

    /// The id of the name of a slot's row.
    pub fn name_id(&self, slot: u32) -> u32 {
        self.rows[self.slots[slot as usize].row as usize].id
    }

    /// Counts one call of this length.
    #[inline]
    pub fn count(&mut self, slot: u32, ticks: u64) {
        let (row, path) = self.figures(slot);
        (row.min, row.max) = (row.min.min(ticks), row.max.max(ticks));
        add(&mut row.sum, ticks);
        path.count += 1;
        let (row, bucket) = (self.slots[slot as usize].row, buckets::index::<BUCKET_BITS>(ticks));
        let page = *self.page_places.entry((row, (bucket / PAGE) as u32)).or_insert_with(|| {
            self.pages.push([0; PAGE]);
            self.pages.len() as u32 - 1
        });
        self.pages[page as usize][bucket % PAGE] += 1;
    }

    pub fn into_totals(mut self) -> Totals {
        for ((row, power), page) in self.page_places {
            let counts = (power as usize * PAGE..).zip(self.pages[page as usize].map(u64::from));
            self.rows[row as usize].totals.histogram.extend(counts.filter(|&(_, calls)| calls > 0));
        }
        let paths = self.paths.into_iter().map(|path| (path.id, path.totals)).collect();
        let rows = self.rows.into_iter().map(|row| (row.id, row.totals)).collect();
        Totals { paths, rows, ..Totals::default() }
    }
}
