use std::sync::{Arc, Barrier};
use std::thread;

use opscope_engine::{Engine, Error, Naive, Op, Operator, Outcome, Var};

use crate::common::{add, fail, on_engine};
use crate::{copy, held, message, on_each_engine};

#[test]
fn sub_operators_run_in_order_inside_their_parents_grant() {
    on_each_engine(|engine| {
        let [x, between, after] = [0; 3].map(Var::new);
        let (var, snapshot) = (x.clone(), between.clone());
        engine.push(Op::custom("Parent").writes(&x).writes(&between).run(move |cx| {
            cx.push(add(&var, 1));
            cx.push(copy(&var, &snapshot));
            cx.push(add(&var, 10));
            Ok(())
        }));
        engine.push(copy(&x, &after));
        engine.push(add(&x, 100));
        assert_eq!([between, after, x].map(|var| var.get(engine).unwrap()), [1, 11, 111]);
    });
}

#[test]
fn an_access_waits_for_the_operators_own_sub_operators() {
    on_each_engine(|engine| {
        let x = Var::new(0);
        let var = x.clone();
        engine.push(Op::custom("Parent").writes(&x).run(move |cx| {
            let local = Var::new(0);
            cx.push(add(&var, 3));
            assert_eq!(*cx.read(&var)?, 3);
            cx.push(copy(&var, &local));
            *cx.write(&var)? = 50;
            assert_eq!(local.get(cx)?, 3);
            Ok(())
        }));
        assert_eq!(x.get(engine).unwrap(), 50);
    });
}

fn fibonacci(n: i64, result: &Var<i64>) -> Operator {
    let result = result.clone();
    Op::custom("Fibonacci").writes(&result).run(move |cx| {
        let [a, b] = [0, n].map(Var::new);
        if n >= 2 {
            cx.push(fibonacci(n - 1, &a));
            cx.push(fibonacci(n - 2, &b));
        }
        cx.wait_all()?;
        *cx.write(&result)? = *cx.read(&a)? + *cx.read(&b)?;
        Ok(())
    })
}

#[test]
fn more_waiting_operators_than_workers_never_deadlock() {
    on_each_engine(|engine| {
        let results = [0; 8].map(Var::new);
        results.iter().for_each(|result| engine.push(fibonacci(10, result)));
        assert_eq!(results.map(|result| result.get(engine).unwrap()), [55; 8]);
    });
}

#[test]
fn sub_operators_overlap_on_other_workers() {
    on_engine(4, |engine| {
        engine.push(Op::custom("Parent").run(|cx| {
            let all_inside = Arc::new(Barrier::new(4));
            for _ in 0..4 {
                let all_inside = Arc::clone(&all_inside);
                cx.push(Op::unnamed().run(move |_| {
                    all_inside.wait();
                    Ok(())
                }));
            }
            Ok(cx.wait_all()?)
        }));
        engine.wait_all().unwrap();
    });
}

#[test]
fn a_wait_through_the_engine_itself_covers_only_descendants() {
    on_each_engine(|engine| {
        let [x, broken] = [0; 2].map(Var::new);
        let (stranger, completion) = held(Op::unnamed());
        engine.push(stranger);
        engine.push(fail("stranger", &broken));
        let (var, handle) = (x.clone(), Arc::clone(engine));
        engine.push(Op::custom("Parent").writes(&x).run(move |_| {
            handle.push(add(&var, 1));
            handle.wait_all()?;
            assert_eq!(var.get(&handle)?, 1);
            Ok(())
        }));
        assert_eq!(x.get(engine).unwrap(), 1);
        completion.recv().unwrap().complete(Ok(()));
        assert!(message(engine.wait_all()).contains("stranger"));
    });
}

#[test]
fn a_single_worker_wakes_to_run_what_a_completion_unblocks() {
    on_each_engine(|engine| {
        engine.push(Op::custom("Parent").run(|cx| {
            let local = Var::new(0);
            cx.push(Op::named("receive").writes(&local).deferred(|_, completion| {
                thread::spawn(|| completion.complete(Ok(())));
                Ok(())
            }));
            cx.push(add(&local, 4));
            assert_eq!(*cx.read(&local)?, 4);
            Ok(())
        }));
        engine.wait_all().unwrap();
    });
}

