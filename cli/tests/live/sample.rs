//! `--sample`, with the kernel's real perf events. No test here depends on how fast the machine is.

use std::io::Write;
use std::process::Command;

use opscope::Report;
use opscope_format::native::fuzzing::unpack_blocks;
use opscope_format::report::sampled::RowSamples;
use opscope_tests::eventually;

use crate::process::{SUBJECT, Subject};
use crate::support::{Folder, Ran, column, tool};
use crate::system;

/// Where the kernel refuses, it says that the test is skipped, or fails it under `OPSCOPE_TEST_REQUIRE_TOOLS`.
fn folder() -> Option<Folder> {
    let folder = Folder::empty();
    let ran = folder.run("run --sample -- true");
    if ran.status == 0 {
        return Some(folder);
    }
    assert!(ran.err.contains("cannot sample, because"), "{}", ran.err);
    assert!(std::env::var_os("OPSCOPE_TEST_REQUIRE_TOOLS").is_none(), "{}", ran.err);
    // Unlike `eprintln!`, this is not captured.
    let _ = writeln!(std::io::stderr(), "skipped: perf events are refused");
    None
}

fn run(folder: &Folder, rate: u32) -> Subject {
    let mut command = folder
        .command(&format!("run --sample --sample-rate {rate} --trace t.opscope -o r.json --"));
    command.arg(std::env::current_exe().unwrap()).args(SUBJECT).env("OPSCOPE_GPU", "0");
    Subject::of(command.stderr(std::fs::File::create(folder.path("stderr")).unwrap()))
}

/// Has the subject obey these lines, and gives the report of the run.
fn sample(folder: &Folder, lines: &str) -> Report {
    let mut subject = run(folder, 997);
    subject.obey(lines);
    assert_eq!(subject.end_by("exit").code(), Some(0), "{}", folder.text("stderr"));
    Report::from_json(&folder.text("r.json")).unwrap()
}

#[track_caller]
fn sampled<'a>(report: &'a Report, row: &str) -> &'a RowSamples {
    let found =
        report.rows.iter().find(|it| it.name == row).unwrap_or_else(|| panic!("{row}: {report}"));
    found.sampled.as_deref().unwrap()
}

/// The samples in which a function whose name ends so has the self time.
fn own(row: &RowSamples, function: &str) -> u64 {
    row.functions.iter().filter(|it| it.name.ends_with(function)).map(|it| it.samples).sum()
}

#[track_caller]
fn assert_three_to_one(row: &RowSamples, [heavy, light]: [&str; 2]) {
    let (heavy, light) = (own(row, heavy), own(row, light));
    assert!(
        heavy + light >= 100 && heavy > 2 * light && heavy < 5 * light,
        "{heavy} and {light}: {row:#?}"
    );
}

#[test]
fn functions_stand_under_their_operator_and_their_shape() {
    let Some(folder) = folder() else { return };
    let report = sample(&folder, "planted shares 120; planted shapes 40");
    let mixed = sampled(&report, "mixed");
    assert_three_to_one(mixed, ["planted::heavy", "planted::light"]);
    assert_eq!(
        mixed.on_cpu_ns + mixed.asleep_ns + mixed.preempted_ns,
        report.row("mixed").unwrap().self_ns
    );
    assert_eq!(
        sampled(&folder.report("t.opscope"), "mixed"),
        mixed,
        "the trace gives what the run gave"
    );
    assert!(
        column(&folder.text("stderr"), "Functions in self time")
            .contains(&"live::planted::heavy".to_owned())
    );
    let folded = folder.ok("report t.opscope -f folded");
    assert!(
        folded.contains("mixed;live::planted::mixed;live::planted::both;live::planted::heavy"),
        "{folded}"
    );

    let split = folder.report("t.opscope --split-by shape");
    for (variant, [wanted, other]) in
        [("shape=0", ["heavy", "light"]), ("shape=1", ["light", "heavy"])]
    {
        let row = split.rows.iter().find(|it| it.variant.as_deref() == Some(variant)).unwrap();
        let row = row.sampled.as_deref().unwrap();
        assert!(own(row, wanted) > 0 && own(row, other) == 0, "{row:#?}");
    }
}

