use opscope::{Config, profile_scope};
use opscope_engine::{Engine, Kind, Op};
use opscope_tests::trace::ns;
use opscope_tests::{Bench, Trace, advance, clock, record, record_exactly};

use crate::stand_in::{Knob, LAUNCH, Nvidia, kernel};
use crate::{gpu_times, with_nvidia};

const MS: u64 = 1_000_000;

/// Launches a kernel that stays in flight until a synchronisation.
fn launch(nvidia: &Nvidia, correlation: u32, times: (u64, u64)) {
    nvidia.call(LAUNCH, &[], correlation);
    nvidia.record(&kernel(c"_ZN2at6native4gemmIfEEvPT_i", correlation, 7, times), true);
}

#[test]
fn wrappers_own_none_of_a_kernel_and_nothing_waits_for_it() {
    with_nvidia(|nvidia| {
        let (report, _) = record_exactly(|| {
            profile_scope!("outer");
            profile_scope!("middle");
            profile_scope!("inner", flops = 5_000_000_000_u64);
            advance(10);
            launch(nvidia, 1, (20, 20 + 5 * MS));
            assert!(opscope::report().gpu.is_none());
            opscope::dump().unwrap();
            assert_eq!(nvidia.get(Knob::Syncs), 0);
        });
        let times = ["outer", "middle", "inner"].map(|name| gpu_times(&report, name));
        assert_eq!(times, [(5 * MS, 0), (5 * MS, 0), (5 * MS, 5 * MS)]);
        assert_eq!(
            (report.row("inner").unwrap().total_ns, report.row("inner").unwrap().flops_per_s),
            (10, Some(1e12))
        );
        assert_eq!(
            report.gpu.unwrap().kernels[0].name,
            "void at::native::gemm<float>(float*, int)"
        );
        assert_eq!((nvidia.get(Knob::Subscribed), nvidia.get(Knob::Teardowns)), (0, 0));
    });
}

#[test]
fn kernels_follow_tickets_and_custom_operators_on_both_engines() {
    with_nvidia(|_| {
        for kind in [Kind::Naive, Kind::Threaded] {
            let (report, _) = record_exactly(|| {
                let engine = kind.start().unwrap();
                profile_scope!("step");
                engine.push(Op::custom("T").run(|cx| {
                    launch(&Nvidia::load().unwrap(), 1, (100, 101));
                    cx.push(Op::named("dot").run(|_| {
                        launch(&Nvidia::load().unwrap(), 2, (200, 220));
                        Ok(())
                    }));
                    Ok(())
                }));
                engine.wait_all().unwrap();
            });
            let times = ["step", "T", "T::body", "T::dot"].map(|name| gpu_times(&report, name));
            assert_eq!(times, [(21, 0), (21, 0), (1, 1), (20, 20)]);
        }
    });
}

#[test]
fn a_graph_is_charged_to_its_replays_and_work_with_no_owner_never_vanishes() {
    with_nvidia(|nvidia| {
        let (report, trace) = record_exactly(|| {
            for replay in 0..10 {
                profile_scope!("replay");
                nvidia.call(514, &[], replay);
                // The graph's branches overlap on one stream.
                let start = u64::from(replay + 1) * 100;
                (0..3).for_each(|node| {
                    nvidia.record(
                        &kernel(c"node", replay, 7, (start + node, start + node + 10)),
                        false,
                    )
                });
            }
            launch(nvidia, 50, (2000, 2005));
            nvidia.record(&kernel(c"unseen", 99, 7, (3000, 3002)), false);
            advance(10_000);
        });
        let gpu = report.gpu.as_ref().unwrap();
        assert_eq!(
            (gpu_times(&report, "replay"), gpu.kernels[0].count, gpu.unattributed_ns),
            ((300, 300), 30, 7)
        );
        assert_eq!((gpu.devices[0].busy_ns, gpu.devices[0].busy_share), (127, 0.0127));
        assert!(
            report.to_string().contains("(unattributed)")
                && report.to_csv().contains("node,gpu_kernel,kernel")
        );
        assert_eq!(trace.phase("s").count(), 31);
        trace.keep_for_viewer("graph");
    });
}

#[test]
fn invalid_and_dropped_records_are_counted_and_kept_out() {
    with_nvidia(|nvidia| {
        let (report, trace) = record_exactly(|| {
            profile_scope!("op");
            nvidia.set(Knob::Dropped, 4);
            [(0, 0), (0, 50), (90, 80), (100, 130)]
                .into_iter()
                .zip(1..)
                .for_each(|(times, id)| launch(nvidia, id, times));
        });
        assert_eq!((report.lost.invalid_gpu_records, report.lost.gpu_records), (3, 4));
        assert_eq!(gpu_times(&report, "op"), (30, 30));
        let stated = &trace.named("opscope_end").next().unwrap()["args"]["lost"];
        assert_eq!(*stated, serde_json::to_value(&report.lost).unwrap());
        assert!(format!("{report:120}").contains("3 records of GPU work had invalid times"));
    });
}

