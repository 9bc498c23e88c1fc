//! The report file is always whole and recent.

use std::fs::{self, File};
use std::io::Read;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::os::unix::process::ExitStatusExt;

use opscope::{Config, Report, enter_scope};
use opscope_tests::{Bench, eventually};

use crate::child::scenario;
use crate::{calls, op};

#[test]
fn a_signal_leaves_a_recent_report_with_its_open_scopes_in_every_form() {
    let forms = [
        ("report.json", "\"name\":\"outer\""),
        ("report.csv", "outer,default,open,"),
        ("report.txt", "Still open"),
    ];
    std::thread::scope(|scope| {
        for (name, open_scope) in forms {
            scope.spawn(move || {
                let ended =
                    scenario(&["end", "15"]).env("OPSCOPE_REPORT", name).run_with(|folder| {
                        let text = || fs::read_to_string(folder.join(name)).unwrap_or_default();
                        eventually("a periodic report is written", || text().contains(open_scope));
                    });
                assert_eq!(ended.status.signal(), Some(libc::SIGTERM));
                assert!(ended.text(name).contains("unfinished") && ended.text(name).contains("op"));
            });
        }
    });
}

#[test]
fn a_reader_never_sees_it_torn_or_empty() {
    let bench = Bench::take();
    let path = bench.path("report.json");
    let profiler = Config::new().report(&path).start().unwrap();
    let read = || Report::from_json(&fs::read_to_string(&path).unwrap()).unwrap();
    assert!(read().unfinished);
    let dumps = std::thread::spawn(|| {
        for n in 0..150 {
            // Reports that grow and shrink.
            (0..n % 7 * 20).for_each(|n| drop(enter_scope!(n.to_string())));
            opscope::dump().unwrap();
            opscope::take_report();
        }
    });
    while !dumps.is_finished() {
        assert!(read().unfinished);
    }
    dumps.join().unwrap();
    assert_eq!(profiler.finish().unwrap(), read());
    assert_eq!((read().unfinished, fs::read_dir(bench.path("")).unwrap().count()), (false, 1));
}

#[test]
fn links_permissions_open_handles_and_the_claim_outlast_its_replacement() {
    let bench = Bench::take();
    let [real, link, hard] = ["real.json", "link.json", "hard.json"].map(|name| bench.path(name));
    fs::write(&real, "an earlier run").unwrap();
    fs::set_permissions(&real, fs::Permissions::from_mode(0o640)).unwrap();
    symlink(&real, &link).and_then(|()| fs::hard_link(&real, &hard)).unwrap();
    let (mut handle, mut text) = (File::open(&real).unwrap(), String::new());
    let profiler = Config::new().report(&link).start().unwrap();
    op();
    opscope::dump().unwrap();
    let second = scenario(&["plain"]).env("OPSCOPE_REPORT", &real).succeeds();
    assert!(second.stderr.contains("belongs to another recording"), "{}", second.stderr);
    profiler.finish().unwrap();
    handle.read_to_string(&mut text).unwrap();
    assert_eq!(calls(&Report::from_json(&text).unwrap(), "op"), 1);
    assert!([&real, &link, &hard].iter().all(|path| fs::read_to_string(path).unwrap() == text));
    assert!(link.is_symlink() && real.metadata().unwrap().permissions().mode() & 0o777 == 0o640);
}
