use std::cell::Cell;

use opscope::{Config, Error, enter_scope, marker, profile_op, profile_scope};
use opscope_tests::{Bench, Trace, advance, clock, counts, paths, record, record_exactly, times};

#[profile_op]
fn op(ns: u64) {
    advance(ns);
}

#[test]
fn one_scope_is_enough_for_a_file() {
    let bench = Bench::take();
    {
        let _profiler = Config::new().trace(bench.path("short.json")).start().unwrap();
        profile_scope!("only");
    }
    let trace = Trace::read(&bench.path("short.json"));
    assert_eq!(trace.spans()[0].name, "only");
    assert_eq!(trace.named("opscope").next().unwrap()["args"]["version"], 1);
    assert_eq!(trace.spans()[0].track.0, u64::from(std::process::id()));
}

#[test]
fn a_paused_scope_is_not_timed_but_sets_the_path() {
    let (report, trace) = record_exactly(|| {
        profile_scope!("open_before");
        opscope::pause();
        opscope::pause();
        op(5);
        marker!("unseen");
        profile_scope!("paused");
        opscope::resume();
        op(20);
    });
    assert_eq!(counts(&report), [("op", 1), ("open_before", 1)]);
    assert_eq!(times(&report, "open_before"), (1, 25, 5));
    assert_eq!(paths(&report)[2], ("open_before/paused/op".into(), 1));
    assert_eq!(trace.phase("i").count(), 0);
}

#[test]
fn resume_starts_nothing_and_start_unpauses() {
    let bench = Bench::take();
    opscope::resume();
    assert!(!opscope::is_recording());
    opscope::pause();
    let (report, _) = bench.record(Config::new(), || op(0));
    assert_eq!(counts(&report), [("op", 1)]);
}

#[test]
fn dump_puts_what_has_ended_on_disk() {
    let bench = Bench::take();
    let config =
        Config::new().report(bench.path("report.json")).flush_period(std::time::Duration::MAX);
    let (_, trace) = bench.record(config, || {
        profile_scope!("still_open");
        op(0);
        opscope::dump().unwrap();
        assert_eq!(Trace::read(&bench.path("trace.json")).spans().len(), 1);
        let stored = std::fs::read_to_string(bench.path("report.json")).unwrap();
        assert_eq!(counts(&opscope::Report::from_json(&stored).unwrap()), [("op", 1)]);
        op(0);
    });
    assert_eq!(trace.spans().len(), 3);
}

#[test]
fn take_report_resets_the_statistics() {
    let (last, trace) = record_exactly(|| {
        std::thread::spawn(|| op(1000)).join().unwrap();
        op(10);
        assert_eq!(times(&opscope::report(), "op"), (2, 1010, 1010));
        assert_eq!(times(&opscope::take_report(), "op"), (2, 1010, 1010));
        assert!(opscope::report().rows.is_empty());
        op(100);
    });
    let row = last.row("op").unwrap();
    assert_eq!(
        (row.count, row.total_ns, row.min_ns, row.max_ns, row.p99_ns),
        (1, 100, 100, 100, 100)
    );
    assert_eq!((last.wall_ns, trace.spans().len()), (100, 3));
}

#[test]
fn arguments_are_evaluated_only_for_a_trace() {
    let (names, amounts, arguments) = (Cell::new(0), Cell::new(0), Cell::new(0));
    let count = |cell: &Cell<u32>| cell.replace(cell.get() + 1);
    let call = || {
        profile_scope!(
            {
                count(&names);
                "named"
            },
            flops = count(&amounts),
            args(n = count(&arguments))
        );
    };
    let bench = Bench::take();
    call();
    let profiler = Config::new().start().unwrap();
    call();
    drop(profiler);
    bench.record(Config::new(), call);
    bench.record(Config::new().filter("-named"), call);
    assert_eq!((names.get(), amounts.get(), arguments.get()), (3, 2, 1));
}

#[test]
fn a_panic_in_an_argument_leaves_the_recorder_working() {
    let (report, _) = record(|| {
        let fails = || -> u32 { panic!("in an argument") };
        assert!(std::panic::catch_unwind(|| drop(enter_scope!("bad", args(n = fails())))).is_err());
        op(0);
    });
    assert_eq!(paths(&report), [("op".into(), 1)]);
}

#[test]
fn a_filtered_site_is_transparent() {
    let (report, _) = Bench::take().record(clock::config().filter("-io:*"), || {
        profile_scope!("step");
        profile_scope!("load", domain = "io");
        advance(7);
        op(3);
    });
    assert_eq!(paths(&report), [("step".into(), 1), ("step/op".into(), 1)]);
    assert_eq!(times(&report, "step"), (1, 10, 7));
}

