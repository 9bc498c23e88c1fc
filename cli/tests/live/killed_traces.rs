//! The report of a killed process's trace shows the newest state that the trace has.

use opscope::Report;
use opscope::report::DeviceMemory;

use crate::process::Subject;
use crate::support::{Folder, read, recompute};
use crate::{assert_warns, calls};

const EARLY: &str =
    "hold weights 100; hold cache 50; hold scratch 30; queue 7; task ended; task hung";
const LATE: &str = "hold scratch 0; hold cache 900; hold cache 400; queue 90; queue 20; end_task";

/// Has the subject obey `before`, store a periodic report and obey `after`, and then kills it. It may store another
/// report at any time, so the first one is put back.
fn kill(folder: &Folder, variables: &str, before: &str, after: &str) {
    let mut subject = Subject::start(folder, variables);
    subject.obey(&format!("{before}; dump"));
    let is_its_own = |path: &std::path::PathBuf| {
        read(std::fs::read(path).unwrap()).process.unwrap().pid == subject.pid()
    };
    let path = folder.live_files(".live.json").into_iter().find(is_its_own).unwrap();
    let periodic = std::fs::read(&path).unwrap();
    subject.obey(after);
    subject.end_by("kill");
    std::fs::write(path, periodic).unwrap();
}

/// The reports of the folder's trace, when it is exported as JSON and, unless it was recorded as JSON, as a native file.
fn exported_reports(folder: &Folder) -> Vec<Report> {
    let mut names = vec!["out.json"];
    if !folder.path("t.json").exists() {
        names.push("out.opscope");
    }
    let export = |name| {
        folder.ok(&format!("export live -o {name}"));
        report_of(folder, name)
    };
    names.into_iter().map(export).collect()
}

fn report_of(folder: &Folder, files: &str) -> Report {
    Report::from_json(&folder.ok(&format!("report {files} -f json"))).unwrap()
}

fn host(report: &Report) -> &DeviceMemory {
    report.memory.as_ref().unwrap().device("host").unwrap()
}

/// What `weights`, `cache` and `scratch` hold now, and held at the peak.
fn held(report: &Report) -> [(u64, u64); 3] {
    ["weights", "cache", "scratch"].map(|tag| {
        let holders = host(report).tagged(tag);
        holders.fold((0, 0), |(live, peak), it| (live + it.live_bytes, peak + it.at_peak_bytes))
    })
}

fn open(report: &Report) -> Vec<&str> {
    report.open.iter().map(|scope| &*scope.name).collect()
}

#[track_caller]
fn assert_has_late_state(report: &Report) {
    let host = host(report);
    assert_eq!((host.live_bytes, host.peak_bytes), (500, 1000), "{report}");
    assert_eq!((host.allocations, host.frees), (5, 3));
    assert_eq!(held(report), [(100, 100), (400, 900), (0, 0)]);
    assert_eq!((host.resident_bytes, host.untracked_bytes), (None, None));
    let queue = &report.counters[0];
    assert_eq!((queue.last.as_f64(), queue.max.as_f64()), (20.0, 90.0));
    assert_warns(report, "after the last stored report");
}

#[test]
fn events_after_the_periodic_report_update_memory_counters_and_open_scopes() {
    for variables in ["TRACE=t.json", "TRACE=t.opscope"] {
        let folder = Folder::empty();
        kill(
            &folder,
            variables,
            &format!("{EARLY}; ops 5"),
            &format!("{LATE}; ops 6; enter stuck"),
        );
        for report in exported_reports(&folder) {
            assert_has_late_state(&report);
            assert_eq!((calls(&report, "op"), report.counters[0].updates), (11, 3));
            assert_eq!(open(&report), ["hung", "stuck"]);
        }
        assert_has_late_state(&recompute(folder.text("out.json")));
    }
}

#[test]
fn a_ring_updates_what_it_holds_and_the_stored_report_gives_the_rest() {
    let folder = Folder::empty();
    kill(&folder, "ON_FULL=ring BUFFER_MB=1", &format!("{EARLY}; ops 60000"), LATE);
    for report in exported_reports(&folder) {
        assert_has_late_state(&report);
        assert_eq!((calls(&report, "op"), report.counters[0].min.as_f64()), (60_000, 7.0));
        assert_eq!((open(&report), report.counters[0].updates), (vec!["hung"], 3));
    }
    assert!(calls(&recompute(folder.text("out.json")), "op") < 60_000);
}

