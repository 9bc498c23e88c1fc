//! The ledger equals a model that copies every holder at every peak.

use std::collections::BTreeMap;

use opscope::memory::{self, Device, Pool};
use opscope_tests::record;

use crate::{held, now};

/// Each block's tag, name and size, by a number that is never used twice.
type Blocks = BTreeMap<u64, (String, String, u64)>;

fn by_label(blocks: &Blocks) -> Vec<(String, u64)> {
    let mut sums = BTreeMap::new();
    for (tag, name, size) in blocks.values() {
        *sums.entry(format!("{tag}{name}")).or_default() += size;
    }
    sums.into_iter().collect()
}

#[test]
fn for_random_allocations_frees_and_names() {
    let (device, total) =
        (Device::Cuda(0), |blocks: &Blocks| blocks.values().map(|block| block.2).sum::<u64>());
    for seed in 0..40 {
        let (mut random, pool) = (fastrand::Rng::with_seed(seed), Pool::new(device));
        let (mut live, mut at_peak, mut numbers) = (Blocks::new(), Blocks::new(), BTreeMap::new());
        record(|| {
            for number in 0..300 {
                let (address, text) = (random.u64(..12) << 20, random.char('a'..='d').to_string());
                match numbers.get(&address).copied() {
                    None => {
                        let (_tag, size) = (memory::tag(&text), random.u64(1..1000));
                        pool.allocated(address, size, size, false);
                        live.insert(number, (text, String::new(), size));
                        numbers.insert(address, number);
                    }
                    Some(number) if random.u8(..3) == 0 => {
                        assert!(memory::name(device, address, &text));
                        let blocks = [live.get_mut(&number), at_peak.get_mut(&number)];
                        blocks.into_iter().flatten().for_each(|block| block.1 = format!(":{text}"));
                    }
                    Some(number) => {
                        pool.freed(address);
                        numbers.remove(&address);
                        live.remove(&number);
                    }
                }
                if total(&live) > total(&at_peak) {
                    at_peak = live.clone();
                }
            }
            let seen = now(device);
            assert_eq!(
                (seen.live_bytes, seen.peak_bytes),
                (total(&live), total(&at_peak)),
                "seed {seed}"
            );
            assert_eq!(held(&seen, |holder| holder.live_bytes), by_label(&live), "seed {seed}");
            assert_eq!(
                held(&seen, |holder| holder.at_peak_bytes),
                by_label(&at_peak),
                "seed {seed}"
            );
        });
    }
}
