//! `opscope explain`, on an injected clock and on small traces in PyTorch's form.

use std::future::Future;
use std::pin::pin;
use std::task::{Context, Poll, Waker};

use opscope::{Ticket, bind, bind_each, enter_scope, profile_op, profile_scope, waiting};
use opscope_tests::{advance, clock};
use serde_json::{Value, json};

use crate::support::{Folder, MXNET, PYTORCH, TRACING, read, recompute, record_as};

const MS: u64 = 1_000_000;

/// Records `work` in both formats, which must be explained alike. Gives the JSON and the text.
#[track_caller]
pub fn explained(flags: &str, work: impl Fn()) -> (Value, String) {
    let [native, chrome] = ["t.opscope", "t.json"].map(|name| {
        let (folder, (report, trace)) =
            (Folder::with(&[]), record_as(name, clock::config(), &work));
        let recomputed = recompute(&trace);
        assert_eq!((&recomputed.rows, &recomputed.paths), (&report.rows, &report.paths), "{name}");
        std::fs::write(folder.path(name), trace).unwrap();
        let line = format!("explain {name} {flags}");
        let mut json = folder.json(&format!("{} -f json", line.trim()));
        let began = report.process.unwrap().start_unix_ns;
        for call in json["slowest"].as_array_mut().unwrap() {
            let unix_ns = call.as_object_mut().unwrap().remove("start_unix_ns").unwrap();
            assert_eq!(unix_ns, began + call["start_ns"].as_u64().unwrap());
        }
        (json, folder.ok(line.trim()))
    });
    for key in [
        "wall_ns",
        "what_if",
        "findings",
        "critical_path",
        "within",
        "operators",
        "slowest",
        "advice",
    ] {
        assert_eq!(native.0[key], chrome.0[key], "{key}");
    }
    assert_adds_up(&native.0);
    native
}

#[track_caller]
fn assert_adds_up(json: &Value) {
    let sum = |rows: &Value| pairs(rows, "ns").iter().map(|row| row.1).sum::<u64>();
    assert_eq!(json["critical_path"]["length_ns"], sum(&json["critical_path"]["rows"]));
    for thread in items(&json["threads"]).iter().filter(|it| it["process"] == json["process"]) {
        let times = ["busy_ns", "waiting_ns", "idle_ns"].map(|key| thread[key].as_u64().unwrap());
        assert_eq!(json["wall_ns"], times.iter().sum::<u64>());
    }
    items(&json["gpus"]).iter().for_each(|gpu| assert_eq!(gpu["idle_ns"], sum(&gpu["idle_by"])));
    assert!(items(&json["findings"]).iter().map(|it| it["ns"].as_u64()).rev().is_sorted());
}

fn items(list: &Value) -> &[Value] {
    list.as_array().unwrap()
}

fn pairs<'a>(rows: &'a Value, key: &str) -> Vec<(&'a str, u64)> {
    items(rows).iter().map(|it| (it["name"].as_str().unwrap(), it[key].as_u64().unwrap())).collect()
}

pub fn path(json: &Value) -> Vec<(&str, u64)> {
    pairs(&json["critical_path"]["rows"], "ns")
}

#[track_caller]
pub fn assert_says(sentences: &Value, part: &str) {
    assert!(sentences.to_string().contains(part), "{part}: {sentences:#}");
}

pub fn work(name: &str, ns: u64) {
    profile_scope!(name);
    advance(ns);
}

pub fn on_thread(name: &str, work: impl FnOnce() + Send) {
    std::thread::scope(|scope| {
        std::thread::Builder::new()
            .name(name.into())
            .spawn_scoped(scope, work)
            .unwrap()
            .join()
            .unwrap();
    });
}

#[test]
fn nesting_alone_gives_self_times() {
    let (json, text) = explained("", || {
        profile_scope!("step");
        advance(MS);
        work("matmul", 7 * MS);
        work("relu", 2 * MS);
    });
    assert_eq!(path(&json), [("matmul", 7 * MS), ("relu", 2 * MS), ("step", MS)]);
    assert!(text.contains("1. Halving `matmul` would save 3.50 ms of the run's 10.0 ms. It is 70.0% of the critical path, mostly under `step`."), "{text}");
    assert_eq!((&json["version"], &json["advice"]), (&1.into(), &json!([])));
}

