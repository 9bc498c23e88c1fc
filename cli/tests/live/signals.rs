//! A report on stderr after SIGINT or SIGTERM, and the program's own handlers.

use std::os::unix::process::ExitStatusExt;

use crate::process::Subject;
use crate::support::{Folder, column};

fn reporting(folder: &Folder) -> Subject {
    let mut subject = Subject::start(folder, "DIR= REPORT=-");
    subject.obey("default_signals");
    subject
}

#[test]
fn the_report_is_printed_and_the_signal_still_ends_the_process() {
    for (signal, work) in
        [(libc::SIGINT, "ops 3"), (libc::SIGTERM, "ops 3"), (libc::SIGTERM, "ops 3; hammer")]
    {
        let folder = Folder::empty();
        let mut subject = reporting(&folder);
        subject.obey(&format!("enter outer; {work}"));
        // `timeout` sends its signal twice.
        (0..2).for_each(|_| subject.signal(signal));
        assert_eq!(subject.wait().signal(), Some(signal));
        let said = folder.text("stderr");
        assert_eq!(said.matches("opscope: ").count(), 1, "{said}");
        assert!(column(&said, "Still open").contains(&"outer".to_owned()), "{said}");
    }
}

#[test]
fn tokios_handler_works_as_it_does_without_opscope() {
    for order in ["ops 1; tokio_listen", "tokio_listen; ops 1"] {
        let folder = Folder::empty();
        let mut subject = reporting(&folder);
        subject.obey(order);
        for _ in 0..2 {
            subject.signal(libc::SIGTERM);
            subject.obey("tokio_wait; ops 1; sleep 150");
        }
        assert_eq!(folder.text("stderr"), "");
        assert!(subject.end_by("exit").success());
        assert!(folder.text("stderr").starts_with("opscope: 6 calls"));
    }
}

#[test]
fn no_signal_is_caught_for_a_report_file_or_after_the_finish() {
    let is_caught = |subject: &Subject| {
        let status = std::fs::read_to_string(format!("/proc/{}/status", subject.pid())).unwrap();
        let mask = status.lines().find_map(|line| line.strip_prefix("SigCgt:\t")).unwrap();
        u64::from_str_radix(mask, 16).unwrap() >> (libc::SIGTERM - 1) & 1 == 1
    };
    let folder = Folder::empty();
    let mut subject = Subject::start(&folder, "REPORT=r.json");
    subject.obey("ops 1");
    assert!(!is_caught(&subject));
    let mut subject = reporting(&folder);
    subject.obey("ops 1; workers 1 1 term");
    assert!(is_caught(&subject) && folder.text("stderr").is_empty());
    subject.obey("own_recording report=r.txt");
    assert!(!is_caught(&subject));
}
