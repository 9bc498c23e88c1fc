//! What a report shows in one screen, and what it says of the rest.

use opscope::memory::{self, Device, Pool};
use opscope::profile_scope;
use opscope_tests::{advance, clock};

use crate::explain::serve;
use crate::support::{Folder, PYTORCH, column, record_as};

/// A model of 40 layers under wrappers, with 100 small operators and a tensor for each layer.
fn model() {
    const POOL: Pool = Pool::new(Device::Cuda(0));
    let words = ["a", "b", "c", "d", "e", "f", "g", "h", "i", "j"];
    let _wrappers = words
        .map(|word| opscope::enter_scope!(format!("wrapper_{word}")))
        .into_iter()
        .rev()
        .collect::<Vec<_>>();
    for layer in 0..40 {
        profile_scope!(format!("layers.{layer}"));
        let _tag = memory::tag(if layer == 7 { "kv" } else { "weights" });
        POOL.allocated((layer + 1) << 30, 1 << 20, 1 << 20, false);
        advance(1000);
        profile_scope!("matmul", flops = 1000);
        advance(10_000);
    }
    for (first, second) in words.iter().flat_map(|it| words.map(|other| (it, other))) {
        profile_scope!(format!("a_small_operator_with_a_long_name_{first}_{second}"));
        advance(10);
    }
    profile_scope!("copy");
    advance(50_000);
}

fn folder_of(work: impl FnOnce()) -> Folder {
    let folder = Folder::with(&[("gpu.json", PYTORCH)]);
    std::fs::write(folder.path("t.opscope"), record_as("t.opscope", clock::config(), work).1)
        .unwrap();
    folder
}

fn printed(folder: &Folder, line: &str, columns: Option<usize>) -> String {
    let mut command = folder.command(line);
    match columns {
        Some(columns) => command.env("COLUMNS", columns.to_string()),
        None => command.env_remove("COLUMNS"),
    };
    String::from_utf8(command.output().unwrap().stdout).unwrap()
}

#[test]
fn a_large_report_fits_one_screen_and_owns_up_to_the_rest() {
    let folder = folder_of(model);
    let titles = |text: &str| {
        let lines = Vec::from_iter(text.lines());
        let headings = lines.windows(2).filter(|it| it[1].starts_with("---"));
        Vec::from_iter(headings.map(|it| it[0].split("  ").next().unwrap().to_owned()))
    };
    let whole = printed(&folder, "report t.opscope gpu.json --long", None);
    for columns in [None, Some(80), Some(60)] {
        let text = printed(&folder, "report t.opscope gpu.json", columns);
        assert!(text.lines().count() <= 50, "{text}");
        assert!(text.lines().all(|it| it.chars().count() <= columns.unwrap_or(120)), "{text}");
        for title in titles(&whole).iter().filter(|it| *it != "Never reached") {
            let is_named = text.contains(&format!("(left out: \"{title}\""));
            assert_ne!(titles(&text).contains(title), is_named, "{title} in\n{text}");
        }
        let shown = column(&text, "Operator");
        let rows = shown.iter().position(|it| it == "(and").unwrap();
        let all = folder.report("t.opscope gpu.json").rows.len();
        assert!(text.contains(&format!("(and {} more; ", all - rows)), "{text}");
        assert!(text.contains("see --long)"), "{text}");
        for name in ["wrapper_a", "matmul", "copy"] {
            assert!(shown.iter().any(|it| it == name), "{name} in\n{text}");
        }
        assert!(!shown.iter().any(|it| it == "wrapper_c" || it.starts_with("layers")), "{text}");
        assert_eq!(column(&text, "Group"), ["layers.*"]);
    }
}

