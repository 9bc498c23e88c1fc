//! Names and counts, which are the same on every engine.

use std::collections::BTreeMap;
use std::thread;

use opscope::{Config, profile_op};
use opscope_engine::{Engine, Op, Operator, Var};

use crate::common::{Shared, WORKERS, add, fail};
use crate::record;

fn assert_rows(expected: &[(&str, u64)], work: fn(&Shared)) {
    let expected = BTreeMap::from_iter(expected.iter().copied());
    for workers in WORKERS {
        let report = record(Config::new(), workers, work);
        let rows: BTreeMap<_, _> = report.rows.iter().map(|row| (&*row.name, row.count)).collect();
        assert_eq!(rows, expected, "{workers} workers");
        assert_eq!(rows.len(), report.rows.len(), "a name stands twice");
        for row in &report.rows {
            let custom = row.name.contains(char::is_uppercase);
            assert_eq!(row.domain == "Custom Operator", custom, "{} in {}", row.name, row.domain);
        }
    }
}

/// `op` with one sub-operator, `add`.
fn adding(op: Op, var: &Var<i64>) -> Operator {
    let var = var.clone();
    op.writes(&var).run(move |cx| {
        cx.push(add(&var, 1));
        Ok(())
    })
}

#[test]
fn two_custom_operators_and_a_direct_call_share_no_row() {
    let rows = [
        ("A", 1),
        ("A::body", 1),
        ("A::add", 1),
        ("B", 1),
        ("B::body", 1),
        ("B::add", 1),
        ("add", 1),
    ];
    assert_rows(&rows, |engine| {
        let x = Var::new(0);
        engine.push(adding(Op::custom("A"), &x));
        engine.push(adding(Op::custom("B"), &x));
        engine.push(add(&x, 1));
        assert_eq!(x.get(engine).unwrap(), 3);
    });
}

#[test]
fn nested_and_backward_operators_keep_their_whole_prefix() {
    let rows = [
        ("_backward_Outer", 3),
        ("_backward_Outer::body", 3),
        ("_backward_Outer::add", 3),
        ("_backward_Outer::Inner", 6),
        ("_backward_Outer::Inner::body", 6),
        ("_backward_Outer::Inner::add", 6),
    ];
    assert_rows(&rows, |engine| {
        for _ in 0..3 {
            engine.push(Op::custom_backward("Outer").run(|cx| {
                let local = Var::new(0);
                cx.push(adding(Op::custom("Inner"), &local));
                cx.wait_all()?;
                cx.push(add(&local, 1));
                cx.push(adding(Op::custom("Inner"), &local));
                Ok(())
            }));
        }
        engine.wait_all().unwrap();
    });
}

#[test]
fn a_failure_mislabels_nothing_and_skipped_operators_have_no_row() {
    let rows = [
        ("Fails", 1),
        ("Fails::body", 1),
        ("Fails::check", 1),
        ("Panics", 1),
        ("Panics::body", 1),
        ("Panics::add", 1),
        ("add", 2),
    ];
    assert_rows(&rows, |engine| {
        let [x, y] = [0; 2].map(Var::new);
        engine.push(Op::custom("Fails").writes(&x).run(|cx| {
            let local = Var::new(0);
            cx.push(fail("check", &local));
            cx.push(add(&local, 1));
            Ok(cx.wait_all()?)
        }));
        engine.push(adding(Op::custom("Skipped"), &x));
        engine.push(add(&y, 1));
        engine.push(Op::custom("Panics").run(|cx| {
            cx.push(add(&Var::new(0), 1));
            panic!("in the body")
        }));
        engine.push(add(&y, 1));
        assert!(engine.wait_all().is_err());
    });
}

#[profile_op]
fn decode() {}

#[profile_op(custom, name = "Annotated")]
fn annotated(engine: &dyn Engine) {
    engine.push(add(&Var::new(0), 1));
    engine.push(Op::unnamed().run(|_| {
        decode();
        Ok(())
    }));
}

#[test]
fn an_annotated_custom_function_owns_what_it_pushes_inside_an_operator_or_not() {
    let rows =
        [("Annotated", 2), ("Annotated::body", 2), ("Annotated::add", 2), ("Annotated::decode", 2)];
    assert_rows(&rows, |engine| {
        annotated(engine);
        engine.push(Op::unnamed().run(|cx| {
            annotated(cx);
            Ok(())
        }));
        engine.wait_all().unwrap();
    });
}

#[test]
fn work_at_a_completion_stands_under_its_operator() {
    fn later(op: Op) -> Operator {
        op.deferred(|_, completion| {
            thread::spawn(|| {
                completion.complete_with(|_| {
                    decode();
                    Ok(())
                });
            });
            Ok(())
        })
    }
    let rows = [("Load", 1), ("Load::body", 1), ("Load::decode", 1), ("load", 1), ("decode", 1)];
    assert_rows(&rows, |engine| {
        engine.push(later(Op::custom("Load")));
        engine.push(later(Op::named("load")));
        engine.wait_all().unwrap();
    });
}

#[test]
fn a_report_taken_right_after_a_wait_is_complete() {
    assert_rows(&[("A", 100), ("A::body", 100), ("A::add", 100)], |engine| {
        let x = Var::new(0);
        for calls in 1..=100 {
            engine.push(adding(Op::custom("A"), &x));
            engine.wait_for(&x).unwrap();
            let counts: Vec<_> = opscope::report().rows.iter().map(|row| row.count).collect();
            assert_eq!(counts, [calls; 3]);
        }
    });
}

#[test]
fn a_schedule_records_what_its_steps_pushed_however_late_that_runs() {
    for workers in WORKERS {
        let report = record(Config::new().schedule(2, 1, 1), workers, |engine| {
            let (gate, (open, opened)) = (Var::new(0), std::sync::mpsc::channel::<()>());
            let here = std::thread::current().id();
            engine.push(Op::unnamed().writes(&gate).run(move |_| {
                if std::thread::current().id() != here {
                    opened.recv()?;
                }
                Ok(())
            }));
            for step in 0..5 {
                engine.push(Op::custom(format!("T{step}")).reads(&gate).run(|cx| {
                    cx.push(Op::named("dot").run(|_| Ok(())));
                    Ok(())
                }));
                opscope::step();
            }
            open.send(()).ok();
            engine.wait_all().unwrap();
        });
        let mut rows: Vec<_> = report.rows.iter().map(|row| (&*row.name, row.count)).collect();
        rows.sort_unstable();
        assert_eq!(rows, [("T2", 1), ("T2::body", 1), ("T2::dot", 1)], "{workers} workers");
    }
}
