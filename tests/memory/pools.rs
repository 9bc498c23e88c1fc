use opscope::memory::{self, Device, Pool};
use opscope::{Config, profile_scope};
use opscope_tests::{Bench, Trace, advance, record, record_exactly};
use serde_json::json;

use crate::{MIB, held, now};

const GPU: Device = Device::Cuda(0);
const POOL: Pool = Pool::new(GPU);

fn allocate(tag: &str, address: u64, size: u64) {
    let _tag = memory::tag(tag);
    POOL.allocated(address, size, size, false);
}

#[test]
fn each_device_has_its_own_peak_which_can_be_reset() {
    record_exactly(|| {
        allocate("a", 1000, 100);
        advance(7);
        allocate("b", 2000, 200);
        POOL.freed(1000);
        advance(7);
        allocate("c", 3000, 50);
        Pool::new(Device::Cuda(1)).allocated(1000, 10, 10, false);
        let (first, second) = (now(GPU), now(Device::Cuda(1)));
        assert_eq!(
            (first.live_bytes, first.peak_bytes, first.peak_at_ns, second.peak_bytes),
            (250, 300, 7, 10)
        );
        assert_eq!(
            held(&first, |holder| holder.at_peak_bytes),
            [("a".into(), 100), ("b".into(), 200)]
        );
        memory::reset_peak();
        assert_eq!(now(GPU).peak_bytes, 250);
        assert_eq!(
            held(&now(GPU), |holder| holder.at_peak_bytes),
            [("b".into(), 200), ("c".into(), 50)]
        );
    });
}

#[test]
fn a_backing_block_is_not_counted_twice() {
    let (report, _) = record(|| {
        let pool = Pool::new(Device::Host);
        let growing = pool.grow();
        let arena = vec![0_u8; 64 << 20];
        let base = arena.as_ptr() as u64;
        growing.reserved(base, 64 * MIB);
        pool.allocated(base, 1000, 4096, false);
        pool.allocated(base + 4096, MIB, MIB, true);
        pool.freed(base);
        let host = now(Device::Host);
        assert_eq!(
            (host.live_bytes, host.peak_bytes, host.pooled_bytes),
            (MIB, MIB + 4096, 63 * MIB)
        );
        pool.released(base);
    });
    let host = &report.memory.unwrap().devices[0];
    assert_eq!((host.live_bytes, host.pooled_bytes, host.unknown_frees, host.frees), (0, 0, 0, 2));
}

#[test]
fn a_pool_of_whole_blocks_needs_only_two_hooks() {
    let (report, _) = record(|| {
        let (pool, block) = (Pool::new(Device::Host), vec![0_u8; 1 << 20]);
        for reused in [false, true] {
            pool.allocated(block.as_ptr() as u64, 1000, MIB, reused);
            assert_eq!(now(Device::Host).holders[0].requested_bytes, 1000);
            pool.freed(block.as_ptr() as u64);
        }
        let host = now(Device::Host);
        assert_eq!(
            (host.peak_bytes, host.live_bytes, host.pooled_bytes, host.allocations),
            (MIB, 0, MIB, 2)
        );
    });
    assert_eq!(report.memory.unwrap().devices[0].pooled_bytes, 0);
    assert!(!report.warnings.iter().any(|warning| warning.contains("Pool::grow")));
}

#[test]
fn a_backing_block_that_is_used_at_once_leaves_the_earlier_peak_as_it_was() {
    let (report, _) = record(|| {
        drop(std::hint::black_box(vec![0_u8; 3 << 20]));
        let arena = vec![0_u8; 8 << 20];
        Pool::new(Device::Host).allocated(arena.as_ptr() as u64 + 64, MIB, MIB, false);
        let host = now(Device::Host);
        assert_eq!((host.live_bytes, host.peak_bytes, host.pooled_bytes), (MIB, 3 * MIB, 7 * MIB));
    });
    assert!(!report.warnings.iter().any(|warning| warning.contains("Pool::grow")));
}

#[test]
fn a_whole_block_keeps_its_part_of_the_peak() {
    let (report, _) = record(|| {
        let block = vec![0_u8; 1 << 20];
        drop(std::hint::black_box(vec![0_u8; 3 << 20]));
        Pool::new(Device::Host).allocated(block.as_ptr() as u64, MIB, MIB, false);
        assert_eq!(now(Device::Host).peak_bytes, 4 * MIB);
    });
    assert!(!report.warnings.iter().any(|warning| warning.contains("Pool::grow")));
}

