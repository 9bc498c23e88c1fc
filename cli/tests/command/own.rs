//! The events of one of opscope's traces give what its live report gave. So do those of an older
//! trace, which has no paths, as far as they can.

use fastrand::Rng;
use opscope::memory::{self, Device, Pool};
use opscope::{Config, Domain, Event, Report, Ticket, counter, profile_op, profile_scope};
use opscope_engine::{Engine, Op, Threaded, Var};
use opscope_tests::{Bench, Trace, advance, clock, paths, times};
use serde_json::{Value, json};

use crate::program::{KINDS_IN_OLDER_TRACES, program};
use crate::support::{Folder, read, recompute};

fn record(config: Config, work: impl FnOnce()) -> (Report, Report) {
    let (live, trace) = Bench::take().record(config.gpu(false), work);
    (live, recompute(json!(trace.events).to_string()))
}

/// As [`record`], through a trace without what has been added since the first release.
fn record_older(config: Config, work: impl FnOnce()) -> (Report, Report) {
    let (live, Trace { mut events, .. }) = Bench::take().record(config.gpu(false), work);
    let is_body = |event: &&Value| event["args"]["op.kind"] == "body";
    let bodies = Vec::from_iter(events.iter().filter(is_body).map(|body| body["id2"].clone()));
    events.retain(|event| event["name"] != "opscope_report" && !bodies.contains(&event["id2"]));
    for event in &mut events {
        event.as_object_mut().unwrap().retain(|key, _| key != "path" && !key.ends_with("_tid"));
        let is_added =
            |key: &str| key.starts_with("op.") && !matches!(key, "op.flops" | "op.bytes");
        if let Some(args) = event.get_mut("args").and_then(Value::as_object_mut) {
            args.retain(|key, _| !is_added(key));
        }
    }
    (live, read(json!(events).to_string()))
}

/// The stored rows, without these keys.
fn rows(report: &Report, left_out: &[&str]) -> Vec<Value> {
    let mut rows: Vec<_> = report.rows.iter().map(|row| json!(row)).collect();
    for key in left_out.iter().chain(&["histogram", "p50_ns", "p90_ns", "p99_ns", "p999_ns"]) {
        rows.iter_mut().for_each(|row| _ = row.as_object_mut().unwrap().remove(*key));
        let latencies = rows.iter_mut().filter_map(|row| row.get_mut("latency")?.as_object_mut());
        latencies.for_each(|latency| _ = latency.remove(*key));
    }
    rows
}

#[track_caller]
fn assert_same_rows(live: &Report, read: &Report, left_out: &[&str], seed: u64) {
    rows(live, left_out)
        .iter()
        .zip(rows(read, left_out))
        .for_each(|(live, read)| assert_eq!(*live, read, "seed {seed}"));
    assert_eq!((live.rows.len(), live.wall_ns), (read.rows.len(), read.wall_ns), "seed {seed}");
}

#[test]
fn older_traces_of_random_programs_give_the_same_rows() {
    let mut calls = 0;
    for seed in 0..150 {
        let (live, read) = record_older(clock::config(), || {
            program(&mut Rng::with_seed(seed), 0, KINDS_IN_OLDER_TRACES)
        });
        assert_same_rows(&live, &read, &[], seed);
        calls += read.rows.iter().map(|row| row.count).sum::<u64>();
    }
    assert!(calls > 2000);
}

#[test]
fn rows_that_are_split_by_an_argument_are_the_same_and_stay_apart() {
    let config = || clock::config().split_by("a, b, T", "depth");
    for seed in 0..80 {
        let record = if seed % 2 == 0 { record } else { record_older };
        let (live, read) = record(config(), || {
            for depth in [1, 2, 1] {
                advance(1);
                profile_scope!("T", custom, args(depth));
                program(&mut Rng::with_seed(seed), 3, 4);
                advance(1);
            }
            advance(1);
            program(&mut Rng::with_seed(seed), 0, KINDS_IN_OLDER_TRACES);
        });
        assert_same_rows(&live, &read, &[], seed);
        assert!(read.tree().to_string().contains("\n  T::body [depth=2] "), "seed {seed}");
    }
}

#[test]
fn in_older_traces_scopes_pushes_and_custom_operators_give_the_same_tree() {
    let tree = |report: &Report| {
        let mut times: Vec<_> = report
            .paths
            .iter()
            .map(|path| (path.name.clone(), path.total_ns, path.self_ns))
            .collect();
        times.sort();
        (paths(report), times)
    };
    for seed in 0..80 {
        let (live, read) =
            record_older(clock::config(), || program(&mut Rng::with_seed(seed), 0, 5));
        assert_eq!(tree(&live), tree(&read), "seed {seed}");
    }
}