#[test]
fn work_under_bind_each_is_busy_and_on_the_path_though_it_opens_no_scope() {
    let (json, _) = explained("", || {
        profile_scope!("matmul");
        let each = bind_each(advance);
        let _waiting = waiting();
        on_thread("worker", || [3 * MS, 4 * MS].into_iter().for_each(&each));
    });
    assert_eq!(path(&json), [("matmul", 7 * MS)]);
    assert_eq!(json["critical_path"]["rows"][0]["waiting_ns"], 0);
    assert_eq!(pairs(&json["threads"], "busy_ns")[0], ("worker", 7 * MS));
    assert_eq!(json["threads"][1]["waiting_ns"], 7 * MS);
}

#[test]
fn an_operator_reaches_the_parallelism_of_the_work_under_it() {
    let (json, _) = explained("", || {
        profile_scope!("matmul");
        let barrier = std::sync::Barrier::new(4);
        let each = bind_each(|(): ()| drop((enter_scope!("tile"), barrier.wait(), barrier.wait())));
        let _waiting = waiting();
        std::thread::scope(|scope| {
            (0..3).for_each(|_| drop(scope.spawn(|| each(()))));
            barrier.wait();
            advance(8 * MS);
            barrier.wait();
        });
        advance(4 * MS);
    });
    let matmul = &json["operators"][0];
    assert_eq!(
        (&matmul["name"], &matmul["busy_ns"], &matmul["parallelism"]),
        (&"matmul".into(), &(24 * MS).into(), &2.0.into())
    );
    assert_eq!(json["operators"][1]["parallelism"], 3.0);
    assert_eq!(json["critical_path"]["rows"][0]["mostly_under"], "matmul");
}

#[test]
fn a_join_with_no_mark_is_followed_and_gets_advice() {
    let (json, _) = explained("", || {
        profile_scope!("load");
        on_thread("worker", bind(|| _ = (work("read", 5 * MS), work("decode", 4 * MS))));
    });
    assert_eq!(path(&json), [("read", 5 * MS), ("decode", 4 * MS)]);
    assert_says(&json["advice"], "`load` seems to block for 9.00 ms");
}

#[test]
fn threads_with_no_links_get_a_guess_and_advice() {
    let (json, _) = explained("", || {
        work("prepare", MS);
        let wait = waiting();
        on_thread("worker", || work("compute", 8 * MS));
        drop(wait);
        work("finish", 2 * MS);
    });
    assert_eq!(path(&json), [("compute", 8 * MS), ("finish", 2 * MS), ("prepare", MS)]);
    assert_eq!(json["critical_path"]["guessed_links"], 2);
    assert_says(&json["advice"], "Nothing links these threads");
}

fn steps_that_return_early() {
    let step = |_| {
        profile_scope!("step");
        advance(MS / 2);
        let ticket = Ticket::new();
        advance(MS / 2);
        ticket
    };
    let tickets = [0, 1].map(step);
    let _waiting = waiting();
    on_thread("worker", || {
        tickets.into_iter().for_each(|ticket| drop((ticket.enter(), work("matmul", 10 * MS))));
    });
}

#[test]
fn within_gives_each_call_from_end_to_end() {
    let (json, _) = explained("", steps_that_return_early);
    assert_says(
        &json["advice"],
        "`step` returns before its work ends: its calls take 2.00 ms, and their work 22.0 ms",
    );
    let (json, text) = explained("--within step", steps_that_return_early);
    let within = &json["within"];
    let sums = ["count", "elapsed_ns", "end_to_end_ns", "covered_ns"]
        .map(|key| within[key].as_u64().unwrap());
    assert_eq!(sums, [2, 2 * MS, 33 * MS, 22 * MS]);
    let first = [("matmul", 10 * MS), ("[scheduling]", 3 * MS / 2), ("step", MS / 2)];
    assert_eq!(pairs(&within["calls"][0]["rows"], "ns"), first);
    let second =
        [("[queued behind other work]", 21 * MS / 2), ("matmul", 10 * MS), ("step", MS / 2)];
    assert_eq!(pairs(&within["calls"][1]["rows"], "ns"), second);
    assert!(text.contains("1. Halving `matmul` would save 15.0 ms"), "{text}");
    assert!(text.contains("Until its work ends"), "{text}");
}