#[test]
fn an_undeclared_backing_block_that_was_in_a_peak_is_adopted_with_a_warning() {
    let (report, _) = record(|| {
        let arena = vec![0_u8; 8 << 20];
        assert_eq!(now(Device::Host).peak_bytes, 8 * MIB);
        Pool::new(Device::Host).allocated(arena.as_ptr() as u64 + 64, MIB, MIB, false);
        let host = now(Device::Host);
        assert_eq!((host.live_bytes, host.peak_bytes, host.pooled_bytes), (MIB, MIB, 7 * MIB));
        assert!(memory::snapshot().to_string().contains("Pool::grow"));
    });
    assert!(report.warnings.iter().any(|warning| warning.contains("Pool::grow")));
}

#[test]
fn a_failure_keeps_its_size_and_the_top_holders_through_a_panic() {
    let (report, _) = record(|| {
        (1..=8).for_each(|n| allocate(&format!("t{n}"), n * 100, n));
        (0..40).for_each(|_| POOL.failed(5));
        let failed = std::panic::catch_unwind(|| {
            profile_scope!("attention");
            POOL.failed(1 << 40);
            panic!("out of memory");
        });
        assert!(failed.is_err());
        (1..=8).for_each(|n| POOL.freed(n * 100));
    });
    assert!(
        format!("{report:200}")
            .contains("an allocation of 1.00 TiB on cuda:0 in attention failed, with 36 B live")
    );
    let memory = report.memory.unwrap();
    assert_eq!((memory.failed_allocations, memory.failures.len()), (41, 16));
    assert!(
        memory.failures[15].top_holders.iter().map(|holder| holder.live_bytes).eq([8, 7, 6, 5, 4])
    );
}

#[test]
fn hooks_with_impossible_values_break_nothing() {
    record(|| {
        POOL.allocated(u64::MAX, u64::MAX, u64::MAX, false);
        POOL.allocated(0, u64::MAX, 1, true);
        POOL.allocated(5, 0, 0, true);
        POOL.grow().reserved(7, 0);
        [u64::MAX, 0, 0, 9].into_iter().for_each(|address| POOL.freed(address));
        [0, 3].into_iter().for_each(|address| POOL.released(address));
        assert_eq!((now(GPU).live_bytes, now(GPU).pooled_bytes), (0, 0));
    });
}

#[test]
fn the_csv_has_mxnets_columns() {
    record(|| {
        POOL.allocated(0x3000, 10, 4096, false);
        let _tag = memory::tag("tensordot");
        POOL.allocated(0x1000, 4000, 4096, true);
        memory::name(GPU, 0x1000, "in_arg:\"A\"");
        profile_scope!("dot");
        POOL.allocated(0x2000, 400, 4096, false);
        POOL.allocated(0x4000, 400, 512, false);
        POOL.freed(0x4000);
        let expected = r#""Attribute Name","Requested Size","Device","Actual Size","Reuse?"
"<unk>:unknown","10","0","4096","0"
"pool:cached","0","0","512","0"
"tensordot:dot","400","0","4096","0"
"tensordot:in_arg:""A""","4000","0","4096","1"
"#;
        assert_eq!(memory::mxnet_csv(), expected);
    });
}

#[test]
fn merged_reports_add_their_devices() {
    let (mut first, _) = record(|| allocate("a", 0, 100));
    first.merge(&record(|| allocate("a", 0, 20)).0);
    assert_eq!(
        held(first.memory.unwrap().device(GPU).unwrap(), |holder| holder.at_peak_bytes),
        [("a".into(), 120)]
    );
}

#[test]
fn tags_that_moved_in_a_pause_or_in_an_earlier_file_are_drawn() {
    let bench = Bench::take();
    let (_, first) = bench.record(Config::new(), || {
        opscope::pause();
        allocate("a", 1000, 100);
        opscope::resume();
        allocate("b", 2000, 20);
        allocate("b", 3000, 3);
        opscope::switch_trace(bench.path("second.json")).unwrap();
    });
    let drawn = |trace: &Trace| json!(Vec::from_iter(trace.phase("C").map(|event| &event["args"])));
    let expected = json!([{"total": 120, "tag a": 100, "tag b": 20}, {"total": 123, "tag b": 23}]);
    assert_eq!(drawn(&first), expected);
    let second = Trace::read(&bench.path("second.json"));
    assert_eq!(drawn(&second), json!([{"total": 123, "tag a": 100, "tag b": 23}]));
}
