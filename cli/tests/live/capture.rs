//! `opscope capture`.

use opscope::Report;
use opscope_tests::{Trace, eventually};

use crate::calls;
use crate::process::{Running, Subject, numbers};
use crate::support::{Folder, read};

#[test]
fn it_takes_traces_from_all_processes_again_and_again() {
    let folder = Folder::empty();
    let mut ranks = [0, 1].map(|rank| Subject::start(&folder, &format!("RANK={rank}")));
    ranks.iter_mut().for_each(|it| _ = it.obey("ops 1; serve"));
    let mut last = 0;
    for name in ["a.json", "b.opscope", "c.json"] {
        folder.ok(&format!("capture live --for 300ms -o {name}"));
        let trace = Trace::parse(folder.ok(&format!("export {name} -o -")).into_bytes());
        assert_eq!(trace.named("opscope").count(), 2);
        let of_first = trace.named("request").filter(|it| it["pid"] == ranks[0].pid());
        let seen = Vec::from_iter(of_first.filter_map(|it| it["args"]["n"].as_u64()));
        assert!(seen[0] > last && seen.windows(2).all(|it| it[0] + 1 == it[1]), "{seen:?}");
        last = seen[seen.len() - 1];
        let report = read(folder.ok(&format!("report {name} -f json")));
        assert!(calls(&report, "op") == 0 && calls(&report, "request") >= seen.len() as u64);
        trace.keep_for_viewer("captured");
    }
    assert_eq!(folder.live_files("").len(), 4, "only the reports and the black boxes");
    assert_eq!(calls(&Report::from_json(&ranks[0].obey("report")).unwrap(), "op"), 1);
}

#[test]
fn last_copies_a_ring_even_from_a_stopped_process() {
    let folder = Folder::empty();
    let mut subject = Subject::start(&folder, "ON_FULL=ring BUFFER_MB=1");
    subject.obey("ops 30000");
    subject.signal(libc::SIGSTOP);
    let take = || {
        folder.ok("capture live --last -o t.json");
        Trace::read(&folder.path("t.json"))
    };
    let (first, second) = (take(), take());
    let kept = numbers(&first, "op");
    assert_eq!(kept, Vec::from_iter(kept[0]..=30_000));
    assert!(kept[0] > 1 && numbers(&second, "op") == kept);
    assert_eq!(
        first.phase("X").count() as u64
            + first.named("events lost").next().unwrap()["args"]["events"].as_u64().unwrap(),
        60_000
    );
}

fn long_capture(folder: &Folder) -> Running {
    let capture = Running(folder.command("capture live --for 600s -o t.json").spawn().unwrap());
    let has_span = |path| {
        std::fs::read(path).is_ok_and(|bytes| {
            opscope_cli::Profile::read(&bytes[..]).is_ok_and(|it| calls(&it.report, "request") > 0)
        })
    };
    eventually("the capture has begun", || folder.live_files(".opscope").into_iter().any(has_span));
    capture
}

#[test]
fn a_capture_gives_way_to_the_program_and_is_hidden_from_it() {
    let folder = Folder::empty();
    let mut subject = Subject::start(&folder, "");
    subject.obey("ops 1; serve");
    let mut capture = long_capture(&folder);
    folder.refuses("capture live --for 1s -o other.json", "another capture is running");
    assert_eq!([subject.obey("stop"), subject.obey("switch x.json")], ["Err(NoTrace)"; 2]);
    assert_eq!(subject.obey("ops 2; begin own.json"), "Ok(())");
    assert!(capture.0.wait().unwrap().success());
    folder.refuses("capture live --for 1s -o other.json", "writing a trace already");
    assert_eq!(subject.obey("ops 3; stop"), "Ok(())");
    let [captured, own] =
        ["t.json", "own.json"].map(|name| numbers(&Trace::read(&folder.path(name)), "op"));
    assert_eq!((captured, own), (vec![2, 3], vec![4, 5, 6]));
}

#[test]
fn a_process_that_ends_during_a_capture_still_gives_it() {
    for how in ["kill", "exit"] {
        let folder = Folder::empty();
        let mut subject = Subject::start(&folder, "");
        subject.obey("ops 1; serve");
        let mut capture = long_capture(&folder);
        subject.end_by(&format!("ops_and_end 4 {how}"));
        assert!(capture.0.wait().unwrap().success());
        assert_eq!(numbers(&Trace::read(&folder.path("t.json")), "op"), [2, 3, 4, 5]);
        folder.refuses("capture live --for 1s -o t.json", "no process there is running");
        folder.refuses("capture live --last -o t.json", "no process there holds a ring");
    }
}

