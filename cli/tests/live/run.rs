//! `opscope run`, and `opscope diff --run`.

use opscope_tests::Trace;

use crate::calls;
use crate::process::{SUBJECT, Subject, numbers};
use crate::support::{Folder, column, read};

fn run(folder: &Folder, options: &str) -> Subject {
    let mut command = folder.command(&format!("run {options}--"));
    command.arg(std::env::current_exe().unwrap()).args(SUBJECT).env("OPSCOPE_GPU", "0");
    std::fs::create_dir_all(folder.path("tmp")).unwrap();
    Subject::of(
        command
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
