use std::hint::black_box;
use std::sync::Barrier;

use opscope::memory::{self, Device};
use opscope::{Config, profile_scope};
use opscope_engine::{Engine, Kind, Op};
use opscope_tests::{Bench, Trace, record};

use crate::{MIB, THRESHOLD, held, now};

fn block(mib: u64) -> Vec<u8> {
    black_box(vec![0; (mib * MIB) as usize])
}

#[test]
fn blocks_at_the_threshold_count_and_growth_is_followed() {
    record(|| {
        let (_small, mut large) =
            (black_box(vec![0_u8; THRESHOLD - 1]), black_box(vec![0_u8; THRESHOLD]));
        assert_eq!(now(Device::Host).live_bytes, THRESHOLD as u64);
        large.reserve_exact(3 * THRESHOLD);
        assert_eq!(now(Device::Host).live_bytes, 4 * THRESHOLD as u64);
        large.clear();
        large.shrink_to(10);
        let host = now(Device::Host);
        assert_eq!(
            (host.live_bytes, host.peak_bytes, host.unknown_frees),
            (0, 4 * THRESHOLD as u64, 0)
        );
    });
}

#[test]
fn a_free_is_debited_to_its_allocators_owner() {
    let bench = Bench::take();
    let earlier = block(5);
    bench.record(Config::new(), || {
        for _ in 0..2 {
            let made = {
                profile_scope!("A");
                block(1)
            };
            std::thread::spawn(|| drop((opscope::enter_scope!("B"), { made }))).join().unwrap();
        }
        drop(earlier);
        let host = now(Device::Host);
        let [holder] = &host.holders[..] else { panic!("{host:?}") };
        assert_eq!(
            (&*holder.path, holder.live_bytes, holder.allocations, holder.at_peak_bytes),
            ("A", 0, 2, MIB)
        );
        assert_eq!((host.live_bytes, host.frees, host.unknown_frees), (0, 2, 1));
    });
}

#[test]
fn a_snapshot_diff_names_a_leak_among_temporaries() {
    record(|| {
        let mut leaked = Vec::new();
        let mut step = || {
            profile_scope!("step");
            (0..100).for_each(|index| drop((memory::tag(&format!("temporary{index}")), block(2))));
            let _tag = memory::tag("kv");
            leaked.push(block(1));
        };
        step();
        let before = memory::snapshot();
        (0..5).for_each(|_| step());
        let growth = memory::snapshot().since(&before);
        let [change] = &growth.changes[..] else { panic!("{growth}") };
        assert_eq!(
            (change.holder.label().as_str(), change.bytes, change.blocks),
            ("kv", 5 << 20, 5)
        );
        assert!(growth.to_string().contains("+5.00 MiB"));
    });
}

#[test]
fn tags_nest_hold_across_a_start_and_end_in_any_order() {
    let bench = Bench::take();
    let outer = memory::tag("encoder");
    let (_, trace) = bench.record(Config::new(), || {
        let inner = memory::tag("layer3:");
        let first = block(1);
        drop(outer);
        let second = block(2);
        let other_thread = std::thread::spawn(|| block(4)).join().unwrap();
        drop(inner);
        let _blocks = (first, second, other_thread, block(8));
        let host = now(Device::Host);
        assert_eq!(
            held(&host, |holder| holder.live_bytes),
            [("".into(), 12 * MIB), ("encoder:layer3".into(), 3 * MIB)]
        );
        assert_eq!((host.tagged("encoder").count(), host.tagged("enc").count()), (1, 0));
    });
    let values = |key: &str| {
        Vec::from_iter(trace.named("Memory: host").filter_map(|event| event["args"][key].as_u64()))
    };
    assert_eq!(values("tag encoder"), [MIB, 3 * MIB, 2 * MIB, 0]);
    assert_eq!(values("total").into_iter().max(), Some(15 * MIB));
    assert_eq!(
        trace.named("opscope_memory").next().unwrap()["args"]["devices"][0]["peak_bytes"],
        15 * MIB
    );
    trace.keep_for_viewer("memory");
}

