//! `opscope diff`.

use opscope::profile_scope;
use opscope_tests::{advance, record_exactly};

use crate::own::allocate;
use crate::support::{Folder, MXNET, PYTORCH, column, sequence};

fn runs(old: &[(&str, u64)], new: &[(&str, u64)]) -> Folder {
    Folder::with(&[("old", &sequence(old)), ("new", &sequence(new))])
}

fn status(folder: &Folder, options: &str) -> i32 {
    folder.run(&format!("diff old new --fail-above {options}")).status
}

#[test]
fn one_slowed_operator_of_twenty_is_ranked_first() {
    let run = |slowed, noise: u64| {
        let (report, _) = record_exactly(|| {
            profile_scope!("step");
            for index in 0..20 {
                profile_scope!(&format!("op{index}"));
                advance(
                    (index + 1) * 1_000_000 * if index == slowed { 2 } else { 1 } + noise * index,
                );
            }
        });
        report.to_json()
    };
    let folder = Folder::with(&[("old", &run(99, 0)), ("new", &run(2, 20_000))]);
    let ran = folder.run("diff old new --fail-above 10%");
    assert_eq!((ran.status, &*column(&ran.out, "Self time")[0]), (1, "op2"));
    assert!(ran.out.ends_with("failed: grew by more than 10%: op2 (+101.3%)\n"), "{}", ran.out);
    assert_eq!(column(&folder.ok("diff old new --by total"), "Total time")[..2], ["step", "op2"]);
    assert_eq!(column(&folder.ok("diff new old --fail-above 10%"), "Self time")[0], "op2");
}

#[test]
fn new_and_vanished_rows_are_ranked_with_the_rest() {
    let folder = runs(
        &[("gone", 3000), ("same", 50), ("up", 1000)],
        &[("up", 2000), ("same", 50), ("fresh", 2000)],
    );
    let grown = runs(&[("gone", 3000), ("up", 1000)], &[("up", 3500), ("fresh", 2000)]);
    let ran = grown.run("diff old new --fail-above 500% --top 1");
    assert_eq!(
        (ran.status, column(&ran.out, "Self time").join(" ")),
        (1, "gone fresh (all) (and".into())
    );
    assert_eq!(
        column(&folder.ok("diff old new"), "Self time"),
        ["gone", "fresh", "up", "(all)", "(and"]
    );
}

#[test]
fn the_threshold_and_the_floor_are_both_needed() {
    let exact = runs(&[("a", 10_000)], &[("a", 11_000)]);
    assert_eq!(
        ["10%", "9.9%", "9", "1% --noise-floor 1ms"].map(|options| status(&exact, options)),
        [0, 1, 1, 0]
    );
    let tiny =
        runs(&[("big", 1_000_000), ("tiny", 1)], &[("big", 1_000_000), ("tiny", 4000), ("new", 9)]);
    assert_eq!(
        ["10%", "10% --noise-floor 0", "10% --noise-floor 0 --filter big"]
            .map(|options| status(&tiny, options)),
        [0, 1, 0]
    );
    let names: Vec<_> = (0..500).map(|index| index.to_string()).collect();
    let all = |dur| names.iter().map(|name| (&**name, dur)).collect::<Vec<_>>();
    assert!(
        runs(&all(10), &all(20))
            .run("diff old new --fail-above 10%")
            .out
            .ends_with("10%: (all) (+100.0%)\n")
    );
}

#[test]
fn means_compare_runs_of_different_lengths() {
    let longer = runs(&[("a", 1000); 2], &[("a", 1000); 9]);
    assert_eq!(["10%", "10% --by mean"].map(|options| status(&longer, options)), [1, 0]);
    assert_eq!(status(&runs(&[("a", 10); 900], &[("a", 12); 100]), "10% --by mean"), 1);
}

#[test]
fn the_resident_size_and_untracked_bytes_are_not_compared() {
    let with_host = |peak: u64, resident: u64| {
        let host = serde_json::json!({
            "device": "host", "peak_bytes": peak, "resident_bytes": resident, "untracked_bytes": resident,
        });
        let mut report = crate::support::read(sequence(&[("a", 10)]));
        report.memory = serde_json::from_value(serde_json::json!({ "devices": [host] })).unwrap();
        report.to_json()
    };
    for peak in [0, 8 << 20] {
        let folder =
            Folder::with(&[("old", &with_host(peak, 1 << 20)), ("new", &with_host(peak, 1 << 30))]);
        assert_eq!(status(&folder, "1% --memory-floor 0"), 0);
        let sections = folder.json("diff old new -f json")["sections"].to_string();
        assert_eq!(sections.contains("Memory at the peak"), peak > 0, "{sections}");
    }
}

