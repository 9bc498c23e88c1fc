//! Work and arguments that a scope gets while it is open.

use opscope::{Ticket, amend, enter_scope, profile_scope};
use opscope_tests::{Bench, advance, clock, record_exactly, times};

fn give(name: &str, tokens: u64) {
    amend(name, |call| {
        call.value("tokens", &tokens);
        call.flops(10);
    });
}

fn warnings(report: &opscope::Report) -> Vec<&str> {
    report.warnings.iter().map(String::as_str).filter(|it| it.contains("amend")).collect()
}

#[test]
fn every_kind_of_scope_takes_late_details() {
    let (report, trace) = record_exactly(|| {
        // The second round opens each scope on the fast path.
        for round in 0..2 {
            let _ticket = Ticket::new().enter();
            profile_scope!("queued");
            profile_scope!("plain");
            profile_scope!("with work", args(tokens = 9, size = 4), flops = 1);
            profile_scope!("untouched");
            advance(5);
            for name in ["queued", "plain", "with work", "plain"] {
                give(name, round);
            }
        }
    });
    let names = ["queued", "plain", "with work", "untouched"];
    assert_eq!(names.map(|it| report.row(it).unwrap().flops), [Some(20), Some(40), Some(22), None]);
    assert_eq!(names.map(|it| times(&report, it).1), [10; 4]);
    for name in &names[..3] {
        assert_eq!(Vec::from_iter(trace.named(name).map(|it| &it["args"]["tokens"])), [0, 1]);
    }
    assert!(trace.named("with work").all(|it| it["args"]["size"] == 4));
    assert_eq!(warnings(&report), [""; 0]);
}

#[test]
fn an_amended_scope_is_still_listed_as_open() {
    record_exactly(|| {
        profile_scope!("generate", args(id = 3));
        give("generate", 1);
        assert_eq!(opscope::report().open[0].args.as_deref(), Some("id=3"));
    });
}

#[test]
fn a_scope_that_is_not_recorded_gives_nothing_to_its_caller() {
    let bench = Bench::take();
    let (report, _) = bench.record(clock::config().filter("-inner"), || {
        profile_scope!("outer");
        profile_scope!("inner");
        amend("inner", |_| panic!("nothing wants these"));
    });
    assert_eq!((report.row("outer").unwrap().flops, warnings(&report).len()), (None, 0));
    let (report, _) = bench.record(clock::config(), || {
        drop(enter_scope!("inner"));
        give("inner", 1);
    });
    assert_eq!(warnings(&report), ["`amend` found no scope named `inner` open on its thread"]);
}
