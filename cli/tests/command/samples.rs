//! Made-up samples and switches, joined to recordings on the injected clock. So every figure is exact.

use std::collections::BTreeMap;

use fastrand::Rng;
use opscope::{Report, enter_scope, profile_scope};
use opscope_cli::Profile;
use opscope_format::clock::{Rate, Timeline};
use opscope_format::native::fuzzing::{pack_blocks, unpack_blocks};
use opscope_format::native::{NativeEncoder, Reader};
use opscope_format::record::samples::{Frame, Samples, State, Stretch, ThreadSamples};
use opscope_format::record::{Encoder, End, Record, Sink, Start};
use opscope_tests::{Bench, advance, clock};
use serde_json::{Value, json};

use crate::browser::Browser;
use crate::program::{ALL_KINDS, program};
use crate::support::{Folder, column, read, recompute, record_as};

const MS: u64 = 1_000_000;
const HOSTILE: &str = "=evil;</script>\u{1b}[2J\"";

/// A recording, and samples that are being made up for it.
#[derive(Default)]
struct Sampled {
    trace: Vec<u8>,
    start: Start,
    timeline: Timeline,
    /// Each thread's id and the time that its spans cover, in the order in which they first ended one.
    threads: Vec<(u32, u64, u64)>,
    record: Samples,
}

impl Sink for Sampled {
    fn record(&mut self, record: &Record<'_>) {
        match record {
            Record::Start(start) => self.start = (*start).clone(),
            Record::Clock(segment) => self.timeline.add(*segment),
            Record::Span(span) if span.details.is_none_or(|it| it.kind.is_on_stack()) => {
                let (start, end) = (self.timeline.ns(span.start), self.timeline.ns(span.end));
                match self.threads.iter_mut().find(|it| it.0 == span.thread.id) {
                    Some((_, first, last)) => (*first, *last) = (start.min(*first), end.max(*last)),
                    None => self.threads.push((span.thread.id, start, end)),
                }
            }
            _ => {}
        }
    }
}

impl Sampled {
    fn of(period_ns: u64, work: impl FnOnce()) -> Self {
        Self::of_trace(period_ns, record_as("t.opscope", clock::config(), work).1)
    }

    fn of_trace(period_ns: u64, trace: Vec<u8>) -> Self {
        let mut it = Self::default();
        let mut reader = Reader::new(&trace[..]).unwrap();
        while reader.next_block(&mut it).unwrap() {}
        it.record.period_ns = period_ns;
        it.threads.sort_by_key(|&(_, start, _)| start);
        Self { trace, ..it }
    }

    /// Marks the trace's report as unfinished, as it is in a trace that comes from a black box.
    fn mark_as_killed(&mut self) {
        struct Killed(NativeEncoder);
        impl Sink for Killed {
            fn record(&mut self, record: &Record<'_>) {
                let &Record::End(end) = record else { return self.0.record(record) };
                let mut report = end.report.unwrap().clone();
                report.unfinished = true;
                self.0.record(&Record::End(End { report: Some(&report), ..end }));
            }
        }
        let mut killed = Killed(NativeEncoder::default());
        let mut reader = Reader::new(&self.trace[..]).unwrap();
        while reader.next_block(&mut killed).unwrap() {}
        self.trace = killed.0.output().bytes.clone();
    }

    fn text(&mut self, text: &str) -> u32 {
        self.record.texts.push(text.to_owned());
        self.record.texts.len() as u32
    }

    /// The functions are from the outermost, with `>` between them. One that begins with `~` is inlined.
    fn stack(&mut self, functions: &str) -> u32 {
        let mut caller = 0;
        for (name, line) in functions.split(" > ").zip(10..) {
            let function = self.text(name.trim_start_matches('~'));
            let (binary, file) = (self.text("/bin/engine"), self.text("/src/engine.rs"));
            let is_inlined = name.starts_with('~');
            self.record.frames.push(Frame { caller, function, binary, file, line, is_inlined });
            caller = self.record.frames.len() as u32;
        }
        caller
    }

    fn thread(&mut self, tid: u32, name: &str, until: u64) -> &mut ThreadSamples {
        let (process, name) = (self.text("engine"), self.text(name));
        let life = Stretch { start: 0, end: until, state: State::Watched, channel: 0 };
        let pid = self.start.process.pid;
        self.record.threads.push(ThreadSamples {
            pid,
            tid,
            process,
            name,
            samples: Vec::new(),
            stretches: vec![life],
        });
        self.record.threads.last_mut().unwrap()
    }

