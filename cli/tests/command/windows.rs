//! One time axis: `--from`, `--to`, and files that cover a part of a recording.

use fastrand::Rng;
use opscope::{Report, enter_scope, profile_scope};
use opscope_tests::{advance, clock, times};
use serde_json::Value;

use crate::parts::three_files;
use crate::program::{ALL_KINDS, program};
use crate::support::{Folder, Ran, record_as, sequence};

const MS: u64 = 1_000_000;

/// `serve` lasts 100 ms. In each 10 ms of it, a `request` begins after 2 ms and takes 6 ms, or 8 ms the seventh time.
fn service(file: &str) -> (Report, Folder) {
    let (live, trace) = record_as(file, clock::config(), || {
        profile_scope!("serve");
        for number in 0..10 {
            let ms = if number == 6 { 8 } else { 6 };
            advance(2 * MS);
            drop((enter_scope!("request"), advance(ms * MS)));
            advance((8 - ms) * MS);
        }
    });
    let folder = Folder::with(&[]);
    std::fs::write(folder.path("t"), trace).unwrap();
    (live, folder)
}

#[track_caller]
fn in_tokyo(folder: &Folder, line: &str) -> String {
    let ran = Ran::from(folder.command(line).env("TZ", "JST-9").output().unwrap());
    assert_eq!(ran.status, 0, "{line}: {}", ran.err);
    ran.out
}

#[test]
fn a_window_has_only_the_time_inside_it() {
    for file in ["t.opscope", "t.json"] {
        let (_, folder) = service(file);
        folder.ok("export t --from 15ms --to 35ms -o window.json");
        folder.ok("merge window.json -o merged.json");
        for input in ["t --from 15ms --to 35ms", "window.json", "merged.json"] {
            let report = folder.report(input);
            assert_eq!(report.wall_ns, 20 * MS, "{input}");
            assert_eq!(times(&report, "serve"), (1, 20 * MS, 8 * MS), "{input}");
            assert_eq!(times(&report, "request"), (3, 12 * MS, 12 * MS), "{input}");
            let explanation = folder.json(&format!("explain {input} -f json"));
            assert_eq!(explanation["wall_ns"], 20 * MS, "{input}");
            assert_eq!(explanation["critical_path"]["length_ns"], 20 * MS, "{input}");
        }
    }
}

#[test]
fn the_self_times_of_adjacent_windows_add_up_to_the_whole() {
    let mut compared = 0;
    for (seed, file) in (0..60).zip(["t.opscope", "t.json"].into_iter().cycle()) {
        let mut random = Rng::with_seed(seed);
        let (live, trace) = record_as(file, clock::config(), || program(&mut random, 1, ALL_KINDS));
        let folder = Folder::with(&[]);
        std::fs::write(folder.path("t"), trace).unwrap();
        let cut = random.u64(..=live.wall_ns);
        let halves = ["to", "from"].map(|side| folder.report(&format!("t --{side} {cut}ns")));
        assert_eq!(halves[0].wall_ns + halves[1].wall_ns, live.wall_ns, "seed {seed}");
        let self_ns = |report: &Report, name: &str| {
            report.rows.iter().filter(|row| row.name == name).map(|row| row.self_ns).sum::<u64>()
        };
        for name in live.rows.iter().map(|row| &*row.name) {
            let sum = self_ns(&halves[0], name) + self_ns(&halves[1], name);
            assert_eq!(sum, self_ns(&live, name), "seed {seed}: {name}");
            compared += 1;
        }
    }
    assert!(compared > 200);
}

