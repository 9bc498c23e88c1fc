//! Runs, ranks and workers: what adds up, and what does not.

use opscope::Report;

use crate::process::{Subject, numbers};
use crate::support::{Folder, column, read};
use crate::{assert_warns, calls};

fn host(report: &Report) -> (u64, u64) {
    let host = report.memory.as_ref().unwrap().device("host").unwrap();
    assert_eq!(host.holders.iter().map(|it| it.at_peak_bytes).sum::<u64>(), host.peak_bytes);
    assert_eq!(host.holders.iter().map(|it| it.live_bytes).sum::<u64>(), host.live_bytes);
    (host.peak_bytes, host.live_bytes)
}

#[test]
fn restarts_add_their_calls_and_times_but_not_their_memory() {
    let folder = Folder::empty();
    for (calls, bytes) in [(1, 1000), (2, 4000), (3, 2000), (4, 3000)] {
        let mut subject = Subject::start(&folder, "RANK=0 ON_FULL=ring");
        subject.obey(&format!("ops {calls}; hold weights {bytes}; dump"));
        subject.end_by("kill");
    }
    let all = folder.live_report();
    let runs = ["1", "2", "3", "last"]
        .map(|run| read(folder.ok(&format!("report live --run {run} -f json"))));
    assert_eq!(
        runs.each_ref().map(|it| (calls(it, "op"), host(it).0)),
        [(1, 1000), (2, 4000), (3, 2000), (4, 3000)]
    );
    assert_eq!((calls(&all, "op"), host(&all)), (10, (4000, 3000)));
    assert_eq!(all.wall_ns, runs.iter().map(|it| it.wall_ns).sum::<u64>());

    let recomputed = folder.json("report live --from-events -f json");
    assert_eq!(
        (&recomputed["wall_ns"], &recomputed["runs"]["count"]),
        (&all.wall_ns.into(), &4.into())
    );
    assert!(
        recomputed["ranks"].is_null() && recomputed["memory"]["devices"][0]["peak_bytes"] == 4000
    );

    let table = folder.ok("report live");
    assert!(table.contains(", added up over 4 runs\n") && !table.contains("By rank"), "{table}");
    assert!(folder.ok("report live --run 2").contains(", in run 2 of 4\n"));
    let trace = opscope_tests::Trace::parse(folder.ok("export live --run 2 -o -").into_bytes());
    assert_eq!(numbers(&trace, "op"), [2, 3]);
    let top = folder.ok("top live");
    let rate = top
        .lines()
        .find_map(|line| line.strip_prefix("op "))
        .unwrap()
        .split("  ")
        .find(|it| !it.is_empty());
    let expected = opscope_format::report::units::metric(1e10 / all.wall_ns as f64, "");
    assert_eq!(rate.unwrap().trim(), expected.trim(), "{top}");
    folder.refuses("report live --run 5", "it has no run 5: the last is run 4");
    folder.refuses("report stderr --run 1", "no folder is named");
}

#[test]
fn only_the_newest_runs_are_kept_apart() {
    let folder = Folder::empty();
    (1..=20).for_each(|n| _ = Subject::start(&folder, "").end_by(&format!("ops_and_end {n} kill")));
    let all = folder.live_report();
    assert!(calls(&all, "op") == 210 && all.wall_ns >= all.row("op").unwrap().self_ns, "{all}");
    assert_eq!(calls(&read(folder.ok("report live --run 4 -f json")), "op"), 4);
    folder.refuses("report live --run 3", "only runs 4 to 20 can be chosen");
}

#[test]
fn a_peak_adds_only_over_processes_that_lived_together() {
    let folder = Folder::empty();
    let holding = |bytes: u64| {
        let mut subject = Subject::start(&folder, "");
        subject.obey(&format!("ops 1; hold weights {bytes}; dump"));
        subject
    };
    let all_along = holding(1);
    holding(500).end_by("exit");
    [holding(300), holding(400)].into_iter().for_each(|it| _ = it.end_by("exit"));
    let late = holding(20);
    opscope_tests::eventually("the three are folded", || {
        folder.live_files(".live.json").len() == 2
    });
    assert_eq!(host(&folder.live_report()), (701, 21));
    holding(690).end_by("exit");
    [late, all_along].into_iter().for_each(|it| _ = it.end_by("exit"));
    let before = folder.live_report();
    assert_eq!((host(&before), before.runs), ((711, 711), None));
    Subject::start(&folder, "").end_by("start_and_exit");
    assert_eq!(read(folder.ok("report live --run 1 -f json")).memory, before.memory);
}

#[test]
fn workers_count_for_their_rank_and_die_only_in_the_middle_of_a_call() {
    let folder = Folder::empty();
    let mut ranks = [0, 1].map(|rank| Subject::start(&folder, &format!("RANK={rank}")));
    ranks[0].obey("ops 1; workers 8 2 _exit; workers 4 1 term; spawn ops_and_end 5 _exit");
    ranks[1].obey("ops 1; workers 4 1 exit");
    ranks.into_iter().for_each(|it| _ = it.end_by("exit"));
    let json = folder.json("report live -f json");
    let counts =
        json["ranks"].as_array().unwrap().iter().map(|it| (&it["rank"], &it["rows"][0]["count"]));
    assert_eq!(serde_json::json!(Vec::from_iter(counts)), serde_json::json!([[0, 26], [1, 5]]));
    assert_eq!(column(&folder.ok("report live --filter op"), "By rank"), ["op"]);
    assert_eq!(
        (&json["unfinished"], &json["warnings"]),
        (&serde_json::Value::Null, &serde_json::json!([]))
    );

    let mut parent = Subject::start(&folder, "");
    parent.obey("ops 1; workers 1 1 kill_in_call");
    parent.end_by("exit");
    let report = folder.live_report();
    assert!(report.unfinished && report.open[0].name == "fatal");
    assert_warns(&report, "ended without finishing (pid");
}

#[test]
fn a_relative_folder_is_one_folder_wherever_processes_move() {
    let folder = Folder::empty();
    std::fs::create_dir(folder.path("elsewhere")).unwrap();
    let mut subject = Subject::start(&folder, "");
    subject.obey("cd elsewhere; ops 1; spawn ops_and_end 2 exit");
    subject.end_by("exit");
    assert_eq!(calls(&folder.live_report(), "op"), 3);
    assert!(!folder.path("elsewhere/live").exists());
}