    /// Gives a thread a sample in each millisecond that it runs. Each step lasts so many milliseconds, and is a stack, or
    /// `preempted`, or `asleep in` a function of the kernel.
    fn script(&mut self, tid: u32, name: &str, steps: &[(u64, &str)]) {
        let (mut samples, mut stretches, mut now) = (Vec::new(), Vec::new(), 0);
        for &(ms, what) in steps {
            let (start, end) = (now, now + ms * MS);
            if let Some(channel) = what.strip_prefix("asleep in ") {
                stretches.push(Stretch {
                    start,
                    end,
                    state: State::Asleep,
                    channel: self.text(channel),
                });
            } else if what == "preempted" {
                stretches.push(Stretch { start, end, state: State::Preempted, channel: 0 });
            } else if what != "in the kernel" {
                let stack = self.stack(what);
                samples.extend((0..ms).map(|index| (start + index * MS + MS / 2, stack)));
            }
            now = end;
        }
        let thread = self.thread(tid, name, now);
        thread.samples = samples;
        thread.stretches.splice(..0, stretches);
    }

    fn bytes(&self) -> Vec<u8> {
        let mut encoder = NativeEncoder::default();
        let start = Start::of_samples("host".to_owned(), self.start.process.start_unix_ns, 0);
        encoder.record(&Record::Start(&start));
        let mut header = Samples { threads: Vec::new(), ..self.record.clone() };
        for thread in &self.record.threads {
            let mut parts = Vec::from_iter(thread.samples.chunks(8192).map(|samples| {
                ThreadSamples { samples: samples.to_vec(), stretches: Vec::new(), ..*thread }
            }));
            parts.push(ThreadSamples { samples: Vec::new(), ..thread.clone() });
            for part in parts {
                encoder
                    .record(&Record::Samples(&Samples { threads: vec![part], ..header.clone() }));
                (header.lost_samples, header.lost_switches) = (0, 0);
            }
        }
        encoder.record(&Record::End(End { time: 0, rate: Rate::ONE, report: None }));
        [&encoder.output().bytes[..], &self.trace].concat()
    }

    fn folder(&self) -> Folder {
        let folder = Folder::with(&[]);
        std::fs::write(folder.path("t.opscope"), self.bytes()).unwrap();
        folder
    }
}

/// `step` holds two shapes of `matmul`, and `load`, which waits.
fn engine() -> Sampled {
    let mut it = Sampled::of(MS, || {
        profile_scope!("step");
        advance(10 * MS);
        for (n, ms) in [(1, 100), (2, 60)] {
            profile_scope!("matmul", args(n), flops = 60_000_000);
            advance(ms * MS);
        }
        profile_scope!("load");
        advance(100 * MS);
    });
    let main = [
        (10, "main > step"),
        (75, "main > step > matmul > kernel > ~fused"),
        (25, "main > step > matmul > pack"),
        (20, "main > step > matmul > pack"),
        (40, "preempted"),
        (60, "asleep in futex_wait"),
        (40, "in the kernel"),
    ];
    it.script(it.threads[0].0, "main", &main);
    it.script(
        7,
        "helper-1",
        &[(30, "start > decode"), (10, &format!("start > {HOSTILE}")), (230, "asleep in x")],
    );
    it
}

/// A row's milliseconds on a core, asleep and preempted, and then those of its functions that have self time.
fn divided(report: &Report, name: &str, variant: Option<&str>) -> ([u64; 3], Vec<(String, u64)>) {
    let row =
        report.rows.iter().find(|it| it.name == name && it.variant.as_deref() == variant).unwrap();
    let it = row.sampled.as_ref().unwrap();
    let functions = it.functions.iter().filter(|it| it.self_ns > 0);
    let states = [it.on_cpu_ns, it.asleep_ns, it.preempted_ns].map(|ns| ns / MS);
    (states, functions.map(|it| (it.name.clone(), it.self_ns / MS)).collect())
}

fn functions(all: &[(&str, u64)]) -> Vec<(String, u64)> {
    all.iter().map(|&(name, ms)| (name.to_owned(), ms)).collect()
}

