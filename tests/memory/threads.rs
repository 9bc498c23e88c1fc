//! The host's peak, and its holders, are exact when several threads allocate and free.

use std::collections::BTreeMap;
use std::hint::black_box;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Barrier, Mutex};

use fastrand::Rng;
use opscope::Config;
use opscope::memory::{self, Device, Pool};
use opscope::report::DeviceMemory;
use opscope_tests::Bench;

use crate::{MIB, THRESHOLD, held, now};

const THREADS: usize = 4;

/// With no trace, since a trace makes every change take the ledger's lock.
fn record_untraced(work: impl FnOnce()) {
    let _bench = Bench::take();
    let _profiler = Config::new().start().unwrap();
    work();
}

fn allocate(tag: &str, size: usize) -> Vec<u8> {
    let _tag = memory::tag(tag);
    black_box(Vec::with_capacity(size))
}

fn on_threads(work: impl Fn(usize) + Sync) {
    let work = &work;
    std::thread::scope(|scope| (0..THREADS).for_each(|index| _ = scope.spawn(move || work(index))));
}

/// Each block's label and size, by a number that is never used twice.
type Blocks = BTreeMap<u64, (String, u64)>;

fn total(blocks: &Blocks) -> u64 {
    blocks.values().map(|(_, size)| size).sum()
}

fn by_label(blocks: &Blocks) -> Vec<(String, u64)> {
    let mut sums = BTreeMap::new();
    blocks.values().for_each(|(label, size)| *sums.entry(label.clone()).or_default() += size);
    sums.into_iter().collect()
}

/// Copies every block at every peak.
#[derive(Default)]
struct Model {
    buffers: Vec<(u64, Vec<u8>)>,
    live: Blocks,
    at_peak: Blocks,
    allocations: u64,
}

impl Model {
    fn step(&mut self, random: &mut Rng) {
        let (tag, count) = (random.char('a'..='e').to_string(), self.buffers.len());
        if random.usize(..24) >= count {
            // Both sides of the size up to which a block is kept in a shard.
            let most = if random.u8(..20) == 0 { 6 * THRESHOLD } else { 2 * THRESHOLD };
            let size = random.usize(THRESHOLD..most);
            self.allocations += 1;
            self.buffers.push((self.allocations, allocate(&tag, size)));
            self.live.insert(self.allocations, (tag, size as u64));
        } else if random.u8(..20) == 0 {
            let ((number, buffer), _tag) =
                (&self.buffers[random.usize(..count)], memory::tag(&tag));
            assert!(memory::name(Device::Host, buffer.as_ptr() as u64, "named"));
            let copies = [self.live.get_mut(number), self.at_peak.get_mut(number)];
            copies.into_iter().flatten().for_each(|block| block.0 = format!("{tag}:named"));
        } else {
            self.live.remove(&self.buffers.swap_remove(random.usize(..count)).0);
        }
        if total(&self.live) > total(&self.at_peak) {
            self.at_peak = self.live.clone();
        }
        if random.u16(..400) == 0 {
            self.check();
        }
        if random.u16(..800) == 0 {
            memory::reset_peak();
            self.at_peak = self.live.clone();
        }
    }

    fn check(&self) {
        let host = now(Device::Host);
        assert_eq!((host.live_bytes, host.peak_bytes), (total(&self.live), total(&self.at_peak)));
        assert_eq!(held(&host, |holder| holder.live_bytes), by_label(&self.live));
        assert_eq!(held(&host, |holder| holder.at_peak_bytes), by_label(&self.at_peak));
        let frees = self.allocations - self.live.len() as u64;
        assert_eq!(
            (host.allocations, host.frees, host.unknown_frees),
            (self.allocations, frees, 0)
        );
    }
}

#[test]
fn threads_that_take_turns_and_free_each_others_blocks_match_a_model() {
    for seed in 0..8 {
        record_untraced(|| {
            let shared = Mutex::new((Model::default(), Rng::with_seed(seed)));
            on_threads(|_| {
                for _ in 0..1500 {
                    let (model, random) = &mut *shared.lock().unwrap();
                    model.step(random);
                }
            });
            shared.lock().unwrap().0.check();
        });
    }
}

/// Allocates and frees at random, never holding more than `quota`, and ends with exactly that.
fn fill_quota(tag: &str, quota: usize, random: &mut Rng) -> Vec<Vec<u8>> {
    let mut blocks: Vec<Vec<u8>> = Vec::new();
    let room = |blocks: &[Vec<u8>]| quota - blocks.iter().map(Vec::capacity).sum::<usize>();
    for _ in 0..300 {
        let size = random.usize(THRESHOLD..2 * THRESHOLD);
        while room(&blocks) < size + THRESHOLD {
            blocks.swap_remove(random.usize(..blocks.len()));
        }
        blocks.push(allocate(tag, size));
    }
    blocks.push(allocate(tag, room(&blocks)));
    blocks
}

