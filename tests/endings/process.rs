//! The life of a process, and its relatives.

use opscope::{Config, Report};
use opscope_tests::pipe::Pipe;
use opscope_tests::{Bench, Trace};

use crate::child::{GUEST, scenario};
use crate::{calls, op, spans};

#[test]
fn any_order_of_calls_leaks_nothing_and_leaves_whole_files() {
    let ended = scenario(&["any_order"]).succeeds();
    let traces: Vec<_> = ended.files("").into_iter().filter(|it| it.contains(".json")).collect();
    assert!(traces.len() > 20 && ended.stderr.is_empty(), "{}", ended.stderr);
    assert!(traces.iter().all(|name| Trace::read(&ended.path(name)).lost() == 0));
}

#[test]
fn sites_work_in_thread_local_destructors() {
    let ended = scenario(&["destructors"]).recorded().succeeds();
    let report = ended.report();
    assert_eq!((calls(&report, "op"), report.counter("dropped").unwrap().updates), (3, 3));
    assert_eq!((spans(&ended.trace(), "op"), ended.stderr.as_str()), ((3, 0), ""));
}

#[test]
fn sites_work_in_a_global_allocator() {
    let child = scenario(&["allocator"]).recorded().env("OPSCOPE_BUFFER_MB", "1");
    let ended = child.env("OPSCOPE_ON_FULL", "wait").succeeds();
    assert_eq!(ended.stderr, "");
    let (trace, report) = (ended.trace(), ended.report());
    assert_eq!(trace.named("alloc").filter(|span| span["args"]["size"] == 4321).count(), 10_000);
    assert_eq!(spans(&trace, "free"), (calls(&report, "free"), 0));
    let names = trace.threads().into_values();
    assert_eq!(names.filter(|name| name == "a name too long for the kernel").count(), 20);
}

#[test]
fn a_forked_child_leaves_its_parents_files_alone_and_records_its_own() {
    let ended = scenario(&["fork"]).recorded().succeeds();
    let trace = ended.trace();
    assert_eq!((spans(&trace, "op"), spans(&trace, "forking")), ((20, 0), (20, 0)));
    assert!(trace.events.iter().all(|event| event["pid"] == ended.pid));
    assert_eq!((calls(&ended.report(), "op"), trace.named("opscope_end").count()), (20, 1));
    let mut others = ended.files("trace.");
    others.retain(|name| name != "trace.json");
    assert_eq!(others.len(), 20);
    for name in others {
        let spans = Trace::read(&ended.path(&name)).spans();
        assert_eq!((spans.len(), format!("trace.{}.json", spans[0].track.0)), (2, name.clone()));
        assert!(ended.stderr.contains(&name));
    }
}

#[test]
fn of_a_parent_and_its_child_the_later_takes_a_suffix_and_says_so() {
    for (when, first, later) in [("before", 10, 3), ("during", 3, 10), ("after", 3, 10)] {
        for trace in ["trace.json", "trace.json.gz"] {
            let ended =
                scenario(&["spawn", when]).recorded().env("OPSCOPE_TRACE", trace).succeeds();
            let ops = |name: &String| spans(&Trace::read(&ended.path(name)), "op").0;
            // The suffixed name sorts first.
            let (traces, reports) = (ended.files("trace."), ended.files("report."));
            assert_eq!(traces.iter().map(ops).collect::<Vec<_>>(), [later, first], "{when}");
            let report = Report::from_json(&ended.text(&reports[0])).unwrap();
            assert_eq!((calls(&report, "op"), calls(&ended.report(), "op")), (later, first));
            assert!(ended.stderr.contains(&traces[0]) && report.warnings[0].contains(&traces[0]));
        }
    }
}

#[test]
fn a_second_copy_of_the_runtime_takes_a_suffix() {
    let plug_in = GUEST.join("libopscope_tests_guest.so");
    let ended = scenario(&["plug_in", plug_in.to_str().unwrap()]).recorded().succeeds();
    let suffixed = format!("trace.{}.json", ended.pid);
    assert_eq!(spans(&Trace::read(&ended.path(&suffixed)), "guest"), (1, 0));
    assert!(ended.trace().spans().len() == 3 && ended.stderr.contains(&suffixed));
}

#[test]
fn a_pipe_has_one_writer_too() {
    let bench = Bench::take();
    let path = bench.path("pipe.json");
    let pipe = Pipe::new(&path);
    let profiler = Config::new().trace(&path).start().unwrap();
    let reader = pipe.drain();
    let ended = scenario(&["plain"]).env("OPSCOPE_TRACE", &path).succeeds();
    op();
    profiler.finish().unwrap();
    assert_eq!(spans(&Trace::parse(reader.join().unwrap()), "op"), (1, 0));
    let suffixed = Trace::read(&bench.path(&format!("pipe.{}.json", ended.pid)));
    assert_eq!(spans(&suffixed, "op"), (10, 0));
}