/// With a sample in every nanosecond, a row has as many as it has nanoseconds of self time.
#[test]
fn samples_go_to_the_rows_that_have_the_self_time() {
    let mut compared = 0;
    for seed in 0..16 {
        let mut it = Sampled::of(1, || program(&mut Rng::with_seed(seed), 2, ALL_KINDS));
        let stack = it.stack("f");
        for (tid, start, end) in it.threads.clone() {
            it.thread(tid, "t", end).samples = (start..end).map(|time| (time, stack)).collect();
        }
        let folder = it.folder();
        for options in ["", " --from-events", " --split-by depth", " --from 2us --to 9us"] {
            let report = folder.report(&format!("t.opscope{options}"));
            for row in report.rows.iter().filter(|row| row.domain != "sampled") {
                let samples = row.sampled.as_ref().map_or(0, |it| it.samples);
                assert_eq!(
                    samples, row.self_ns,
                    "seed {seed}{options}: {} {:?}",
                    row.name, row.variant
                );
                compared += u64::from(samples > 0);
            }
        }
    }
    assert!(compared > 80, "{compared}");
}

#[test]
fn self_time_divides_into_states_and_functions() {
    let bytes = engine().bytes();
    for report in [read(&bytes), recompute(&bytes)] {
        assert_eq!(
            divided(&report, "matmul", None),
            ([120, 0, 40], functions(&[("kernel", 75), ("pack", 45)]))
        );
        assert_eq!(divided(&report, "step", None), ([10, 0, 0], functions(&[("step", 10)])));
        assert_eq!(
            divided(&report, "load", None),
            ([40, 60, 0], functions(&[("[kernel, or not sampled]", 40)]))
        );
        let helper = ([40, 0, 0], functions(&[("decode", 30), (HOSTILE, 10)]));
        assert_eq!(divided(&report, "[no scope: helper-*]", None), helper);

        let row = report.row("matmul").unwrap();
        let sampled = row.sampled.as_ref().unwrap();
        assert_eq!((row.flops_per_s, sampled.on_cpu_flops_per_s), (Some(0.75e9), Some(1e9)));
        let inlined = sampled.functions.iter().find(|it| it.name == "fused").unwrap();
        assert_eq!((inlined.inlined, inlined.self_ns, inlined.total_ns), (true, 0, 75 * MS));
        assert_eq!(sampled.functions[0].hottest_place(), "engine.rs:14, in fused");
        let load = report.row("load").unwrap().sampled.as_ref().unwrap();
        assert_eq!(load.mostly_asleep_on(), Some("a lock or another thread"));
        assert_eq!(Report::from_json(&report.to_json()).unwrap(), report);

        let sampling = report.sampling.unwrap();
        assert_eq!((sampling.samples, sampling.cut_stacks), (170, 0));
        assert_eq!(
            Vec::from_iter(sampling.worth_annotating.iter().map(|it| &*it.name)),
            ["decode", HOSTILE]
        );
    }
}

#[test]
fn a_split_a_window_and_within_divide_the_samples_too() {
    let folder = engine().folder();
    let split = folder.report("t.opscope --split-by n");
    assert_eq!(
        divided(&split, "matmul", Some("n=1")),
        ([100, 0, 0], functions(&[("kernel", 75), ("pack", 25)]))
    );
    assert_eq!(divided(&split, "matmul", Some("n=2")), ([20, 0, 40], functions(&[("pack", 20)])));
    let window = folder.report("t.opscope --from 80ms --to 150ms");
    assert_eq!(
        divided(&window, "matmul", None),
        ([50, 0, 20], functions(&[("pack", 45), ("kernel", 5)]))
    );
    let within = folder.report("t.opscope --within matmul");
    assert_eq!((within.rows.len(), within.sampling.unwrap().samples), (1, 120));
}

#[test]
fn trees_go_on_below_an_operator_from_the_function_that_opened_it() {
    let folder = engine().folder();
    let folded = folder.ok("report t.opscope -f folded");
    let stacks = BTreeMap::from_iter(folded.lines().filter_map(|line| line.rsplit_once(' ')));
    let expected = [
        ("step;step", "10000000"),
        ("step;matmul;matmul;kernel;fused", "75000000"),
        ("step;matmul;matmul;pack", "45000000"),
        ("step;matmul;[preempted]", "40000000"),
        ("step;load;[asleep]", "60000000"),
        ("step;load;[kernel, or not sampled]", "40000000"),
        ("[no scope: helper-*];start;decode", "30000000"),
    ];
    assert!(
        expected.iter().all(|(stack, ns)| stacks.get(stack) == Some(ns)) && stacks.len() == 8,
        "{folded}"
    );
    assert!(
        folder
            .ok("report t.opscope -f folded --depth 3")
            .contains("step;matmul;matmul 120000000\n")
    );
    let tree = folder.ok("report t.opscope -f tree --filter matmul");
    assert_eq!(
        column(&tree, "Path"),
        ["step", "matmul", "matmul", "kernel", "fused", "pack", "[preempted]", "step"]
    );
    for form in ["table", "tree", "folded"] {
        assert!(!folder.ok(&format!("report t.opscope -f {form}")).contains('\u{1b}'));
    }
}