#[test]
fn no_kernel_precedes_its_launch_on_a_drifting_clock() {
    with_nvidia(|nvidia| {
        let (report, trace) = record_exactly(|| {
            for minute in 1..=60_u32 {
                advance(60_000 * MS);
                let host = u64::from(minute) * 60_000 * MS;
                let device = host - 2 * MS - host / 20_000;
                profile_scope!("op");
                nvidia.call(LAUNCH, &[], minute);
                nvidia.record(&kernel(c"k", minute, 7, (device, device + 500)), false);
                (minute % 7 == 0).then(opscope::dump);
            }
        });
        let launches: Vec<_> = trace.named("launch").map(|event| ns(&event["ts"])).collect();
        let kernels: Vec<_> = trace.spans().into_iter().filter(|span| span.name == "k").collect();
        assert!(launches.iter().copied().eq((1..=60).map(|minute| minute * 60_000 * MS)));
        assert!(
            kernels
                .iter()
                .zip(launches)
                .all(|(kernel, launch)| kernel.start >= launch && kernel.duration() == 500)
        );
        assert!(report.warnings[0].contains("up to 182 ms behind"), "{:?}", report.warnings);
    });
}

#[test]
fn a_late_clock_does_not_make_a_streams_batches_overlap() {
    with_nvidia(|nvidia| {
        let (_, trace) = record_exactly(|| {
            advance(1000);
            (1..=3).for_each(|id| nvidia.call(LAUNCH, &[], id));
            for (id, start) in [(1, 900), (2, 1400), (3, 5000)] {
                nvidia.record(&kernel(c"k", id, 7, (start, start + 500)), false);
                opscope::dump().unwrap();
            }
        });
        let starts = trace.spans().into_iter().filter(|span| span.name == "k").map(|it| it.start);
        // The shift ends where the device was idle.
        assert_eq!(Vec::from_iter(starts), [1000, 1500, 5000]);
    });
}

#[test]
fn pause_and_the_schedule_go_by_the_launch_and_spare_the_ledger() {
    with_nvidia(|nvidia| {
        let (report, _) = Bench::take().record(clock::config().schedule(1, 2, 1), || {
            for step in 0..5_u32 {
                profile_scope!("step");
                (step == 2).then(opscope::pause);
                launch(nvidia, step, (100, 100 + (1 << step)));
                let address = u64::from(step + 1) << 20;
                nvidia.call(243, &[&raw const address as u64, 10], 0);
                opscope::resume();
                opscope::step();
            }
        });
        assert_eq!(
            (report.gpu.as_ref().unwrap().total_ns(), gpu_times(&report, "step")),
            (2, (2, 2))
        );
        let holder = &report.memory.unwrap().devices[0].holders[0];
        assert_eq!((&*holder.path, holder.live_bytes), ("step", 50));
    });
}

#[test]
fn kernels_reach_a_running_trace_and_a_reset_takes_them_once() {
    with_nvidia(|nvidia| {
        let bench = Bench::take();
        let (last, _) =
            bench.record(clock::config().flush_period(std::time::Duration::from_millis(2)), || {
                profile_scope!("open");
                nvidia.call(LAUNCH, &[], 1);
                nvidia.record(&kernel(c"early", 1, 7, (10, 20)), false);
                while !std::fs::read_to_string(bench.path("trace.json")).unwrap().contains("early")
                {
                    std::thread::yield_now();
                }
                assert_eq!(gpu_times(&opscope::take_report(), "open"), (10, 10));
                launch(nvidia, 2, (30, 33));
            });
        assert_eq!(gpu_times(&last, "open"), (3, 3));
        let mut merged = last.clone();
        merged.merge(&last);
        assert_eq!((gpu_times(&merged, "open"), merged.gpu.unwrap().total_ns()), ((6, 6), 6));
    });
}

#[test]
fn a_finish_during_a_capture_does_not_synchronise() {
    with_nvidia(|nvidia| {
        let (report, _) = record(|| {
            launch(nvidia, 1, (10, 20));
            nvidia.call(539, &[], 2);
        });
        assert_eq!(
            (
                nvidia.get(Knob::Syncs),
                nvidia.get(Knob::Subscribed),
                report.lost.invalid_gpu_records
            ),
            (0, 0, 1)
        );
        assert!(report.warnings[0].contains("being captured"));
    });
}