#[test]
fn a_long_report_and_a_file_have_every_row_column_and_name() {
    let folder = folder_of(model);
    folder.ok("report t.opscope -o report.txt");
    let narrow = printed(&folder, "report t.opscope --long", Some(80));
    for text in [folder.text("report.txt"), narrow.clone()] {
        assert!(
            !["(and ", "no room", "left out", "…"].iter().any(|it| text.contains(it)),
            "{text}"
        );
        assert!(
            folder.report("t.opscope").rows.iter().all(|row| text.contains(&row.name)),
            "{text}"
        );
        assert_eq!(column(&text, "Holder on").iter().filter(|it| *it == "weights").count(), 39);
        assert!(["Min", "p90", "p99"].iter().all(|it| text.contains(it)), "{text}");
    }
    assert!(narrow.lines().all(|line| line.chars().count() <= 80), "{narrow}");
    assert_eq!(column(&folder.ok("report t.opscope -n 100"), "Operator").len(), 100);
}

#[test]
fn the_slowest_rank_is_on_the_screen() {
    let folder = folder_of(model);
    let text = printed(&folder, "report t.opscope gpu.json", None);
    assert!(column(&text, "By rank").len() >= 3, "{text}");
}

#[test]
fn at_80_columns_the_median_and_the_longest_call_stay() {
    let folder = folder_of(model);
    let headings = |options: &str| {
        let text = printed(&folder, &format!("report t.opscope{options}"), Some(80));
        let line = text.lines().find(|line| line.starts_with("Operator")).unwrap();
        Vec::from_iter(line.split("  ").map(str::trim).filter(|it| !it.is_empty())).join("|")
    };
    assert_eq!(headings(""), "Operator|Count|Total|Self %|p50|Max");
    assert!(headings(" --sort p90").contains("p90"));
}

#[test]
fn top_keeps_the_latencies_of_futures_that_are_seldom_busy() {
    let folder = folder_of(serve);
    let text = folder.ok("report t.opscope --sort self -n 1");
    assert_eq!(column(&text, "Operator")[0], "infer");
    assert_eq!(column(&text, "Latency")[..2], ["answer", "(and"]);
    assert!(!folder.ok("report t.opscope -n 1 --filter infer").contains("Latency"));
}

#[test]
fn a_filter_chooses_holders_and_kernels_too() {
    let folder = folder_of(model);
    let holders = |globs: &str| {
        let report = folder.report(&format!("t.opscope --filter {globs}"));
        let holders = report.memory.unwrap().devices.swap_remove(0).holders;
        Vec::from_iter(holders.iter().map(|it| it.path.rsplit('/').next().unwrap().to_owned()))
    };
    assert_eq!(holders("layers.3"), ["layers.3"]);
    assert_eq!(holders("kv"), ["layers.7"]);
    assert_eq!(holders("matmul"), [""; 0]);
    assert_eq!((holders("wrapper_b").len(), holders("-layers.3,-kv").len()), (40, 38));
    assert!(folder.ok("report t.opscope --filter layers.3").contains("39 holders of memory"));

    let text = folder.ok("report gpu.json --filter aten::addmm");
    assert_eq!(column(&text, "Kernel"), ["gemm<é>"]);
    assert!(text.contains("300 µs  65.6%"), "a share is of all GPU time: {text}");
}

#[test]
fn holders_with_one_tag_keep_their_paths_at_80_columns() {
    const POOL: Pool = Pool::new(Device::Cuda(0));
    let folder = folder_of(|| {
        let _tag = memory::tag("weights:embeddings.word_embeddings.weight");
        for (block, name) in [(1, "divide_by_the_second_moment"), (2, "take_the_square_root")] {
            profile_scope!(name.to_owned());
            POOL.allocated(block << 30, 1 << 20, 1 << 20, false);
        }
    });
    let text = printed(&folder, "report t.opscope", Some(80));
    let holders = text.split_once("Holder on").unwrap().1;
    for shown in ["At peak", "divide_by_the_second_moment", "take_the_square_root"] {
        assert!(holders.contains(shown), "{text}");
    }
}
