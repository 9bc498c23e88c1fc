//! The HTML report, in a real browser.

use opscope::memory::{self, Device, Pool};
use opscope::{enter_scope, profile_scope};
use opscope_tests::{advance, clock, record_exactly};
use serde_json::{Value, json};

use crate::browser::Browser;
use crate::explain::{rank, serve};
use crate::own::allocate;
use crate::support::{Folder, PYTORCH, read, record_as, sequence, span};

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

/// What a page's scripts are given.
pub fn data(page: &str) -> Value {
    let (_, rest) = page.split_once("id=\"data\">").unwrap();
    serde_json::from_str(rest.split_once("</script>").unwrap().0).unwrap()
}

/// Adds the page of a native trace of `work` to a folder.
pub fn add_page(folder: &Folder, name: &str, work: impl FnOnce()) {
    let (_, trace) = record_as("t.opscope", clock::config(), work);
    std::fs::write(folder.path("t.opscope"), trace).unwrap();
    folder.ok(&format!("report t.opscope -o {name}"));
}

#[test]
fn it_sorts_searches_zooms_and_draws_in_chromium() {
    let folder = page();
    let Some(mut page) = Browser::open(&folder.path("page.html")) else { return };
    page.shows("document.title", json!("own.json and 1 more · opscope"));
    let by_total =
        json!(["step", "aten::addmm", "aten::linear", HOSTILE, "run", "cudaLaunchKernel"]);
    page.shows("[operators(), texts('#operators [aria-sort]')]", json!([by_total, ["Total"]]));
    page.click("named('#operators th button', 'Self')");
    page.shows("operators()[0]", json!("aten::addmm"));
    page.click("named('#operators th button', 'Self')");
    page.shows(
        "[operators()[0], texts('#operators [aria-sort=ascending]')]",
        json!(["aten::linear", ["Self"]]),
    );

    // The second is under the first, so their 60 µs count once.
    page.search("ATEN");
    let found = ["aten::linear", "aten::addmm"];
    page.shows("[operators(), texts('.frame:not(.dim)')]", json!([found, found]));
    page.shows(
        "texts('.found, #operators .count')",
        json!([
            "2 frames marked: 60.0 µs, 47.6% of all host time.",
            "The search matches 2 of 6 rows."
        ]),
    );
    for theme in ["dark", "light"] {
        page.set_theme(theme);
        page.shows("faintTexts()", json!([]));
    }
    page.go_to(&folder.path("gpu.json"));
    page.go_back();
    page.shows(
        "[one('input').value, operators().sort()]",
        json!(["ATEN", ["aten::addmm", "aten::linear"]]),
    );
    page.press("Escape");
    page.shows("[one('input').value, operators(), faintTexts()]", json!(["", by_total, []]));

    // Percent of the graph's width: 60 µs of 126, and then 5.5 of 60.
    page.shows("width('aten::addmm')", json!(48));
    page.click("frame('aten::addmm')");
    page.shows("[width('aten::addmm'), width('cudaLaunchKernel')]", json!([100, 9]));
    page.hover("frame('cudaLaunchKernel')");
    let figures = "cudaLaunchKernel: 5.50 µs in and under it on all threads · 9.2% of its caller aten::addmm \
        · 4.4% of all host time · 5.50 µs self · 5.50 µs total in 1 call, from entry to exit";
    page.shows("texts('.detail')", json!([figures]));
    page.click("named('button', 'Reset zoom')");
    page.shows("width('aten::addmm')", json!(48));

    // Of 457 µs on the GPU.
    page.click("named('#flame button', 'GPU')");
    page.shows(
        "['aten::addmm', 'gemm<é>', 'Memcpy HtoD', 'stray'].map(width)",
        json!([66, 66, 33, 2]),
    );
    page.shows(
        "cells('kernels', ['Name', 'Launched by'])",
        json!(["gemm<é> | aten::addmm", "Memcpy HtoD | aten::linear", "stray | "]),
    );
    page.shows(
        "texts('.tile').find((text) => text.includes('busy'))",
        json!("cuda:0 busy for 357 µs35.7% of the 1.00 ms recorded"),
    );

    page.shows(
        "[...all('.legend')[0].children].map((key) => key.textContent)",
        json!([
            "cuda:0, own.json at 5.00 µs: 15.0 MiB, the peak",
            "weights 8.00 MiB",
            "<b>kv</b> 6.00 MiB",
            "untagged 1.00 MiB"
        ]),
    );
    // Percent of the peak, from the top layer down: 15, 14 and 8 MiB.
    page.shows("[...one('.chart svg').querySelectorAll('path')].map((area) => Math.round(area.getBBox().height / 10))", json!([100, 93, 53]));
    page.shows(
        "cells('memory-cuda:0', ['Holder'], 1)",
        json!(["weights", "<b>kv</b>", "(untagged)"]),
    );
    page.hover("one('.chart svg')");
    page.shows("texts('.legend span').slice(0, 2)", json!(["weights 0 B", "<b>kv</b> 6.00 MiB"]));
    page.click("one('.chart svg')");
    page.press("Home ArrowRight");
    page.shows("texts('.legend b')[0]", json!("cuda:0, own.json at 2.00 µs: 9.00 MiB"));

    page.click("all('#operators .link')[3]");
    page.shows("texts('#callers h2')", json!([format!("Callers of {HOSTILE}")]));
    page.shows("all('img, td b, span b, b b').length", json!(0));
}