#[test]
fn timing_and_allocations_can_each_be_switched_off() {
    with_nvidia(|nvidia| {
        for (config, expected) in [
            (Config::new().gpu_kernels(false), (false, true)),
            (Config::new().gpu_memory(false), (true, false)),
            (Config::new().gpu(false), (false, false)),
        ] {
            let (report, _) = Bench::take().record(config, || {
                assert_eq!(nvidia.get(Knob::Subscribed) == 1, expected != (false, false));
                launch(nvidia, 1, (u64::MAX - 9, u64::MAX));
                nvidia.call(243, &[std::ptr::from_ref(&64_u64) as u64, 10], 0);
            });
            assert_eq!((report.gpu.is_some(), report.memory.is_some()), expected);
        }
    });
}

#[test]
fn a_forked_child_leaves_the_parents_watch_alone() {
    use std::os::unix::process::CommandExt;
    with_nvidia(|nvidia| {
        let bench = Bench::take();
        nvidia.set(Knob::Version, crate::CUPTI_12_8);
        let profiler = clock::config().trace(bench.path("trace.json")).start().unwrap();
        launch(nvidia, 1, (10, 20));
        let own = Nvidia::load().unwrap();
        let in_child = move || {
            // The first buffer is the parent's, and the child is asked for the second.
            for id in [2, 3] {
                launch(&own, id, (30, 40));
                (own.flush)(1);
            }
            assert_eq!(own.get(Knob::Declined), 0);
            let profiler = Config::new().start().unwrap();
            own.call(243, &[std::ptr::from_ref(&64_u64) as u64, 10], 0);
            let report = profiler.finish().unwrap();
            assert!(report.memory.is_none() && report.warnings[0].contains("was forked"));
            Ok(())
        };
        let mut child = std::process::Command::new("true");
        #[allow(unsafe_code)]
        // SAFETY: the closure calls only the stand-in and the profiler, which is made for this.
        let status = unsafe { child.pre_exec(in_child) }.status();
        assert!(status.unwrap().success());
        assert_eq!(profiler.finish().unwrap().gpu.unwrap().total_ns(), 10);
        assert_eq!(Trace::read(&bench.path("trace.json")).spans().len(), 1);
    });
}

#[test]
fn a_clock_that_is_ahead_is_warned_of() {
    with_nvidia(|nvidia| {
        let (report, _) = record_exactly(|| launch(nvidia, 1, (200 * MS, 300 * MS)));
        assert!(report.warnings[0].contains("at least 300 ms ahead"), "{:?}", report.warnings);
    });
}

#[test]
fn a_kernel_lists_its_launchers_and_merged_reports_add_them() {
    with_nvidia(|nvidia| {
        let (mut report, _) = record_exactly(|| {
            launch(nvidia, 1, (10, 11));
            let calls = [("encoder", "gemm", 20), ("decoder", "gemm", 30), ("decoder", "norm", 40)];
            for ((outer, inner, ns), correlation) in calls.into_iter().zip(2..) {
                profile_scope!(outer);
                profile_scope!(inner);
                launch(nvidia, correlation, (ns * 10, ns * 11));
            }
        });
        // The operator with the most time on all its paths comes first.
        assert!(format!("{report:160}").contains("int)  gemm, norm "), "{report:160}");
        report.merge(&report.clone());
        let launchers = report.gpu.unwrap().kernels.remove(0).launchers;
        assert_eq!(
            Vec::from_iter(launchers.iter().map(|it| (
                &*it.name,
                &*it.path,
                it.count,
                it.total_ns
            ))),
            [
                ("norm", "decoder/norm", 2, 80),
                ("gemm", "decoder/gemm", 2, 60),
                ("gemm", "encoder/gemm", 2, 40)
            ]
        );
    });
}

#[test]
fn calls_that_a_budget_leaves_untimed_still_own_their_kernels_and_their_memory() {
    with_nvidia(|nvidia| {
        let (report, _) = Bench::take().record(clock::config().overhead(0.01), || {
            advance(1);
            opscope::__tests::make_pulse();
            for call in 1..=2000_u32 {
                profile_scope!(["even", "odd"][call as usize % 2]);
                advance(30);
                let (start, address) = (u64::from(call) * 100, u64::from(call) << 20);
                launch(nvidia, call, (start, start + 10 + u64::from(call % 2)));
                let parameters = [std::ptr::from_ref(&address) as u64, 8 << (call % 2), 0, 0];
                nvidia.call(243, &parameters, 0);
            }
        });
        assert!(report.row("odd").unwrap().estimate.unwrap().untimed > 500, "{report}");
        let times = ["even", "odd"].map(|name| gpu_times(&report, name));
        assert_eq!(times, [(10_000, 10_000), (11_000, 11_000)]);
        let memory = report.memory.unwrap();
        let holders = &memory.device(opscope::memory::Device::Cuda(0)).unwrap().holders;
        let held = Vec::from_iter(holders.iter().map(|it| (it.path.as_str(), it.live_bytes)));
        assert_eq!(held, [("odd", 16_000), ("even", 8000)]);
    });
}