#[test]
fn a_guard_never_writes_into_a_later_recording() {
    let bench = Bench::take();
    let first = Config::new().start().unwrap();
    let (old, ticket) = (enter_scope!("old"), opscope::Ticket::new());
    assert!(matches!(Config::new().start(), Err(Error::AlreadyRunning)));
    assert_eq!(first.finish().unwrap().open[0].name, "old");
    let (report, _) = bench.record(Config::new(), || {
        let _entered = ticket.enter();
        profile_scope!("new");
        drop(old);
    });
    assert_eq!(paths(&report), [("new".into(), 1)]);
}

#[test]
fn bad_options_are_named_at_the_start_and_cost_no_file() {
    let bench = Bench::take();
    let (kept, missing) = (bench.path("kept.json"), bench.path("no/such/folder.json"));
    std::fs::write(&kept, "earlier").unwrap();
    for (config, named) in [
        (Config::new().trace(&missing), "no/such/folder.json"),
        (Config::new().trace(&kept).report(&missing), "no/such/folder.json"),
        (Config::new().trace(bench.path("")), "directory"),
        (Config::new().trace(&kept).report("report.xml"), "report.xml"),
        (Config::new().trace(&kept).report(&kept), "a path of its own"),
        (Config::new().trace("trace-{pdi}.json"), "{pdi}"),
        (Config::new().trace(""), "invalid trace"),
        (Config::new().filter("a,-"), "filter"),
        (Config::new().buffer_mb(0), "buffer_mb"),
        (Config::new().buffer_mb(usize::MAX), "buffer_mb"),
    ] {
        let error = config.start().unwrap_err().to_string();
        assert!(error.contains(named), "{error}");
        assert!(!opscope::is_recording());
    }
    assert_eq!(std::fs::read_to_string(&kept).unwrap(), "earlier");
}

#[test]
fn sites_never_reached_can_be_listed() {
    #[profile_op(domain = "dead")]
    fn never_called() {}
    let (report, _) =
        record(|| std::hint::black_box(false).then(never_called).unwrap_or_else(|| op(0)));
    let site = report.unreached.iter().find(|site| site.domain == "dead").unwrap();
    assert_eq!((site.name.as_deref(), site.file.as_str()), (Some("never_called"), file!()));
    assert!(
        !report
            .unreached
            .iter()
            .any(|site| site.file == file!() && site.name.as_deref() == Some("op"))
    );
    assert!(
        format!("{report:#}").contains("never_called")
            && !report.to_string().contains("never_called")
    );
}

#[test]
fn markers_have_their_scope() {
    let (_, trace) = record(|| {
        marker!("a");
        marker!("b", scope = process, domain = "io", args(epoch = 3));
        marker!(String::from("c"), scope = global);
    });
    let scopes: Vec<_> =
        trace.phase("i").map(|marker| format!("{} {}", marker["name"], marker["s"])).collect();
    assert_eq!(scopes, [r#""a" "t""#, r#""b" "p""#, r#""c" "g""#]);
    assert_eq!(trace.named("b").next().unwrap()["args"]["epoch"], 3);
    trace.keep_for_viewer("markers");
}

#[test]
fn a_reset_keeps_the_waits_of_an_open_scope_for_its_row() {
    let (last, _) = record_exactly(|| {
        profile_scope!("open");
        drop((opscope::waiting(), advance(40)));
        assert!(opscope::take_report().rows.is_empty());
        drop((opscope::waiting(), advance(2)));
    });
    assert_eq!((times(&last, "open"), last.rows[0].waited_ns), ((1, 42, 0), 42));
}

#[test]
fn a_lost_event_is_in_one_of_the_reports_taken() {
    let config = Config::new().buffer_mb(1).on_full(opscope::OnFull::Ring);
    let (last, _) = Bench::take().record(config, || {
        (0..100_000).for_each(|_| op(0));
        let lost = opscope::report().lost;
        assert!(lost.events > 0);
        assert_eq!(opscope::take_report().lost, lost);
    });
    assert_eq!(last.lost.events, 0);
}

#[test]
fn a_glob_that_matches_nothing_is_warned_of() {
    let config = Config::new().gpu(false).filter("T, T*, T::dot, gem, -absent");
    let (report, _) = Bench::take().record(config, || {
        profile_scope!("T", custom);
        profile_scope!("dot");
    });
    let expected = [
        "the filter's `T::dot` has matched nothing; names are matched without the prefix that a \
         custom operator gives them",
        "the filter's `gem` has matched nothing",
    ];
    assert_eq!(report.warnings, expected);
}

#[test]
fn a_switch_refuses_the_paths_that_a_start_does() {
    let bench = Bench::take();
    let report = bench.path("report.json");
    bench.record(Config::new().report(&report), || {
        for path in [&report, &"-".into()] {
            let error = opscope::switch_trace(path).unwrap_err().to_string();
            assert!(error.contains("a path of its own"), "{error}");
        }
    });
}
