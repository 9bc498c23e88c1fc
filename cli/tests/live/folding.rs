//! Folding changes no figure, whenever it is killed and whoever reads meanwhile.

use std::os::unix::process::ExitStatusExt;
use std::sync::atomic::Ordering::SeqCst;

use opscope_tests::eventually;

use crate::process::{Subject, numbers};
use crate::support::{Folder, read};
use crate::{assert_warns, calls};

#[test]
fn a_kill_at_any_step_of_a_fold_loses_nothing_and_counts_nothing_twice() {
    let mut kills = 0;
    loop {
        let folder = Folder::empty();
        // The first run is folded already. The second has a ring in each of its workers, which end in four ways.
        Subject::start(&folder, "").end_by("ops_and_end 2 exit");
        let mut second = Subject::start(&folder, "ON_FULL=ring");
        second.obey("enter outer; ops 100; forks");
        second.end_by("kill");
        let before = (folder.live_report(), numbers(&folder.live_trace(), "op").len());
        assert_eq!((calls(&before.0, "op"), before.1), (117, 115));
        let check = || {
            let (report, drawn) = (folder.live_report(), numbers(&folder.live_trace(), "op").len());
            assert_eq!((&report.rows, drawn), (&before.0.rows, before.1), "step {kills}");
            let second = read(folder.ok("report live --run 2 -f json"));
            assert!(second.open.iter().any(|it| it.name == "outer"), "step {kills}");
        };
        // It starts its recording, and so folds, without making a call.
        let mut folding = Subject::start(&folder, "");
        folding.obey(&format!("kill_at_step {kills}"));
        let status = folding.end_by("start_and_exit");
        check();
        Subject::start(&folder, "").end_by("start_and_exit");
        check();
        assert_eq!(folder.live_files(".box").len(), 0, "step {kills}");
        if status.signal().is_none() {
            break;
        }
        kills += 1;
    }
    assert!(kills > 20, "{kills}");
}

#[test]
fn a_reader_sees_each_call_once_while_workers_are_folded() {
    let folder = Folder::empty();
    let mut parent = Subject::start(&folder, "");
    parent.obey("ops 1");
    let made = &crate::system::shared_counts(&folder.path("counts"))[0];
    std::thread::scope(|scope| {
        let workers = scope.spawn(|| parent.obey("workers 400 5 _exit"));
        while !workers.is_finished() {
            let least = made.load(SeqCst);
            let report = opscope_cli::load(&folder.path("live")).unwrap();
            // A worker counts a call just after it has ended.
            assert!((least..=made.load(SeqCst) + 1).contains(&calls(&report, "op")), "{report}");
            assert!(!report.warnings.iter().any(|it| it.contains("without finishing")), "{report}");
        }
    });
    eventually("the parent has folded the rest", || folder.live_files(".box").len() == 1);
    assert_eq!(calls(&folder.live_report(), "op"), 2001);
}

#[test]
fn a_folder_of_the_last_release_keeps_its_figures_and_its_trace_when_it_is_folded() {
    let folder = Folder::empty();
    std::fs::create_dir(folder.path("live")).unwrap();
    let stored = concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/stored/live-v1");
    for file in std::fs::read_dir(stored).unwrap().map(Result::unwrap) {
        std::fs::copy(file.path(), folder.path("live").join(file.file_name())).unwrap();
    }
    let before = folder.live_report();
    Subject::start(&folder, "").end_by("start_and_exit");
    assert!(
        folder.path("live/ended.summary.json").exists() && folder.live_files(".box").is_empty()
    );
    let mut after = read(folder.ok("report live --run 1 -f json"));
    assert_eq!(after.runs.take().unwrap().count, 2);
    assert_eq!(after, before);
    assert_eq!(numbers(&folder.live_trace(), "op"), Vec::from_iter(1..=7));
}

#[test]
fn files_that_are_not_understood_are_left_alone() {
    let folder = Folder::empty();
    Subject::start(&folder, "TRACE=live/mine.opscope").end_by("ops_and_end 3 kill");
    let newer = &folder.live_files(".box")[0];
    let mut bytes = std::fs::read(newer).unwrap();
    bytes[8] = 9;
    std::fs::write(newer, bytes).unwrap();
    std::fs::write(folder.path("live/notes-1-2.box"), "mine").unwrap();
    (0..2).for_each(|_| _ = Subject::start(&folder, "").end_by("ops_and_end 1 exit"));
    assert!(newer.exists() && folder.path("live/mine.opscope").exists());
    assert_eq!(folder.text("live/notes-1-2.box"), "mine");

    let summary = folder.text("live/ended.summary.json").replacen(":1,", ":2,", 1);
    std::fs::write(folder.path("live/ended.summary.json"), &summary).unwrap();
    Subject::start(&folder, "").end_by("ops_and_end 1 exit");
    assert_eq!(folder.text("live/ended.summary.json"), summary);
    assert_warns(&folder.live_report(), "its format version is 2");
}

#[test]
fn processes_with_names_of_their_own_cannot_make_the_summary_grow_without_end() {
    let folder = Folder::empty();
    let mut parent = Subject::start(&folder, "");
    parent.obey("ops 1; own_names 6");
    parent.end_by("exit");
    Subject::start(&folder, "").end_by("start_and_exit");
    let report = folder.live_report();
    assert_eq!(report.rows.iter().map(|row| row.count).sum::<u64>(), 6002);
    assert_eq!(report.paths.iter().map(|path| path.count).sum::<u64>(), 6002);
    assert!(report.rows.len() <= 4097 && report.paths.len() <= 4097);
    assert_warns(&report, "too many different names");
}

#[test]
fn old_crashes_keep_their_black_boxes_only_for_the_sake_of_a_trace() {
    for (variables, boxes) in [("", 4), ("TRACE=live/t-{pid}.opscope", 9), ("ON_FULL=ring", 9)] {
        let folder = Folder::empty();
        (0..10).for_each(|_| _ = Subject::start(&folder, variables).end_by("ops_and_end 1 kill"));
        let ended = std::fs::read_dir(folder.path("live/ended")).unwrap().map(Result::unwrap);
        let kept = ended.filter(|file| file.path().extension().is_some_and(|it| it == "box"));
        assert_eq!(kept.count(), boxes, "{variables}");
        if !variables.is_empty() {
            assert_eq!(numbers(&folder.live_trace(), "op"), Vec::from_iter(1..=10));
        }
    }
}