#[test]
fn reports_of_two_runs_merge() {
    let folder = engine().folder();
    std::fs::write(folder.path("u.opscope"), engine().bytes()).unwrap();
    folder.ok("report u.opscope -o u.json");
    let both = folder.report("t.opscope u.json");
    assert_eq!(
        divided(&both, "matmul", None),
        ([240, 0, 80], functions(&[("kernel", 150), ("pack", 90)]))
    );
    assert_eq!(both.sampling.unwrap().samples, 340);
    assert!(
        folder
            .ok("report t.opscope u.json -f folded")
            .contains("step;matmul;matmul;pack 90000000\n")
    );
    let csv = folder.ok("report t.opscope -f csv");
    assert!(csv.lines().next().unwrap().contains(",on_cpu_ns,asleep_ns,preempted_ns,samples,"));
    assert!(csv.contains(",120000000,0,40000000,120,1000000000,"), "{csv}");
}

/// In a capture, the sampler begins before the trace and ends after it, and a call may have begun before either.
#[test]
fn only_the_time_that_a_partial_trace_covers_counts() {
    let bench = Bench::take();
    let profiler = clock::config().gpu(false).start().unwrap();
    drop((enter_scope!("early"), advance(30 * MS)));
    let long = (enter_scope!("long"), advance(70 * MS));
    opscope::begin_trace(bench.path("part.opscope")).unwrap();
    drop((advance(50 * MS), long));
    opscope::end_trace().unwrap();
    profiler.finish().unwrap();
    let mut it = Sampled::of_trace(MS, std::fs::read(bench.path("part.opscope")).unwrap());
    it.script(
        it.threads[0].0,
        "main",
        &[(30, "early"), (100, "asleep in futex"), (20, "long"), (40, "late")],
    );
    let report = read(it.bytes());
    assert_eq!(divided(&report, "long", None), ([20, 30, 0], functions(&[("long", 20)])));
    assert_eq!((report.rows.len(), report.sampling.unwrap().samples), (1, 20));
}

#[test]
fn losses_are_shown() {
    let mut it = engine();
    (it.record.lost_samples, it.record.lost_switches) = (12, 34);
    it.script(8, "deep", &[(5, "[cut stack] > f")]);
    for tid in 100..160 {
        it.thread(tid, "brief", MS / 2);
    }
    let folder = it.folder();
    let table = folder.ok("report t.opscope");
    for words in [
        "lost: 12; stacks that were cut: 5",
        "warning: 12 samples were lost",
        "warning: 30.0 ms on a core has no samples",
        "warning: 34 records of switches",
    ] {
        assert!(table.contains(words), "{words}: {table}");
        assert!(folder.ok("explain t.opscope").contains(words), "{words}");
    }
    assert!(folder.run("export t.opscope -o t.pprof").err.contains("12 samples were lost"));
    assert!(
        folder.run("export t.opscope -o t.json").err.contains("samples and switches were left out")
    );
    assert_eq!(folder.report("t.json").row("matmul").unwrap().count, 2);
    folder.refuses("export t.json -o t.pprof", "this trace has none");
}

fn findings(explanation: &Value) -> String {
    Vec::from_iter(
        explanation["findings"].as_array().unwrap().iter().map(|it| it["text"].as_str().unwrap()),
    )
    .join("\n")
}

#[test]
fn explain_names_sleepers_too_few_cores_and_work_in_no_scope() {
    let explanation = engine().folder().json("explain t.opscope -f json");
    let text = findings(&explanation);
    for words in [
        "By 120 samples, 62.5% of its time on a core is in `kernel`.",
        "`load` is asleep for 60.0 ms of its 100 ms of self time, mostly on a lock or another thread.",
        "too few cores for what runs on it: threads were preempted, ready to run with no core, for 40.0 ms",
        "`[no scope: helper-*]` runs for 40.0 ms",
    ] {
        assert!(text.contains(words), "{words}: {text}");
    }
    let thread = &explanation["threads"][0];
    let times = ["busy_ns", "waiting_ns", "preempted_ns", "idle_ns"]
        .map(|key| thread[key].as_u64().unwrap() / MS);
    assert_eq!(times, [170, 60, 40, 0]);
}