/// `matmul` runs under both passes, and `tiny` is far narrower than a pixel.
fn two_passes() -> String {
    json!([
        span("step", 0, 100_000),
        span("forward", 0, 30_000),
        span("matmul", 0, 10_000),
        span("backward", 30_000, 60_000),
        span("matmul", 30_000, 15_000),
        span("matmul", 45_000, 15_000),
        span("tiny", 60_000, 1),
    ])
    .to_string()
}

#[test]
fn the_keyboard_reaches_frames_figures_and_callers() {
    let folder = Folder::with(&[("t.json", &two_passes())]);
    folder.ok("report t.json -o page.html");
    let Some(mut page) = Browser::open(&folder.path("page.html")) else { return };
    page.get("one('#flame').tabIndex = -1, one('#flame').focus()");
    page.press("Tab ArrowDown ArrowDown ArrowRight");
    page.shows(
        "[focused(), getComputedStyle(document.activeElement).outlineStyle]",
        json!(["forward", "solid"]),
    );
    page.press("ArrowLeft Enter");
    page.shows("[focused(), width('backward')]", json!(["backward", 100]));
    page.press("ArrowDown");
    page.shows(
        "texts('.detail')[0].split(' · ').slice(1, 3)",
        json!(["50.0% of its caller backward", "30.0% of all host time"]),
    );
    page.press("Escape");
    page.shows("[focused(), width('backward')]", json!(["backward", 60]));

    // The graph is one stop for Tab, each heading is one, and so are all of a table's rows.
    let headings = page.get("all('#operators th').length").as_u64().unwrap() as usize;
    page.press(&format!("{}ArrowDown ArrowDown Enter", "Tab ".repeat(headings + 1)));
    page.shows(
        "[texts('#callers h2'), texts('.match')]",
        json!([["Callers of matmul"], ["matmul", "matmul"]]),
    );
    page.shows(
        "cells('callers', ['Caller', 'Count', 'Total', 'Share of 40.0 ms'])",
        json!(["backward | 2 | 30.0 ms | 75.0%", "forward | 1 | 10.0 ms | 25.0%"]),
    );
    page.shows("cells('callers', ['Path'], 1)", json!(["step › backward", "step › forward"]));
    page.press("Escape");
    page.shows("[one('#callers').hidden, focused(), texts('.match')]", json!([true, "matmul", []]));
    page.press("Enter");
    page.click("named('#callers .link', 'step › forward')");
    page.shows(
        "[texts('.frame'), focused()]",
        json!([["all", "step", "forward", "matmul"], "matmul"]),
    );
    page.click("named('#callers .link', 'backward')");
    page.shows("cells('callers', ['Caller', 'Total'])", json!(["step | 60.0 ms"]));

    page.shows("Boolean(frame('tiny'))", json!(false));
    page.search("tiny");
    page.shows(
        "[isInView(frame('tiny')), texts('.found')]",
        json!([true, ["1 frame marked: 1.00 µs, 0.0% of all host time."]]),
    );
    page.click("named('button', 'Zoom to next')");
    page.shows("width('tiny')", json!(100));

    folder.ok("report t.json --filter matmul -o filtered.html");
    page.go_to(&folder.path("filtered.html"));
    page.search("matmul");
    page.shows("texts('.found')", json!(["2 frames marked: 40.0 ms, 40.0% of all host time."]));
}

