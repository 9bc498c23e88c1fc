//! Start-up from the variables, with no change to `main`.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use opscope_tests::{Trace, counts};

use crate::child::scenario;
use crate::{calls, spans};

#[test]
fn without_a_trace_or_a_report_nothing_starts() {
    let child = scenario(&["plain"]).env("OPSCOPE_TRACE", "").env("OPSCOPE_ON_FULL", "wait");
    let ended = child.succeeds();
    assert_eq!((ended.files("").len(), ended.stderr.as_str()), (0, ""));
}

#[test]
fn the_first_site_starts_and_the_exit_finishes() {
    let ended = scenario(&["plain"]).recorded().succeeds();
    assert_eq!(counts(&ended.report()), [("load", 1), ("op", 10)]);
    assert_eq!((ended.trace().spans().len(), ended.trace().lost()), (11, 0));
    assert_eq!(ended.stderr, "");
}

#[test]
fn a_pause_before_the_first_site_holds() {
    assert_eq!(calls(&scenario(&["paused_start"]).recorded().succeeds().report(), "op"), 4);
}

#[test]
fn the_reports_format_follows_its_path() {
    let run = |path| scenario(&["plain"]).env("OPSCOPE_REPORT", path).succeeds();
    assert!(run("r.csv").text("r.csv").lines().any(|line| line.contains("load,io,")));
    assert!(run("r.txt").text("r.txt").starts_with("opscope: 11 calls"));
    assert!(run("/dev/stdout").stdout.starts_with("opscope: 11 calls"));
    let printed = run("-");
    assert!(printed.stderr.starts_with("opscope: 11 calls") && printed.files("").is_empty());
}

#[test]
fn placeholders_are_filled_and_the_innermost_launcher_gives_the_rank() {
    let launchers = [("RANK", "1"), ("OMPI_COMM_WORLD_RANK", "2"), ("SLURM_PROCID", "3")];
    for (first, rank) in [1, 2, 3, 0].into_iter().enumerate() {
        let child = scenario(&["plain"]).env("OPSCOPE_TRACE", "{host}-{rank}-{pid}.json.gz");
        let set = launchers[first..].iter().fold(child, |child, (name, to)| child.env(name, to));
        let ended = set.succeeds();
        let host = std::fs::read_to_string("/proc/sys/kernel/hostname").unwrap();
        let trace =
            Trace::read(&ended.path(&format!("{}-{rank}-{}.json.gz", host.trim(), ended.pid)));
        let stated = trace.named("opscope").next().unwrap()["args"]["rank"].as_u64();
        assert_eq!(stated, Some(rank).filter(|&rank| rank > 0));
    }
}

#[test]
fn the_filter_takes_names_and_domains() {
    for (filter, expected) in [("io:*", ("load", 1)), ("-lo*", ("op", 10))] {
        let ended = scenario(&["plain"]).recorded().env("OPSCOPE_FILTER", filter).succeeds();
        assert_eq!(counts(&ended.report()), [expected]);
        assert_eq!(ended.trace().spans().len() as u64, expected.1);
    }
}

#[test]
fn the_buffer_has_its_size_and_its_policy() {
    let child = scenario(&["flood"]).recorded().env("OPSCOPE_BUFFER_MB", "1");
    let ended = child.env("OPSCOPE_ON_FULL", "Ring").succeeds();
    let (report, (kept, _)) = (ended.report(), spans(&ended.trace(), "op"));
    assert_eq!((calls(&report, "op"), kept + report.lost.events), (200_000, 200_000));
    assert!((1_000_000..=1 << 20).contains(&(kept * 16)), "{kept}");
}

#[test]
fn asking_for_a_gpu_that_cannot_be_seen_gives_a_warning() {
    for (value, warns) in [("1", true), ("TRUE", true), ("on", true), ("0", false), ("off", false)]
    {
        let report = scenario(&["plain"]).recorded().env("OPSCOPE_GPU", value).succeeds().report();
        assert_eq!(report.warnings.iter().any(|warning| warning.contains("GPU")), warns);
    }
}