/// Whatever the order within a round, its highest total is at its end, when every quota is full.
#[test]
fn threads_that_allocate_at_once_reach_a_known_peak() {
    let mut random = Rng::with_seed(1);
    record_untraced(|| {
        let mut at_peak = [0; THREADS];
        for round in 0..30 {
            let quotas = [(); THREADS].map(|()| random.usize(4 * THRESHOLD..12 * THRESHOLD));
            let blocks = [(); THREADS].map(|()| Mutex::new(Vec::new()));
            let barrier = Barrier::new(THREADS);
            on_threads(|index| {
                let mut random = Rng::with_seed((round * THREADS + index) as u64);
                barrier.wait();
                *blocks[index].lock().unwrap() =
                    fill_quota(&index.to_string(), quotas[index], &mut random);
                barrier.wait();
                blocks[(index + 1) % THREADS].lock().unwrap().clear();
            });
            if quotas.iter().sum::<usize>() > at_peak.iter().sum() {
                at_peak = quotas;
            }
            let host = now(Device::Host);
            let expected = (0..THREADS).map(|index| (index.to_string(), at_peak[index] as u64));
            assert_eq!(held(&host, |holder| holder.at_peak_bytes), Vec::from_iter(expected));
            assert_eq!(host.peak_bytes, at_peak.iter().sum::<usize>() as u64);
            assert_eq!((host.live_bytes, host.frees), (0, host.allocations));
            if round % 5 == 4 {
                memory::reset_peak();
                at_peak = [0; THREADS];
            }
        }
    });
}

#[test]
fn a_snapshot_among_busy_threads_adds_up() {
    record_untraced(|| {
        let is_done = AtomicBool::new(false);
        let snapshots = Mutex::new(Vec::<DeviceMemory>::new());
        on_threads(|index| {
            let mut random = Rng::with_seed(index as u64);
            while !is_done.load(Relaxed) {
                let _blocks = fill_quota(&index.to_string(), 8 * THRESHOLD, &mut random);
                let mut snapshots = snapshots.lock().unwrap();
                snapshots.push(now(Device::Host));
                is_done.store(snapshots.len() >= 100, Relaxed);
            }
        });
        for host in snapshots.into_inner().unwrap() {
            let sum = |figure| held(&host, figure).iter().map(|(_, bytes)| bytes).sum::<u64>();
            assert_eq!(sum(|holder| holder.live_bytes), host.live_bytes);
            assert_eq!(sum(|holder| holder.at_peak_bytes), host.peak_bytes);
            assert_eq!(sum(|holder| holder.live_blocks), host.allocations - host.frees);
            assert!(host.live_bytes <= host.peak_bytes);
        }
    });
}

/// Leaves room under the peak, and makes enough changes for the shards to be lent.
fn warm_up() {
    drop(allocate("warm", 64 << 20));
    (0..200).for_each(|_| drop(allocate("warm", THRESHOLD)));
}

#[test]
fn a_failure_and_a_pool_see_blocks_from_lent_shards() {
    record_untraced(|| {
        let pool = Pool::new(Device::Host);
        warm_up();
        let arena = allocate("warm", THRESHOLD);
        pool.failed(1);
        assert_eq!(memory::snapshot().failures[0].live_bytes, THRESHOLD as u64);
        warm_up();
        pool.allocated(arena.as_ptr() as u64 + 64, 100, 100, false);
        let host = now(Device::Host);
        assert_eq!((host.live_bytes, host.pooled_bytes), (100, THRESHOLD as u64 - 100));
        drop(arena);
        let host = now(Device::Host);
        // The arena was live at the peak, and has been taken out of it as the pool's backing.
        assert_eq!((host.live_bytes, host.pooled_bytes, host.peak_bytes), (0, 0, 64 * MIB));
    });
}

#[test]
fn a_recording_inherits_no_blocks_from_the_one_before() {
    let mut kept = Vec::new();
    record_untraced(|| {
        warm_up();
        kept = allocate("warm", THRESHOLD);
    });
    record_untraced(|| {
        drop(kept);
        let host = now(Device::Host);
        assert_eq!((host.frees, host.unknown_frees), (0, 1));
    });
}

#[test]
fn changes_on_loan_during_a_pause_are_drawn_after_it() {
    let (_, trace) = opscope_tests::record(|| {
        opscope::pause();
        warm_up();
        let _first = allocate("warm", THRESHOLD);
        opscope::resume();
        let _second = allocate("other", 2 * THRESHOLD);
    });
    let drawn = &trace.named("Memory: host").next().unwrap()["args"];
    assert_eq!([&drawn["total"], &drawn["tag warm"]], [3 * THRESHOLD, THRESHOLD]);
}