#[test]
fn a_filter_changes_no_share_and_is_stated() {
    let folder = Folder::with(&[("t.json", &two_passes())]);
    folder.ok("report t.json -o whole.html");
    folder.ok("report t.json --filter tiny -o filter.html");
    folder.ok("report t.json --filter tiny -o stored.json");
    folder.ok("report stored.json -o stored.html");
    folder.ok("report t.json --top 2 -o top.html");
    let Some(mut page) = Browser::open(&folder.path("whole.html")) else { return };
    page.shows("texts('#filtered')", json!([]));
    let shares = "texts('.detail')[0].split(' · ').slice(0, 3)";
    let whole = [
        "backward: 60.0 ms in and under it on all threads",
        "60.0% of its caller step",
        "60.0% of all host time",
    ];
    for name in ["filter.html", "stored.html", "top.html"] {
        page.go_to(&folder.path(name));
        page.hover("frame('backward')");
        page.shows(shares, json!(whole));
        page.shows("texts('#filtered')[0].startsWith('This page is filtered')", json!(true));
    }
}

#[test]
fn escape_takes_one_step_back_and_keeps_the_focus() {
    let folder = Folder::with(&[("t.json", &two_passes())]);
    folder.ok("report t.json -o page.html");
    let Some(mut page) = Browser::open(&folder.path("page.html")) else { return };
    page.click("frame('backward')");
    page.click("frame('matmul')");
    page.click("one('h1')");
    page.press("Escape");
    page.shows("[width('backward'), width('matmul'), focused()]", json!([100, 50, "matmul"]));
    page.press("Escape");
    page.shows("width('backward')", json!(60));

    page.search("mat");
    page.search("mul");
    page.get("named('#operators .link', 'matmul').focus()");
    page.press("Escape");
    page.shows("[one('input').value, operators().length, focused()]", json!(["", 5, "matmul"]));
    page.search("tiny");
    page.press("Escape");
    page.shows("[one('input').value, document.activeElement.type]", json!(["", "search"]));

    page.click("named('#operators .link', 'matmul')");
    page.click("named('#callers .link', 'backward')");
    page.press("Escape");
    page.shows("[texts('#callers h2'), focused()]", json!([["Callers of matmul"], "backward"]));
    page.click("named('#callers .link', 'forward')");
    page.click("frame('backward')");
    page.click("named('button', 'Close')");
    page.shows(
        "[one('#callers').hidden, focused(), width('backward')]",
        json!([true, "matmul", 100]),
    );
    page.press("Escape");
    page.shows("[one('#callers').hidden, width('backward')]", json!([true, 60]));
}

#[test]
fn a_search_brings_its_match_into_view() {
    let folder = Folder::with(&[("t.json", &two_passes()), ("gpu.json", PYTORCH)]);
    folder.ok("report t.json gpu.json -o page.html");
    let Some(mut page) = Browser::open(&folder.path("page.html")) else { return };
    page.click("frame('forward')");
    page.search("tiny");
    page.shows("isInView(frame('tiny'))", json!(true));
    page.press("Escape");
    page.shows("width('forward')", json!(100));
    page.search("gemm");
    page.shows(
        "[isInView(frame('gemm<é>')), texts('#flame [aria-pressed=true]')]",
        json!([true, ["GPU"]]),
    );
}

