//! The files of one recording are read as one, and runs that follow each other add up.

use opscope::memory::{Device, Pool};
use opscope::{Report, async_scope, enter_scope, profile_scope};
use opscope_tests::{Bench, Trace, advance, clock, times};
use serde_json::{Value, json};

use crate::support::{Folder, read};

const POOL: Pool = Pool::new(Device::Cuda(0));

/// 100 ns in `step` and 10 ns outside, with 1,000 bytes more at the end.
fn epoch(number: u64) {
    POOL.allocated(1000 * number, 1000, 1000, false);
    drop((enter_scope!("step"), advance(100)));
    drop((async_scope!("load"), advance(10)));
}

pub fn three_files() -> (Report, Folder) {
    let (bench, folder) = (Bench::take(), Folder::with(&[]));
    let (live, _) = bench.record(clock::config().gpu(false), || {
        profile_scope!("train");
        epoch(1);
        POOL.failed(1 << 40);
        for number in [2, 3] {
            opscope::switch_trace(folder.path(&format!("{number}.json"))).unwrap();
            epoch(number);
        }
    });
    std::fs::copy(bench.path("trace.json"), folder.path("1.json")).unwrap();
    (live, folder)
}

fn wall_peak_and_failures(report: &Report) -> (u64, u64, u64) {
    let memory = report.memory.as_ref().unwrap();
    (report.wall_ns, memory.devices[0].peak_bytes, memory.failed_allocations)
}

#[test]
fn the_parts_of_a_trace_give_the_live_report_merged_or_not() {
    let (live, folder) = three_files();
    assert_eq!(wall_peak_and_failures(&live), (330, 3000, 1));
    folder.ok("merge 3.json 1.json 2.json -o all.json");
    for files in [
        "2.json 3.json 1.json",
        "all.json",
        "3.json 1.json 2.json --from-events",
        "all.json --from-events",
    ] {
        let whole = folder.report(files);
        assert_eq!(wall_peak_and_failures(&whole), (330, 3000, 1), "{files}");
        assert_eq!((times(&whole, "train"), times(&whole, "step")), ((1, 330, 30), (3, 300, 300)));
        assert_eq!((&whole.process, whole.warnings.len()), (&live.process, 0), "{files}");
        assert_eq!(folder.json(&format!("report {files} -f json"))["ranks"], Value::Null);
    }
    let merged = Trace::read(&folder.path("all.json"));
    let mut ids: Vec<_> = merged.phase("b").map(|begin| begin["id2"].to_string()).collect();
    ids.dedup();
    assert_eq!(ids.len(), 3);
    merged.keep_for_viewer("merged-parts");
}

#[test]
fn a_part_has_its_own_length_and_only_its_share_of_what_began_before_it() {
    let (_, folder) = three_files();
    // `train` ends in the last part.
    for (files, wall_ns, train) in [
        ("2.json", 110, None),
        ("3.json", 110, Some((110, 10))),
        ("2.json 3.json", 220, Some((220, 20))),
        ("1.json 3.json", 220, Some((110, 10))),
    ] {
        let part = folder.report(&format!("{files} --from-events"));
        assert_eq!((part.wall_ns, part.warnings.len()), (wall_ns, 0), "{files}");
        assert_eq!(part.row("train").map(|row| (row.total_ns, row.self_ns)), train, "{files}");
        let stored = folder.report(files);
        assert_eq!((stored.wall_ns, stored.warnings.len()), (wall_ns, 0), "{files}");
    }
    // The stored report knows of the calls in the earlier files.
    assert_eq!(times(&folder.report("3.json"), "train"), (1, 330, 30));
}

#[test]
fn reports_taken_from_one_recording_are_one_rank() {
    let folder = Folder::with(&[]);
    let (last, _) = Bench::take().record(clock::config(), || {
        profile_scope!("train");
        epoch(1);
        std::fs::write(folder.path("1.json"), opscope::take_report().to_json()).unwrap();
        epoch(2);
    });
    std::fs::write(folder.path("2.json"), last.to_json()).unwrap();
    for files in ["2.json 1.json", "1.json 2.json"] {
        assert_eq!(wall_peak_and_failures(&folder.report(files)), (220, 2000, 0));
    }
    let whole = folder.json("report 1.json 2.json -f json");
    assert_eq!((&whole["ranks"], &whole["open"]), (&Value::Null, &Value::Null));
}

#[test]
fn a_file_that_is_returned_to_has_the_length_of_its_parts() {
    let bench = Bench::take();
    bench.record(clock::config(), || advance(1 << 40));
    let (_, trace) = bench.record(clock::config().append(true), || {
        for name in ["other.json", "trace.json", "other.json", "trace.json"] {
            drop((enter_scope!("step"), advance(100)));
            opscope::switch_trace(bench.path(name)).unwrap();
        }
    });
    let starts: Vec<_> = trace.spans().iter().map(|span| span.start - (1 << 40)).collect();
    assert_eq!(starts, [0, 200]);
    assert_eq!(read(json!(trace.events).to_string()).wall_ns, (1 << 40) + 200);
}

/// A process that holds `peak` bytes, fails once, and keeps its GPU busy for 1 µs.
fn run(pid: u32, rank: u32, (start, end): (u64, u64), peak: u64) -> [Value; 4] {
    let said =
        |name, ts, args| json!({"name": name, "ph": "M", "pid": pid, "ts": ts, "args": args});
    let memory =
        json!({"devices": [{"device": "cuda:0", "peak_bytes": peak}], "failed_allocations": 1});
    [
        said("opscope", start, json!({"host": "h", "rank": rank, "start_unix_ns": start})),
        json!({"name": "k", "cat": "gpu_kernel", "ph": "X", "pid": pid, "tid": 9, "ts": start, "dur": 1, "args": {"stream": 1}}),
        said("opscope_memory", end, memory),
        said("opscope_end", end, json!({})),
    ]
}

#[test]
fn runs_in_turn_add_their_times_and_ranks_add_their_memory() {
    for (rank, times, expected) in [
        (0, (10, 14), (14_000, 7, 2)),
        (0, (9, 13), (10_000, 12, 2)),
        (1, (10, 14), (10_000, 12, 2)),
    ] {
        let both =
            read(json!([run(1, 0, (0, 10), 5), run(2, rank, times, 7)].concat()).to_string());
        assert_eq!(wall_peak_and_failures(&both), expected);
        assert_eq!(both.gpu.unwrap().devices[0].watched_ns, 14_000);
    }
}
