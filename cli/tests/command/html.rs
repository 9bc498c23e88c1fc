//! The HTML report, in a real browser.

use std::process::Command;

use opscope::profile_scope;
use opscope_tests::{advance, record_exactly};
use serde_json::{Value, json};

use crate::own::allocate;
use crate::support::{Folder, PYTORCH, is_root, tool};

const HOSTILE: &str = "</script><!--<img src=x onerror=\"document.title='run'\">&amp;";

fn page() -> Folder {
    let (_, trace) = record_exactly(|| {
        allocate(3);
        profile_scope!(HOSTILE);
        advance(20_000);
    });
    let folder =
        Folder::with(&[("own.json", &json!(trace.events).to_string()), ("gpu.json", PYTORCH)]);
    folder.ok("report own.json gpu.json -o page.html");
    folder
}

#[test]
fn the_page_refers_to_nothing_and_holds_no_markup_of_the_users() {
    let page = page().text("page.html").replace("http://www.w3.org/2000/svg", "");
    assert!(page.contains("default-src 'none'"));
    assert!(["://", "<img", "<b>", "<!--", "innerHTML"].iter().all(|text| !page.contains(text)));
}

#[test]
fn it_sorts_searches_zooms_and_draws_in_chromium() {
    let Some(browser) = tool(&["chromium", "chromium-browser", "google-chrome"]) else { return };
    let folder = page();
    let driven =
        format!("{}<script>{}</script>", folder.text("page.html"), include_str!("drive_page.js"));
    std::fs::write(folder.path("driven.html"), driven).unwrap();
    let flags = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking \
        --disable-component-update --disable-sync --disable-dev-shm-usage --window-size=1200,900 --dump-dom";
    let ran = Command::new(browser)
        .args(flags.split(' ').chain(is_root().then_some("--no-sandbox")))
        .arg(format!("--user-data-dir={}", folder.path("profile").display()))
        .arg(folder.path("driven.html"))
        .output()
        .unwrap();
    let dom = String::from_utf8_lossy(&ran.stdout);
    let seen = dom.split_once("<pre>").and_then(|(_, rest)| rest.split_once("</pre>"));
    let seen: Value = serde_json::from_str(seen.unwrap_or_else(|| panic!("{ran:?}")).0).unwrap();
    let expected = json!({
        "title": "own.json and 1 more · opscope",
        "injected": 0,
        "byTotal": ["step", "aten::addmm", "aten::linear", HOSTILE, "run", "cudaLaunchKernel"],
        "bySelf": "aten::addmm",
        "bySelfReversed": "aten::linear",
        "found": ["aten::linear", "aten::addmm"],
        "undimmed": ["aten::linear", "aten::addmm"],
        // Percent of the graph's width: 60 µs of 126, and then 5.5 of 60.
        "widths": [48, 100, 9, 48],
        "gpuWidth": 66,
        "busy": "cuda:0 busy for 357 µs35.7%",
        "legend": ["weights", "<b>kv</b>", "untagged"],
        // Percent of the peak, from the top layer down: 15, 14 and 8 MiB.
        "heights": [100, 93, 53],
        "holders": ["weights", "<b>kv</b>", "(untagged)"],
    });
    assert_eq!(seen, expected);
}