#[test]
fn a_malformed_variable_is_named_and_the_program_runs_on() {
    let cases: [(&str, &[u8]); 13] = [
        ("OPSCOPE_TRACE", b"{pdi}.json"),
        ("OPSCOPE_TRACE", b"-"),
        ("OPSCOPE_TRACE", b"report.json"),
        ("OPSCOPE_REPORT", b"report.xml"),
        ("OPSCOPE_REPORT", b"{}.json"),
        ("OPSCOPE_FILTER", b"a,-"),
        ("OPSCOPE_FILTER", b"\xff"),
        ("OPSCOPE_BUFFER_MB", b"0"),
        ("OPSCOPE_BUFFER_MB", b"-1"),
        ("OPSCOPE_BUFFER_MB", b"64MB"),
        ("OPSCOPE_BUFFER_MB", b"99999999999999999999"),
        ("OPSCOPE_ON_FULL", b"\x1b[2Jblock\n"),
        ("OPSCOPE_GPU", b"maybe"),
    ];
    for (name, value) in cases {
        let run =
            |what| scenario(&[what]).recorded().env(name, OsStr::from_bytes(value)).succeeds();
        let (automatic, own) = (run("plain"), run("from_env"));
        let said = automatic.stderr.strip_suffix("; nothing is recorded\n").unwrap();
        assert!(said.starts_with(&format!("opscope: invalid {name} ")), "{said}");
        assert!(!said.contains(char::is_control) && automatic.files("").is_empty());
        assert!(own.stdout.starts_with(&format!("invalid {name} ")), "{}", own.stdout);
    }
}

#[test]
fn an_unwritable_path_is_named_and_the_program_runs_on() {
    for name in ["OPSCOPE_TRACE", "OPSCOPE_REPORT"] {
        let stderr = scenario(&["plain"]).env(name, "no/folder.json").succeeds().stderr;
        assert!(stderr.contains("no/folder.json") && stderr.lines().count() == 1, "{stderr}");
    }
}

#[test]
fn the_programs_own_start_finishes_the_automatic_recording() {
    let ended = scenario(&["own_start"]).recorded().succeeds();
    assert_eq!((spans(&ended.trace(), "op"), calls(&ended.report(), "op")), ((3, 0), 3));
    assert_eq!(Trace::read(&ended.path("own.json")).spans().len(), 4);
}

#[test]
fn an_earlier_runs_files_are_replaced() {
    let child = scenario(&["plain"]).recorded();
    std::fs::write(child.path("trace.json"), "earlier".repeat(10_000)).unwrap();
    std::fs::write(child.path("report.json"), "earlier".repeat(10_000)).unwrap();
    let ended = child.succeeds();
    assert_eq!(ended.files(""), ["report.json", "trace.json"]);
    assert_eq!((spans(&ended.trace(), "op"), calls(&ended.report(), "op")), ((10, 0), 10));
}

#[test]
fn every_option_has_a_variable() {
    let options = [
        ("OPSCOPE_SPLIT_BY", "long=n"),
        ("OPSCOPE_METRICS", "op=cpu_time"),
        ("OPSCOPE_MIN_DURATION", "200ms"),
        ("OPSCOPE_SCHEDULE", "1,2,1"),
        ("OPSCOPE_TRACE_FORM", "object"),
        ("OPSCOPE_FLUSH_PERIOD", "0.5"),
        ("OPSCOPE_APPEND", "on"),
    ];
    let ended = options
        .iter()
        .fold(scenario(&["options"]).recorded(), |child, it| child.env(it.0, it.1))
        .succeeds();
    let (report, trace) = (ended.report(), ended.trace());
    let mut variants = Vec::from_iter(report.rows.iter().filter_map(|row| row.variant.as_deref()));
    variants.sort_unstable();
    assert_eq!(
        (variants, &*report.row("op").unwrap().metrics[0].name),
        (vec!["n=1", "n=2"], "cpu_time")
    );
    assert_eq!((trace.spans().len(), ended.text("trace.json").starts_with('{')), (2, true));
}

#[test]
fn each_malformed_variable_is_named() {
    for (name, value) in [
        ("OPSCOPE_SPLIT_BY", "gemm"),
        ("OPSCOPE_SPLIT_BY", "gemm="),
        ("OPSCOPE_METRICS", "op=colour"),
        ("OPSCOPE_MIN_DURATION", "-1"),
        ("OPSCOPE_FLUSH_PERIOD", "0"),
        ("OPSCOPE_SCHEDULE", "1,0,1"),
        ("OPSCOPE_DUMP_ON", "request"),
        ("OPSCOPE_DUMP_ON", "request > 200ms"),
        ("OPSCOPE_DIR", "{unknown}"),
        ("OPSCOPE_GPU_MEMORY", "2"),
    ] {
        let ended = scenario(&["plain"]).recorded().env(name, value).succeeds();
        assert!(ended.stderr.starts_with(&format!("opscope: invalid {name} ")), "{}", ended.stderr);
    }
}