#[test]
fn tags_follow_pushed_work_on_both_engines_and_timed_futures() {
    for kind in [Kind::Naive, Kind::Threaded] {
        record(|| {
            let (engine, (open, gate)) = (kind.start().unwrap(), std::sync::mpsc::channel());
            let tag = memory::tag("layer3");
            let mut future =
                std::pin::pin!(opscope::async_scope!("future").wrap(async { drop(block(1)) }));
            engine.push(Op::named("op").run(move |_| {
                if kind == Kind::Threaded {
                    gate.recv().unwrap();
                }
                drop(block(1));
                Ok(())
            }));
            drop(tag);
            let _ = open.send(());
            engine.wait_all().unwrap();
            assert!(
                future
                    .as_mut()
                    .poll(&mut std::task::Context::from_waker(std::task::Waker::noop()))
                    .is_ready()
            );
            drop(block(1));
            let mut owners: Vec<_> = now(Device::Host)
                .holders
                .into_iter()
                .map(|holder| (holder.label(), holder.path))
                .collect();
            owners.sort();
            assert_eq!(
                owners,
                [("", ""), ("layer3", "future"), ("layer3", "op")]
                    .map(|(tag, path)| (tag.into(), path.into()))
            );
        });
    }
}

#[test]
fn threads_old_and_new_dead_and_parked_keep_their_allocations() {
    let _bench = Bench::take();
    let (started, worked, reported) = (&Barrier::new(5), &Barrier::new(9), &Barrier::new(5));
    std::thread::scope(|threads| {
        let spawn = |index: usize| {
            threads.spawn(move || {
                (index < 4).then(|| started.wait());
                let kept = (memory::tag("worker"), block(1)).1;
                worked.wait();
                (index % 2 == 1).then(|| reported.wait());
                kept
            })
        };
        let mut workers: Vec<_> = (0..4).map(spawn).collect();
        let _profiler = Config::new().start().unwrap();
        started.wait();
        workers.extend((4..8).map(spawn));
        worked.wait();
        let parked: Vec<_> = workers
            .extract_if(.., {
                let mut odd = true;
                move |_| {
                    odd = !odd;
                    odd
                }
            })
            .collect();
        let _kept: Vec<_> = workers.into_iter().map(|worker| worker.join().unwrap()).collect();
        let host = now(Device::Host);
        reported.wait();
        parked.into_iter().for_each(|worker| drop(worker.join()));
        assert_eq!(held(&host, |holder| holder.live_blocks), [("worker".into(), 8)]);
    });
}

#[test]
fn the_ledger_stays_right_while_paused() {
    let (report, trace) = record(|| {
        opscope::pause();
        profile_scope!("paused");
        std::mem::forget(block(3));
    });
    let host = report.memory.unwrap().devices.remove(0);
    assert_eq!(
        (&*host.holders[0].path, host.live_bytes, trace.named("Memory: host").count()),
        ("paused", 3 * MIB, 0)
    );
}

#[test]
fn a_buffer_named_after_the_peak_has_its_name_there() {
    record(|| {
        let (weight, _bias) = (block(4), block(1));
        drop(block(2));
        let rename = |name| memory::name(Device::Host, weight.as_ptr() as u64, name);
        assert!(rename("first try"));
        let _tag = memory::tag("encoder");
        assert!(rename("in_arg:weight") && !memory::name(Device::Host, 1, "nothing"));
        let host = now(Device::Host);
        let expected = [("".into(), 3 * MIB), ("encoder:in_arg:weight".into(), 4 * MIB)];
        assert_eq!(
            (held(&host, |holder| holder.at_peak_bytes), host.holders.len()),
            (expected.to_vec(), 2)
        );
    });
}