#[test]
fn callers_have_what_tells_them_apart_and_what_they_are_of() {
    let mut spans = Vec::new();
    let wrapper = "torch/nn/modules/module.py: _call_impl, and a good deal more of its name";
    for (layer, ts) in [("first", 0), ("second", 1000), ("third", 2000)] {
        let names = [wrapper, "encoder", layer, &wrapper[1..], &wrapper[2..], "linear", "gemm"];
        spans.extend(
            names.iter().zip(0..).map(|(name, depth)| span(name, ts + depth, 900 - 2 * depth)),
        );
    }
    spans.extend([span("seq", 5000, 100), span("block", 5010, 80), span("seq", 5020, 60)]);
    let long = |word| format!("void {}{word}>{}", "kernel<float, ".repeat(12), "(int)".repeat(20));
    spans.extend([span(&long("Add"), 6000, 2), span(&long("Mul"), 6010, 1)]);
    let folder = Folder::with(&[("t.json", &json!(spans).to_string())]);
    folder.ok("report t.json -o page.html");
    add_page(&folder, "service.html", serve);
    let Some(mut page) = Browser::open(&folder.path("page.html")) else { return };
    page.shows(
        "operators().slice(-2).map((name) => name.match(/Add|Mul/)?.[0])",
        json!(["Add", "Mul"]),
    );
    page.click("named('#operators .link', 'gemm')");
    page.shows(
        "cells('callers', ['Path'], 1).sort()",
        json!(["first", "second", "third"].map(|it| format!("… › {it} › … › linear"))),
    );
    page.click("named('#operators .link', 'seq')");
    page.shows(
        "cells('callers', ['Caller', 'Share of 100 µs'])",
        json!(["(top level) | 100.0%", "block | 0.0%"]),
    );

    page.go_to(&folder.path("service.html"));
    page.click("named('#latency .link', 'answer')");
    page.shows("cells('callers', ['Polled for'])", json!(["9.01 ms"]));
    page.shows("texts('#callers > .note')[0].includes('its calls took 325 ms')", json!(true));
}

#[test]
fn names_with_backticks_and_empty_ones_are_shown_as_they_are() {
    let trace = sequence(&[("`a` b``c", 600), ("", 300), ("plain", 100)]);
    let folder = Folder::with(&[("t.json", &trace)]);
    folder.ok("report t.json -o page.html");
    let shown = ["`a` b``c", "\"\"", "plain"];
    assert!(folder.ok("report t.json").contains("\n\"\"  "));
    let Some(mut page) = Browser::open(&folder.path("page.html")) else { return };
    page.shows("texts('#findings ol code')", json!(shown));
    page.shows("[operators(), cells('path', ['Name'])]", json!([shown, shown]));
    page.shows("texts('.frame').slice(1)", json!(shown));
}

#[test]
fn long_names_and_long_tables_can_be_read_in_a_narrow_window() {
    let long = format!("void {}", "kernel<float,".repeat(20));
    let names = Vec::from_iter((0..60).map(|n| format!("aten::adaptive_avg_pool{n}d_backward")));
    let mut spans = Vec::from_iter(names.iter().zip(1..).map(|(name, us)| (&**name, us)));
    spans.push((&long, 1000));
    let folder = Folder::with(&[("t.json", &sequence(&spans))]);
    folder.ok("report t.json -o page.html");
    add_page(&folder, "memory.html", || allocate(3));
    let Some(mut page) = Browser::open(&folder.path("page.html")) else { return };
    page.set_width(400);
    let fits = "document.documentElement.scrollWidth <= innerWidth";
    page.shows(fits, json!(true));
    page.shows(
        "all('.text').filter((cell) => cell.scrollWidth > cell.clientWidth).length",
        json!(0),
    );

    page.get("one('#operators').scrollIntoView()");
    let whole_cells =
        "[...one('#operators tbody tr').cells].filter(isWhole).map((cell) => cell.textContent)";
    page.shows(&format!("{whole_cells}[1]"), json!("1.00 ms"));
    for left in (5..400).step_by(23) {
        page.get(&format!("one('#operators .scroll').scrollTo({left}, 0), settled()"));
        page.shows(
            "[...one('#operators tbody tr').cells].filter(hasLostItsStart).length",
            json!(0),
        );
    }
    page.get("one('#operators .scroll').scrollTo(0, 0)");

    page.tap("one('#operators .more')");
    page.shows("texts('#operators .link').slice(0, 2)", json!([long, names[59]]));
    page.press("Enter");
    page.shows("texts('#operators .link')[0]", json!(long[..120]));

    page.get("one('#operators .scroll').scrollTo(9999, 500)");
    page.click("named('#operators th button', 'Max')");
    page.click("named('#operators th button', 'Max')");
    page.shows("[one('#operators .scroll').scrollTop, operators()[0]]", json!([0, names[0]]));
    page.get("one('#operators').scrollIntoView()");
    page.shows(
        "one('#operators .scroll').scrollLeft > 0 && isInView(one('#operators .link'))",
        json!(true),
    );

    page.go_to(&folder.path("memory.html"));
    page.shows(fits, json!(true));
    page.shows(
        "all('.sizes span, .times span').filter((label) => label.offsetHeight >= 11).length",
        json!(6),
    );
}