/// The spans are the same in both cases, and only the switches say whether the caller blocked.
#[test]
fn explain_goes_by_switches_in_place_of_its_guess() {
    let saved_ms = |caller: &[(u64, &str)]| {
        let mut it = Sampled::of(MS, || {
            profile_scope!("caller");
            let work = opscope::bind(|| drop((enter_scope!("work"), advance(100 * MS))));
            std::thread::scope(|threads| threads.spawn(work).join().unwrap());
            advance(caller.iter().map(|it| it.0).sum::<u64>() * MS - 100 * MS);
        });
        it.script(it.threads.iter().max_by_key(|it| it.2).unwrap().0, "main", caller);
        let explanation = it.folder().json("explain t.opscope --what-if work=2x -f json");
        assert!(
            !findings(&explanation).contains("`caller` is asleep"),
            "its sleep is explained by its work"
        );
        assert_eq!(explanation["what_if"]["rests_on_guesses"], false);
        explanation["what_if"]["saved_ns"].as_u64().unwrap() / MS
    };
    assert_eq!(saved_ms(&[(101, "computes")]), 0);
    assert_eq!(saved_ms(&[(100, "asleep in futex_wait"), (50, "computes")]), 50);
    assert_eq!(saved_ms(&[(80, "computes"), (20, "asleep in futex_wait"), (50, "computes")]), 20);
}

#[test]
fn a_rate_on_a_core_is_left_out_where_it_would_miss_work() {
    let rate = |wait: fn(), helper_pid: Option<u32>, helper: &str| {
        let mut it = Sampled::of(MS, || {
            profile_scope!("delegates", flops = 1000);
            advance(MS);
            wait();
        });
        it.script(it.threads[0].0, "main", &[(1, "main"), (49, "asleep in futex_wait")]);
        it.script(7, "pool", &[(50, helper)]);
        it.record.threads[1].pid = helper_pid.unwrap_or(it.start.process.pid);
        read(it.bytes()).row("delegates").unwrap().sampled.as_ref().unwrap().on_cpu_flops_per_s
    };
    let in_itself: fn() = || advance(49 * MS);
    let in_a_child: fn() = || drop((enter_scope!("child"), advance(49 * MS)));
    let in_a_wait: fn() = || drop((opscope::waiting(), advance(49 * MS)));
    for wait in [in_itself, in_a_child, in_a_wait] {
        assert_eq!([rate(wait, None, "work"), rate(wait, Some(7), "work")], [None, None]);
    }
    assert_eq!([in_itself, in_a_child].map(|it| rate(it, None, "asleep in x")), [Some(1e6); 2]);
    assert_eq!(
        rate(in_a_wait, None, "asleep in x"),
        None,
        "the work that it waited for is not linked"
    );
    let window = engine().folder().report("t.opscope --from 20ms --to 30ms");
    assert_eq!(window.row("matmul").unwrap().sampled.as_ref().unwrap().on_cpu_flops_per_s, None);
}

#[test]
fn a_hang_is_named_with_what_it_sleeps_on() {
    let mut it = Sampled::of(MS, || {
        std::thread::spawn(|| {
            std::mem::forget(enter_scope!("stuck"));
            advance(100 * MS);
        })
        .join()
        .unwrap();
    });
    it.script(it.threads[0].0, "main", &[(100, "asleep in futex_wait")]);
    let text = findings(&it.folder().json("explain t.opscope -f json"));
    assert!(text.contains("`[still open: stuck]` is asleep for 100 ms of its 100 ms of self time, mostly on a lock"), "{text}");
}