#[test]
fn any_text_in_a_tag_stays_text() {
    for text in [
        "quote\" back\\slash\n\0\u{1b}[31m 🚀".to_owned(),
        "=cmd()".to_owned(),
        "é".repeat(32 << 10),
    ] {
        let (report, trace) = record(|| drop((block(1), memory::tag(&text), block(2))));
        assert_eq!(report.memory.as_ref().unwrap().devices[0].holders[0].tag.as_ref(), Some(&text));
        assert_eq!(opscope::Report::from_json(&report.to_json()).unwrap(), report);
        assert!(
            !report.to_string().contains(['\u{1b}', '\0']) && !report.to_csv().contains("\n=cmd")
        );
        assert_eq!(trace.named("Memory: host").count(), 4);
    }
}

#[test]
fn tags_too_deep_are_ignored_with_a_warning() {
    let (report, _) = record(|| {
        let _tags: Vec<_> = (0..70).map(|_| memory::tag("t")).collect();
        drop(block(1));
    });
    assert_eq!(report.memory.unwrap().devices[0].holders[0].label(), ["t"; 64].join(":"));
    assert!(report.warnings.iter().any(|warning| warning.contains("tags over 64 deep")));
}

/// The allocation aborts the process, so the test runs itself as a child.
#[test]
fn a_failed_allocation_reaches_the_outputs_before_the_abort() {
    if std::env::var_os("OPSCOPE_REPORT").is_some() {
        profile_scope!("load");
        let _kept = (memory::tag("weights"), block(7));
        black_box(Vec::<u8>::with_capacity(1 << 60));
    }
    let bench = Bench::take();
    let mut child = std::process::Command::new(std::env::current_exe().unwrap());
    child
        .args(["--exact", "host::a_failed_allocation_reaches_the_outputs_before_the_abort"])
        .current_dir(bench.path(""));
    let output = child
        .env("OPSCOPE_REPORT", "report.json")
        .env("OPSCOPE_TRACE", "trace.json")
        .output()
        .unwrap();
    let said = String::from_utf8_lossy(&output.stderr);
    assert!(
        !output.status.success() && said.contains("1.00 EiB on host for weights in load failed"),
        "{said}"
    );
    let report =
        opscope::Report::from_json(&std::fs::read_to_string(bench.path("report.json")).unwrap())
            .unwrap();
    let failure = &report.memory.unwrap().failures[0];
    assert_eq!((failure.requested_bytes, failure.top_holders[0].live_bytes), (1 << 60, 7 * MIB));
    assert_eq!(Trace::read(&bench.path("trace.json")).named("allocation failed").count(), 1);
}

fn named_block(mib: u64) -> Vec<u8> {
    profile_scope!("load");
    let _tag = memory::tag("weights");
    let block = block(mib);
    memory::name(Device::Host, block.as_ptr().addr() as u64, "table");
    block
}

#[test]
fn a_reallocated_block_goes_to_where_it_grew_and_keeps_its_labels() {
    let bench = Bench::take();
    bench.record(Config::new(), || {
        let mut table = named_block(1);
        let holders = || {
            let live = now(Device::Host).holders.into_iter().filter(|it| it.live_bytes > 0);
            Vec::from_iter(live.map(|it| (it.label(), it.path, it.live_bytes)))
        };
        let only = |label: &str, bytes| [(label.to_owned(), "step".to_owned(), bytes)];
        profile_scope!("step");
        table.reserve_exact(3 * MIB as usize);
        assert_eq!(holders(), only("weights:table", 4 * MIB));
        // So many changes under the peak go to a lent shard.
        let _tag = memory::tag("activations");
        table.clear();
        for _ in 0..200 {
            table.shrink_to(THRESHOLD);
            table.reserve_exact(MIB as usize);
        }
        assert_eq!(holders(), only("activations:table", MIB));
    });
}

#[test]
fn a_failed_reallocation_changes_no_figure() {
    record(|| {
        let mut table = named_block(1);
        let before = now(Device::Host);
        profile_scope!("step");
        assert!(table.try_reserve_exact(1 << 60).is_err());
        let after = now(Device::Host);
        assert_eq!(after.holders, before.holders);
        assert_eq!((after.live_bytes, after.peak_bytes, after.frees), (MIB, MIB, before.frees));
        assert_eq!(memory::snapshot().failures.len(), 1);
    });
}