#[test]
fn sleeps_a_lock_and_neighbours_are_each_named() {
    let Some(folder) = folder() else { return };
    let says = |words: &str| {
        let text = folder.ok("explain t.opscope -f json");
        assert!(text.contains(words), "{words}: {}", folder.ok("explain t.opscope"));
    };
    let report = sample(&folder, "planted sleeps 20");
    let naps = sampled(&report, "naps");
    assert!(
        naps.asleep_ns >= 300_000_000
            && naps.on_cpu_flops_per_s > report.row("naps").unwrap().flops_per_s
    );
    assert_eq!(naps.mostly_asleep_on(), Some("a timer"));
    says("`naps` is asleep for");

    let report = sample(&folder, "planted mutex 10");
    assert_eq!(sampled(&report, "wants_lock").mostly_asleep_on(), Some("a lock or another thread"));
    says("`wants_lock` is asleep for");

    let report = sample(&folder, "planted neighbours 20");
    assert!(sampled(&report, "mixed").preempted_ns > sampled(&report, "mixed").on_cpu_ns / 4);
    assert!(own(sampled(&report, "[no scope: neighbour-*]"), "planted::light") > 0);
    says("too few cores");
}

/// It is built as a release is, with no frame pointers. The secret is on its stack all the time.
const PROGRAM: &str = r#"
#include <cstring>
#include <thread>
namespace engine {
inline __attribute__((always_inline)) void steps(long count) { for (volatile long step = 0; step < count; step = step + 1) {} }
template <int N> __attribute__((noinline)) void heavy(int) { steps(3000000); }
__attribute__((noinline)) void light() { steps(1000000); }
__attribute__((noinline)) void light(int) { steps(100000000); }
__attribute__((noinline)) void rounds() {
    volatile char secret[4096];
    for (int at = 0; at < 4096; at++) secret[at] = "RDBQDS"[at % 6] + 1;
    timespec used{};
    while (used.tv_nsec < 700000000 && used.tv_sec == 0) { heavy<2>(secret[0]); light(); clock_gettime(CLOCK_THREAD_CPUTIME_ID, &used); }
}
}
int main(int count, char **) { if (count > 1) engine::light(1); std::thread(engine::rounds).join(); }
"#;

/// A folder in which `PROGRAM` has been built, as `engine`.
fn with_cpp_program() -> Option<Folder> {
    let (folder, compiler) = (folder()?, tool(&["c++"])?);
    std::fs::write(folder.path("engine.cpp"), PROGRAM).unwrap();
    let flags =
        "-O2 -g -fomit-frame-pointer -fno-optimize-sibling-calls -pthread engine.cpp -o engine";
    assert!(
        Command::new(compiler)
            .args(flags.split(' '))
            .current_dir(folder.path(""))
            .status()
            .unwrap()
            .success()
    );
    Some(folder)
}

#[test]
fn overloads_stay_apart_and_an_overwritten_binary_gives_no_wrong_names() {
    let Some(folder) = with_cpp_program() else { return };
    let mut command = folder.command("run --sample -o r.json -- sh -c");
    let script = "cp engine first; ./first; cp /bin/sh first; ./engine both";
    assert!(command.arg(script).output().unwrap().status.success());
    let report = Report::from_json(&folder.text("r.json")).unwrap();
    let first = sampled(&report, "[no scope: first]");
    assert!(own(first, "[first]") > first.samples / 2, "{first:#?}");
    let second = sampled(&report, "[no scope: engine]");
    assert!(
        own(second, "engine::light(int)") > 0 && own(second, "engine::light()") > 0,
        "{second:#?}"
    );
}

#[test]
fn a_cpp_program_that_starts_later_is_read_without_its_binary() {
    let Some(folder) = with_cpp_program() else { return };
    let mut command = folder.command("run --sample --trace t.opscope -- sh -c");
    let ran = Ran::from(command.arg("sleep 0.1; ./engine; rm engine; exit 3").output().unwrap());
    assert_eq!(ran.status, 3, "{}", ran.err);
    assert_eq!(column(&ran.err, "Worth annotating"), ["engine::heavy<2>", "engine::light"]);

    let report = folder.report("t.opscope");
    let row = sampled(&report, "[no scope: engine]");
    assert_three_to_one(row, ["heavy<2>", "light"]);
    assert_eq!(row.functions[0].hottest_place(), "engine.cpp:5, in engine::steps");
    let caller = row.functions.iter().find(|it| it.name == "engine::rounds").unwrap();
    assert!(caller.total_samples >= own(row, "heavy<2>") + own(row, "light"));
    assert!(folder.ok("explain t.opscope").contains("is in `engine::heavy<2>`"));
    let stored = unpack_blocks(&std::fs::read(folder.path("t.opscope")).unwrap()).concat();
    let has = |text: &str| stored.windows(text.len()).any(|bytes| bytes == text.as_bytes());
    assert!(has("engine::light") && !has("SECRET"));
}