/// Two layers hold weights, and then a request fails in a scope that never ends.
fn run_out_of_memory() {
    const POOL: Pool = Pool::new(Device::Cuda(0));
    let take = |address: u64, mib: u64| {
        advance(1000);
        POOL.allocated(address << 30, mib << 20, mib << 20, false);
    };
    for (layer, address, mib) in [("first", 1, 4), ("second", 2, 2)] {
        profile_scope!(layer);
        let _tags = (memory::tag("weights"), memory::tag(layer));
        take(address, mib);
    }
    std::mem::forget(enter_scope!("serve"));
    take(3, 2);
    std::mem::forget(enter_scope!("decode"));
    let _tag = memory::tag("kv");
    POOL.failed(3 << 30);
    advance(5000);
}

#[test]
fn findings_ranks_latency_failures_and_open_scopes_are_shown() {
    let folder = Folder::with(&[]);
    for (number, ms) in [(0, 10), (1, 30), (2, 12)] {
        std::fs::write(folder.path(&format!("{number}.json")), rank(number, ms, "exchange"))
            .unwrap();
    }
    folder.ok("report 0.json 1.json 2.json -o ranks.html");
    folder.ok("report 0.json -o report.json");
    folder.ok("report report.json -o sums.html");
    add_page(&folder, "service.html", serve);
    // The scopes that are left open stay with that thread.
    std::thread::scope(|threads| {
        _ = threads.spawn(|| add_page(&folder, "failed.html", run_out_of_memory))
    });
    let Some(mut page) = Browser::open(&folder.path("ranks.html")) else { return };

    let explained = folder.json("explain 0.json 1.json 2.json -f json");
    let findings = explained["findings"].as_array().unwrap().iter();
    let findings = Vec::from_iter(findings.map(|it| it["text"].as_str().unwrap().replace('`', "")));
    assert!(findings.iter().any(|text| text.starts_with("The others wait 57.0 ms for rank 1")));
    page.shows("[one('section').id, texts('#findings ol li')]", json!(["findings", findings]));
    page.shows(
        "cells('path', ['Name', 'Time'])",
        json!(["compute | 90.0 ms", "exchange | 3.00 ms"]),
    );
    page.shows(
        "cells('threads', ['Process', 'Busy', 'Waiting'])",
        json!([
            "rank 1 | 90.0 ms | 3.00 ms",
            "rank 2 | 36.0 ms | 57.0 ms",
            "rank 0 | 30.0 ms | 63.0 ms"
        ]),
    );
    page.shows(
        "cells('meetings', ['Name', 'Last', 'Which is slow in'])",
        json!(["exchange | rank 1 | compute"]),
    );
    page.shows(
        "cells('ranks', ['Name', 'Slowest', 'Over median'])[0]",
        json!("compute | 1.json | 54.0 ms"),
    );

    page.go_to(&folder.path("sums.html"));
    page.shows(
        "[texts('#findings')[0].includes('OPSCOPE_TRACE'), operators()]",
        json!([true, ["exchange", "compute"]]),
    );

    page.go_to(&folder.path("service.html"));
    page.shows(
        "cells('latency', ['Name', 'Count', 'Max'])",
        json!(["answer | 9 | 301 ms", "fetch | 9 | 300 ms"]),
    );
    page.shows(
        "cells('slowest', ['Name', 'Grew most in', 'Arguments'])[0]",
        json!("answer | fetch | id=6, user=a\"b"),
    );

    page.go_to(&folder.path("failed.html"));
    let failure = "3.00 GiB on cuda:0 for kv in serve/decode failed at 3.00 µs, with 8.00 MiB live and 0 B pooled";
    page.shows("texts('#failures summary')", json!([failure]));
    page.shows(
        "cells('failures', ['Holder', 'Allocated in', 'Held then'])[0]",
        json!("weights:first | first | 4.00 MiB"),
    );
    page.shows(
        "cells('memory-cuda:0', ['Tag', 'At peak']).slice(0, 2)",
        json!(["weights | 6.00 MiB", "weights:first | 4.00 MiB"]),
    );
    page.shows(
        "cells('open', ['Name', 'Inside', 'Age'])",
        json!(["serve |  | 6.00 µs", "decode | serve | 5.00 µs"]),
    );
}

