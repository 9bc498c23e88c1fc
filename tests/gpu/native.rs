//! GPU work and memory in a native trace.

use opscope::memory::{self, Device, Pool};
use opscope::{Ticket, async_scope, counter, enter_scope, marker, profile_scope};
use opscope_format::native::Reader;
use opscope_format::record::{GpuSize, GpuWork, Record, Sink};
use opscope_tests::{Bench, advance, clock};

use crate::stand_in::{LAUNCH, Nvidia, kernel};
use crate::with_nvidia;

/// Makes every kind of record, and launches a kernel in each of two requests.
fn serve(nvidia: &Nvidia) {
    const POOL: Pool = Pool::new(Device::Cuda(0));
    std::mem::forget(enter_scope!("serve"));
    for user in 1..3_u32 {
        let mut request = (advance(20), async_scope!("request", domain = "io", args(user))).1;
        let poll = (request.enter(), advance(100));
        drop((memory::tag("kv_cache"), POOL.allocated(u64::from(user) << 20, 4000, 4096, false)));
        let mut ticket = {
            profile_scope!("Swish", custom);
            (advance(40), Ticket::new()).1
        };
        drop(poll);
        advance(25);
        ticket.ready();
        let gemm = || {
            let _entered = (advance(15), Ticket::enter(ticket));
            profile_scope!(
                "gemm",
                domain = "blas",
                args(m = 64 * user, label = "a \"b\""),
                flops = 524_288
            );
            nvidia.call(LAUNCH, &[], user);
            let start = 10_000 * u64::from(user);
            nvidia.record(&kernel(c"_Z4gemmPfi", user, 7, (start, start + 1500)), true);
            drop((advance(200), opscope::waiting(), advance(300)));
        };
        let worker = std::thread::Builder::new().name("worker".into());
        std::thread::scope(|threads| worker.spawn_scoped(threads, gemm).unwrap().join().unwrap());
        drop((request.enter(), opscope::Domain::new("io").task("reply").start(), advance(70)));
        counter!("served", += 1);
        counter!("load", 0.25 * f64::from(user));
        marker!("done", scope = process, args(user));
    }
    advance(30_000);
}

#[derive(Default)]
struct Found {
    work: Vec<GpuWork>,
    memory: Vec<(u64, String)>,
}

impl Sink for Found {
    fn record(&mut self, record: &Record<'_>) {
        match record {
            Record::Gpu(work) => self.work.push(*work),
            Record::Memory(memory) => {
                self.memory.push((memory.total, format!("{:?}", memory.tags)))
            }
            _ => {}
        }
    }
}

#[test]
fn kernels_and_memory_are_typed_records() {
    with_nvidia(|nvidia| {
        let bench = Bench::take();
        let profiler = clock::config().trace(bench.path("run.opscope")).start().unwrap();
        serve(nvidia);
        profiler.finish().unwrap();
        let file = std::fs::File::open(bench.path("run.opscope")).unwrap();
        let (mut reader, mut found) = (Reader::new(file).unwrap(), Found::default());
        while reader.next_block(&mut found).unwrap() {}
        let times =
            Vec::from_iter(found.work.iter().map(|it| (it.start_ns, it.duration_ns, it.stream)));
        assert_eq!(times, [(10_000, 1500, 7), (20_000, 1500, 7)]);
        let [first, second] = [found.work[0], found.work[1]];
        assert!(first.owner != 0 && first.owner == second.owner);
        assert!(first.parent != 0 && second.parent != 0 && first.parent != second.parent);
        assert!(matches!(first.size, GpuSize::Kernel { .. }) && first.launch.is_some());
        let tagged = |bytes| (bytes, format!("[(\"kv_cache\", {bytes})]"));
        assert_eq!(found.memory, [tagged(4096), tagged(8192)]);
    });
}
