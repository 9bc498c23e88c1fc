//! `opscope run`, and `opscope diff --run`.

use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::{CommandExt, ExitStatusExt};

use opscope_tests::{Trace, eventually};

use crate::calls;
use crate::process::{Running, SUBJECT, Subject, numbers};
use crate::support::{Folder, column, read};

fn run(folder: &Folder, options: &str) -> Subject {
    let mut command = folder.command(&format!("run {options}--"));
    command.arg(std::env::current_exe().unwrap()).args(SUBJECT).env("OPSCOPE_GPU", "0");
    std::fs::create_dir_all(folder.path("tmp")).unwrap();
    Subject::of(
        command
            .process_group(0)
            .env("TMPDIR", folder.path("tmp"))
            .stderr(std::fs::File::create(folder.path("stderr")).unwrap()),
    )
}

#[test]
fn it_reports_on_all_processes_however_they_end() {
    for (how, status) in [("exit", 0), ("kill", 137), ("segfault", 139)] {
        let folder = Folder::empty();
        let mut subject = run(&folder, "-o r.json --trace t.json ");
        subject.obey("ops 100; forks");
        assert_eq!(subject.end_by(how).code(), Some(status));
        assert!(column(&folder.text("stderr"), "Operator").contains(&"op".to_owned()));
        let drawn = numbers(&Trace::read(&folder.path("t.json")), "op").len();
        assert_eq!((calls(&read(folder.text("r.json")), "op"), drawn), (115, 115));
        assert_eq!(std::fs::read_dir(folder.path("tmp")).unwrap().count(), 0);
    }
}

#[test]
fn it_passes_signals_on() {
    for signal in [libc::SIGTERM, libc::SIGUSR1] {
        let folder = Folder::empty();
        let mut subject = run(&folder, "--dir live ");
        subject.obey("enter stuck; ops 3");
        subject.signal(signal);
        assert_eq!(subject.wait().code(), Some(128 + signal));
        assert_eq!(column(&folder.text("stderr"), "Still open"), ["stuck"]);
        assert_eq!(calls(&folder.live_report(), "op"), 3);
    }
}

#[test]
fn the_program_gets_each_signal_once() {
    let folder = Folder::empty();
    let mut subject = run(&folder, "");
    subject.obey(&format!("count_signals {}", libc::SIGTERM));
    for (sent, is_for_group) in (1..).zip([true, false, true, true, false]) {
        if is_for_group {
            crate::system::signal_group(subject.pid(), libc::SIGTERM);
        } else {
            subject.signal(libc::SIGTERM);
        }
        eventually("it arrives", || subject.obey("signals") != (sent - 1).to_string());
        assert_eq!(subject.obey("sleep 400; signals"), sent.to_string());
    }
}

#[test]
fn it_sees_a_recording_that_the_program_starts_and_changes_none_of_its_outputs() {
    for options in ["", "report=own.json", "trace=own.json", "on_full=ring", "dir=own"] {
        let folder = Folder::empty();
        let mut subject = run(&folder, "-o r.json --trace t.json ");
        subject.obey(&format!("own_recording {options}; ops 3; workers 2 1 _exit"));
        let has_trace = options.starts_with("trace");
        assert_eq!(subject.obey("stop"), if has_trace { "Ok(())" } else { "Err(NoTrace)" });
        assert_eq!(calls(&read(subject.obey("finish")), "op"), 3);
        assert!(subject.end_by("exit").success());
        let (report, drawn) =
            (read(folder.text("r.json")), numbers(&Trace::read(&folder.path("t.json")), "op"));
        assert_eq!(
            (calls(&report, "op"), drawn.len(), report.warnings),
            (5, 5, vec![]),
            "{options}"
        );
        if options.ends_with("own.json") {
            assert_eq!(calls(&read(folder.text("own.json")), "op"), 3);
        }
        assert_eq!(folder.path("own").exists(), options == "dir=own");
    }
}

#[test]
fn it_leaves_out_the_other_processes_of_a_folder() {
    let folder = Folder::empty();
    let mut other = Subject::start(&folder, "");
    other.obey("ops 1000; workers 2 100 _exit");
    let mut subject = run(&folder, "--dir live -o r.json ");
    subject.obey("ops 1; workers 40 1 _exit");
    other.obey("workers 20 100 _exit");
    subject.end_by("exit");
    assert_eq!(calls(&read(folder.text("r.json")), "op"), 41);
}

#[test]
fn its_folder_is_private_and_may_hold_more_traces_than_it_can_open() {
    let folder = Folder::empty();
    let mut subject = run(&folder, "--trace t.json ");
    let most = rustix::process::Rlimit { current: Some(40), maximum: Some(40) };
    let command = rustix::process::Pid::from_raw(subject.pid() as i32);
    subject.obey("ops 1");
    rustix::process::prlimit(command, rustix::process::Resource::Nofile, most).unwrap();
    subject.obey("workers 100 1 _exit");
    let own = std::fs::read_dir(folder.path("tmp")).unwrap().next().unwrap().unwrap().path();
    for path in std::fs::read_dir(&own).unwrap().map(|it| it.unwrap().path()).chain([own.clone()]) {
        // A fold may have removed it, and the link leads to the folder.
        assert!(
            path.metadata().ok().is_none_or(|it| it.permissions().mode() & 0o077 == 0),
            "{path:?}"
        );
    }
    assert!(subject.end_by("exit").success(), "{}", folder.text("stderr"));
    assert_eq!(numbers(&Trace::read(&folder.path("t.json")), "op").len(), 101);
}