/// Is suspended once.
pub async fn suspend() {
    let mut is_first = true;
    std::future::poll_fn(|_| {
        if std::mem::take(&mut is_first) { Poll::Pending } else { Poll::Ready(()) }
    })
    .await;
}

#[profile_op]
async fn fetch() {
    suspend().await;
}

#[profile_op(name = "answer", args(id, user = "a\"b"))]
async fn request(id: u64) {
    advance(1000);
    fetch().await;
    work("infer", MS);
}

pub fn serve() {
    for id in 0..9 {
        let (mut request, context) = (pin!(request(id)), &mut Context::from_waker(Waker::noop()));
        assert!(request.as_mut().poll(context).is_pending());
        advance(if id == 6 { 300 * MS } else { 2 * MS });
        on_thread("executor", || {
            assert!(request.poll(&mut Context::from_waker(Waker::noop())).is_ready())
        });
        advance(1000);
    }
}

#[test]
fn a_slow_request_has_its_arguments_and_its_cause() {
    let (json, text) = explained("", serve);
    let slowest = &json["slowest"][0];
    assert_eq!(
        (&slowest["name"], &slowest["args"]),
        (&"answer".into(), &json!({"id": 6, "user": "a\"b"}))
    );
    assert_eq!(
        (&slowest["elapsed_ns"], &slowest["start_ns"]),
        (&(301 * MS + 1000).into(), &(6 * (3 * MS + 2000)).into())
    );
    assert_eq!(pairs(&slowest["children"], "ns"), [("fetch", 300 * MS), ("infer", MS)]);
    assert_eq!(pairs(&slowest["children"], "median_ns"), [("fetch", 2 * MS), ("infer", MS)]);
    assert!(text.contains("Its `fetch` took 298 ms more than in that call"), "{text}");
    assert_says(&json["advice"], "The calls of `answer` do not wait for each other");
    assert_eq!(text.matches("The slowest").count(), 1, "`fetch` is told of once: {text}");
}

#[test]
fn the_path_of_a_future_charges_the_innermost_await() {
    let (json, text) = explained("--within answer", serve);
    assert_eq!(path(&json), [("fetch", 316 * MS), ("infer", 9 * MS), ("answer", 9000)]);
    assert!(text.contains("for 316 ms of that it is waiting, not computing"), "{text}");
    assert_eq!(path(&explained("--within fetch", serve).0), [("fetch", 316 * MS)]);
}

#[test]
fn a_custom_operator_lasts_until_its_sub_operators_end() {
    let (json, _) = explained("--within Norm", || {
        let sub_operator = {
            profile_scope!("Norm", custom);
            advance(MS);
            bind(|| work("dot", 5 * MS))
        };
        on_thread("worker", sub_operator);
    });
    assert_eq!(path(&json), [("Norm::dot", 5 * MS), ("Norm::body", MS)]);
}

/// Microseconds. Work has the pid of its device, and its stream as its tid.
fn event(cat: &str, name: &str, tid: u64, (ts, dur): (u64, u64), correlation: u64) -> Value {
    let is_work = matches!(cat, "kernel" | "gpu_memcpy");
    let mut args = json!({"correlation": correlation});
    if is_work {
        (args["device"], args["stream"]) = (0.into(), tid.into());
    }
    json!({"ph": "X", "cat": cat, "name": name, "pid": if is_work { 0 } else { 9 }, "tid": tid, "ts": ts, "dur": dur, "args": args})
}

