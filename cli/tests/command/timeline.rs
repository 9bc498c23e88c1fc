//! The page's timeline.

use opscope::{counter, profile_scope};
use opscope_tests::advance;
use serde_json::{Value, json};

use crate::browser::Browser;
use crate::explain::serve;
use crate::html::{add_page, data};
use crate::own::allocate;
use crate::support::{Folder, MXNET, PYTORCH, span};

const MS: u64 = 1_000_000;

/// Nine requests of 2 ms each. The seventh takes 40 ms, since its job is queued behind another thread's `compact`.
fn requests() {
    allocate(3);
    for id in 0..9 {
        counter!("depth", id);
        profile_scope!("request", args(id));
        let job = opscope::bind(|| {
            profile_scope!("job");
            advance(2 * MS);
        });
        let _waiting = opscope::waiting();
        let worker = std::thread::Builder::new().name("worker".to_owned()).spawn(move || {
            if id == 6 {
                profile_scope!("compact", args(level = 3));
                advance(38 * MS);
            }
            job();
        });
        worker.unwrap().join().unwrap();
    }
    // A counter outlives the recording, and other tests' reports would list it.
    counter!("depth", 0);
}

#[test]
fn it_shows_the_run_and_what_else_ran_during_a_slow_call() {
    let folder = Folder::with(&[]);
    add_page(&folder, "page.html", requests);
    let Some(mut page) = Browser::open(&folder.path("page.html")) else { return };
    page.shows(
        "texts('.overview .label').slice(0, 3)",
        json!([
            "Time of each request longest 40.0 ms",
            "Memory on cuda:0 1.00 MiB to 15.0 MiB",
            "depth 0 to 8"
        ]),
    );
    page.hover("one('.overview')");
    page.shows("texts('.overview .label')[2]", json!("depth 6"));
    page.shows("texts('.queue .label')", json!(["Queued for a worker at most 1 at once"]));
    page.shows("texts('.reading')[0].split(' · ').at(-1)", json!("id=6"));
    page.hover("named('.span.other', 'compact')");
    page.shows(
        "texts('.reading')",
        json!(["compact: 38.0 ms · from 0.012006s · worker · level=3"]),
    );
    page.hover("named('.span.under', 'job')");
    page.shows("texts('.reading')[0].includes('queued for 38.0 ms')", json!(true));
    page.get("one('.span.call').focus()");
    page.press("ArrowRight");
    page.shows("texts('.reading')[0].split(' · ').at(-1)", json!("id=7"));
    for theme in ["dark", "light"] {
        page.set_theme(theme);
        page.shows("faintTexts()", json!([]));
    }

    // The command that the page gives is run as it stands.
    let exported = |page: &mut Browser| {
        let command = page.get("texts('.command')[0]");
        let line = command.as_str().unwrap().strip_prefix("opscope ").unwrap();
        folder.ok(&line.replace(".pftrace", ".json"));
        folder.report("window.json").row("compact").map(|row| row.total_ns)
    };
    assert_eq!(exported(&mut page), Some(38 * MS));
    page.drag("one('.overview')", [0.02, 0.15]);
    assert_eq!(exported(&mut page), None);
    page.press("Escape");
    page.shows("document.activeElement.className", json!("overview"));
    assert_eq!(exported(&mut page), Some(38 * MS));
    page.set_width(400);
    page.shows("document.documentElement.scrollWidth <= innerWidth", json!(true));
}

#[test]
fn a_name_among_the_slowest_calls_leads_to_that_call() {
    let folder = Folder::with(&[]);
    add_page(&folder, "page.html", serve);
    let Some(mut page) = Browser::open(&folder.path("page.html")) else { return };
    page.click("named('#slowest .link', 'fetch')");
    page.shows("[texts('.span.call'), isInView(one('.span.call'))]", json!([["fetch"], true]));
    page.shows("texts('.lane .label')[0]", json!("In flight"));
}

#[test]
fn another_tools_counters_and_memory_are_charted() {
    let counter = json!({"name": "depth", "ph": "C", "pid": 1, "ts": 5, "args": {"value": 3}});
    let own = json!([span("step", 0, 10), counter]).to_string();
    let folder = Folder::with(&[("t.json", &own), ("mxnet.json", MXNET), ("gpu.json", PYTORCH)]);
    for (file, kind) in [("t", "counter"), ("mxnet", "memory"), ("gpu", "memory")] {
        let data = data(&folder.ok(&format!("report {file}.json -f html")));
        let charts = data["explanation"]["timeline"]["charts"].as_array().unwrap();
        assert!(charts.iter().any(|chart| chart["kind"] == kind), "{file}");
    }
}

#[test]
fn its_size_does_not_grow_with_the_trace_and_what_is_not_drawn_is_counted() {
    let timeline = |ticks: u64| {
        let mut spans = vec![span("step", 0, 10), span("step", 10, 10), span("step", 20, 200_000)];
        let length = 200_000 / ticks;
        spans.extend((0..ticks).map(|n| span("tick", 20 + n * length, length)));
        let folder = Folder::with(&[("t.json", &json!(spans).to_string())]);
        data(&folder.ok("report t.json -f html"))["explanation"]["timeline"].clone()
    };
    for ticks in [700, 50_000] {
        let timeline = timeline(ticks);
        assert!(timeline.to_string().len() < 40_000, "{ticks}");
        let call = &timeline["calls"][0];
        let bars = |lane: &Value| lane["bars"].as_array().unwrap().len() as u64;
        let drawn: u64 = call["lanes"].as_array().unwrap().iter().map(bars).sum();
        assert_eq!(drawn + call["more_spans"].as_u64().unwrap(), ticks + 3);
        assert_eq!(call["lanes"][0]["busy"], json!([[0, 1000]]));
    }
}