#[test]
fn containers_with_one_process_id_keep_their_own_traces() {
    let Some(unshare) = crate::tmpfs::unshare("--pid --fork --mount-proc") else { return };
    let folder = Folder::empty();
    let words = Vec::from_iter(unshare.get_args().map(|it| it.to_str().unwrap()));
    let subject = format!("{} {}", std::env::current_exe().unwrap().display(), SUBJECT.join(" "));
    let line =
        format!("for n in 1 2 3; do echo ops 2 | unshare {} {subject}; done", words.join(" "));
    let mut command = folder.command("run --trace t.json -- sh -c");
    assert!(command.arg(line).env("SUBJECT", "1").output().unwrap().status.success());
    assert_eq!(numbers(&Trace::read(&folder.path("t.json")), "op"), [1, 2, 3, 4, 5, 6]);
}

#[test]
fn with_nothing_recorded_it_fails_and_leaves_no_old_report() {
    let folder = Folder::with(&[("r.json", "old")]);
    folder.refuses("run -o r.json -- true", "nothing was recorded");
    assert!(read(folder.text("r.json")).rows.is_empty());
}

#[test]
fn it_leaves_the_program_its_output_and_says_how_to_record() {
    let folder = Folder::with(&[("script", "echo out; exit 7")]);
    let ran = folder.run("run sh script");
    assert_eq!((ran.status, &*ran.out), (7, "out\n"));
    assert!(ran.err.contains("--features opscope/enable"), "{}", ran.err);
    assert_eq!(folder.run("run -- ./missing").status, 127);
    folder.refuses("run --trace t.txt -- sh script", "names no format");
}

#[test]
fn a_signal_that_is_ignored_stays_so_for_the_program() {
    let folder = Folder::with(&[("script", "kill -HUP $$; echo alive")]);
    let mut nohup = std::process::Command::new("nohup");
    let ran = nohup
        .args([env!("CARGO_BIN_EXE_opscope"), "run", "sh", "script"])
        .current_dir(folder.path(""))
        .output();
    assert_eq!(ran.unwrap().stdout, b"alive\n");
}

/// Runs `diff --run` on two subjects, each of which obeys one line.
fn diff(folder: &Folder, lines: [&str; 2], options: &str) -> (Option<i32>, String) {
    let subject = format!("{} {}", std::env::current_exe().unwrap().display(), SUBJECT.join(" "));
    let commands = lines.map(|line| format!("echo ran >> runs; echo '{line}' | {subject}"));
    let mut command = folder.command(&format!("diff {options} --run"));
    let ran = command.args(commands).env("SUBJECT", "1").env("OPSCOPE_GPU", "0").output().unwrap();
    (ran.status.code(), String::from_utf8([ran.stdout, ran.stderr].concat()).unwrap())
}

#[test]
fn diff_runs_both_commands_until_the_answer_is_clear_or_a_limit_is_reached() {
    let runs = |folder: &Folder| folder.text("runs").lines().count();
    let folder = Folder::empty();
    let (status, out) = diff(&folder, ["ops 1", "ops 100000"], "--fail-above 10%");
    assert!(status == Some(1) && out.contains("10%: op (+"), "{out}");
    assert!([10, 20, 40].contains(&runs(&folder)), "it stops only at a look");

    for (limit, expected) in [("--max-runs 3", 6), ("--max-time 1ns", 4)] {
        let folder = Folder::empty();
        let (status, out) = diff(&folder, ["ops 7", "ops 7"], &format!("-f json {limit}"));
        let json: serde_json::Value = serde_json::from_str(&out).unwrap();
        assert_eq!((status, runs(&folder)), (Some(0), expected));
        assert_eq!(json["runs"], serde_json::json!([expected / 2, expected / 2]));
    }
}

#[test]
fn diff_names_a_command_that_fails_or_records_nothing() {
    let folder = Folder::with(&[("fails", "echo no GPU >&2; exit 3")]);
    for (command, expected) in [("sh fails", "3, and said: no GPU"), ("true", "opscope/enable")] {
        let ran = folder.command("diff --run").args([command, "true"]).output().unwrap();
        let said = String::from_utf8(ran.stderr).unwrap();
        assert_eq!(ran.status.code(), Some(2));
        assert!(said.contains("run 1 of the old command") && said.contains(expected), "{said}");
    }
}

/// Starts `diff --run` on a command that never ends, and gives it with the id of a process that the command has started.
fn diff_that_hangs(folder: &Folder, options: &str) -> (Running, String) {
    let line = "sleep 600 & echo $! > started; mv started pid; wait";
    let diff = Running(
        folder.command(&format!("diff {options}--run")).args([line, line]).spawn().unwrap(),
    );
    eventually("the command runs", || folder.path("pid").exists());
    (diff, folder.text("pid").trim().to_owned())
}

fn has_ended(pid: &str) -> bool {
    std::fs::read_to_string(format!("/proc/{pid}/stat")).ok().is_none_or(|it| it.contains(") Z "))
}

#[test]
fn diff_takes_its_command_with_it() {
    let folder = Folder::empty();
    let (mut diff, pid) = diff_that_hangs(&folder, "");
    crate::system::signal(diff.0.id(), libc::SIGTERM);
    assert_eq!(diff.0.wait().unwrap().signal(), Some(libc::SIGTERM));
    eventually("the command's child has ended", || has_ended(&pid));
}

#[test]
fn diff_gives_up_on_a_command_that_hangs() {
    let folder = Folder::empty();
    let (mut diff, pid) = diff_that_hangs(&folder, "--max-time 1s ");
    let said = std::io::read_to_string(diff.0.stderr.take().unwrap()).unwrap();
    assert!(diff.0.wait().unwrap().code() == Some(2) && said.contains("seems to hang"), "{said}");
    eventually("the command's child has ended", || has_ended(&pid));
}