#[test]
fn an_idle_gpu_is_explained_by_the_host_and_the_path_crosses_to_it() {
    let events = json!([
        event("cpu_op", "forward", 1, (0, 20), 0),
        event("cuda_runtime", "cudaLaunchKernel", 1, (5, 5), 1),
        event("kernel", "gemm", 7, (10, 100), 1),
        event("cpu_op", "load", 1, (20, 380), 0),
        event("cpu_op", "backward", 1, (400, 30), 0),
        event("cuda_runtime", "cudaLaunchKernel", 1, (400, 5), 2),
        event("kernel", "gemm", 7, (410, 100), 2),
        event("cuda_runtime", "cudaLaunchKernel", 1, (410, 5), 3),
        event("kernel", "ncclKernel_AllReduce", 8, (480, 120), 3),
        event("cuda_runtime", "cudaMemcpyAsync", 1, (420, 5), 4),
        event("gpu_memcpy", "Memcpy DtoH", 7, (602, 8), 4),
        event("cuda_runtime", "cudaDeviceSynchronize", 1, (430, 182), 5),
        event("cuda_sync", "Context Sync", 2, (430, 182), 5),
    ]);
    let folder = Folder::with(&[("t.json", &events.to_string())]);
    let json = folder.json("explain t.json -f json");
    assert_adds_up(&json);
    let gpu = &json["gpus"][0];
    let times = ["window_ns", "idle_ns", "compute_ns", "exposed_communication_ns", "starved_ns"];
    assert_eq!(times.map(|key| gpu[key].as_u64().unwrap() / 1000), [600, 302, 200, 90, 290]);
    assert_eq!(
        gpu["streams"],
        json!([{"stream": 7, "host_wait_ns": 300_000}, {"stream": 8, "host_wait_ns": 0}])
    );
    assert_eq!(
        pairs(&gpu["idle_by"], "ns"),
        [("load", 290_000), ("backward", 10_000), ("cudaDeviceSynchronize", 2000)]
    );
    assert_eq!(path(&json)[..2], [("load", 380_000), ("ncclKernel_AllReduce", 120_000)]);
    assert_eq!(pairs(&json["threads"], "waiting_ns"), [("thread 1", 182_000)]);
    assert_says(&json["findings"], "Meanwhile the host is in `load` for 290 µs");
}

#[test]
fn pytorchs_backward_thread_is_on_the_path() {
    let step = "autograd::engine::evaluate_function: MmBackward0";
    let events = json!([
        event("user_annotation", "ProfilerStep#3", 1, (0, 100), 0),
        event("cpu_op", "aten::mm", 1, (0, 22), 0),
        event("cpu_op", step, 2, (25, 30), 0),
        event("cpu_op", step, 2, (56, 30), 0),
    ]);
    let json = Folder::with(&[("t.json", &events.to_string())])
        .json("explain t.json -f json --within ProfilerStep");
    assert_eq!(path(&json)[..2], [(step, 60_000), ("aten::mm", 22_000)]);
}

/// Three steps on a rank whose `compute` takes this long, while the slowest rank's takes 30 ms.
pub fn rank(number: u32, compute_ms: u64, name: &str) -> Vec<u8> {
    let (_, trace) = record_as("t.json", clock::config(), || {
        for _ in 0..3 {
            work("compute", compute_ms * MS);
            profile_scope!(name);
            let _waiting = waiting();
            advance((31 - compute_ms) * MS);
        }
    });
    String::from_utf8(trace)
        .unwrap()
        .replacen("\"version\":1,", &format!("\"version\":1,\"rank\":{number},"), 1)
        .into_bytes()
}

#[test]
fn the_late_rank_is_named_with_where_the_others_wait_and_where_it_is_slow() {
    let folder = Folder::with(&[]);
    for (number, ms) in [(0, 10), (1, 30), (2, 12)] {
        std::fs::write(folder.path(&format!("{number}.json")), rank(number, ms, "exchange"))
            .unwrap();
    }
    folder.ok("merge 0.json 1.json 2.json -o all.json");
    for files in ["0.json 1.json 2.json", "all.json"] {
        let json = folder.json(&format!("explain {files} -f json"));
        assert_adds_up(&json);
        let sentence = "The others wait 57.0 ms for rank 1 in `exchange`: it comes last in 3 of 3 calls. It spends 54.0 ms more than they do in `compute`.";
        assert_says(&json["findings"], sentence);
        assert_eq!((&json["process"], items(&json["threads"]).len()), (&"rank 1".into(), 3));
        assert_eq!(
            path(&folder.json(&format!("explain {files} -f json --rank 0")))[0],
            ("exchange", 63 * MS)
        );
    }
    folder.refuses("explain 0.json 1.json --rank 5", "there are rank 0, rank 1");
}

