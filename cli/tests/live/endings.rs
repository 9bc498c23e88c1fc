//! No ending loses a host call.

use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::ExitStatusExt;

use opscope::Report;
use opscope_tests::{counts, eventually};

use crate::process::{Subject, numbers};
use crate::support::{Folder, read};
use crate::{assert_warns, calls};

/// `OPSCOPE_TEST_KILLS` raises it, for a long run by hand.
fn kills() -> u64 {
    std::env::var("OPSCOPE_TEST_KILLS").map_or(12, |it| it.parse().unwrap())
}

const TRACES: [&str; 6] = [
    "TRACE=t.opscope ON_FULL=wait BUFFER_MB=1",
    "TRACE=t.json ON_FULL=wait BUFFER_MB=1",
    "TRACE=t.json.gz ON_FULL=wait BUFFER_MB=1 FLUSH_PERIOD=1ms",
    "TRACE=t.json TRACE_FORM=object ON_FULL=wait FLUSH_PERIOD=1ms",
    "ON_FULL=ring BUFFER_MB=1",
    "TRACE=t.opscope ON_FULL=drop BUFFER_MB=1",
];

#[test]
fn the_call_before_any_ending_is_counted_and_drawn() {
    let endings = [
        ("kill", Some(9)),
        ("term", Some(15)),
        ("segfault", Some(11)),
        ("abort", Some(6)),
        ("_exit", None),
    ];
    for (seed, ((how, signal), variables)) in (0..).zip(endings.into_iter().zip(TRACES)) {
        let (folder, count) = (Folder::empty(), fastrand::Rng::with_seed(seed).u64(1000..3000));
        let mut subject = Subject::start(&folder, variables);
        subject.obey("enter outer; ops 10; dump; enter middle");
        assert_eq!(subject.end_by(&format!("ops_and_end {count} {how}")).signal(), signal);
        let (report, trace) = (folder.live_report(), folder.live_trace());
        assert_eq!(counts(&report), [("inner", count + 10), ("op", count + 10)], "{how}");
        assert_eq!(numbers(&trace, "op"), Vec::from_iter(1..=count + 10), "{how}");
        let open = Vec::from_iter(report.open.iter().map(|it| (&*it.name, it.parent)));
        assert_eq!(open, [("outer", None), ("middle", Some(0))]);
        assert!(report.unfinished && report.open[0].age_ns > report.open[1].age_ns);
        assert_warns(&report, "GPU work, memory, counters");
        assert_eq!(trace.named("middle").next().unwrap()["args"]["unfinished"], true);
        let recomputed = read(folder.ok("report live --from-events -f json"));
        assert_eq!(counts(&recomputed), counts(&report));
        assert!(folder.ok("report live").contains("\n  middle "));
        trace.keep_for_viewer(&format!("recovered-{how}"));
    }
}

#[test]
fn a_kill_at_any_moment_leaves_each_call_once() {
    for (seed, variables) in (0..kills()).zip(TRACES.iter().cycle()) {
        let (folder, mut random) = (Folder::empty(), fastrand::Rng::with_seed(seed));
        let mut subject = Subject::start(&folder, variables);
        subject.obey("hammer");
        let (own, moment) =
            (crate::system::shared_counts(&folder.path("counts")), random.u64(1..25_000));
        while own[..2].iter().map(|it| it.load(std::sync::atomic::Ordering::SeqCst)).sum::<u64>()
            < moment
        {
            std::thread::yield_now();
        }
        subject.signal([libc::SIGKILL, libc::SIGTERM][random.usize(..2)]);
        subject.wait();
        let (report, trace) = (folder.live_report(), folder.live_trace());
        for (index, name) in ["first", "second", "short"].into_iter().enumerate() {
            // A call may have ended just before the subject could count it.
            let (ended, drawn) = (folder.count(index), numbers(&trace, name));
            let context = format!("seed {seed}, {name}: {ended} ended, {} drawn", drawn.len());
            assert!((ended..=ended + 1).contains(&calls(&report, name)), "{context}\n{report}");
            assert!(
                drawn.is_sorted_by(|a, b| a < b) && drawn.last() <= Some(&(ended + 1)),
                "{context}"
            );
            let missing = ended - drawn.iter().filter(|&&n| n <= ended).count() as u64;
            assert!(missing <= trace.lost(), "{context}");
            assert!(trace.lost() == 0 || !variables.contains("wait"), "{context}");
            if variables.contains("ring") {
                assert!(drawn.windows(2).all(|it| it[0] + 1 == it[1]), "{context}");
                assert!(drawn.last().is_none_or(|&last| last >= ended), "{context}");
            }
        }
        // Each of the three threads may have been killed between counting a call and drawing it.
        let finished =
            trace.phase("X").filter(|it| it["args"]["unfinished"] != true).count() as u64;
        let counted: u64 = report.rows.iter().map(|row| row.count).sum();
        assert!(
            counted.abs_diff(finished + trace.lost()) <= 3 || variables.contains("ring"),
            "seed {seed}"
        );
    }
}

