//! Choosing what is recorded, and in which file.

use std::time::Duration;

use opscope::{Config, Error, Ticket, TraceForm, counter, profile_scope};
use opscope_tests::pipe::Pipe;
use opscope_tests::{Bench, Trace, advance, clock, eventually};

use crate::{calls, numbered, numbers, op, spans};

fn steps(config: Config, count: u64) -> (opscope::Report, Trace) {
    Bench::take().record(config, || {
        for step in 0..count {
            numbered(step);
            opscope::marker!("stepped");
            counter!("steps", += 1);
            opscope::step();
        }
    })
}

#[test]
fn of_ten_thousand_steps_only_the_scheduled_ones_appear() {
    let (report, trace) = steps(Config::new().schedule(100, 3, 1), 10_000);
    assert_eq!((numbers(&trace), calls(&report, "numbered")), (vec![100, 101, 102], 3));
    assert_eq!((trace.named("stepped").count(), report.counter("steps").unwrap().updates), (3, 3));
    assert_eq!(report.lost.events, 0);
}

#[test]
fn a_schedule_repeats_and_ends_with_its_recording() {
    let scheduled =
        |skip, record, repeat| numbers(&steps(Config::new().schedule(skip, record, repeat), 10).1);
    assert_eq!(scheduled(2, 1, 0), [2, 5, 8]);
    assert_eq!(scheduled(1, 2, 2), [1, 2, 4, 5]);
    assert_eq!(scheduled(8, u64::MAX, u64::MAX), [8, 9]);
    assert_eq!(scheduled(0, 2, 1), [0, 1]);
    assert_eq!(numbers(&steps(Config::new(), 2).1), [0, 1]);
    let (never_reached, _) = steps(Config::new().schedule(100, 1, 1), 10);
    assert!(never_reached.warnings[0].contains("called 10 times"));
    assert!(Config::new().schedule(1, 0, 1).start().unwrap_err().to_string().contains("schedule"));
}

#[test]
fn short_spans_stay_out_of_the_trace_and_in_the_report() {
    let config = clock::config().min_duration(Duration::from_micros(1));
    let (report, trace) = Bench::take().record(config, || {
        for n in [0, 999, 1000, 1001] {
            let _entered = Ticket::new().enter();
            profile_scope!("timed", args(n));
            advance(n);
        }
    });
    assert_eq!((numbers(&trace), trace.phase("s").count()), (vec![1000, 1001], 2));
    assert_eq!((calls(&report, "timed"), report.lost.events), (4, 0));
}

#[test]
fn both_forms_can_be_plain_compressed_or_piped() {
    let bench = Bench::take();
    for (form, opening) in [(TraceForm::Array, b'['), (TraceForm::Object, b'{')] {
        let record = |name: &str| {
            let profiler = Config::new().trace(bench.path(name)).trace_form(form).start().unwrap();
            (0..5000).for_each(numbered);
            profiler
        };
        for name in ["trace.json", "trace.json.gz"] {
            let profiler = record(name);
            opscope::dump().unwrap();
            profiler.finish().unwrap();
            assert_eq!(numbers(&Trace::read(&bench.path(name))), Vec::from_iter(0..5000));
        }
        let size = |name| bench.path(name).metadata().unwrap().len();
        assert!(size("trace.json.gz") * 4 < size("trace.json"));
        let name = format!("{form:?}.pipe");
        let pipe = Pipe::new(&bench.path(&name));
        let (profiler, reader) = (record(&name), pipe.drain());
        profiler.finish().unwrap();
        let bytes = reader.join().unwrap();
        assert_eq!((bytes[0], numbers(&Trace::parse(bytes)).len()), (opening, 5000));
    }
}

#[test]
fn the_period_decides_when_events_reach_the_disk() {
    let bench = Bench::take();
    let is_written =
        || std::fs::read_to_string(bench.path("trace.json")).unwrap().contains("\"op\"");
    bench.record(Config::new().flush_period(Duration::from_millis(1)), || {
        op();
        eventually("the span is written", is_written);
    });
    bench.record(Config::new().flush_period(Duration::from_secs(3600)), || {
        op();
        std::thread::sleep(Duration::from_millis(250));
        assert!(!is_written());
    });
    assert!(is_written());
    assert!(Config::new().flush_period(Duration::ZERO).start().is_err());
}

#[test]
fn a_switch_that_fails_changes_nothing() {
    let bench = Bench::take();
    assert!(matches!(opscope::switch_trace(bench.path("early.json")), Err(Error::NoTrace)));
    let (_, trace) = bench.record(Config::new(), || {
        let error = opscope::switch_trace(bench.path("no/folder.json")).unwrap_err();
        assert!(error.to_string().contains("no/folder.json"));
        op();
    });
    assert!(spans(&trace, "op") == (1, 0) && !bench.path("early.json").exists());
}