#[test]
fn gpu_time_and_peak_memory_fail_too() {
    let slower = Folder::with(&[
        ("old", PYTORCH),
        ("new", &PYTORCH.replace("\"dur\": 300", "\"dur\": 600")),
        ("cpu", MXNET),
    ]);
    let ran = slower.run("diff old new --fail-above 10%");
    assert_eq!((ran.status, &*column(&ran.out, "GPU self time")[0]), (1, "aten::addmm"));
    assert!(slower.ok("diff old cpu").contains("only the old run recorded GPU time"));

    let [old, new] = [1, 4].map(|steps| record_exactly(|| allocate(steps)).0.to_json());
    let folder = Folder::with(&[("old", &old), ("new", &new)]);
    assert_eq!(["10%", "10% --memory-floor 6MiB"].map(|options| status(&folder, options)), [1, 0]);
    let section = &folder.json("diff old new -f json")["sections"][1];
    assert_eq!(section["rows"][0]["name"], "<b>kv</b> in run");
    assert_eq!(
        (&section["all"]["old"], &section["all"]["new"]),
        (&(11 << 20).into(), &(17 << 20).into())
    );
}

#[test]
fn markdown_keeps_names_as_text() {
    let name = "a|b`<img> @you\n";
    let folder = runs(&[(name, 1000)], &[(name, 1500), ("fresh", 1)]);
    assert_eq!(folder.run("diff old new --fail-above 60% -o out.md").status, 0);
    let expected = "\
### opscope: `old (1.00 ms) → new (1.50 ms)`

**warning**: `one run on each side cannot show the noise between runs: give several with --old and --new, or use --run`

**passed**: `nothing grew by more than 60% and the noise floor (100 µs)`

| Self time | Old | New | Change | Change % | Calls |
| :-- | --: | --: | --: | --: | --: |
| `` a\\|b`<img> @you\\n `` | 1.00 ms | 1.50 ms | +500 µs | +50.0% | 1 |
| `fresh` | - | 1.00 µs | +1.00 µs | new | 1 |
| `(all)` | 1.00 ms | 1.50 ms | +501 µs | +50.1% |  |
";
    assert_eq!(folder.text("out.md"), expected);
}

#[test]
fn errors_exit_with_two() {
    let folder = runs(&[("a", 1)], &[]);
    folder.refuses("diff old absent", "absent: No such file");
    folder.refuses("diff old new --fail-above 10%", "new: it has no rows");
    folder.refuses("diff old old --fail-above 10% --filter b", "none of its rows passes --filter");
    for percent in ["0.1", "-5%", "NaN%", "ten"] {
        folder.refuses(&format!("diff old old --fail-above {percent}"), "expected a percentage");
    }
    folder.refuses("diff old old --noise-floor 5", "expected a time");
}

#[test]
fn rows_without_self_time_are_judged_by_their_total() {
    let run = |task_ms: u64, op_ms: u64| {
        let (report, _) = record_exactly(|| {
            drop((opscope::Domain::new("d").task("load").start(), advance(task_ms * 1_000_000)));
            let _frame = opscope::Domain::new("d").frame("frame").start();
            profile_scope!("wrapper");
            drop((opscope::enter_scope!("op"), advance(op_ms * 1_000_000)));
            drop((opscope::enter_scope!("jitter"), advance(1000 * op_ms)));
        });
        report.to_json()
    };
    let folder = Folder::with(&[("old", &run(1, 5)), ("new", &run(20, 5)), ("op", &run(1, 10))]);
    assert_eq!(["10%", "10% --by mean", "10% --by total"].map(|by| status(&folder, by)), [1; 3]);
    let out = folder.run("diff old new --fail-above 10%").out;
    assert!(out.ends_with("10%: load (+1900.0%)\n"), "{out}");
    let out = folder.run("diff old op --fail-above 10%").out;
    assert_eq!(column(&out, "Self time"), ["op", "jitter", "(all)"]);
    assert_eq!(column(&out, "Total time (no self time)"), ["frame", "wrapper", "(and"]);
    assert!(out.contains("10%: op (+100.0%), "), "{out}");
}
