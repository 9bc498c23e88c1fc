//! Arguments that are stored as a form's values, and so lack their keys until they are read.

use std::sync::Mutex;

use opscope::{Argument, Ticket, enter_scope, profile_scope};
use opscope_tests::{Trace, advance, record_exactly, record_on_the_fast_path};
use serde_json::{Value, json};

/// The program's own arguments of each span with this name.
fn arguments(trace: &Trace, name: &str) -> Vec<Value> {
    let spans = trace.named(name).filter(|span| span["ph"] == "X" || span["ph"] == "b");
    let own = |span: &Value| {
        let all = span["args"].as_object().into_iter().flatten();
        Value::from_iter(
            all.filter(|(key, _)| !key.starts_with("op.")).map(|(key, it)| (key, it.clone())),
        )
    };
    spans.map(own).collect()
}

#[test]
fn numbers_of_every_type_come_back_from_the_first_call_on() {
    let (_, trace) = record_on_the_fast_path(|| {
        for n in [-3_i32, 4] {
            profile_scope!("op", args(n, r#type = u64::MAX, größe = 0.5_f32, is_last = n > 0));
        }
    });
    let of = |n: i32| json!({"n": n, "type": u64::MAX, "größe": 0.5, "is_last": n > 0});
    assert_eq!(arguments(&trace, "op"), [-3, 4, -3, 4].map(of));
}

#[test]
fn one_site_may_change_its_types_and_may_mix_in_text() {
    fn op(middle: impl Argument) {
        profile_scope!("op", args(first = 1, middle, last = 3));
    }
    let (_, trace) = record_exactly(|| {
        for _ in 0..3 {
            op(2);
            op("two");
            op(2.5);
            op(u64::MAX);
        }
    });
    let middles = [json!(2), json!("two"), json!(2.5), json!(u64::MAX)];
    let expected = middles.map(|middle| json!({"first": 1, "middle": middle, "last": 3}));
    assert_eq!(arguments(&trace, "op"), [&expected[..]; 3].concat());
}

#[test]
fn values_keep_their_keys_off_the_fast_path() {
    let open = |n: u32| enter_scope!("op", args(n, twice = 2 * n), flops = n);
    let (report, trace) = record_exactly(|| {
        drop((open(1), ()));
        let scope = open(2);
        assert_eq!(opscope::report().open[0].args.as_deref(), Some("n=2, twice=4"));
        let later = enter_scope!("outlives");
        drop((scope, later));
        drop((open(3), advance(1 << 33)));
        let entered = Ticket::new().enter();
        drop((open(4), entered));
        drop((open(5), opscope::amend("op", |call| call.flops(10))));
        std::thread::spawn(move || (drop(open(6)), std::mem::forget(open(7)))).join().unwrap();
    });
    let mut found = arguments(&trace, "op");
    found.sort_by_key(|it| it["n"].as_u64());
    let numbers = found.iter().map(|it| [&it["n"], &it["twice"]].map(|it| it.as_u64().unwrap()));
    assert_eq!(Vec::from_iter(numbers), Vec::from_iter((1..=7).map(|n| [n, 2 * n])));
    assert_eq!(report.row("op").unwrap().flops, Some(31));
}

#[test]
fn an_arguments_temporaries_end_before_the_next_argument() {
    let shared = Mutex::new(5);
    let (_, trace) = record_exactly(|| {
        profile_scope!(
            "op",
            args(a = *shared.try_lock().unwrap(), b = *shared.try_lock().unwrap())
        );
    });
    assert_eq!(arguments(&trace, "op"), [json!({"a": 5, "b": 5})]);
}

#[test]
fn ten_values_have_a_form_and_eleven_are_packed() {
    let (_, trace) = record_on_the_fast_path(|| {
        let [a, b, c, d, e, f, g, h, i, j, k] = [0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10];
        drop(enter_scope!("ten", args(a, b, c, d, e, f, g, h, i, j)));
        drop(enter_scope!("eleven", args(a, b, c, d, e, f, g, h, i, j, k)));
    });
    for (name, count) in [("ten", 10), ("eleven", 11)] {
        let expected = Value::from_iter(('a'..).map(String::from).zip(0..count));
        assert_eq!(arguments(&trace, name), [expected.clone(), expected]);
    }
}