#[test]
fn other_threads_and_other_engines_work_inside_an_operator() {
    on_each_engine(|engine| {
        let outside = Var::new(0);
        engine.push(Op::custom("Parent").run(move |cx| {
            let helper = || {
                let local = cx.local(1);
                cx.push(add(&local, 1));
                local.get(cx)
            };
            assert_eq!(thread::scope(|scope| scope.spawn(helper).join().unwrap())?, 2);
            let private = Naive::new();
            private.push(add(&outside, 5));
            assert_eq!(outside.get(&private)?, 5);
            Ok(())
        }));
        engine.wait_all().unwrap();
    });
}

#[test]
fn a_sub_operator_cannot_go_beyond_its_parents_grant() {
    on_each_engine(|engine| {
        let x = Var::new(0);
        let attempt = |op: Op, code: fn(&dyn Engine, &Var<i64>) -> Outcome| {
            let var = x.clone();
            engine.push(op.run(move |cx| code(cx, &var)));
            match engine.wait_all() {
                Err(Error::Undeclared { operator, write, .. }) => (operator, write),
                other => panic!("{other:?}"),
            }
        };
        let write = |cx: &dyn Engine, x: &Var<i64>| {
            cx.push(add(x, 1));
            Ok(())
        };
        assert_eq!(attempt(Op::custom("None"), write), ("None".into(), true));
        assert_eq!(attempt(Op::custom("Reader").reads(&x), write), ("Reader".into(), true));
        assert_eq!(
            attempt(Op::custom("Wait"), |cx, x| Ok(cx.wait_for(x)?)),
            ("Wait".into(), false)
        );
        assert_eq!(x.get(engine).unwrap(), 0);
    });
}

#[test]
fn pushing_against_a_live_borrow_fails_however_late_the_sub_operator_runs() {
    on_each_engine(|engine| {
        let x = Var::new(0);
        let var = x.clone();
        engine.push(Op::custom("Parent").writes(&x).run(move |cx| {
            let _shared = cx.read(&var)?;
            cx.push(copy(&var, &Var::new(0)));
            cx.wait_all().unwrap();
            cx.push(add(&var, 1));
            Ok(())
        }));
        assert!(matches!(x.get(engine), Err(Error::Borrowed { .. })));
        assert_eq!(x.get(engine).unwrap(), 0);
    });
}

#[test]
fn a_sub_operators_error_fails_the_parent_unless_it_is_handled() {
    on_each_engine(|engine| {
        let x = Var::new(0);
        let parent = |code: fn(&dyn Engine, &Var<i64>, &Var<i64>)| {
            let var = x.clone();
            engine.push(Op::custom("Parent").writes(&x).run(move |cx| {
                let local = Var::new(0);
                cx.push(fail("inner", &local));
                code(cx, &local, &var);
                Ok(())
            }));
            x.get(engine)
        };
        let inner = r#"operator "inner" failed: out of range"#;
        assert_eq!(message(parent(|_, _, _| {})), inner);
        let seen_but_output_skipped = parent(|cx, local, output| {
            cx.push(copy(local, output));
            assert!(cx.wait_for(local).is_err());
        });
        assert_eq!(message(seen_but_output_skipped), inner);
        let handled = parent(|cx, local, output| {
            assert!(cx.wait_for(local).is_err());
            cx.push(add(output, 1));
        });
        assert_eq!(handled.unwrap(), 1);
        engine.wait_all().unwrap();
    });
}

#[test]
fn a_failed_parent_keeps_its_variables_until_its_sub_operators_end() {
    on_each_engine(|engine| {
        let x = Var::new(0);
        let var = x.clone();
        engine.push(Op::custom("Parent").writes(&x).run(move |cx| {
            (0..100).for_each(|_| cx.push(add(&var, 1)));
            panic!("after pushing")
        }));
        assert!(matches!(engine.wait_for(&x), Err(Error::Panicked { .. })));
        assert_eq!(x.get(engine).unwrap(), 100);
    });
}
