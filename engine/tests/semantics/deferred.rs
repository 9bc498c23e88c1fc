use std::thread;

use opscope_engine::{Engine, Error, Op, Var};

use crate::common::add;
use crate::{copy, held, message, on_each_engine};

#[test]
fn dependants_wait_for_a_completion_from_another_thread() {
    on_each_engine(|engine| {
        let [x, y] = [0; 2].map(Var::new);
        let (receive, completion) = held(Op::named("receive").writes(&x));
        engine.push(receive);
        thread::scope(|scope| {
            let x = &x;
            scope.spawn(move || {
                completion.recv().unwrap().complete_with(|cx| {
                    *cx.write(x)? = 40;
                    cx.push(add(x, 2));
                    Ok(())
                });
            });
            engine.push(copy(x, &y));
            assert_eq!(y.get(engine).unwrap(), 42);
        });
    });
}

#[test]
fn a_pending_operator_keeps_no_worker() {
    on_each_engine(|engine| {
        let (pending, completions): (Vec<_>, Vec<_>) = (0..8).map(|_| held(Op::unnamed())).unzip();
        pending.into_iter().for_each(|operator| engine.push(operator));
        let x = Var::new(0);
        engine.push(add(&x, 1));
        assert_eq!(x.get(engine).unwrap(), 1);
        completions.iter().for_each(|completion| completion.recv().unwrap().complete(Ok(())));
        engine.wait_all().unwrap();
    });
}

#[test]
fn an_early_completion_still_waits_for_the_code_that_started_it() {
    on_each_engine(|engine| {
        let [x, y] = [0; 2].map(Var::new);
        let var = x.clone();
        engine.push(Op::named("early").writes(&x).deferred(move |cx, completion| {
            completion.complete(Ok(()));
            thread::yield_now();
            *cx.write(&var)? = 9;
            Ok(())
        }));
        engine.push(copy(&x, &y));
        assert_eq!(y.get(engine).unwrap(), 9);
    });
}

#[test]
fn every_way_for_a_deferred_operator_to_fail_reaches_the_waiter() {
    on_each_engine(|engine| {
        let x = Var::new(0);
        let op = || Op::named("io").writes(&x);
        let pending = || {
            let (operator, completion) = held(op());
            engine.push(operator);
            completion.recv().unwrap()
        };
        pending().complete(Err("reset".into()));
        assert_eq!(message(engine.wait_for(&x)), r#"operator "io" failed: reset"#);
        pending().complete_with(|_| panic!("late"));
        assert_eq!(message(engine.wait_for(&x)), r#"operator "io" panicked: late"#);
        drop(pending());
        assert!(matches!(engine.wait_for(&x), Err(Error::Abandoned { .. })));
        engine.push(op().deferred(|_, _| Err("refused".into())));
        assert_eq!(message(engine.wait_for(&x)), r#"operator "io" failed: refused"#);
        engine.push(op().deferred(|_, _completion| panic!("early")));
        assert_eq!(message(engine.wait_for(&x)), r#"operator "io" panicked: early"#);
        engine.wait_all().unwrap();
    });
}