#[test]
fn a_stack_that_is_too_deep_is_counted_and_keeps_its_innermost_function() {
    let Some(folder) = folder() else { return };
    let report = sample(&folder, "planted deep 30");
    let rows = report.rows.iter().filter_map(|row| row.sampled.as_deref());
    let in_heavy: u64 = rows.map(|row| own(row, "planted::heavy")).sum();
    assert!(in_heavy > 10 && report.sampling.unwrap().cut_stacks >= in_heavy);
}

#[test]
fn samples_that_a_stopped_command_misses_are_counted() {
    let Some(folder) = folder() else { return };
    let mut subject = run(&folder, 5000);
    subject.obey("ops 1");
    subject.signal(libc::SIGSTOP);
    subject.obey("planted shares 100");
    subject.signal(libc::SIGCONT);
    assert_eq!(subject.end_by("exit").code(), Some(0));
    let report = folder.report("t.opscope");
    let Some(sampling) = &report.sampling else { panic!("{report}") };
    assert!(sampling.lost_samples > sampled(&report, "mixed").samples / 4, "{report}");
    assert!(
        folder
            .text("stderr")
            .contains(&format!("warning: {} samples were lost", sampling.lost_samples))
    );
}

#[test]
fn a_killed_program_keeps_its_samples() {
    let Some(folder) = folder() else { return };
    let mut subject = run(&folder, 997);
    subject.obey("planted shares 20; enter stuck; planted unannotated 20");
    assert_eq!(subject.end_by("kill").code(), Some(137));
    let report = Report::from_json(&folder.text("r.json")).unwrap();
    for row in ["mixed", "[still open: stuck]"] {
        assert!(own(sampled(&report, row), "planted::heavy") > 0, "{report}");
    }
    // A sample at the very edge of a call may fall outside it, since the two have different clocks.
    let in_stuck = own(sampled(&report, "[still open: stuck]"), "planted::heavy");
    let unscoped = report.rows.iter().filter(|row| row.name.starts_with("[no scope"));
    for row in unscoped.filter_map(|row| row.sampled.as_deref()) {
        assert!(own(row, "planted::heavy") <= in_stuck / 4, "{report}");
    }
}

#[test]
fn a_capture_samples_threads_that_were_running_already() {
    let Some(folder) = folder() else { return };
    let mut subjects = [0, 1].map(|rank| Subject::start(&folder, &format!("RANK={rank}")));
    subjects[0].obey("ops 1; planted_thread shares");
    subjects[1].obey("ops 1; planted_thread sleeps");
    eventually("both work", || {
        ["mixed", "naps"].iter().all(|it| crate::calls(&folder.live_report(), it) > 0)
    });
    folder.ok("capture live --for 700ms --sample -o t.opscope");
    let report = folder.report("t.opscope");
    assert!(own(sampled(&report, "mixed"), "planted::heavy") > 0, "{report}");
    assert!(sampled(&report, "naps").asleep_ns > sampled(&report, "naps").on_cpu_ns, "{report}");
    folder.refuses("capture live --for 1s --sample -o t.json", "no place for stack samples");
    folder.refuses("capture live --for 1s -o t.pprof", "add --sample");
}

#[test]
fn a_refusal_comes_with_its_remedy_before_the_program_starts() {
    let folder = Folder::empty();
    let confined = |line: &str| {
        let mut command = folder.command(line);
        system::forbid_perf_events(&mut command);
        Ran::from(command.output().unwrap())
    };
    let ran = confined("run --sample -- touch started");
    assert!(ran.status == 2 && !folder.path("started").exists());
    assert!(
        ran.err.contains("cannot sample, because") && ran.err.contains("CAP_PERFMON"),
        "{}",
        ran.err
    );
    let checks: serde_json::Value = serde_json::from_str(&confined("doctor -f json").out).unwrap();
    let check =
        checks["checks"].as_array().unwrap().iter().find(|it| it["name"] == "sampling").unwrap();
    assert!(
        check["status"] == "absent" && check["remedy"].as_str().unwrap().contains("CAP_PERFMON"),
        "{check}"
    );
}
