//! An allocator with a threshold of 0, which sees the profiler's own small blocks too.

use std::pin::pin;
use std::task::{Context, Waker};

use opscope::memory::{self, Device, TrackingAllocator};
use opscope::profile_op;
use opscope_tests::record;

#[global_allocator]
static ALLOCATOR: TrackingAllocator = TrackingAllocator::new(std::alloc::System, 0);

#[profile_op]
async fn answer() -> u8 {
    42
}

#[test]
fn a_futures_own_state_is_no_unknown_free() {
    const FUTURES: u64 = 1000;
    let (report, _) = record(|| {
        let _block = std::hint::black_box(Box::new(1));
        for _ in 0..FUTURES {
            assert!(pin!(answer()).poll(&mut Context::from_waker(Waker::noop())).is_ready());
        }
        // The harness's own thread may free a few blocks from before the start.
        let unknown = memory::snapshot().device(Device::Host).unwrap().unknown_frees;
        assert!(unknown < FUTURES / 10, "{unknown}");
    });
    assert_eq!(report.row("answer").unwrap().count, FUTURES);
}
