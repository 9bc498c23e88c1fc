use std::thread;

use opscope::{Domain, Error, Running, Timer, profile_scope};
use opscope_tests::{Bench, advance, clock, counts, paths, record, record_exactly, times};

fn extents(trace: &opscope_tests::Trace) -> Vec<(String, u64, u64)> {
    let slices = trace.async_slices().into_iter();
    let mut extents: Vec<_> = slices.map(|slice| (slice.name, slice.start, slice.end)).collect();
    extents.sort();
    extents
}

#[test]
fn tasks_overlap_each_other_and_scopes_and_stop_on_any_thread() {
    let (report, trace) = record_exactly(|| {
        let io = Domain::new("io");
        let (read, write) = (io.task("read"), io.task("write"));
        let first = {
            profile_scope!("submit");
            advance(10);
            let first = read.start();
            advance(10);
            first
        };
        let (second, third) = (read.start(), write.start());
        advance(100);
        thread::spawn(move || first.stop()).join().unwrap();
        advance(1000);
        second.stop();
        advance(5);
        drop(third);
    });
    assert_eq!(times(&report, "read"), (2, 110 + 1100, 0));
    assert_eq!(times(&report, "write"), (1, 1105, 0));
    assert_eq!(times(&report, "submit"), (1, 20, 20));
    assert_eq!(report.row("read").unwrap().domain, "io");
    let expected = [("read", 1), ("submit", 1), ("submit/read", 1), ("write", 1)];
    assert_eq!(paths(&report), expected.map(|(path, count)| (path.to_owned(), count)));
    let expected = [("read", 10, 120), ("read", 20, 1120), ("write", 20, 1125)];
    assert_eq!(extents(&trace), expected.map(|(name, start, end)| (name.to_owned(), start, end)));
    trace.keep_for_viewer("tasks");
}

#[test]
fn tasks_passed_between_threads_give_a_row_that_the_trace_repeats() {
    let (report, trace) = record(|| {
        let task = Domain::new("net").task("request");
        let (sender, receiver) = std::sync::mpsc::channel::<Running>();
        thread::scope(|threads| {
            for sender in [sender.clone(), sender] {
                threads.spawn(move || (0..200).for_each(|_| sender.send(task.start()).unwrap()));
            }
            receiver.iter().for_each(Running::stop);
        });
    });
    let (count, total, _) = times(&report, "request");
    let traced: u64 = trace.async_slices().iter().map(|slice| slice.duration()).sum();
    assert_eq!((count, trace.async_slices().len(), report.open.len()), (400, 400, 0));
    assert!(traced.abs_diff(total) <= total / 50 + 400, "{traced} against {total}");
    trace.keep_for_viewer("tasks-between-threads");
}

#[test]
fn frames_give_frame_time_percentiles_and_stay_off_the_thread() {
    let (report, trace) = record_exactly(|| {
        let frame = Domain::new("train").frame("step");
        for number in 1..=100 {
            let _frame = frame.start_with(|frame| {
                frame.value("number", &number);
                frame.flops(7);
            });
            profile_scope!("work");
            advance(number * 1000);
        }
    });
    let row = report.row("step").unwrap();
    assert_eq!((row.count, row.min_ns, row.max_ns, row.flops), (100, 1000, 100_000, Some(700)));
    for (found, exact) in [(row.p50_ns, 50_000), (row.p90_ns, 90_000), (row.p99_ns, 99_000)] {
        assert!(found.abs_diff(exact) <= exact * 3 / 100, "{found} against {exact}");
    }
    assert!(trace.spans().iter().all(|span| span.name == "work"));
    let numbers = trace.async_slices().into_iter().map(|slice| slice.args["number"].as_u64());
    assert!(numbers.eq((1..=100).map(Some)));
    trace.keep_for_viewer("frames");
}

#[test]
fn a_timer_refuses_a_double_start_and_a_stop_without_a_start() {
    let (report, _) = record_exactly(|| {
        let domain = Domain::default();
        let timers: [Timer; 3] =
            [domain.task("a").into(), domain.frame("b").into(), domain.event("c").into()];
        for mut timer in timers {
            advance(1000);
            assert!(matches!(timer.stop(), Err(Error::NotStarted)));
            timer.start().unwrap();
            advance(3);
            assert!(matches!(timer.start(), Err(Error::AlreadyStarted)));
            advance(4);
            timer.stop().unwrap();
            assert!(matches!(timer.stop(), Err(Error::NotStarted)));
            timer.start().unwrap();
            advance(20);
        }
    });
    for name in ["a", "b", "c"] {
        assert_eq!(times(&report, name), (2, 27, 0));
    }
}

#[test]
fn a_run_counts_only_in_the_recording_in_which_it_started() {
    let bench = Bench::take();
    let task = Domain::new("edges").task("span");
    let before = task.start();
    let mut across = None;
    let (first, trace) = bench.record(clock::config(), || {
        advance(50);
        before.stop();
        task.start().stop();
        across = Some(task.start());
        advance(7);
    });
    assert_eq!(times(&first, "span"), (1, 0, 0));
    assert_eq!((first.open[0].name.as_str(), first.open[0].age_ns), ("span", 7));
    assert_eq!(trace.async_slices()[1].args["unfinished"], true);

    let (second, _) = bench.record(clock::config(), || {
        drop(across);
        let _running = task.start();
        advance(9);
    });
    assert_eq!(times(&second, "span"), (1, 9, 0));
}

#[test]
fn pause_and_the_filter_are_read_at_the_start() {
    let (report, _) = Bench::take().record(clock::config().filter("-quiet:*"), || {
        let domain = Domain::new("loud");
        let kept = domain.task("kept").start();
        opscope::pause();
        let skipped = domain.task("skipped").start_with(|_| unreachable!());
        advance(5);
        kept.stop();
        opscope::resume();
        skipped.stop();
        Domain::new("quiet").task("filtered").start_with(|_| unreachable!()).stop();
    });
    assert_eq!((counts(&report), times(&report, "kept").1), (vec![("kept", 1)], 5));
}

#[test]
fn a_task_keeps_the_custom_operator_that_started_it_open() {
    let (report, _) = record_exactly(|| {
        let body = opscope::Event::custom("Fetch").enter();
        let download = Domain::default().task("download").start();
        advance(2);
        drop(body);
        advance(30);
        download.stop();
    });
    assert_eq!(times(&report, "Fetch"), (1, 32, 0));
    assert_eq!(times(&report, "Fetch::download"), (1, 32, 0));
}

#[test]
fn a_run_that_stops_inside_a_scope_of_its_name_keeps_its_time() {
    let (report, _) = record_exactly(|| {
        let event = Domain::default().event("both");
        let running = event.start();
        advance(100);
        let _scope = event.enter();
        advance(5);
        running.stop();
        advance(2);
    });
    assert_eq!(times(&report, "both"), (2, 105 + 7, 7));
    assert_eq!(report.paths[0].total_ns, 105 + 7);
}
