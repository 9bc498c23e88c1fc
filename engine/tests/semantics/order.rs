use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Barrier};
use std::thread;

use opscope_engine::{Engine, Kind, Op, Threaded, Var};

use crate::common::{add, on_engine};
use crate::{copy, held, message, on_each_engine};

#[test]
fn each_reader_sees_the_writes_pushed_before_it_and_no_others() {
    on_each_engine(|engine| {
        let counter = Var::new(0);
        let snapshots: Vec<Var<i64>> = (0..500).map(|_| Var::new(0)).collect();
        for snapshot in &snapshots {
            engine.push(add(&counter, 1));
            engine.push(copy(&counter, snapshot));
        }
        let seen: Vec<_> = snapshots.iter().map(|var| var.get(engine).unwrap()).collect();
        assert_eq!(seen, (1..=500).collect::<Vec<_>>());
    });
}

#[test]
fn naive_runs_inside_the_push_and_threaded_on_a_named_worker() {
    let thread_of_operator = |workers| {
        on_engine(workers, |engine| {
            let (sender, receiver) = std::sync::mpsc::channel();
            engine.push(Op::unnamed().run(move |_| Ok(sender.send(thread::current())?)));
            receiver.recv().unwrap().name().unwrap().to_owned()
        })
    };
    assert_eq!(thread_of_operator(0), "0 workers");
    assert_eq!(thread_of_operator(1), "engine-worker-0");
}

#[test]
fn readers_overlap() {
    on_engine(4, |engine| {
        let (x, all_inside) = (Var::new(0), Arc::new(Barrier::new(4)));
        engine.push(add(&x, 1));
        for _ in 0..4 {
            let (x, all_inside) = (x.clone(), Arc::clone(&all_inside));
            engine.push(Op::unnamed().reads(&x).run(move |cx| {
                let value = cx.read(&x)?;
                all_inside.wait();
                assert_eq!(*value, 1);
                Ok(())
            }));
        }
        engine.wait_all().unwrap();
    });
}

#[test]
fn a_writer_waits_for_readers_while_unrelated_work_goes_on() {
    on_engine(1, |engine| {
        let (x, other, wrote) = (Var::new(0), Var::new(0), Arc::new(AtomicBool::new(false)));
        let (reader, completion) = held(Op::unnamed().reads(&x));
        engine.push(reader);
        let flag = Arc::clone(&wrote);
        engine.push(Op::unnamed().writes(&x).run(move |_| {
            flag.store(true, SeqCst);
            Ok(())
        }));
        engine.push(add(&other, 1));
        assert_eq!(other.get(engine).unwrap(), 1);
        assert!(!wrote.load(SeqCst));
        completion.recv().unwrap().complete(Ok(()));
        engine.wait_for(&x).unwrap();
        assert!(wrote.load(SeqCst));
    });
}

#[test]
fn waiting_for_a_variable_does_not_wait_for_its_readers() {
    on_each_engine(|engine| {
        let x = Var::new(0);
        let (reader, completion) = held(Op::unnamed().reads(&x));
        engine.push(add(&x, 5));
        engine.push(reader);
        assert_eq!(x.get(engine).unwrap(), 5);
        completion.recv().unwrap().complete(Ok(()));
        engine.wait_all().unwrap();
    });
}

#[test]
fn repeated_declarations_merge_into_the_strongest() {
    on_each_engine(|engine| {
        let x = Var::new(1);
        let var = x.clone();
        engine.push(Op::unnamed().reads(&x).writes(&x).reads(&x).writes(&x).run(move |cx| {
            *cx.write(&var)? *= 7;
            Ok(())
        }));
        assert_eq!(x.get(engine).unwrap(), 7);
    });
}

#[test]
fn many_threads_push_and_wait_at_once() {
    on_each_engine(|engine| {
        let total = Var::new(0);
        thread::scope(|scope| {
            for _ in 0..4 {
                scope.spawn(|| {
                    for pushed in 1..=200 {
                        engine.push(add(&total, 1));
                        match pushed % 20 {
                            0 => engine.wait_all().unwrap(),
                            10 => assert!(total.get(engine).unwrap() >= pushed),
                            _ => {}
                        }
                    }
                });
            }
        });
        assert_eq!(total.get(engine).unwrap(), 800);
    });
}

#[test]
fn a_value_is_freed_once_its_last_operator_has_run() {
    on_each_engine(|engine| {
        let value = Arc::new(());
        let var = Var::new(Arc::clone(&value));
        engine.push(Op::unnamed().reads(&var).run(move |cx| Ok(cx.read(&var).map(drop)?)));
        engine.wait_all().unwrap();
        assert_eq!(Arc::strong_count(&value), 1);
    });
}

#[test]
fn dropping_an_engine_lets_pushed_work_finish() {
    let (engine, x) = (Threaded::with_workers(2).unwrap(), Var::new(0));
    let ran = Arc::new(AtomicUsize::new(0));
    for _ in 0..1000 {
        let ran = Arc::clone(&ran);
        engine.push(Op::unnamed().writes(&x).run(move |_| {
            ran.fetch_add(1, SeqCst);
            Ok(())
        }));
    }
    drop(engine);
    assert_eq!(ran.load(SeqCst), 1000);
}

#[test]
fn an_operator_may_drop_the_last_handle_to_its_engine() {
    on_engine(0, |_| {
        let engine = Arc::new(Threaded::with_workers(1).unwrap());
        let (give, take) = std::sync::mpsc::channel();
        let (report, done) = std::sync::mpsc::channel();
        engine.push(Op::unnamed().run(move |_| {
            drop(take.recv()?);
            Ok(report.send("dropped")?)
        }));
        give.send(engine).unwrap();
        assert_eq!(done.recv(), Ok("dropped"));
    });
}

#[test]
fn operators_may_use_rayon() {
    fn sum(from: i64, to: i64) -> i64 {
        if to - from < 2 {
            return from;
        }
        let middle = (from + to) / 2;
        let (low, high) = rayon_core::join(|| sum(from, middle), || sum(middle, to));
        low + high
    }
    on_each_engine(|engine| {
        for _ in 0..50 {
            let totals = [0; 4].map(Var::new);
            for total in totals.clone() {
                let op = Op::unnamed().writes(&total);
                engine.push(op.run(move |cx| {
                    cx.push(add(&total, sum(0, 256)));
                    Ok(cx.wait_all()?)
                }));
            }
            assert_eq!(totals.map(|total| total.get(engine).unwrap()), [255 * 128; 4]);
        }
    });
}

#[test]
fn bad_settings_are_named() {
    assert_eq!("Naive".parse::<Kind>().unwrap(), Kind::Naive);
    assert_eq!(Kind::Threaded.to_string().parse::<Kind>().unwrap(), Kind::Threaded);
    assert_eq!(
        message("fast\x1b".parse::<Kind>()),
        r#"invalid engine "fast\u{1b}": expected naive or threaded"#
    );
    assert_eq!(
        message(Threaded::with_workers(0)),
        r#"invalid number of workers "0": expected at least 1"#
    );
}
