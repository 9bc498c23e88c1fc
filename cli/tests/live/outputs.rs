//! No output destroys a recording, or comes in a format other than its name promises.

use std::os::unix::fs::PermissionsExt;

use opscope_tests::Trace;

use crate::calls;
use crate::process::{Subject, numbers};
use crate::support::{Folder, read};

#[test]
fn a_restart_moves_an_unfinished_trace_aside_and_replaces_a_finished_one() {
    for name in ["t.json", "t.json.gz", "t.opscope"] {
        let folder = Folder::empty();
        let record = |calls: u64, how: &str| {
            let mut subject = Subject::start(&folder, &format!("DIR= TRACE={name}"));
            subject.obey(&format!("ops {calls}; dump"));
            subject.end_by(how);
        };
        let ops_in = |suffix: &str| {
            let bytes = std::fs::read(folder.path(&format!("{name}{suffix}"))).ok();
            bytes.map(|bytes| calls(&read(bytes), "op"))
        };
        let all =
            || ["", ".unfinished-1", ".unfinished-2", ".unfinished-3", ".unfinished-4"].map(ops_in);
        record(1, "exit");
        std::fs::set_permissions(folder.path(name), PermissionsExt::from_mode(0o600)).unwrap();
        record(2, "kill");
        assert_eq!(all(), [Some(2), None, None, None, None], "{name}");
        (3..=6).for_each(|calls| record(calls, "kill"));
        assert_eq!(all(), [Some(6), Some(5), Some(4), Some(3), None], "{name}");
        assert_eq!(folder.path(name).metadata().unwrap().permissions().mode() & 0o777, 0o600);
        assert!(folder.text("stderr").contains("held an unfinished trace, which is now"));
    }
}

#[test]
fn a_folders_own_files_are_never_an_output() {
    let folder = Folder::empty();
    let mut subject = Subject::start(&folder, "TRACE=t.json");
    subject.obey("ops 2; dump");
    let commands =
        ["report live", "export live", "merge live", "explain live", "capture live --last"];
    commands
        .iter()
        .for_each(|it| folder.refuses(&format!("{it} -o t.json"), "by a running recording"));
    subject.end_by("kill");
    commands.iter().for_each(|it| folder.refuses(&format!("{it} -o t.json"), "belongs to live"));
    let report = folder.live_files(".live.json").remove(0);
    folder.refuses(&format!("report live -o {}", report.display()), "belongs to live");
    Subject::start(&folder, "").end_by("start_and_exit");
    folder.refuses("export live -o t.json", "belongs to live");
    assert_eq!(numbers(&Trace::read(&folder.path("t.json")), "op"), [1, 2]);
    (0..2).for_each(|_| _ = folder.ok("export live -o live/copy.json"));
}

#[test]
fn a_forgotten_name_does_not_make_the_first_input_the_output() {
    let folder = Folder::empty();
    let record = || {
        for name in ["0", "1", "b"] {
            let variables = format!("DIR= TRACE=t{name}.json REPORT=r{name}.json");
            Subject::start(&folder, &variables).end_by("ops_and_end 1 exit");
            std::fs::create_dir_all(folder.path(name)).unwrap();
            let variables = format!("DIR= TRACE=t{name}.opscope REPORT={name}/r.json");
            Subject::start(&folder, &variables).end_by("ops_and_end 1 exit");
        }
    };
    record();
    for line in [
        "merge -o t0.json t1.json tb.json",
        "merge -o tb.json t1.json",
        "merge -o r0.json r1.json",
        "merge -o 0/r.json 1/r.json b/r.json",
        "export -o t0.json t1.json",
        "export -o tb.opscope t0.opscope t1.opscope",
        "report -o rb.json r0.json r1.json",
    ] {
        folder.refuses(line, "name the output after -o");
    }
    // Each of these replaces its own earlier result.
    for _ in 0..2 {
        folder.ok("merge -o all.json t0.json t1.json");
        folder.ok("merge -o reports.json r0.json r1.json");
        folder.ok("export -o copy.json t0.json");
        folder.ok("export -o all.opscope t0.opscope t1.opscope");
        folder.ok("report -o 0/r.json 1/r.json");
        folder.ok("report -o baseline.json r0.json");
        record();
    }
}

#[test]
fn an_extension_that_promises_another_format_is_refused() {
    let folder = Folder::empty();
    for name in ["x.pftrace", "x.parquet", "x.json.zst"] {
        Subject::start(&folder, &format!("DIR= TRACE={name}")).end_by("ops_and_end 1 exit");
        assert!(folder.text("stderr").contains(&format!("invalid OPSCOPE_TRACE \"{name}\"")));
        assert!(!folder.path(name).exists());
    }
    Subject::start(&folder, "DIR= TRACE=t.trace").end_by("ops_and_end 1 exit");
    folder.refuses("report t.trace -o x.json.zst", "the only compression");
    folder.refuses("report t.trace -f json -o x.xz", "the only compression");
    for line in [
        "report t.trace -o x.pftrace",
        "explain t.trace -o x.html",
        "diff t.trace t.trace -o x.csv",
        "run -o x.parquet -- true",
    ] {
        folder.refuses(line, "this command does not write");
    }
    folder.ok("report t.trace -f csv -o x.html");
    folder.ok("report t.trace -o x.out");
}

#[test]
fn a_trace_that_drops_events_says_so_on_stderr() {
    let folder = Folder::empty();
    let mut subject = Subject::start(&folder, "DIR= TRACE=t.json BUFFER_MB=1");
    opscope_tests::eventually("events are dropped", || {
        read(subject.obey("ops 50000; report")).lost.events > 0
    });
    subject.end_by("exit");
    let lost = Trace::read(&folder.path("t.json")).lost();
    let said = folder.text("stderr");
    assert!(said.contains(&format!("\"t.json\" lacks {lost} events")), "{said}");
    assert_eq!(said.matches("so some are dropped").count(), 1, "{said}");
}
