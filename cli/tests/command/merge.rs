//! `opscope merge`.

use std::collections::BTreeSet;
use std::process::Command;

use opscope::{Config, Report, profile_scope};
use opscope_tests::trace::ns;
use opscope_tests::{Bench, Trace, advance, clock, counts, paths, times};
use serde_json::{Value, json};

use crate::support::{Folder, MXNET, PYTORCH, TRACING, column, is_root, read, sequence, tool};

const NOON_NS: u64 = 1_700_000_000_000_000_123;

/// A rank that starts `late_ns` after noon, and pushes `op` four seconds after noon.
fn rank(rank: u32, late_ns: u64, op_ns: u64) -> (String, String) {
    let (mut report, mut trace) = Bench::take().record(clock::config().gpu(false), || {
        advance(4_000_000_000 - late_ns);
        profile_scope!("step");
        advance(4);
        let op = opscope::bind(|| drop((opscope::enter_scope!("op"), advance(op_ns))));
        advance(6);
        std::thread::scope(|threads| threads.spawn(op).join().unwrap());
        drop((opscope::Domain::new("d").task("task").start(), advance(1000 - u64::from(rank))));
    });
    report.process.as_mut().unwrap().rank = Some(rank);
    trace.events[0]["args"]["start_unix_ns"] = (NOON_NS + late_ns).into();
    (report.to_json(), json!(trace.events).to_string())
}

/// The first event with this name.
fn first(trace: &str, name: &str) -> Value {
    let events: Vec<Value> = serde_json::from_str(trace).unwrap();
    events.into_iter().find(|event| event["name"] == name).unwrap()
}

fn distinct<'a>(events: impl Iterator<Item = &'a Value>, key: &str) -> usize {
    events.map(|event| event[key].to_string()).collect::<BTreeSet<_>>().len()
}

#[test]
fn traces_with_equal_ids_line_up_and_stay_apart() {
    let folder =
        Folder::with(&[("early", &rank(0, 0, 50).1), ("late", &rank(1, 3_000_000_000, 70).1)]);
    let ran = folder.run("merge late early -o all.json");
    assert_eq!((ran.status, &*ran.err), (0, ""));
    let merged = Trace::read(&folder.path("all.json"));
    let starts: Vec<_> = merged.named("op").map(|op| ns(&op["ts"])).collect();
    assert_eq!(starts, [4_000_000_010; 2]);
    assert_eq!(
        (distinct(merged.named("op"), "pid"), distinct(merged.named("step"), "tid")),
        (2, 2)
    );
    for pid in merged.named("op").map(|op| &op["pid"]) {
        let arrow = merged.named("queue").filter(|end| end["pid"] == *pid);
        assert_eq!(distinct(arrow, "id"), 1);
    }
    assert_eq!(distinct(merged.named("queue"), "id"), 2);
    merged.keep_for_viewer("merged");
    let report = read(folder.text("all.json"));
    assert_eq!((times(&report, "op"), report.warnings.len()), ((2, 120, 120), 0));
    assert!(paths(&report).contains(&("step/op".into(), 2)));

    // A merged trace has an anchor of its own, and a pipe can be merged.
    let third = rank(2, 1_000_000_000, 70).1;
    let again = Trace::parse(folder.pipe("merge all.json - -o -", third.as_bytes()).out.into());
    assert_eq!((distinct(again.named("op"), "ts"), distinct(again.named("op"), "pid")), (1, 3));
}

#[test]
fn a_missing_anchor_and_a_cut_give_warnings_that_stay() {
    let folder = Folder::with(&[
        ("own", &rank(0, 0, 50).1),
        ("plain", TRACING.trim_end_matches([']', '\n'])),
    ]);
    let ran = folder.run("merge own plain -o all.json");
    assert!(
        ran.err.starts_with("warning: plain: it has no clock anchor")
            && ran.err.contains("plain: the file is cut")
    );
    assert_eq!(ns(&first(&folder.text("all.json"), "forward")["ts"]), 0);
    assert_eq!(read(folder.text("all.json")).warnings.len(), 2);
}

#[test]
fn other_tools_traces_are_aligned_and_keep_their_figures() {
    let slower = PYTORCH
        .replace("aten::addmm", "aten::bmm")
        .replace("1699995000000000000", "1699995002000000000");
    let other = MXNET.replace("9000000000000000005", "9000000000000000006");
    let folder = Folder::with(&[("mx", MXNET), ("mx2", &other), ("a", PYTORCH), ("b", &slower)]);
    assert_eq!(folder.run("merge mx a b mx2 -o all.json").err, "");
    let merged = folder.text("all.json");
    let start = |name| ns(&first(&merged, name)["ts"]);
    assert_eq!(["epoch", "aten::addmm", "aten::bmm"].map(start), [0, 10_000, 2_000_010_000]);
    assert!(
        ["epoch", "dot"].iter().all(|name| first(&merged, name)["tid"].as_u64() < Some(1 << 31))
    );
    assert!(merged.contains("\"41 (rank 3)\"") && merged.contains("\"cpu/0 (mx)\""));
    let report = read(folder.text("all.json"));
    assert_eq!(times(&report, "dot"), (4, 700_000, 700_000));
    assert_eq!(
        ["aten::addmm", "aten::bmm"].map(|name| report.row(name).unwrap().gpu_ns),
        [Some(300_000); 2]
    );
}