#[test]
fn a_new_file_gets_the_spans_that_end_in_it_and_the_gauges() {
    let bench = Bench::take();
    let (_, first) = bench.record(Config::new(), || {
        counter!("level", 7);
        profile_scope!("across");
        opscope::switch_trace(bench.path("second.json")).unwrap();
    });
    let second = Trace::read(&bench.path("second.json"));
    assert_eq!((spans(&first, "across"), spans(&second, "across")), ((0, 0), (1, 0)));
    assert_eq!(second.named("level").next().unwrap()["args"]["value"], 7);
}

fn with_arrow(n: u64) {
    let _entered = Ticket::new().enter();
    numbered(n);
}

#[test]
fn later_recordings_extend_one_valid_file() {
    for form in [TraceForm::Array, TraceForm::Object] {
        let bench = Bench::take();
        bench.record(Config::new().append(true).trace_form(form), || with_arrow(0));
        bench.record(Config::new().append(true), || {});
        let (_, trace) = bench.record(Config::new().append(true), || with_arrow(1));
        assert_eq!((numbers(&trace), trace.named("opscope").count()), (vec![0, 1], 3));
        assert!(trace.spans()[0].end <= trace.spans()[1].start);
        trace.keep_for_viewer(&format!("appended-{form:?}"));
    }
}

#[test]
fn a_file_that_was_cut_anywhere_can_be_extended() {
    [TraceForm::Array, TraceForm::Object].into_iter().for_each(cut_and_extend);
}

fn cut_and_extend(form: TraceForm) {
    let bench = Bench::take();
    bench.record(Config::new().trace_form(form), || (0..2).for_each(numbered));
    let whole = std::fs::read_to_string(bench.path("trace.json")).unwrap();
    let second = whole.rfind("\n{\"name\":\"numbered\"").unwrap();
    let second_end = second + whole[second..].find("}}").unwrap() + 2;
    for length in second - 1..whole.len() {
        std::fs::write(bench.path("trace.json"), &whole[..length]).unwrap();
        let (_, trace) = bench.record(Config::new().append(true), || numbered(2));
        assert_eq!(numbers(&trace), if length < second_end { vec![0, 2] } else { vec![0, 1, 2] });
    }
}

#[test]
fn switching_back_to_a_file_keeps_its_times() {
    let bench = Bench::take();
    let (_, trace) = bench.record(clock::config().append(true), || {
        for name in ["other.json", "trace.json"] {
            advance(1000);
            opscope::switch_trace(bench.path(name)).unwrap();
        }
        op();
    });
    assert_eq!(trace.spans()[0].start, 2000);
}

#[test]
fn what_cannot_be_extended_is_refused_and_kept() {
    let bench = Bench::take();
    for name in ["other.json", "trace.json.gz"] {
        std::fs::write(bench.path(name), "[1, 2]").unwrap();
        let error = Config::new().trace(bench.path(name)).append(true).start().unwrap_err();
        assert!(error.to_string().contains(name), "{error}");
        assert_eq!(std::fs::read_to_string(bench.path(name)).unwrap(), "[1, 2]");
    }
}

#[test]
fn a_hang_shows_in_the_report_and_in_the_trace() {
    let bench = Bench::take();
    let profiler = clock::config().trace(bench.path("trace.json")).start().unwrap();
    let barrier = std::sync::Barrier::new(2);
    std::thread::scope(|scope| {
        let hang = || {
            profile_scope!("step");
            advance(2_000_000_000);
            profile_scope!("all_reduce");
            advance(5_000_000_000);
            barrier.wait();
            barrier.wait();
        };
        std::thread::Builder::new().name("rank0".into()).spawn_scoped(scope, hang).unwrap();
        barrier.wait();
        let (so_far, last) = (opscope::report(), profiler.finish().unwrap());
        barrier.wait();
        let open = so_far.open.iter().map(|it| (&*it.name, it.thread.as_deref(), it.age_ns));
        let expected = [("step", 7), ("all_reduce", 5)]
            .map(|(name, seconds)| (name, Some("rank0"), seconds * 1_000_000_000));
        assert_eq!(open.collect::<Vec<_>>(), expected);
        assert!(last.open == so_far.open && last.to_string().contains("Still open"));
    });
    let trace = Trace::read(&bench.path("trace.json"));
    assert_eq!((spans(&trace, "step"), spans(&trace, "all_reduce")), ((0, 1), (0, 1)));
    trace.keep_for_viewer("hang");
}
