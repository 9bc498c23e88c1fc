//! The profiler harms no host, and says what it loses.

use std::os::unix::process::ExitStatusExt;
use std::process::Command;

use opscope::Report;
use opscope_tests::Trace;

use crate::child::{Child, GUEST, scenario};
use crate::{calls, numbers, spans};

#[test]
fn a_daemon_keeps_its_own_files_and_opscope_goes_on_in_its_own() {
    let ended = scenario(&["daemon"]).recorded().env("OPSCOPE_DIR", "live").succeeds();
    assert_eq!((ended.text("data.txt"), &*ended.stderr), ("mine".to_owned(), ""));
    assert_eq!((spans(&ended.trace(), "op"), calls(&ended.report(), "op")), ((10, 0), 10));
}

#[test]
fn an_exit_from_a_handler_that_interrupted_a_counter_finishes_the_recording() {
    for _ in 0..12 {
        let ended = scenario(&["exit_in_handler", "counter"])
            .recorded()
            .env("OPSCOPE_ON_FULL", "ring")
            .succeeds();
        let report = ended.report();
        assert!(
            !report.unfinished && report.counter("spins").unwrap().updates > 0,
            "{}",
            ended.stderr
        );
        assert_eq!((calls(&report, "op"), spans(&ended.trace(), "op")), (5, (5, 0)));
    }
}

/// The scenario exits with 1 if its handler runs inside the allocator.
#[test]
fn a_signal_that_comes_while_a_chunk_is_allocated_is_handled_afterwards() {
    let child = scenario(&["exit_in_handler", "chunk"]).recorded().env("OPSCOPE_ON_FULL", "ring");
    let ended = child.succeeds();
    assert!(!ended.report().unfinished, "{}", ended.stderr);
    assert_eq!(spans(&ended.trace(), "op"), (5, 0));
}

#[test]
fn an_exit_from_a_handler_never_waits_for_ever_and_says_what_it_left() {
    std::thread::scope(|scope| {
        for work in ["task", "report", "malloc"].repeat(4) {
            scope.spawn(move || {
                let ended = scenario(&["exit_in_handler", work])
                    .env("OPSCOPE_REPORT", "report.json")
                    .succeeds();
                assert_eq!(calls(&ended.report(), "op"), 5);
                assert!(!ended.report().unfinished || ended.stderr.contains("left unfinished"));
            });
        }
    });
}

#[test]
fn sites_in_a_handler_leave_the_hosts_events_whole() {
    let child = scenario(&["sites_in_handler"]).recorded().env("OPSCOPE_ON_FULL", "wait");
    let ended = child.env("OPSCOPE_BUFFER_MB", "1").succeeds();
    let own = Vec::from_iter(ended.stdout.split_whitespace().map(|it| it.parse::<u64>().unwrap()));
    let (report, trace) = (ended.report(), ended.trace());
    assert_eq!(numbers(&trace), Vec::from_iter(1..=own[0]));
    assert_eq!((calls(&report, "op"), spans(&trace, "op").0), (10 * own[0], 10 * own[0]));
    assert!((1..own[1]).contains(&calls(&report, "handler")));
    assert!(calls(&report, "handler") <= spans(&trace, "handler").0 + trace.lost());
    assert!(report.warnings.iter().any(|it| it.contains("calls in signal handlers were left out")));
}

#[test]
fn an_allocator_may_make_objects() {
    let report = scenario(&["allocator_with_objects"]).recorded().succeeds().report();
    assert!(report.counter("heap").unwrap().updates > 200);
    assert_eq!(report.counter("in_argument").unwrap().last.as_f64(), 7.0);
}

#[test]
fn nothing_waits_for_a_slow_finish() {
    scenario(&["slow_finish"]).succeeds();
}

