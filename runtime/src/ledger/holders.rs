//! How much of one device's memory each owner holds, now and at the peak. An owner is a path, a tag and a buffer's
//! name.

use std::cmp::Reverse;

use opscope_format::sorting::Arrange;

use super::tags;
use crate::catalog::{IdMap, NameId, PathId};
use crate::limits;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Owner {
    pub(super) path: PathId,
    pub(super) tag: NameId,
    pub(super) name: NameId,
}

impl Owner {
    pub(super) fn new(path: PathId, tag: NameId) -> Self {
        Self { path, tag, name: NameId::NONE }
    }
}

/// One owner's figures.
#[derive(Clone)]
pub(super) struct Holding {
    pub(super) owner: Owner,
    pub(super) live: u64,
    pub(super) requested: u64,
    pub(super) blocks: u64,
    pub(super) allocations: u64,
    pub(super) allocated: u64,
    /// Each new peak increases the device's peak number. When a holding next changes and sees that
    /// the number has moved, it first saves its size here. So a new peak costs the same however
    /// many holders there are.
    pub(super) saved_at_peak: u64,
    saved_for_peak_number: u64,
    /// An index into `Holders::top_tags`.
    top_tag: usize,
}

impl Holding {
    /// Its size at the device's latest peak, which has this number.
    pub(super) fn at_peak(&self, peak_number: u64) -> u64 {
        if self.saved_for_peak_number == peak_number { self.saved_at_peak } else { self.live }
    }
}

/// What is to be added to a holding. The first three fields wrap, so they can stand for a decrease.
#[derive(Clone, Copy, Default)]
pub(super) struct HoldingChange {
    pub(super) live: u64,
    pub(super) requested: u64,
    pub(super) blocks: u64,
    pub(super) allocations: u64,
    pub(super) allocated: u64,
}

impl HoldingChange {
    #[inline]
    pub(super) fn add_allocation(&mut self, requested: u64, actual: u64) {
        self.live = self.live.wrapping_add(actual);
        self.requested = self.requested.wrapping_add(requested);
        self.blocks = self.blocks.wrapping_add(1);
        self.allocations += 1;
        self.allocated = self.allocated.saturating_add(actual);
    }

    #[inline]
    pub(super) fn add_free(&mut self, requested: u64, actual: u64) {
        self.live = self.live.wrapping_sub(actual);
        self.requested = self.requested.wrapping_sub(requested);
        self.blocks = self.blocks.wrapping_sub(1);
    }
}

/// A top-level tag and its live bytes. The name is empty for memory with no tag.
pub(super) type TagBytes = (&'static str, u64);

#[derive(Default)]
pub(super) struct Holders {
    pub(super) holdings: Vec<Holding>,
    holding_indices: IdMap<Owner, u32>,
    top_tags: Vec<TagBytes>,
    top_tag_indices: IdMap<&'static str, usize>,
    pub(super) has_overflowed: bool,
}

impl Holders {
    /// The index of an owner's holding, which is made if it is new.
    #[inline]
    pub(super) fn index_of(&mut self, owner: Owner) -> u32 {
        self.holding_indices.get(&owner).copied().unwrap_or_else(|| self.add(owner))
    }

    #[cold]
    fn add(&mut self, mut owner: Owner) -> u32 {
        if self.holdings.len() >= limits::HOLDERS {
            self.has_overflowed = true;
            owner = Owner::new(PathId::TOO_MANY, NameId::NONE);
        }
        *self.holding_indices.entry(owner).or_insert_with(|| {
            let tag = tags::top_level(owner.tag);
            let top_tag = *self.top_tag_indices.entry(tag).or_insert_with(|| {
                self.top_tags.push((tag, 0));
                self.top_tags.len() - 1
            });
            self.holdings.push(Holding {
                owner,
                live: 0,
                requested: 0,
                blocks: 0,
                allocations: 0,
                allocated: 0,
                saved_at_peak: 0,
                saved_for_peak_number: 0,
                top_tag,
            });
            self.holdings.len() as u32 - 1
        })
    }

    /// Applies a change made after the peak with this number. Gives the index of the top-level tag.
    #[inline]
    pub(super) fn apply(&mut self, index: u32, change: HoldingChange, peak_number: u64) -> usize {
        let holding = &mut self.holdings[index as usize];
        holding.saved_at_peak = holding.at_peak(peak_number);
        holding.saved_for_peak_number = peak_number;
        holding.live = holding.live.wrapping_add(change.live);
        holding.requested = holding.requested.wrapping_add(change.requested);
        holding.blocks = holding.blocks.wrapping_add(change.blocks);
        holding.allocations += change.allocations;
        holding.allocated = holding.allocated.saturating_add(change.allocated);
        let (_, tag_bytes) = &mut self.top_tags[holding.top_tag];
        *tag_bytes = tag_bytes.wrapping_add(change.live);
        holding.top_tag
    }

    #[inline]
    pub(super) fn top_tag(&self, index: usize) -> TagBytes {
        self.top_tags[index]
    }

    /// Every top-level tag that has had a block, by name.
    pub(super) fn top_tags(&self) -> Vec<TagBytes> {
        let mut tags = self.top_tags.clone();
        tags.arrange();
        tags
    }

    /// The holdings with the most live bytes, largest first.
    pub(super) fn largest(&self, count: usize) -> Vec<Holding> {
        let mut live: Vec<_> = self.holdings.iter().filter(|holding| holding.live > 0).collect();
        live.arrange_by_key(|holding| Reverse(holding.live));
        live.into_iter().take(count).cloned().collect()
    }
}
