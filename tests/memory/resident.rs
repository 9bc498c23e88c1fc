//! The host's resident size, which shows what the allocator's threshold hides.

use std::hint::black_box;

use opscope::memory::{self, Device};
use opscope_tests::record;

use crate::{MIB, now};

#[test]
fn a_leak_of_small_blocks_shows_as_untracked_bytes() {
    // Other tests' memory would change the resident size, so this test runs itself as a child.
    if std::env::var_os("IS_CHILD").is_none() {
        let mut child = std::process::Command::new(std::env::current_exe().unwrap());
        child.args(["--exact", std::thread::current().name().unwrap()]).env("IS_CHILD", "1");
        let said = String::from_utf8(child.output().unwrap().stdout).unwrap();
        return assert!(said.contains("1 passed"), "{said}");
    }
    let mut leaked = Vec::with_capacity(60_000);
    let mut resident_before = 0;
    let (report, _) = record(|| {
        let before = memory::snapshot();
        resident_before = before.device(Device::Host).unwrap().resident_bytes.unwrap();
        for _ in 0..60_000 {
            leaked.push(black_box(vec![1_u8; 1000]));
        }
        assert_eq!(memory::snapshot().since(&before).changes, []);
    });
    let host = &report.memory.as_ref().unwrap().devices[0];
    assert_eq!((&*host.device, host.live_bytes, host.allocations), ("host", 0, 0));
    assert_eq!(host.untracked_bytes, host.resident_bytes);
    let growth = host.resident_bytes.unwrap() - resident_before;
    assert!(growth > 50 * MIB, "{growth}");
    assert!(format!("{report:120}").contains("Untracked  Resident"), "{report:120}");
    assert!(!report.warnings.iter().any(|it| it.contains("untracked")), "{report}");
    assert_eq!(memory::snapshot().devices, []);
}

#[test]
fn untracked_bytes_are_the_resident_bytes_that_are_not_live_or_pooled() {
    record(|| {
        let _touched = black_box(vec![1_u8; 4 * MIB as usize]);
        memory::Pool::new(Device::Host).grow().reserved(0x1000, 4096);
        let host = now(Device::Host);
        assert_eq!((host.live_bytes, host.pooled_bytes), (4 * MIB, 4096));
        assert_eq!(host.untracked_bytes, Some(host.resident_bytes.unwrap() - 4 * MIB - 4096));
    });
}

#[test]
fn more_live_than_resident_gives_no_untracked_bytes_and_no_warning() {
    let (report, _) = record(|| {
        memory::Pool::new(Device::Host).allocated(1 << 60, 1 << 50, 1 << 50, false);
    });
    let host = &report.memory.as_ref().unwrap().devices[0];
    assert!(host.resident_bytes.is_some() && host.untracked_bytes.is_none(), "{report}");
    assert!(!report.warnings.iter().any(|it| it.contains("untracked")), "{report}");
}
