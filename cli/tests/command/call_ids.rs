//! Calls that are not plain scopes have ids, by which their polls and children are found.

use opscope::{Domain, Event, Ticket, async_scope, enter_scope, profile_scope};
use opscope_engine::{Engine, Op, Threaded, Var};
use opscope_tests::trace::Slice;
use opscope_tests::{Bench, Trace, advance, clock};
use serde_json::Value;

fn slices(trace: &Trace, name: &str) -> Vec<Slice> {
    let all = trace.async_slices().into_iter().chain(trace.spans());
    all.filter(|slice| slice.name == name).collect()
}

fn ids(trace: &Trace, name: &str, key: &str) -> Vec<Value> {
    slices(trace, name).iter().map(|slice| slice.args[key].clone()).collect()
}

fn on_another_thread(work: impl FnOnce() + Send) {
    std::thread::scope(|threads| threads.spawn(work).join().unwrap());
}

/// Two requests that take turns. Each has a child of every kind.
pub fn requests() {
    profile_scope!("serve");
    let mut requests = [1, 2].map(|user| (advance(1), async_scope!("request", args(user))).1);
    for request in &mut requests {
        let _poll = (advance(1), request.enter(), advance(1));
        drop((enter_scope!("parse"), advance(2)));
        drop((Domain::default().task("upload").start(), advance(3)));
    }
    for request in &mut requests {
        on_another_thread(|| {
            let _poll = (advance(1), request.enter(), advance(1));
            let mut query = async_scope!("query");
            drop((advance(1), query.enter(), advance(4)));
            let each = opscope::bind_each(|_: u32| drop((enter_scope!("tile"), advance(5))));
            let pushed = opscope::bind(|| {
                drop((enter_scope!("decode"), advance(6)));
                drop((enter_scope!("encode"), advance(7)));
            });
            on_another_thread(|| _ = (each(0), pushed()));
            drop((advance(1), Event::custom("Swish").enter(), advance(8)));
        });
    }
    advance(1);
}

#[test]
fn a_requests_polls_and_children_name_it() {
    let (_, trace) = Bench::take().record(clock::config(), requests);
    let calls = ids(&trace, "request", "op.call");
    let [first, second] = [&calls[0], &calls[1]];
    assert!(first.is_u64() && second.is_u64() && first != second);
    let count = |ids: &[Value], call| ids.iter().filter(|&id| id == call).count();
    // The future itself, and its two polls.
    assert_eq!([count(&calls, first), count(&calls, second)], [3, 3]);
    for child in ["upload", "query", "tile", "decode", "encode", "Swish"] {
        let parents = ids(&trace, child, "op.parent");
        assert_eq!([count(&parents, first), count(&parents, second)], [1, 1], "{child}");
    }
    assert_eq!(ids(&trace, "Swish::body", "op.call"), ids(&trace, "Swish", "op.call"));
    // A plain scope is found by its nesting, and costs nothing more.
    assert!(slices(&trace, "parse").iter().all(|parse| parse.args.is_null()));
    trace.keep_for_viewer("requests");
}

#[test]
fn queued_work_names_the_call_that_released_it() {
    let (_, trace) = Bench::take().record(clock::config(), || {
        let (engine, x, y) = (Threaded::with_workers(2).unwrap(), Var::new(0), Var::new(0));
        let (open, gate) = std::sync::mpsc::channel::<()>();
        engine.push(Op::named("produce").writes(&x).run(move |_| Ok(_ = gate.recv())));
        engine.push(Op::named("consume").reads(&x).writes(&y).run(|_| Ok(())));
        engine.push(Op::named("store").reads(&y).run(|_| Ok(())));
        drop(open);
        engine.wait_all().unwrap();
        engine.push(Op::named("free").reads(&y).run(|_| Ok(())));
        engine.wait_all().unwrap();
    });
    assert!(ids(&trace, "produce", "op.call")[0].is_u64());
    assert_eq!(ids(&trace, "consume", "op.released_by"), ids(&trace, "produce", "op.call"));
    assert_eq!(ids(&trace, "store", "op.released_by"), ids(&trace, "consume", "op.call"));
    // Their inputs were there when they were pushed.
    for name in ["produce", "free"] {
        assert_eq!(ids(&trace, name, "op.released_by"), [Value::Null], "{name}");
    }
}

#[test]
fn a_call_that_is_still_running_can_release_and_one_long_over_cannot() {
    let (_, trace) = Bench::take().record(clock::config(), || {
        let [producer, mut early, mut late] = [(); 3].map(|()| Ticket::new());
        let running = (producer.enter(), enter_scope!("producer"));
        early.ready();
        drop((running.1, running.0));
        drop(enter_scope!("unrelated"));
        late.ready();
        for (ticket, name) in [(early, "early"), (late, "late")] {
            let _entered = ticket.enter();
            profile_scope!(name);
        }
    });
    assert_eq!(ids(&trace, "early", "op.released_by"), ids(&trace, "producer", "op.call"));
    assert_eq!(ids(&trace, "late", "op.released_by"), [Value::Null]);
    let late = trace.phase("X").find(|event| event["name"] == "late").unwrap();
    assert_eq!(late["release_tid"], late["tid"]);
}
