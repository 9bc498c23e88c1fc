//! `opscope report`, and what all commands do with their output.

use std::fs::{self, File};
use std::io::Read;

use crate::support::{Folder, PYTORCH, TRACING, column, read, sequence};

fn folder() -> Folder {
    Folder::with(&[("t.json", TRACING), ("gpu.json", PYTORCH)])
}

#[test]
fn rows_are_sorted_filtered_and_cut() {
    let names = |options: &str| {
        column(&folder().ok(&format!("report t.json {options}")), "Operator").join(" ")
    };
    assert_eq!(names("-f table"), "request forward fetch attention");
    assert_eq!(names("--sort name"), "attention fetch forward request");
    assert_eq!(names("--sort self --reverse --top 2"), "attention fetch");
    assert_eq!(names("--filter f*,request --filter -app::model:*"), "request fetch");
    let top = folder().ok("report t.json --top 1");
    assert!(top.contains("53.3%"), "shares are of the whole: {top}");
    assert!(folder().run("report t.json --filter nothing").err.contains("no row is left"));
    folder().refuses("report t.json --sort speed", "possible values: name, domain");
    folder().refuses("report t.json --filter blas:", "invalid filter");
}

#[test]
fn each_format_by_name_or_by_extension() {
    let (folder, report) = (folder(), read(TRACING));
    assert_eq!(folder.ok("report t.json"), format!("{report:200}"));
    assert_eq!(folder.ok("report t.json -f tree"), format!("{:200}", report.tree()));
    assert_eq!(
        column(&folder.ok("report t.json -f tree --filter fetch"), "Path"),
        ["request", "fetch"]
    );
    assert_eq!(
        folder.ok("report t.json -f folded"),
        "forward 70000\nforward;attention 30000\nrequest 160000\nrequest;fetch 40000\n"
    );
    let on_gpu =
        "step;aten::linear 150000\nstep;aten::linear;aten::addmm 300000\n(unattributed) 7000\n";
    assert_eq!(folder.ok("report gpu.json -f folded --gpu"), on_gpu);
    for name in ["new/r.json", "r.csv", "r.json.gz", "r.txt"] {
        assert_eq!(folder.ok(&format!("report t.json -o {name}")), "");
    }
    // The command adds the key `recordings`.
    assert!(folder.text("new/r.json").starts_with(report.to_json().trim_end_matches('}')));
    assert_eq!(
        (folder.text("r.csv"), folder.text("r.txt")),
        (report.to_csv(), format!("{report:#200}"))
    );
    assert_eq!(folder.ok("report r.json.gz"), folder.ok("report t.json"));
}

#[test]
fn names_stay_text_and_warnings_reach_standard_error() {
    let trace = sequence(&[("a;b\n\u{1b}[0m 5", 1)]);
    let folder = Folder::with(&[("cut.json", trace.trim_end_matches(']'))]);
    let ran = folder.run("report cut.json -f folded");
    assert_eq!((ran.status, &*ran.out), (0, "a:b\\n\\u{1b}[0m 5 1000\n"));
    assert!(ran.err.starts_with("warning: the file is cut short"));
}

#[test]
fn no_output_overwrites_an_input() {
    let folder = folder();
    fs::hard_link(folder.path("t.json"), folder.path("link.json")).unwrap();
    for command in ["report t.json", "diff gpu.json t.json", "merge gpu.json t.json"] {
        for output in ["t.json", "./t.json", "link.json"] {
            folder.refuses(&format!("{command} -o {output}"), "would overwrite the input t.json");
        }
    }
    let input = || File::options().read(true).append(true).open(folder.path("t.json")).unwrap();
    assert_eq!(
        folder.command("report - -o t.json").stdin(input()).output().unwrap().status.code(),
        Some(2)
    );
    assert_eq!(
        folder.command("report t.json").stdout(input()).output().unwrap().status.code(),
        Some(2)
    );
    assert_eq!(folder.text("t.json"), TRACING);
}

#[test]
fn a_failure_leaves_the_earlier_output() {
    let bad = r#"[{"ph": "M", "name": "opscope"}, {"ph": "X", "ts": "soon"}]"#;
    let folder = Folder::with(&[("bad.json", bad), ("out.json", "earlier")]);
    folder.refuses("merge bad.json --strict -o out.json", "bad.json: line 1, column 34");
    assert_eq!(
        (&*folder.text("out.json"), fs::read_dir(folder.path("")).unwrap().count()),
        ("earlier", 2)
    );
}

#[cfg(target_os = "linux")]
#[test]
fn a_full_disk_is_an_error() {
    folder().refuses("report t.json -o /dev/full", "cannot write /dev/full: No space left");
}

#[test]
fn a_closed_pipe_ends_quietly_and_keeps_the_verdict() {
    let names: Vec<_> = (0..3000).map(|index| format!("operator_{index}")).collect();
    let run = |dur| sequence(&names.iter().map(|name| (&**name, dur)).collect::<Vec<_>>());
    let folder = Folder::with(&[("a.json", &run(10)), ("b.json", &run(20))]);
    for (line, status) in [
        ("report a.json", 0),
        ("report a.json -f json", 0),
        ("merge a.json b.json -o -", 0),
        ("diff a.json b.json --fail-above 1%", 1),
    ] {
        let mut child = folder.command(line).spawn().unwrap();
        child.stdout.take().unwrap().read_exact(&mut [0; 10]).unwrap();
        let ended = child.wait_with_output().unwrap();
        assert_eq!(
            (ended.status.code(), &*String::from_utf8_lossy(&ended.stderr)),
            (Some(status), ""),
            "{line}"
        );
    }
}

#[test]
fn help_has_examples_and_shells_have_completions() {
    let folder = folder();
    for command in ["", "report ", "diff ", "merge ", "completions "] {
        assert!(folder.ok(&format!("{command}--help")).contains("Examples:\n"));
    }
    assert!(folder.ok("--help").contains("1 when something grew by more than --fail-above"));
    for shell in ["bash", "zsh", "fish", "powershell"] {
        assert!(folder.ok(&format!("completions {shell}")).contains("fail-above"));
    }
}

#[test]
fn empty_folded_stacks_give_a_warning() {
    let (tasks, _) = opscope_tests::record_exactly(|| {
        drop((opscope::Domain::new("d").task("load").start(), opscope_tests::advance(1000)));
    });
    let folder = Folder::with(&[("tasks", &tasks.to_json()), ("t.json", TRACING)]);
    for line in ["report tasks -f folded", "report t.json -f folded --gpu"] {
        let ran = folder.run(line);
        assert!(ran.out.is_empty() && ran.err.contains("stacks are empty"), "{}", ran.err);
    }
    assert_eq!(folder.run("report t.json -f folded").err, "");
}