/// The trace ends 30 ms into `stuck`, which is inside `outer`. The thread is sampled for 70 ms more.
#[test]
fn what_a_killed_process_did_after_its_last_heartbeat_belongs_to_its_open_scope() {
    let mut it = Sampled::of(MS, || {
        std::thread::spawn(|| {
            std::mem::forget(enter_scope!("outer"));
            advance(10 * MS);
            std::mem::forget(enter_scope!("stuck"));
            advance(30 * MS);
        })
        .join()
        .unwrap();
    });
    let steps = [(10, "prepare"), (30, "spin"), (50, "crash"), (20, "asleep in futex_wait")];
    it.script(it.threads[0].0, "main", &steps);
    let finished = it.folder().report("t.opscope");
    assert_eq!(divided(&finished, "[still open: stuck]", None).0, [30, 0, 0]);
    assert_eq!(divided(&finished, "[no scope: main]", None).0, [50, 0, 0]);

    it.mark_as_killed();
    let folder = it.folder();
    for arguments in ["t.opscope", "t.opscope --from-events", "t.opscope --split-by n"] {
        let killed = folder.report(arguments);
        assert_eq!(divided(&killed, "[still open: outer]", None).0, [10, 0, 0]);
        assert_eq!(divided(&killed, "[still open: stuck]", None).0, [80, 20, 0]);
        assert!(killed.row("[no scope: main]").is_none(), "{killed}");
    }
    let explained = folder.ok("explain t.opscope");
    assert!(explained.contains("[still open: stuck]") && !explained.contains("no scope: main"));
}

#[test]
fn threads_that_have_had_one_id_keep_their_own_samples_and_names() {
    let mut it = Sampled::of(MS, || drop((advance(20 * MS), enter_scope!("op"), advance(30 * MS))));
    let tid = it.threads[0].0;
    it.script(tid, "launcher", &[(20, "prepare")]);
    it.script(tid, "engine", &[(20, "in the kernel"), (30, "kernel")]);
    it.record.threads[1].stretches[0].start = 20 * MS;
    it.script(8, "opscope-writer", &[(50, "compress")]);
    let report = read(it.bytes());
    assert_eq!(
        Vec::from_iter(report.rows.iter().map(|it| &*it.name)),
        ["op", "[no scope: launcher]"]
    );
    assert_eq!(divided(&report, "op", None).1, functions(&[("kernel", 30)]));
    let advised = report.sampling.unwrap().worth_annotating;
    assert_eq!(Vec::from_iter(advised.iter().map(|it| &*it.name)), ["prepare"]);
}

#[test]
fn a_run_with_samples_compares_with_one_that_has_none() {
    let it = engine();
    let folder = it.folder();
    std::fs::write(folder.path("plain.opscope"), engine().trace).unwrap();
    assert!(!folder.ok("diff plain.opscope t.opscope --fail-above 5%").contains("no scope"));
    assert!(
        folder
            .ok("report plain.opscope t.opscope")
            .contains("270 ms of the self time was not sampled")
    );
}

#[test]
fn the_page_draws_functions_under_their_operators() {
    let folder = engine().folder();
    folder.ok("report t.opscope -o page.html");
    let Some(mut browser) = Browser::open(&folder.path("page.html")) else { return };
    browser.shows("[width('kernel'), width('pack')]", json!([24, 15]));
    let first = "cells('functions', ['Function', 'Operator', 'Mostly at', 'Samples'])[0]";
    browser.shows(first, json!("kernel | matmul | engine.rs:14, in fused | 75"));
    browser.shows("cells('states', ['Name', 'Preempted'])[0]", json!("matmul | 40.0 ms"));
    browser.hover("frame('pack')");
    browser.shows("one('.detail').textContent.endsWith('45 samples')", json!(true));
}

/// Checksums would stop random damage at the door, so this puts it inside sound blocks.
#[test]
fn malformed_samples_give_a_report_or_an_error() {
    let it = engine();
    let bytes = it.bytes();
    let blocks = unpack_blocks(&bytes[..bytes.len() - it.trace.len()]);
    let mut damaged = 0;
    for seed in 0..300 {
        let (mut random, mut blocks) = (Rng::with_seed(seed), blocks.clone());
        let block = &mut blocks[random.usize(1..5)];
        for _ in 0..random.usize(1..4) {
            let place = random.usize(..block.len());
            let length = if random.bool() { 1 } else { 9 };
            block.splice(
                place..=place,
                (0..length).map(|_| random.u8(..) | if length > 1 { 0x80 } else { 0 }),
            );
        }
        let file = [pack_blocks(&blocks), it.trace.clone()].concat();
        opscope_cli::explain_and_export(&file);
        let Ok(Profile { report, .. }) = Profile::read(&file[..]) else { continue };
        assert_eq!(report.row("matmul").unwrap().count, 2);
        let _ = (report.to_string(), report.tree().to_string());
        damaged += u32::from(report.warnings.iter().any(|it| it.contains("damaged")));
    }
    assert!(damaged > 50, "{damaged}");
}
