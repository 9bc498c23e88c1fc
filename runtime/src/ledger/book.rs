//! One device's blocks, and what each owner holds of them.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::pools::Backing;
use super::tally::Running;
use super::{Device, tags};
use crate::catalog::{IdMap, NameId, PathId};
use crate::limits;

/// Holders listed with a failed allocation.
const TOP_HOLDERS: usize = 5;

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

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Source {
    /// From the driver, or from the host's allocator.
    Direct,
    Pool {
        reused: bool,
    },
}

#[derive(Clone, Copy)]
pub(super) struct Block {
    pub(super) holding: u32,
    pub(super) requested: u64,
    pub(super) actual: u64,
    pub(super) source: Source,
    /// The peaks there had been before it. If there are more now, it was there at the last.
    peaks_before: u64,
}

#[derive(Clone)]
pub(super) struct Holding {
    pub(super) owner: Owner,
    pub(super) live: u64,
    pub(super) requested: u64,
    pub(super) blocks: u64,
    pub(super) allocations: u64,
    pub(super) allocated: u64,
    /// What it held at peak number `peak_seen`. It is noted only before the first change after a
    /// peak, so a new peak costs the same however many holders there are.
    at_peak: u64,
    peak_seen: u64,
}

#[derive(Clone)]
pub(super) struct Failure {
    pub(super) device: Device,
    pub(super) size: u64,
    pub(super) owner: Owner,
    pub(super) time: u64,
    pub(super) live: u64,
    pub(super) pooled: u64,
    pub(super) top: Vec<Holding>,
}

