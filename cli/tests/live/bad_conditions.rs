//! Folders that fail, and black boxes that cannot be trusted.

use std::io::Cursor;

use opscope::Report;
use opscope_format::chrome::ChromeEncoder;
use opscope_format::live::{BlackBox, Extent};
use opscope_format::record::{Record, Sink};

use crate::process::{Subject, numbers};
use crate::support::{Folder, read};
use crate::{assert_warns, calls};

#[test]
fn a_folder_that_cannot_be_made_is_named_and_the_other_outputs_are_kept() {
    let folder = Folder::with(&[("file", "")]);
    assert!(Subject::start(&folder, "DIR=file/live").end_by("ops_and_end 3 exit").success());
    assert!(folder.text("stderr").contains("cannot write \"file/live\": Not a directory"));
    Subject::start(&folder, "DIR=file/live REPORT=r.json").end_by("ops_and_end 3 exit");
    let report = read(folder.text("r.json"));
    assert_eq!(calls(&report, "op"), 3);
    assert_warns(&report, "goes on without its live folder");
    let error = opscope::Config::new().dir(folder.path("file/live")).start().unwrap_err();
    assert!(matches!(error, opscope::Error::Output { .. }));
}

#[test]
fn with_no_black_box_the_reports_are_kept() {
    for (condition, words) in [("nfs", "network file system"), ("limit 50000", "File too large")] {
        let folder = Folder::empty();
        let mut subject = Subject::start(&folder, "");
        subject.obey(&format!("{condition}; enter outer; ops 4"));
        folder.await_periodic(|it| calls(it, "op") == 4);
        folder.ok("capture live --for 1ms -o t.json");
        subject.end_by("kill");
        let report = folder.live_report();
        assert_eq!(
            (calls(&report, "op"), &*report.open[0].name, folder.live_files("").len()),
            (4, "outer", 1)
        );
        assert_warns(&report, words);
        assert_warns(&report, "all figures are from the last periodic report");
        assert_eq!(folder.text("stderr").matches(words).count(), 1);
    }
}

#[test]
fn a_black_box_that_cannot_grow_harms_nobody_and_says_what_it_lacks() {
    // The ring runs out of room, and the statistics still fit.
    let folder = Folder::empty();
    let mut subject = Subject::start(&folder, "ON_FULL=ring");
    subject.obey("limit 400000; ops 20000");
    folder.await_periodic(|it| {
        it.warnings.iter().any(|it| it.contains("cannot grow: File too large"))
    });
    subject.end_by("kill");
    assert_eq!(calls(&folder.live_report(), "op"), 20_000);
    assert_eq!(numbers(&folder.live_trace(), "op").last(), Some(&20_000));

    let folder = Folder::empty();
    let mut subject = Subject::start(&folder, "");
    subject.obey("limit 400000; names 500");
    folder.await_periodic(|it| it.rows.len() == 500);
    subject.end_by("kill");
    assert_eq!(folder.live_report().rows.len(), 500);
    assert_warns(&folder.live_report(), "there was no room for all of it");
}

#[test]
fn a_removed_folder_comes_back_with_its_reports() {
    let folder = Folder::empty();
    let mut subject = Subject::start(&folder, "");
    subject.obey("ops 2");
    while std::fs::remove_dir_all(folder.path("live")).is_err() {}
    subject.obey("names 1000");
    folder.await_periodic(|it| it.rows.len() == 1002);
    assert!(subject.end_by("ops_and_end 1 exit").success());
    assert_eq!(calls(&folder.live_report(), "op"), 3);
    assert_warns(&folder.live_report(), "was removed");
}

/// A periodic report has 5 calls, and the box 8.
fn killed() -> Folder {
    let folder = Folder::empty();
    let mut subject = Subject::start(&folder, "ON_FULL=ring");
    subject.obey("enter outer; ops 5; dump");
    subject.end_by("ops_and_end 3 kill");
    folder
}

#[test]
fn a_black_box_that_is_torn_damaged_or_newer_is_named_and_the_report_is_kept() {
    let folder = killed();
    let (path, kept) = (
        &folder.live_files(".box")[0],
        calls(&read(std::fs::read(&folder.live_files(".json")[0]).unwrap()), "op"),
    );
    let sound = std::fs::read(path).unwrap();
    let with = |at: usize, bytes: &[u8]| [&sound[..at], bytes, &sound[at + bytes.len()..]].concat();
    for (bytes, words) in [
        (sound[..5000].to_vec(), "it is cut short"),
        (Vec::new(), "it is cut short"),
        (with(0, b"junk"), "does not begin as a black box does"),
        (with(8, &[3]), "its format version is 3, and this opscope reads up to 2"),
        (with(256, &[3]), "damaged in its list of blocks"),
        (with(330, b"\"\""), "damaged in its names"),
    ] {
        std::fs::write(path, bytes).unwrap();
        let report = folder.live_report();
        assert_eq!(calls(&report, "op"), kept, "{words}");
        assert_warns(&report, words);
        let ran = folder.run("export live -o -");
        assert!(ran.err.contains(words), "{}", ran.err);
        assert_eq!(numbers(&opscope_tests::Trace::parse(ran.out.into_bytes()), "op").len(), 5);
    }
    std::fs::write(path, sound).unwrap();
    std::fs::write(&folder.live_files(".json")[0], "{").unwrap();
    assert_eq!(calls(&folder.live_report(), "op"), 8);
    assert_warns(&folder.live_report(), ".live.json cannot be used");
    std::fs::write(path, "").unwrap();
    folder.refuses("report live", "cannot be used");
    folder.refuses("report .", "a folder with no recording");
}

#[test]
fn any_damage_gives_an_error_or_a_sound_report() {
    let sound = std::fs::read(&killed().live_files(".box")[0]).unwrap();
    let used =
        Vec::from_iter((0..sound.len()).step_by(8).filter(|&at| sound[at..at + 8] != [0; 8]));
    let mut outcomes = [0, 0];
    for seed in 0..400 {
        let (mut random, mut bytes) = (fastrand::Rng::with_seed(seed), sound.clone());
        for _ in 0..random.usize(1..3) {
            let at = used[random.usize(..used.len())];
            let word = [0, u64::MAX, random.u64(..), random.u64(..5000), random.u64(..500) << 32]
                [random.usize(..5)];
            bytes[at..at + 8].copy_from_slice(&word.to_le_bytes());
        }
        let read = BlackBox::read(Cursor::new(bytes), None).and_then(|mut black_box| {
            let (report, mut encoder) = (black_box.report()?, ChromeEncoder::default());
            assert_eq!(
                Report::from_json(&report.to_json()).unwrap().paths,
                report.paths,
                "seed {seed}"
            );
            assert!(report.to_string().starts_with("opscope"));
            black_box.buffered()?.iter().for_each(|it| {
                encoder.record(&Record::Start(&it.start()));
                it.replay(&mut encoder, Extent::Whole(&report));
            });
            Ok(())
        });
        outcomes[usize::from(read.is_ok())] += 1;
    }
    assert!(outcomes.iter().all(|&count| count > 50), "{outcomes:?}");
}