#[test]
fn a_slow_calls_times_find_it_again() {
    let (live, folder) = service("t.opscope");
    folder.ok("export t --from 50ms -o late.json");
    let began = live.process.unwrap().start_unix_ns;
    let of_day = |ns: u64| {
        let ns = (began + ns + 9 * 3600 * 1000 * MS) % (24 * 3600 * 1000 * MS);
        let seconds = ns / (1000 * MS);
        format!(
            "{}:{:02}:{:02}.{:09}",
            seconds / 3600,
            seconds / 60 % 60,
            seconds % 60,
            ns % (1000 * MS)
        )
    };
    for file in ["t", "late.json"] {
        let text = in_tokyo(&folder, &format!("explain {file} --within request"));
        let millisecond = of_day(62 * MS);
        let millisecond = &millisecond[..millisecond.len() - 6];
        assert!(
            text.lines().any(|it| it.contains("0.062000s") && it.contains(millisecond)),
            "{text}"
        );
        for (from, to) in [("0.062000s".into(), "70ms".into()), (of_day(62 * MS), of_day(70 * MS))]
        {
            let report =
                in_tokyo(&folder, &format!("report {file} --from {from} --to {to} -f json"));
            assert_eq!(
                times(&Report::from_json(&report).unwrap(), "request"),
                (1, 8 * MS, 8 * MS),
                "{from}"
            );
        }
    }
}

#[test]
fn a_part_is_explained_without_what_came_before_it() {
    let (_, folder) = three_files();
    // `train` began with the first part, and ends in this one.
    let explanation = folder.json("explain 3.json --within step -f json");
    assert_eq!(
        [&explanation["wall_ns"], &explanation["within"]["calls"][0]["start_ns"]],
        [110, 220]
    );
    assert_eq!(folder.json("explain 3.json -f json")["critical_path"]["length_ns"], 110);
    assert!(folder.ok("explain 3.json").contains("those of the part inside: 1"));
    folder.refuses(
        "explain 3.json --to 100ns",
        "nothing happened in the window up to 100ns: the input covers",
    );
    let window: Value = folder.json("export 3.json --from 220ns --to 221ns -o -");
    assert!(window.to_string().contains(r#""name":"step""#));
}

#[test]
fn another_tools_trace_counts_from_its_first_event() {
    let trace = sequence(&[("a", 10), ("b", 10)])
        .replace(r#""ts":"#, r#""ts":70"#)
        .replace(":700", ":7000");
    let folder = Folder::with(&[("t", &trace)]);
    let report = folder.report("t --from 5us --to 12us");
    assert_eq!((report.wall_ns, times(&report, "a").1, times(&report, "b").1), (7000, 5000, 2000));
    folder.refuses("report t --from 14:03:07", "does not say when it began");
}

#[test]
fn a_window_that_cannot_be_had_is_refused_and_an_empty_one_is_named() {
    let (live, folder) = service("t.opscope");
    std::fs::write(folder.path("r"), live.to_json()).unwrap();
    folder.refuses("report r --from 1ms", "it is a report, which has no events");
    folder.refuses("explain t --from 2s --to 1s", "--from 2s is after --to 1s");
    folder.refuses("report t --from 15", "such as 1.5s");
    assert!(folder.ok("report t --from 1h").contains("nothing happened in the window from 1h on"));
}

#[test]
fn a_time_of_day_is_on_one_of_the_traces_days() {
    // In Tokyo, these are at 20:59 and, in the second trace, also at 00:59 on the next day.
    let span =
        |hours: u64| crate::support::span("op", (1_699_963_140 + 3600 * hours) * 1_000_000, 10);
    let [evening, night] = [&[0][..], &[0, 4]]
        .map(|hours| Value::from_iter(hours.iter().copied().map(span)).to_string());
    let folder = Folder::with(&[("evening", &evening), ("night", &night)]);
    for (input, calls) in [
        ("evening --from 8:00 --to 22:00", 1),
        ("evening --from 21:10", 0),
        ("night --from 20:00 --to 2:00", 2),
        ("night --from 0:30", 1),
    ] {
        let report =
            Report::from_json(&in_tokyo(&folder, &format!("report {input} -f json"))).unwrap();
        assert_eq!(report.row("op").map_or(0, |row| row.count), calls, "{input}");
    }
}