#[test]
fn times_are_those_that_the_process_itself_would_report() {
    let folder = Folder::empty();
    let mut subject = Subject::start(&folder, "DIR=");
    let own = Report::from_json(&subject.obey("exact; report")).unwrap();
    // A reset must not take the extremes, or anything else, out of the folder.
    subject.obey("take");
    subject.end_by("kill");
    let report = folder.live_report();
    assert_eq!((&report.rows, &report.paths, own.rows.len()), (&own.rows, &own.paths, 4));
}

#[test]
fn a_finish_leaves_the_whole_report_and_no_black_box() {
    let folder = Folder::empty();
    let mut subject = Subject::start(&folder, "ON_FULL=ring REPORT=r.json");
    subject.obey("ops 5; take; ops 2");
    for path in folder.live_files("").into_iter().chain([folder.path("live")]) {
        assert_eq!(path.metadata().unwrap().permissions().mode() & 0o077, 0, "{path:?}");
    }
    assert!(subject.end_by("exit").success());
    let report = folder.live_report();
    assert_eq!((calls(&report, "op"), calls(&read(folder.text("r.json")), "op")), (7, 2));
    assert_eq!(
        (report.unfinished, report.warnings, folder.live_files("").len()),
        (false, vec![], 2)
    );
    assert_eq!(numbers(&folder.live_trace(), "op").len(), 7);
    assert!(folder.ok("diff live r.json").contains("op"));
}

#[test]
fn memory_and_counters_come_from_the_last_periodic_report() {
    let folder = Folder::empty();
    let mut subject = Subject::start(&folder, "");
    subject.obey("serve");
    folder.await_periodic(|it| it.counter("served").is_some());
    subject.end_by("kill");
    let report = folder.live_report();
    assert_eq!(report.memory.as_ref().unwrap().devices[0].live_bytes, 3 << 20);
    assert!(
        (1..=calls(&report, "request") + 1).contains(&report.counter("served").unwrap().updates)
    );
    folder.refuses("export live -o t.json", "it has no trace");
}

#[test]
fn the_latest_of_several_trace_files_is_joined() {
    for name in ["b.json", "b.opscope"] {
        let folder = Folder::empty();
        let mut subject = Subject::start(&folder, "TRACE=a.json");
        subject.obey(&format!("ops 3; switch {name}; ops 2; dump"));
        subject.end_by("ops_and_end 2 kill");
        assert_eq!(numbers(&folder.live_trace(), "op"), [4, 5, 6, 7]);
        // A later run's file must not be taken for this one's.
        Subject::start(&folder, &format!("DIR= TRACE={name}")).end_by("ops_and_end 9 exit");
        assert_eq!(numbers(&folder.live_trace(), "op"), [4, 5, 6, 7]);
        std::fs::remove_file(folder.path(&format!("{name}.unfinished-1"))).unwrap();
        let ran = folder.run("export live -o -");
        assert!(
            ran.err.contains("has been replaced") && !ran.out.contains("\"n\":9"),
            "{}",
            ran.err
        );
    }
}

#[test]
fn forked_children_record_by_themselves_and_never_into_their_parent() {
    let folder = Folder::empty();
    let mut subject = Subject::start(&folder, "TRACE=t.json");
    subject.obey("ops 100; forks");
    let parent = Report::from_json(&subject.obey("report")).unwrap();
    assert_eq!(counts(&parent), [("forking", 1), ("inner", 100), ("op", 100), ("parent", 1)]);
    subject.end_by("kill");
    let report = folder.live_report();
    let of = |name| calls(&report, name);
    assert_eq!([of("op"), of("parent"), of("forking"), of("in_child99")], [115, 1, 1, 1]);
    assert_eq!(numbers(&folder.live_trace(), "op").len(), 115);
    assert!(!folder.ok("report live").contains("By rank"));
}

#[test]
fn a_slow_call_writes_the_ring_out_and_the_next_has_to_wait() {
    let folder = Folder::empty();
    let mut subject =
        Subject::start(&folder, "DIR= TRACE=t.json ON_FULL=ring DUMP_ON=request>1ms;op>1s");
    subject.obey("ops 3");
    assert!(!folder.text("t.json").contains("\"op\""));
    subject.obey("serve");
    eventually("the ring is written", || folder.text("t.json").contains("slow call"));
    let served = |subject: &mut Subject| {
        calls(&Report::from_json(&subject.obey("report")).unwrap(), "request")
    };
    let before = served(&mut subject);
    eventually("more calls are slow", || served(&mut subject) > before + 20);
    subject.end_by("kill");
    let trace = opscope_tests::Trace::read(&folder.path("t.json"));
    assert_eq!(numbers(&trace, "op"), [1, 2, 3]);
    assert!((1..=before as usize + 1).contains(&numbers(&trace, "request").len()));
    assert_eq!(trace.named("slow call").next().unwrap()["args"]["name"], "request");
}