#[test]
fn a_programs_names_and_keys_do_not_pass_for_the_recorders() {
    let keys = [
        "poll",
        "unfinished",
        "self_ns",
        "own_ns",
        "busy_ns",
        "op.flops",
        "op.bytes",
        "dependency_wait_ns",
        "worker_wait_ns",
        "op.kind",
        "op.call",
        "op.parent",
        "op.recursive",
        "device",
        "stream",
    ];
    let (live, read) = record(clock::config(), || {
        for domain in ["default", "gpu_kernel", "memory"].map(Domain::new) {
            for is_flag in [true, false] {
                let describe = |call: &mut opscope::Details<'_>| match is_flag {
                    true => keys.iter().for_each(|key| call.value(key, &true)),
                    false => keys.iter().for_each(|key| call.value(key, &7)),
                };
                drop((domain.event("op").enter_with(describe), advance(3)));
                // In a scope of its own name, whose totals must keep it.
                let _scope = domain.event("task").enter();
                drop((advance(2), domain.task("task").start_with(describe), advance(5)));
            }
        }
    });
    let task = live.rows.iter().find(|row| row.name == "task").unwrap();
    assert_eq!((task.count, task.total_ns, task.self_ns), (4, 24, 14));
    assert!(read.gpu.is_none());
    assert_same_rows(&live, &read, &[], 0);
}

#[test]
fn in_older_traces_a_polled_custom_operator_has_its_count_and_its_sums() {
    let (live, read) = record_older(clock::config(), || {
        for polls in 1..4 {
            let mut call = Event::custom_in_python("T").begin_async();
            (0..polls).for_each(|_| drop((advance(10), call.enter(), advance(7))));
        }
    });
    assert_eq!(times(&read, "T::pure_python"), (3, 42, 42));
    assert_same_rows(&live, &read, &["min_ns", "max_ns"], 0);
}

#[test]
fn deep_stacks_equal_times_and_open_scopes() {
    fn recurse(depth: u32) {
        profile_scope!(["even", "odd"][depth as usize % 2]);
        advance(1);
        if depth > 0 {
            recurse(depth - 1);
        }
    }
    let (live, read) = record(clock::config(), || {
        recurse(300);
        drop((Ticket::new().enter(), opscope::enter_scope!("empty")));
        std::mem::forget(opscope::enter_scope!("never_closed"));
        advance(1);
        profile_scope!("outer");
        profile_scope!("inner");
        advance(5);
        counter!("command_test_loss", 0.5);
        counter!("command_test_loss", 1.5);
    });
    assert_same_rows(&live, &read, &[], 0);
    assert_eq!((&live.open, &live.process), (&read.open, &read.process));
    assert_eq!(live.counters, read.counters);
    let (live_later, read_later) = record(clock::config(), || {});
    assert_eq!((read_later.counters[0].updates, &live_later.counters), (0, &read_later.counters));
    assert_eq!(read.warnings, [""; 0]);
}

#[test]
fn the_threaded_engine_on_the_real_clock() {
    let (live, read) = record(Config::new(), || {
        let (engine, value) = (Threaded::new().unwrap(), Var::new(0));
        for _ in 0..50 {
            profile_scope!("step");
            engine.push(Op::custom("Outer").writes(&value).run(|cx| {
                cx.push(Op::named("dot").run(|_| Ok(())));
                Ok(cx.wait_all()?)
            }));
        }
        engine.wait_all().unwrap();
    });
    assert_eq!(paths(&live), paths(&read));
    for row in &live.rows {
        let (count, total_ns, self_ns) = times(&read, &row.name);
        // The two convert ticks apart, each end of each span to a whole nanosecond.
        let is_close = |live: u64, read: u64| live.abs_diff(read) <= live / 100 + 4 * count;
        assert!(
            count == 50 && is_close(row.total_ns, total_ns) && is_close(row.self_ns, self_ns),
            "{live}{read}"
        );
    }
}