#[test]
fn reports_merge_exactly_and_name_the_slowest_rank() {
    let [a, b, c] = [(0, 5000), (1, 90_000), (2, 7000)].map(|(number, ns)| rank(number, 0, ns).0);
    let folder = Folder::with(&[("a", &a), ("b", &b), ("c", &c), ("trace", TRACING)]);
    let printed = folder.ok("merge a b c -o all.json");
    let line = |name| {
        printed
            .lines()
            .find(|line| line.starts_with(name))
            .unwrap()
            .split_whitespace()
            .collect::<Vec<_>>()
            .join(" ")
    };
    assert_eq!(line("op "), "op rank 1 90.0 µs +83.0 µs 7.00 µs 5.00 µs 3");
    assert!(line("task").starts_with("task rank 0 "));
    let mut expected = Report::default();
    [a, b, c].iter().for_each(|text| expected.merge(&Report::from_json(text).unwrap()));
    assert_eq!(Report::from_json(&folder.text("all.json")).unwrap(), expected);
    assert_eq!(column(&folder.ok("report all.json"), "By rank"), column(&printed, "By rank"));
    folder.ok("merge a b -o ab.json");
    assert_eq!(folder.ok("merge ab.json c -o -"), folder.text("all.json"));
    folder.refuses("merge a trace -o out", "trace is a trace and a is a report");
}

/// mpirun starts this test again as each rank.
#[test]
fn four_ranks_under_mpirun() {
    if let Ok(rank) = std::env::var("OMPI_COMM_WORLD_RANK") {
        let profiler = Config::from_env().unwrap().start().unwrap();
        for _ in 0..if rank == "2" { 100 } else { 1 } {
            profile_scope!("work");
            std::thread::sleep(std::time::Duration::from_millis(5));
        }
        return drop(profiler.finish().unwrap());
    }
    let Some(mpirun) = tool(&["mpirun.openmpi"]) else { return };
    let folder = Folder::with(&[]);
    let ran = Command::new(mpirun)
        .args(is_root().then_some("--allow-run-as-root"))
        .args("-n 4 --host localhost:4 --oversubscribe --bind-to none --mca oob_tcp_if_include lo --mca btl self".split(' '))
        .args(["-x", "OPSCOPE_TRACE=trace-{rank}.json", "-x", "OPSCOPE_REPORT=report-{rank}.json"])
        .arg(std::env::current_exe().unwrap())
        .args(["--exact", "merge::four_ranks_under_mpirun"])
        .current_dir(folder.path(""))
        .output()
        .unwrap();
    assert!(ran.status.success(), "{ran:?}");
    let files =
        |kind| (0..4).map(|rank| format!("{kind}-{rank}.json")).collect::<Vec<_>>().join(" ");
    assert!(
        folder
            .ok(&format!("merge {} -o report.json", files("report")))
            .contains("work     rank 2 ")
    );
    assert_eq!(counts(&read(folder.text("report.json"))), [("work", 103)]);
    assert_eq!(folder.run(&format!("merge {} -o all.json", files("trace"))).err, "");
    let merged = Trace::read(&folder.path("all.json"));
    assert_eq!((merged.named("work").count(), distinct(merged.named("work"), "pid")), (103, 4));
    let origin =
        |start: &Value| start["args"]["start_unix_ns"].as_u64().unwrap() - ns(&start["ts"]);
    assert_eq!(
        merged.named("opscope").map(origin).collect::<Vec<_>>(),
        [origin(&merged.events[0]); 4]
    );
    merged.keep_for_viewer("mpirun");
}

#[test]
fn wall_time_covers_processes_without_a_recording() {
    let own = json!(Bench::take().record(clock::config().gpu(false), || advance(5000)).1.events)
        .to_string();
    let folder =
        Folder::with(&[("own", &own), ("gpu", PYTORCH), ("brief", &sequence(&[("a", 1)]))]);
    let (merged, alone) = (read(folder.ok("merge own gpu -o -")), read(PYTORCH));
    assert!(alone.wall_ns > 5000);
    assert_eq!((merged.wall_ns, merged.gpu), (alone.wall_ns, alone.gpu));
    assert_eq!(read(folder.ok("merge own brief -o -")).wall_ns, 5000);
}

#[test]
fn backslashes_are_written_as_perfetto_reads_them() {
    let events = json!([
        {"ph": "M", "name": "process_name", "pid": 1, "args": {"name": "p\\"}},
        {"ph": "X", "name": "C:\\", "cat": "io", "pid": 1, "tid": 1, "ts": 0, "dur": 1, "args": {"k\\": "\"\\\\"}},
    ]);
    let folder = Folder::with(&[("t", &events.to_string())]);
    folder.ok("merge t -o all.json");
    let merged = folder.text("all.json");
    assert!(!merged.contains(r"\\"), "{merged}");
    assert_eq!(first(&merged, "C:\\")["args"], events[1]["args"]);
    Trace::read(&folder.path("all.json")).keep_for_viewer("merged_backslashes");
}

#[test]
fn a_slice_stays_whole_if_its_id_turns_out_to_be_a_threads() {
    let end = |phase, ts, tid: u64| json!({"name": "op", "ph": phase, "ts": ts, "pid": 1, "tid": tid, "id": 1_u64 << 50});
    let trace = json!([end("b", 0, 1), end("e", 9, 1 << 50)]).to_string();
    let folder = Folder::with(&[("a", &trace)]);
    folder.ok("merge a -o all.json");
    assert_eq!(read(folder.text("all.json")).row("op").map(|row| row.total_ns), Some(9000));
}
