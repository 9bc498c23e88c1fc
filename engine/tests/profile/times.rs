//! Exact times, on a clock that moves only when an operator spends time.

use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::sync::mpsc::channel;
use std::thread;

use opscope::{Config, Report};
use opscope_engine::{Engine, Op, Operator, Var};

use crate::common::{Shared, WORKERS};
use crate::record;

static NOW: AtomicU64 = AtomicU64::new(1);

/// With at most one worker only one operator runs at a time, so each owns the time it spends.
const ONE_AT_A_TIME: [usize; 2] = [0, 1];

fn timed(workers: usize, work: fn(&Shared)) -> Report {
    record(Config::new().clock(|| NOW.load(SeqCst)), workers, work)
}

fn spend(nanoseconds: u64) {
    NOW.fetch_add(nanoseconds, SeqCst);
}

fn spending(op: Op, nanoseconds: u64) -> Operator {
    op.run(move |_| {
        spend(nanoseconds);
        Ok(())
    })
}

fn total_and_self(report: &Report, name: &str) -> (u64, u64) {
    let row = report.row(name).unwrap_or_else(|| panic!("no row {name} in\n{report}"));
    (row.total_ns, row.self_ns)
}

#[test]
fn a_body_holds_neither_sub_operators_nor_waits() {
    for workers in ONE_AT_A_TIME {
        let report = timed(workers, |engine| {
            engine.push(Op::custom("T").run(|cx| {
                let local = Var::new(0);
                spend(1);
                cx.push(spending(Op::named("dot").writes(&local), 100));
                cx.read(&local)?;
                spend(2);
                cx.push(spending(Op::unnamed(), 1_000));
                cx.push(spending(Op::custom("Inner"), 10_000));
                cx.wait_all()?;
                spend(4);
                cx.push(spending(Op::named("trailing"), 100_000));
                Ok(())
            }));
            engine.wait_all().unwrap();
        });
        let names = ["T", "T::body", "T::dot", "T::Inner", "T::Inner::body", "T::trailing"];
        let expected =
            [(111_107, 0), (7, 7), (100, 100), (10_000, 0), (10_000, 10_000), (100_000, 100_000)];
        assert_eq!(names.map(|name| total_and_self(&report, name)), expected, "{workers} workers");
    }
}

#[test]
fn a_body_does_not_hold_its_sleep_until_another_thread_completes() {
    // The one worker starts `receive` from inside the wait, so the wait covers all of it.
    let report = timed(1, |engine| {
        engine.push(Op::custom("T").run(|cx| {
            cx.push(Op::named("receive").deferred(|_, completion| {
                thread::spawn(|| {
                    spend(500);
                    completion.complete(Ok(()));
                });
                Ok(())
            }));
            cx.wait_all()?;
            spend(3);
            Ok(())
        }));
        engine.wait_all().unwrap();
    });
    assert_eq!(total_and_self(&report, "T::body"), (3, 3));
    assert_eq!(total_and_self(&report, "T"), (503, 0));
}

#[test]
fn a_deferred_operator_is_busy_while_it_starts_and_lasts_until_it_completes() {
    for workers in ONE_AT_A_TIME {
        let report = timed(workers, |engine| {
            let (sender, completions) = channel();
            for op in [Op::named("receive"), Op::custom("Receive")] {
                let (sender, marker) = (sender.clone(), Var::new(0));
                engine.push(op.deferred(move |_, completion| {
                    spend(5);
                    Ok(sender.send(completion).map_err(|_| "gone")?)
                }));
                engine.push(Op::unnamed().writes(&marker).run(|_| Ok(())));
                engine.wait_for(&marker).unwrap();
                spend(70);
                completions.recv().unwrap().complete(Ok(()));
            }
            engine.wait_all().unwrap();
        });
        let row = report.row("receive").unwrap();
        assert_eq!((row.count, row.total_ns, row.elapsed_ns), (1, 5, Some(75)));
        assert_eq!(total_and_self(&report, "Receive"), (75, 0));
        assert_eq!(total_and_self(&report, "Receive::body"), (5, 5));
    }
}

#[test]
fn a_custom_operator_lasts_until_its_deferred_sub_operator_completes() {
    for workers in WORKERS {
        let report = timed(workers, |engine| {
            let (sender, completions) = channel();
            engine.push(Op::custom("T").run(move |cx| {
                cx.push(Op::named("receive").deferred(move |_, completion| {
                    Ok(sender.send(completion).map_err(|_| "gone")?)
                }));
                Ok(())
            }));
            let completion = completions.recv().unwrap();
            spend(90);
            completion.complete(Ok(()));
            engine.wait_all().unwrap();
        });
        assert_eq!(total_and_self(&report, "T"), (90, 0), "{workers} workers");
    }
}