#[test]
fn appended_recordings_add_up_and_loss_is_told() {
    let bench = Bench::take();
    for ns in [10, 30] {
        bench.record(clock::config().gpu(false).append(true), || {
            drop((opscope::enter_scope!("op"), advance(ns)))
        });
    }
    let text = std::fs::read_to_string(bench.path("trace.json")).unwrap();
    assert_eq!((times(&read(&text), "op"), read(&text).wall_ns), ((2, 40, 40), 40));
    let lossy = text.replace("\"events\":0", "\"events\":4");
    assert_eq!((read(&lossy).lost.events, read(&lossy).warnings.len()), (8, 0));
    let lossy = recompute(lossy);
    assert_eq!(lossy.warnings, ["events that the trace lacks, and so these figures lack too: 8"]);
    let mut events = Trace::parse(text.into()).events;
    events.pop();
    assert!(read(json!(events).to_string()).warnings[0].contains("not finished"));
}

#[test]
fn a_trace_and_its_report_do_not_differ() {
    mod left {
        #[opscope::profile_op]
        pub fn forward() {
            opscope_tests::advance(1000);
        }
    }
    mod right {
        #[opscope::profile_op]
        pub fn forward() {
            opscope_tests::advance(2000);
        }
    }
    #[profile_op]
    fn alone() {
        advance(500);
    }
    let (live, trace) = Bench::take().record(clock::config(), || {
        [left::forward, right::forward, alone].iter().for_each(|call| call())
    });
    let folder = Folder::with(&[
        ("live.json", &live.to_json()),
        ("trace.json", &json!(trace.events).to_string()),
    ]);
    let diff = folder.json("diff live.json trace.json -f json");
    let changes = diff["sections"][0]["rows"].as_array().unwrap();
    assert!(
        changes.len() == 3 && changes.iter().all(|change| change["old"] == change["new"]),
        "{diff}"
    );
    assert_eq!(
        folder.json("report live.json trace.json -f json")["rows"].as_array().unwrap().len(),
        3
    );
}

/// Two tags and an untagged block, over `steps` steps.
pub fn allocate(steps: u64) {
    const POOL: Pool = Pool::new(Device::Cuda(0));
    let take = |address: u64, mib: u64| {
        advance(1000);
        POOL.allocated(address << 30, mib << 20, mib << 20, false);
    };
    profile_scope!("run");
    take(1, 1);
    drop((memory::tag("weights"), take(2, 8)));
    for step in 0..steps {
        drop((memory::tag("<b>kv</b>"), take(100 + step, 2)));
    }
    advance(1000);
    POOL.freed(2 << 30);
}

#[test]
fn memory_is_the_live_reports() {
    let (live, read) = record(clock::config(), || allocate(3));
    assert_eq!(read.memory.as_ref().unwrap().devices[0].peak_bytes, 15 << 20);
    assert_eq!((live.memory, live.counters), (read.memory, read.counters));
}

#[test]
fn kernels_are_charged_to_their_owners_paths() {
    let path = |id: u32, parent: Option<u32>, name| json!({"ph": "M", "name": "opscope_path", "pid": 1, "args": {"id": id, "parent": parent, "name": name, "domain": "default"}});
    let work = |phase, ts: u32, dur: u32, owner: Option<u32>| {
        let args = json!({"device": 1, "stream": 7, "owner": owner});
        json!({"ph": phase, "cat": "gpu_kernel", "name": "k", "pid": 1, "tid": 1 << 30, "id": 1, "ts": ts, "dur": dur, "args": args})
    };
    let report = read(
        json!([
            {"ph": "M", "name": "opscope", "pid": 1, "ts": 0, "args": {"version": 1}},
            path(3, None, "seq"), path(4, Some(3), "block"), path(5, Some(4), "seq"),
            work("X", 10, 20, Some(5)), work("X", 20, 30, Some(4)), work("X", 60, 1, None),
            work("b", 70, 0, Some(3)), work("e", 74, 0, None),
            {"ph": "X", "name": "seq", "pid": 1, "tid": 1, "ts": 0, "dur": 5},
            {"ph": "M", "name": "opscope_end", "pid": 1, "ts": 100},
        ])
        .to_string(),
    );
    let gpu_times = |name| report.row(name).map(|row| (row.gpu_ns, row.gpu_self_ns)).unwrap();
    assert_eq!(gpu_times("seq"), (Some(54_000), Some(24_000)));
    assert_eq!(gpu_times("block"), (Some(50_000), Some(30_000)));
    let gpu = report.gpu.as_ref().unwrap();
    assert_eq!((report.rows.len(), gpu.kernels[0].count, gpu.unattributed_ns), (2, 4, 1000));
    assert_eq!((&*gpu.devices[0].device, gpu.devices[0].busy_share), ("cuda:1", 0.45));
}
