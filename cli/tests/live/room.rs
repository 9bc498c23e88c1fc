//! A live folder on a small file system never fills it, and loses no count.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use opscope_tests::{Trace, eventually};

use crate::process::{Running, Subject, numbers};
use crate::support::read;
use crate::tmpfs::Tmpfs;
use crate::{assert_warns, calls};

const MIB: u64 = 1 << 20;

/// How many workers a test starts. `.ci/run` raises it.
fn processes() -> u64 {
    std::env::var("OPSCOPE_TEST_PROCESSES").map_or(300, |it| it.parse().unwrap())
}

/// The most room that was in use during `work`.
fn most_used(tmpfs: &Tmpfs, work: impl FnOnce()) -> u64 {
    let is_done = AtomicBool::new(false);
    std::thread::scope(|scope| {
        let watcher = scope.spawn(|| {
            let mut most = 0;
            while !is_done.load(Relaxed) {
                most = most.max(tmpfs.used_bytes());
                std::thread::sleep(std::time::Duration::from_millis(1));
            }
            most
        });
        let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(work));
        is_done.store(true, Relaxed);
        assert!(outcome.is_ok());
        watcher.join().unwrap().max(tmpfs.used_bytes())
    })
}

#[test]
fn workers_that_come_and_go_are_all_counted_in_a_small_folder() {
    let Some(tmpfs) = Tmpfs::of(48) else { return };
    let (folder, count) = (&tmpfs.0, processes());
    let mut parent = Subject::start(folder, "");
    let most = most_used(&tmpfs, || _ = parent.obey(&format!("ops 1; workers {count} 7 _exit")));
    assert!(parent.end_by("exit").success());
    let report = folder.live_report();
    assert_eq!((calls(&report, "op"), report.unfinished), (1 + 7 * count, false));
    assert_eq!((report.warnings, report.runs), (vec![], None));
    println!("{count} workers took at most {most} bytes");
    assert!(most < 4 * MIB, "{most}");
}

#[test]
fn a_crash_loop_is_counted_exactly_and_its_newest_crash_is_whole() {
    const LAST_CALLS: u64 = 40_000;
    let Some(tmpfs) = Tmpfs::of(12) else { return };
    let (folder, count) = (&tmpfs.0, processes() / 5);
    // Only two of these rings fit.
    let crash = |calls: u64| {
        let mut subject = Subject::start(folder, "ON_FULL=ring BUFFER_MB=4");
        subject.obey(&format!("enter after_{calls}"));
        subject.end_by(&format!("ops_and_end {calls} kill"));
    };
    let most = most_used(&tmpfs, || {
        (0..count).for_each(|index| crash(if index % 10 == 0 { 30_000 } else { 3 }));
        [LAST_CALLS - 2, LAST_CALLS - 1, LAST_CALLS].into_iter().for_each(crash);
    });
    println!("{count} crashes took at most {most} bytes");
    assert!(most <= 9 * MIB, "{most}");
    let (all, made) = (folder.live_report(), folder.count(0));
    assert_eq!((calls(&all, "op"), all.runs.unwrap().count), (made, count + 3));
    assert_warns(&all, &format!("and {} more)", count + 2));
    assert_eq!(Vec::from_iter(all.open.iter().map(|it| &*it.name)), ["after_40000"]);
    let trace = Trace::parse(folder.ok("export live --run last -o -").into_bytes());
    assert_eq!(numbers(&trace, "op"), Vec::from_iter(made - LAST_CALLS + 1..=made));
    assert!(folder.run("export live -o all.opscope").err.contains("that have ended are missing"));
}

#[test]
fn a_ring_that_does_not_fit_is_smaller_and_keeps_its_newest_events() {
    let Some(tmpfs) = Tmpfs::of(4) else { return };
    let mut subject = Subject::start(&tmpfs.0, "ON_FULL=ring");
    subject.obey("ops 100000; dump; ops 100000");
    subject.end_by("kill");
    let ran = tmpfs.0.run("capture live --last -o -");
    let kept = numbers(&Trace::parse(ran.out.into_bytes()), "op");
    assert!(kept.len() > 10_000 && ran.err.is_empty(), "{} {}", kept.len(), ran.err);
    assert_eq!(kept, Vec::from_iter(kept[0]..=200_000));
    assert_warns(&tmpfs.0.live_report(), "the ring is smaller than `buffer_mb`");
}