#[test]
fn a_frame_says_why_it_is_longer_than_its_row() {
    let folder = Folder::with(&[]);
    add_page(&folder, "page.html", || {
        let step = enter_scope!("step");
        advance(5000);
        let work = opscope::bind(|| {
            profile_scope!("matmul");
            advance(140_000);
        });
        drop(step);
        std::thread::spawn(work).join().unwrap();
    });
    let Some(mut page) = Browser::open(&folder.path("page.html")) else { return };
    page.shows(
        "cells('operators', ['Name', 'Total', 'All threads'])[1]",
        json!("step | 5.00 µs | 145 µs"),
    );
    page.hover("frame('step')");
    let figures = "step: 145 µs in and under it on all threads · 100.0% of all host time · 5.00 µs self \
        · 5.00 µs total in 1 call, from entry to exit";
    page.shows("texts('.detail')", json!([figures]));
}

#[test]
fn a_kernel_is_found_under_a_name_with_a_slash() {
    let trace = PYTORCH.replace("aten::linear", "net/0").replace("aten::addmm", "a/b");
    let data = data(&Folder::with(&[("t.json", &trace)]).ok("report t.json -f html"));
    let name = |list: &Value, index: &Value| list[index.as_u64().unwrap() as usize]["name"].clone();
    let (paths, kernels) = (&data["report"]["paths"], &data["report"]["gpu"]["kernels"]);
    let launches = data["launches"].as_array().unwrap().iter();
    let launches = launches.map(|it| [name(paths, &it["path"]), name(kernels, &it["kernel"])]);
    assert_eq!(Vec::from_iter(launches), [["a/b", "gemm<é>"], ["net/0", "Memcpy HtoD"]]);
}

#[test]
fn a_pipe_is_explained_unless_it_is_long_and_either_way_has_its_page() {
    let (folder, trace) = (Folder::with(&[("t.json", &two_passes())]), two_passes());
    let piped = |text: &str| data(&folder.pipe("report - -f html", text.as_bytes()).out);
    let (short, long) =
        (piped(&trace), piped(&format!("[{}{}", " ".repeat(64 << 20), &trace[1..])));
    assert_eq!(short["explanation"]["findings"], folder.json("explain t.json -f json")["findings"]);
    assert_eq!(long["report"], short["report"]);
    assert!(long["why_unexplained"].as_str().unwrap().contains("save it to a file"));
}

#[test]
fn a_trace_with_too_many_calls_or_none_still_has_its_page() {
    let (_, trace) = record_as("t.json", clock::config(), || allocate(1));
    // Only the report that the trace holds tells the page of its size.
    let large = String::from_utf8(trace).unwrap().replace("\"count\":1,", "\"count\":6000000,");
    let folder = Folder::with(&[("large.json", &large), ("empty.json", "[]")]);
    for (file, rows, cause) in [("large", 1, "run `opscope explain`"), ("empty", 0, "no spans")] {
        folder.ok(&format!("report {file}.json -o page.html"));
        let data = data(&folder.text("page.html"));
        assert_eq!(data["report"]["rows"].as_array().unwrap().len(), rows);
        assert!(data["why_unexplained"].as_str().unwrap().contains(cause), "{data}");
    }
}

#[test]
fn the_page_works_in_a_notebooks_sandboxed_frame() {
    let page = opscope_cli::html_page(&read(two_passes())).unwrap();
    let driver = "<script>settled().then(() => {
        named('#operators .link', 'matmul').click();
        frame('backward').click();
        const seen = [cells('callers', ['Caller']), width('backward'), one('#findings').textContent.includes('OPSCOPE_TRACE')];
        parent.postMessage(seen, '*');
    }).catch((error) => parent.postMessage(`${error}`, '*'))</script>";
    let catcher = "<script>onerror = (error) => parent.postMessage(error, '*')</script><main>";
    let page = page.replacen("<main>", catcher, 1);
    let framed = format!("{page}<script>{}</script>{driver}", include_str!("drive_page.js"));
    let notebook = format!(
        "<meta charset=utf-8><script>const result = new Promise((done) => (onmessage = done))</script>
        <iframe sandbox=allow-scripts width=900 srcdoc=\"{}\"></iframe>",
        framed.replace('&', "&amp;").replace('"', "&quot;")
    );
    let folder = Folder::with(&[("notebook.html", &notebook)]);
    let Some(mut page) = Browser::open(&folder.path("notebook.html")) else { return };
    page.shows(
        "result.then((message) => message.data)",
        json!([["backward", "forward"], 100, true]),
    );
}