#[test]
fn a_librarys_constructor_may_reach_a_site_during_the_first_start() {
    let child = scenario(&["constructor", "./library.so"]).recorded();
    let source = r#"#include <stdlib.h>
        __attribute__((constructor)) static void begin(void) {
            ((void (*)(void))strtoull(getenv("CALLBACK"), 0, 10))();
        }"#;
    std::fs::write(child.path("library.c"), source).unwrap();
    let built = Command::new("cc")
        .args("-shared -fPIC -o library.so library.c".split(' '))
        .current_dir(child.path(""))
        .status();
    assert!(built.expect("a C compiler").success());
    let report = child.succeeds().report();
    assert_eq!(calls(&report, "op"), 3);
    assert!(
        calls(&report, "made") == 1
            || report.warnings.iter().any(|it| it.contains("slow to start"))
    );
}

#[test]
fn a_first_site_in_a_threads_last_destructor_does_not_abort() {
    let ended = Child::new(&GUEST.join("last-moments"), &[]).recorded().succeeds();
    assert_eq!((calls(&ended.report(), "late"), &*ended.stderr), (3, ""));
}

#[test]
fn memory_that_runs_out_through_small_blocks_leaves_the_report() {
    for (limit, size) in
        [("-v 400000", 16_384), ("-v 400000", 1024), ("-v 400000", 500), ("-d 100000", 4096)]
    {
        let script = format!("ulimit -c 0; ulimit {limit}; exec \"$GUEST\" {size}");
        let child =
            Child::new("sh".as_ref(), &["-c", &script]).env("GUEST", GUEST.join("last-moments"));
        let ended = child.env("OPSCOPE_REPORT", "report.json").run();
        assert_eq!(ended.status.signal(), Some(libc::SIGABRT));
        let failure = ended.report().memory.and_then(|it| it.failures.into_iter().next());
        assert_eq!(
            failure.map(|it| (it.path, it.requested_bytes)),
            Some(("main/leak".to_owned(), size)),
            "{}",
            ended.stderr
        );
    }
}

#[test]
fn outputs_whose_folder_is_removed_give_errors() {
    let ended = scenario(&["tampered", "trace.json"]).succeeds();
    let lines = Vec::from_iter(ended.stdout.lines());
    assert!(
        lines[..2].iter().all(|it| it.contains("\"out/trace.json\": it has been removed")),
        "{lines:?}"
    );
    let report = Report::from_json(lines[2]).unwrap();
    assert_eq!((calls(&report, "numbered"), report.lost.events), (8, 3));
}

#[test]
fn a_truncated_trace_begins_again() {
    for name in ["trace.json", "trace.json.gz"] {
        let ended = scenario(&["tampered", &format!("truncate {name}")]).succeeds();
        assert_eq!(numbers(&Trace::read(&ended.path(&format!("out/{name}")))), [6, 7, 8]);
        assert!(
            ended.stderr.contains("has been begun again")
                && ended.stdout.contains("has been begun again")
        );
    }
}

/// `OPSCOPE_TEST_SEEDS=100..5000` takes others, for a long run by hand.
#[test]
fn any_mix_of_forks_signals_exits_closes_and_restarts_harms_nothing() {
    let seeds = std::env::var("OPSCOPE_TEST_SEEDS").unwrap_or("0..12".to_owned());
    let (from, to) = seeds.split_once("..").unwrap();
    for seed in from.parse::<u64>().unwrap()..to.parse().unwrap() {
        println!("seed {seed}");
        let ended = scenario(&["chaos", &seed.to_string()]).run();
        let is_as_planned = ended.status.success() || ended.status.signal() == Some(libc::SIGKILL);
        assert!(
            is_as_planned && !ended.stderr.contains("panicked"),
            "{}\n{}",
            ended.status,
            ended.stderr
        );
        let own = std::fs::read(ended.path("data.txt")).unwrap_or_default();
        assert!(own.iter().all(|&byte| byte == b'.'));
        for text in
            ended.files("report-").iter().map(|name| ended.text(name)).filter(|it| !it.is_empty())
        {
            Report::from_json(&text).unwrap();
        }
        for name in ended.files("trace-").iter().filter(|it| it.ends_with(".json")) {
            if ended.text(name).ends_with("\n]\n") && ended.text(name).contains("opscope_end") {
                assert_eq!(Trace::read(&ended.path(name)).named("opscope").count(), 1);
            }
        }
    }
}