#[test]
fn childrens_traces_give_way_to_newer_ones() {
    let Some(tmpfs) = Tmpfs::of(3) else { return };
    let folder = &tmpfs.0;
    let mut parent = Subject::start(folder, "TRACE=t.opscope BUFFER_MB=1 ON_FULL=wait");
    let most = most_used(&tmpfs, || _ = parent.obey("ops 1; workers 200 2000 exit"));
    parent.end_by("exit");
    assert!(most <= 3 * MIB * 3 / 4, "{most}");
    assert_eq!(calls(&folder.live_report(), "op"), 400_001);
    let ran = folder.run("export live -o all.opscope");
    assert!(ran.status == 0 && ran.err.contains("that have ended are missing"), "{}", ran.err);
}

#[test]
fn dumps_of_a_ring_give_way_to_newer_ones() {
    let Some(tmpfs) = Tmpfs::of(3) else { return };
    let folder = &tmpfs.0;
    let mut subject = Subject::start(folder, "ON_FULL=ring BUFFER_MB=1");
    let most = most_used(&tmpfs, || {
        (0..40).for_each(|_| assert_eq!(subject.obey("ops 10000; dump"), "Ok(())"));
    });
    assert!(subject.end_by("exit").success() && most <= 3 * MIB * 3 / 4, "{most}");
    let trace = folder.live_trace();
    assert_eq!(numbers(&trace, "op").last(), Some(&400_000));
    assert_eq!(trace.phase("X").count() as u64 + trace.lost(), 800_000);
    assert_warns(&folder.live_report(), "had no more room");
}

#[test]
fn a_capture_and_a_growing_report_stop_short_of_the_margin() {
    let Some(tmpfs) = Tmpfs::of(2) else { return };
    let folder = &tmpfs.0;
    let mut subject = Subject::start(folder, "BUFFER_MB=1");
    subject.obey("ops 1");
    let most = most_used(&tmpfs, || {
        let _capture =
            Running(folder.command("capture live --for 600s -o t.json").spawn().unwrap());
        eventually("the capture has no more room", || {
            subject.obey("ops 20000");
            folder.text("stderr").contains("the trace ends here")
        });
        assert!(subject.obey("names 6000; dump").contains("too full"));
    });
    assert!(most <= 2 * MIB * 3 / 4, "{most}");
    assert!(calls(&read(subject.obey("report")), "op") > 20_000);
}

#[test]
fn a_process_with_no_room_for_its_statistics_still_leaves_its_final_report() {
    let Some(tmpfs) = Tmpfs::of(8) else { return };
    std::fs::write(tmpfs.0.path("live/the programs own"), vec![1; 6400 << 10]).unwrap();
    let mut subject = Subject::start(&tmpfs.0, "");
    subject.obey("names 100");
    subject.end_by("exit");
    let report = tmpfs.0.live_report();
    assert_eq!((report.rows.len(), report.unfinished), (100, false));
    assert_warns(&report, "has no black box: its file system is too full");
}

#[test]
fn a_crash_whose_ring_took_all_the_room_outlasts_a_quiet_restart() {
    let Some(tmpfs) = Tmpfs::of(8) else { return };
    let folder = &tmpfs.0;
    Subject::start(folder, "ON_FULL=ring").end_by("ops_and_end 100000 kill");
    let crash = || numbers(&Trace::parse(folder.ok("export live --run 1 -o -").into_bytes()), "op");
    let before = crash();
    let mut restart = Subject::start(folder, "ON_FULL=ring");
    restart.obey("ops 20000");
    assert!(before.len() > 40_000 && crash() == before);
}