pub(super) struct Book {
    pub(super) device: Device,
    pub(super) blocks: BTreeMap<u64, Block>,
    pub(super) backing: Backing,
    pub(super) holdings: Vec<Holding>,
    index: IdMap<Owner, u32>,
    by_top_tag: IdMap<&'static str, u64>,
    /// The top-level tags' counters that the current change has moved.
    pub(super) changed_tags: [Option<(&'static str, u64)>; 2],
    /// Whether tags have moved and not been drawn, as in a pause.
    pub(super) is_behind: bool,
    /// The time of the current change.
    pub(super) now: u64,
    pub(super) live: u64,
    /// The part of `live` that pools have handed out.
    pub(super) live_in_pools: u64,
    pub(super) peak: u64,
    pub(super) peak_time: u64,
    peaks: u64,
    pub(super) running: Running,
    pub(super) frees: u64,
    pub(super) unknown_frees: u64,
    pub(super) has_too_many_holders: bool,
}

impl Book {
    pub(super) fn new(device: Device) -> Self {
        Self {
            device,
            blocks: BTreeMap::new(),
            backing: Backing::default(),
            holdings: Vec::new(),
            index: IdMap::default(),
            by_top_tag: IdMap::default(),
            changed_tags: [None; 2],
            is_behind: false,
            now: 0,
            live: 0,
            live_in_pools: 0,
            peak: 0,
            peak_time: 0,
            peaks: 0,
            running: Running::default(),
            frees: 0,
            unknown_frees: 0,
            has_too_many_holders: false,
        }
    }

    pub(super) fn insert(
        &mut self,
        address: u64,
        requested: u64,
        actual: u64,
        source: Source,
        owner: Owner,
    ) {
        // A block at this address was freed unseen.
        self.remove(address);
        // Sizes come from callers, and no sum of them may wrap.
        let actual = actual.min(u64::MAX - self.live);
        let requested = requested.min(actual);
        if actual == 0 {
            return;
        }
        let block = Block {
            holding: self.holding_of(owner),
            requested,
            actual,
            source,
            peaks_before: self.peaks,
        };
        self.blocks.insert(address, block);
        let holding = self.credit(&block);
        holding.allocations += 1;
        holding.allocated = holding.allocated.saturating_add(actual);
        self.running.add(actual, self.live);
        if self.live > self.peak {
            self.set_peak(self.now);
        }
    }

    pub(super) fn set_peak(&mut self, time: u64) {
        (self.peak, self.peak_time) = (self.live, time);
        self.peaks += 1;
    }

    pub(super) fn remove(&mut self, address: u64) -> Option<Block> {
        let block = self.blocks.remove(&address)?;
        self.debit(&block);
        Some(block)
    }

    /// A free by the driver or the host's allocator.
    pub(super) fn free(&mut self, address: u64, count_if_unknown: bool) {
        if self.release_backing(address) {
            return;
        }
        if self.remove(address).is_some() {
            self.frees += 1;
        } else if !self.backing.was_just_released(address) && count_if_unknown {
            self.unknown_frees += 1;
        }
    }

    /// Takes a block out of the records as if it had never been allocated.
    pub(super) fn retract(&mut self, address: u64) -> Option<Block> {
        let (block, peaks) = (self.remove(address)?, self.peaks);
        let holding = &mut self.holdings[block.holding as usize];
        holding.allocations -= 1;
        holding.allocated = holding.allocated.saturating_sub(block.actual);
        if block.peaks_before < peaks {
            holding.at_peak = holding.at_peak.saturating_sub(block.actual);
            self.peak = self.peak.saturating_sub(block.actual);
        }
        Some(block)
    }

    /// Moves a block, with its past, to the owner with this name and tag.
    pub(super) fn rename(&mut self, address: u64, tag: NameId, name: NameId) -> bool {
        let Some(mut block) = self.retract(address) else {
            return false;
        };
        let old = self.holdings[block.holding as usize].owner;
        block.holding = self.holding_of(Owner {
            name,
            tag: if tag == NameId::NONE { old.tag } else { tag },
            ..old
        });
        self.blocks.insert(address, block);
        let at_peak = if block.peaks_before < self.peaks { block.actual } else { 0 };
        self.peak += at_peak;
        let holding = self.credit(&block);
        holding.allocations += 1;
        holding.allocated = holding.allocated.saturating_add(block.actual);
        holding.at_peak += at_peak;
        true
    }

    fn holding_of(&mut self, mut owner: Owner) -> u32 {
        if self.index.len() >= limits::HOLDERS && !self.index.contains_key(&owner) {
            self.has_too_many_holders = true;
            owner = Owner::new(PathId::TOO_MANY, NameId::NONE);
        }
        *self.index.entry(owner).or_insert_with(|| {
            let [live, requested, blocks, allocations, allocated, at_peak, peak_seen] = [0; 7];
            self.holdings.push(Holding {
                owner,
                live,
                requested,
                blocks,
                allocations,
                allocated,
                at_peak,
                peak_seen,
            });
            self.holdings.len() as u32 - 1
        })
    }

    fn credit(&mut self, block: &Block) -> &mut Holding {
        self.apply(block, u64::wrapping_add)
    }

    fn debit(&mut self, block: &Block) {
        self.apply(block, u64::wrapping_sub);
    }

    fn apply(&mut self, block: &Block, by: fn(u64, u64) -> u64) -> &mut Holding {
        self.live = by(self.live, block.actual);
        if block.source != Source::Direct {
            self.live_in_pools = by(self.live_in_pools, block.actual);
        }
        let holding = &mut self.holdings[block.holding as usize];
        if std::mem::replace(&mut holding.peak_seen, self.peaks) != self.peaks {
            holding.at_peak = holding.live;
        }
        holding.live = by(holding.live, block.actual);
        holding.requested = by(holding.requested, block.requested);
        holding.blocks = by(holding.blocks, 1);

        let key = tags::top_level(holding.owner.tag);
        let tagged = self.by_top_tag.entry(key).or_default();
        *tagged = by(*tagged, block.actual);
        let is_second = self.changed_tags[0].is_some_and(|(first, _)| first != key);
        self.changed_tags[usize::from(is_second)] = Some((key, *tagged));
        holding
    }

    /// The counter of every top-level tag that it has seen.
    pub(super) fn top_tags(&self) -> Vec<(&'static str, u64)> {
        let mut tags: Vec<_> = self.by_top_tag.iter().map(|(&key, &bytes)| (key, bytes)).collect();
        tags.sort_unstable();
        tags
    }

    pub(super) fn at_peak(&self, holding: &Holding) -> u64 {
        if holding.peak_seen == self.peaks { holding.at_peak } else { holding.live }
    }

    /// Bytes that pools hold and have not handed out.
    pub(super) fn pooled(&self) -> u64 {
        self.backing.bytes().saturating_sub(self.live_in_pools)
    }

    pub(super) fn failure(&self, size: u64, owner: Owner, time: u64) -> Failure {
        let mut top: Vec<_> = self.holdings.iter().filter(|holding| holding.live > 0).collect();
        top.sort_by_key(|holding| Reverse(holding.live));
        let top = top.into_iter().take(TOP_HOLDERS).cloned().collect();
        Failure {
            device: self.device,
            size,
            owner,
            time,
            live: self.live,
            pooled: self.pooled(),
            top,
        }
    }

    #[cfg(feature = "cuda")]
    pub(super) fn knows(&self, address: u64) -> bool {
        self.blocks.contains_key(&address)
            || self.backing.covers(&(address..address.saturating_add(1)))
    }

    #[cfg(feature = "cuda")]
    pub(super) fn addresses_in(&self, range: std::ops::Range<u64>) -> Vec<u64> {
        self.backing
            .starts_in(range.clone())
            .chain(self.blocks.range(range).map(|(&address, _)| address))
            .collect()
    }
}