#[test]
fn a_request_cannot_make_the_program_write_elsewhere() {
    let folder = Folder::with(&[("precious", "text")]);
    let mut subject = Subject::start(&folder, "");
    subject.obey("ops 1");
    let stem = folder.live_files(".box")[0].with_extension("");
    let file = |suffix: &str| format!("{}{suffix}", stem.display());
    for name in [".capture-7.opscope", ".capture-7.answer", ".draft", ".request"] {
        let _ = std::os::unix::fs::symlink(folder.path("precious"), file(name));
    }
    for request in [r#"{"id":"../x","ms":1}"#, "\0", r#"{"id":7,"ms":1,"path":"../precious"}"#] {
        eventually("the last request is gone", || {
            std::fs::symlink_metadata(file(".request")).is_err()
        });
        std::fs::write(folder.path("request"), request).unwrap();
        std::fs::rename(folder.path("request"), file(".request")).unwrap();
    }
    eventually("it is answered", || {
        std::fs::symlink_metadata(file(".capture-7.answer")).is_ok_and(|it| it.is_file())
    });
    assert_eq!(
        (folder.text("precious"), folder.live_files(".opscope").len()),
        ("text".to_owned(), 1)
    );
}

#[test]
fn it_takes_in_rings_and_processes_that_start_and_end_meanwhile() {
    let folder = Folder::empty();
    let mut plain = Subject::start(&folder, "");
    let mut ring = Subject::start(&folder, "ON_FULL=ring");
    ring.obey("ops 5");
    plain.obey("ops 1; serve");
    let mut capture = long_capture(&folder);
    ring.obey("ops 2; dump; ops 1");
    plain.obey("workers 20 1 _exit");
    ring.obey("workers 3 1 _exit");
    Subject::start(&folder, "").end_by("ops_and_end 1 kill");
    eventually("those that have ended are folded", || folder.live_files(".box").len() == 2);
    // A signal ends the capture early, and keeps it.
    crate::system::signal(capture.0.id(), libc::SIGTERM);
    assert!(capture.0.wait().unwrap().success());
    let mut drawn = numbers(&Trace::read(&folder.path("t.json")), "op");
    drawn.sort_unstable();
    assert_eq!(drawn, [&[0; 23][..], &[7, 8, 9, 33]].concat());
    assert!(folder.live_files("").iter().all(|it| !it.to_string_lossy().contains("capture")));
}

#[test]
fn a_capture_ends_when_its_command_is_killed() {
    let folder = Folder::empty();
    let mut subject = Subject::start(&folder, "");
    subject.obey("ops 1; serve");
    drop(long_capture(&folder));
    eventually("its part is removed", || folder.live_files(".opscope").is_empty());
    Subject::start(&folder, "").end_by("ops_and_end 1 exit");
    assert!(folder.live_files(".opscope").is_empty());
    folder.ok("capture live --for 100ms -o t.json");
}

#[test]
fn a_capture_waits_for_a_restart() {
    let folder = Folder::empty();
    let mut subject = Subject::start(&folder, "");
    subject.obey("ops 1; serve");
    let mut capture = long_capture(&folder);
    subject.end_by("ops_and_end 1 kill");
    std::thread::sleep(std::time::Duration::from_millis(700));
    Subject::start(&folder, "").end_by("ops_and_end 2 exit");
    assert!(capture.0.wait().unwrap().success());
    assert_eq!(numbers(&Trace::read(&folder.path("t.json")), "op"), [2, 3, 4]);
}

#[test]
fn two_copies_of_a_ring_cover_their_own_times() {
    let folder = Folder::empty();
    let mut subject = Subject::start(&folder, "ON_FULL=ring BUFFER_MB=1");
    let [first, second] = ["1.json", "2.json"].map(|name| {
        subject.obey("ops 60000");
        folder.ok(&format!("capture live --last -o {name}"));
        read(folder.ok(&format!("report {name} -f json")))
    });
    assert!(first.from_ns > Some(0) && second.from_ns > first.from_ns.map(|ns| ns + first.wall_ns));
    folder.ok("merge 1.json 2.json -o both.json");
    for files in ["1.json 2.json", "both.json"] {
        let both = read(folder.ok(&format!("report {files} -f json")));
        assert_eq!(calls(&both, "op"), calls(&first, "op") + calls(&second, "op"), "{files}");
    }
}