#[test]
fn events_from_before_the_periodic_report_do_not_replace_it() {
    let folder = Folder::empty();
    // What happens in a pause is in the report, and not in the trace.
    kill(&folder, "TRACE=t.json", &format!("{EARLY}; pause; hold cache 60; queue 8"), "ops 1");
    for report in exported_reports(&folder) {
        assert_eq!((host(&report).live_bytes, report.counters[0].last.as_f64()), (190, 8.0));
        assert!(host(&report).resident_bytes.is_some());
        assert_eq!(open(&report), ["ended", "hung"]);
    }
}

#[test]
fn memory_and_counters_that_the_periodic_report_lacks_come_from_the_events() {
    let folder = Folder::empty();
    kill(&folder, "TRACE=t.opscope", "ops 1", "hold cache 900; hold cache 400; queue 20");
    for report in exported_reports(&folder) {
        assert_eq!((host(&report).live_bytes, host(&report).peak_bytes), (400, 900));
        assert_eq!(report.counters[0].last.as_f64(), 20.0);
    }
}

#[test]
fn a_killed_last_part_updates_what_earlier_parts_stored() {
    for extension in ["json", "opscope"] {
        let [first, second] = ["a", "b"].map(|name| format!("{name}.{extension}"));
        for change in ["switch", "stop; begin"] {
            let folder = Folder::empty();
            let before = format!("{EARLY}; enter left; ops 5; {change} {second}; leave; {LATE}");
            kill(&folder, &format!("TRACE={first}"), &before, "enter stuck");
            folder.ok(&format!("export live -o last.{extension}"));
            for (last, is_open) in
                [(second.clone(), &[][..]), (format!("last.{extension}"), &["stuck"])]
            {
                let report = report_of(&folder, &format!("{last} {first}"));
                assert_has_late_state(&report);
                assert_eq!((calls(&report, "op"), &*open(&report)), (5, is_open));
            }
        }
    }
}

#[test]
fn an_appended_recording_that_was_killed_gives_the_live_memory() {
    let folder = Folder::empty();
    let mut earlier = Subject::start(&folder, "TRACE=t.json APPEND=1 DIR=earlier");
    earlier.obey("hold weights 5000; hold weights 10; queue 3");
    let earlier_pid = earlier.pid();
    earlier.end_by("exit");
    kill(&folder, "TRACE=t.json APPEND=1", EARLY, &format!("{LATE}; dump"));
    let exported = folder.ok("export live -o -");
    let pid = folder.live_report().process.unwrap().pid;
    for trace in [folder.text("t.json"), exported] {
        // In a container, each restart has the same process id.
        let one_pid = trace.replace(&format!("\"pid\":{earlier_pid},"), &format!("\"pid\":{pid},"));
        for report in [read(trace), read(one_pid)] {
            assert_eq!((host(&report).live_bytes, host(&report).peak_bytes), (500, 5000));
            assert_eq!(held(&report)[0].1, 5000);
            assert_eq!(report.counters[0].last.as_f64(), 20.0);
        }
    }
}

#[test]
fn a_trace_that_does_not_say_when_its_report_was_made_takes_its_events_as_newer() {
    let folder = Folder::empty();
    kill(&folder, "TRACE=t.json", EARLY, LATE);
    let trace = folder.ok("export live -o -");
    assert!(trace.contains("periodic_at_ns"));
    assert_has_late_state(&read(trace.replace("periodic_at_ns", "unknown_key")));
}

#[test]
fn gpu_work_that_the_periodic_report_lacks_comes_from_the_events() {
    let folder = Folder::empty();
    kill(&folder, "TRACE=t.json", "ops 2", "ops 1");
    let trace = folder.live_trace();
    let op = trace.named("op").next().unwrap();
    let kernel = serde_json::json!({
        "name": "gemm", "cat": "gpu_kernel", "ph": "X", "pid": op["pid"], "tid": 1 << 30, "ts": 1, "dur": 4,
        "args": { "device": 0, "stream": 7, "owner": op["path"] },
    });
    let end = "{\"name\":\"opscope_report\"";
    let report = read(folder.ok("export live -o -").replace(end, &format!("{kernel},\n{end}")));
    let op = report.row("op").unwrap();
    assert_eq!(
        (op.count, op.gpu_ns, report.gpu.as_ref().unwrap().total_ns()),
        (3, Some(4000), 4000)
    );
    assert!(report.process.is_some() && report.unfinished);
}