#[test]
fn export_draws_the_path_as_a_track_that_is_no_work() {
    let (folder, (report, trace)) =
        (Folder::with(&[]), record_as("t.opscope", clock::config(), steps_that_return_early));
    std::fs::write(folder.path("t.opscope"), trace).unwrap();
    let exported = folder.ok("export t.opscope --critical-path -o -");
    let events: Vec<Value> = serde_json::from_str(&exported).unwrap();
    let on_path = events.iter().filter(|it| it["cat"] == "opscope_critical_path");
    let drawn = Vec::from_iter(on_path.map(|it| {
        (it["name"].as_str().unwrap(), it["ts"].as_f64().unwrap(), it["dur"].as_f64().unwrap())
    }));
    assert_eq!(
        drawn,
        [
            ("step", 0.0, 500.0),
            ("[scheduling]", 500.0, 1500.0),
            ("matmul", 2e3, 1e4),
            ("matmul", 12e3, 1e4)
        ]
    );
    assert_eq!(
        (recompute(&exported).rows, read(&exported).rows),
        (report.rows.clone(), report.rows)
    );
    folder.ok("export t.opscope --critical-path --from 1ms --to 3ms -o t.pftrace");
    folder.refuses("export t.opscope --critical-path -o t.parquet", "choose .json");
}

#[test]
fn other_tools_traces_and_the_first_releases_add_up() {
    for trace in [MXNET, PYTORCH, TRACING, include_str!("../../../tests/stored/v1/trace.json")] {
        let json = Folder::with(&[("t", trace)]).json("explain t -f json");
        assert_adds_up(&json);
        assert!(!path(&json).is_empty() && !items(&json["findings"]).is_empty());
    }
}

#[test]
fn what_cannot_be_explained_is_refused_with_its_cause() {
    let report = include_str!("../../../tests/stored/v1/report.json");
    let folder = Folder::with(&[("report", report), ("empty", "[]"), ("t", PYTORCH)]);
    folder.refuses("explain report", "record a trace");
    folder.refuses("explain empty", "no spans to explain");
    folder.refuses("explain t --within ADDMM", "among its names are `aten::addmm`");
    folder.refuses("explain t -o t", "would overwrite");
}

#[test]
fn left_out_spans_are_a_warning_and_names_stay_text() {
    let config = clock::config().min_duration(std::time::Duration::from_millis(1));
    let (_, trace) =
        record_as("t.opscope", config, || _ = (work("\u{1b}[31mred", 2 * MS), work("short", 5)));
    let text = Folder::with(&[]).pipe("explain -", &trace).out;
    assert!(
        text.contains("hold 1 of the 2 calls") && text.contains("red") && !text.contains('\u{1b}'),
        "{text}"
    );
}

/// Spans of any lengths and overlaps, with arrows and ids that point anywhere.
#[test]
fn made_up_traces_end_and_add_up() {
    let head = r#"{"name":"opscope","ph":"M","pid":1,"tid":0,"ts":0,"args":{"version":1,"start_unix_ns":1}},
        {"name":"opscope_path","ph":"M","pid":1,"tid":0,"args":{"id":1,"name":"a"}},
        {"name":"opscope_path","ph":"M","pid":1,"tid":0,"args":{"id":2,"parent":1,"name":"b"}}"#;
    for seed in 0..40 {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut events =
            vec![json!({"name": "a", "path": 1, "ph": "X", "pid": 1, "tid": 1, "ts": 0, "dur": 1})];
        for _ in 0..60 {
            let (tid, ts, dur) =
                (random.u32(1..4), random.u32(0..12), random.u32(0..4) * random.u32(0..3));
            let (name, args) = match random.u32(0..7) {
                0 => ("wait", json!({})),
                1 => ("a", json!({"poll": true, "op.call": random.u32(1..5)})),
                2 => ("a", json!({"op.kind": "future", "busy_ns": 0, "op.call": random.u32(1..5)})),
                3 => ("b", json!({})),
                kind => (
                    ["b", "bound work"][kind as usize / 6],
                    json!({"dependency_wait_ns": random.u32(0..2) * 1000, "worker_wait_ns": 0}),
                ),
            };
            let (path, release_tid) = (random.u32(0..3), random.u32(1..5));
            events.push(json!({"name": name, "cat": "opscope", "path": path, "ph": "X", "pid": 1, "tid": tid, "ts": ts, "dur": dur, "release_tid": release_tid, "args": args}));
            events.push(json!({"name": "queue", "ph": "s", "id": 1, "pid": 1, "tid": random.u32(1..5), "ts": random.u32(0..=ts + 1)}));
        }
        let folder =
            Folder::with(&[("t", &format!("[{head},{}", &json!(events).to_string()[1..]))]);
        assert_adds_up(&folder.json("explain t -f json"));
        let json = folder.json("explain t -f json --within a");
        assert_eq!(
            json["critical_path"]["length_ns"], json["within"]["end_to_end_ns"],
            "seed {seed}"
        );
    }
}

fn explain_events(events: &Value, flags: &str) -> Value {
    let json = Folder::with(&[("t", &events.to_string())])
        .json(format!("explain t -f json {flags}").trim());
    assert_adds_up(&json);
    json
}

#[test]
fn a_timer_in_the_background_is_not_what_a_wait_was_for() {
    let (json, _) = explained("", || {
        profile_scope!("read_disk");
        let _waiting = waiting();
        on_thread("metrics", || (0..5).for_each(|_| _ = (advance(30 * MS), work("tick", MS / 5))));
    });
    assert_eq!(path(&json), [("read_disk", 151 * MS)]);
}

#[test]
fn a_thread_that_sleeps_through_another_tools_trace_is_off_the_path() {
    let events = json!([
        event("python_function", "threading.py(359): wait", 2, (0, 101), 0),
        event("cpu_op", "aten::mm", 1, (1, 60), 0),
        event("cpu_op", "aten::add", 1, (61, 39), 0),
    ]);
    assert_eq!(path(&explain_events(&events, "")), [("aten::mm", 60_000), ("aten::add", 39_000)]);
}

#[test]
fn a_hang_is_on_the_path() {
    let (json, _) = explained("", || {
        work("load", MS);
        std::mem::forget(enter_scope!("stuck"));
        advance(5000 * MS);
    });
    assert_eq!(path(&json), [("stuck", 5000 * MS), ("load", MS)]);
    assert_says(&json["advice"], "`stuck` had not ended");
}

#[test]
fn steps_with_numbers_are_held_against_each_other() {
    let step =
        |(n, ts, dur)| event("user_annotation", &format!("ProfilerStep#{n}"), 1, (ts, dur), 0);
    let events = json!([(1, 0, 10), (2, 10, 100), (3, 110, 10)].map(step));
    for flags in ["", "--slowest ProfilerStep --exact-names"] {
        let slowest = &explain_events(&events, flags)["slowest"][0];
        assert_eq!([&slowest["elapsed_ns"], &slowest["median_elapsed_ns"]], [100_000, 10_000]);
    }
}

#[test]
fn a_slow_disk_is_no_meeting_and_a_rank_may_lack_its_last_step() {
    let folder = Folder::with(&[]);
    for (file, load_ms, steps) in [("a.json", 10, 4), ("b.json", 50, 3)] {
        let blocked =
            |name: &str, ms: u64| drop((enter_scope!(name), drop((waiting(), advance(ms * MS)))));
        let step = |_| _ = (blocked("load", load_ms), blocked("exchange", 51 - load_ms));
        let (_, trace) = record_as(file, clock::config(), || (0..steps).for_each(step));
        std::fs::write(folder.path(file), trace).unwrap();
    }
    let json = folder.json("explain a.json b.json -f json");
    assert_eq!(pairs(&json["ranks"], "wait_ns"), [("exchange", 120 * MS)]);
    assert_eq!([&json["ranks"][0]["last"], &json["ranks"][0]["slow_in"]], ["b.json", "load"]);
    assert_says(&json["advice"], "Their first 3 were paired");
}
