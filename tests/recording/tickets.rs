use opscope::{Config, Ticket, bind, bind_each, profile_scope};
use opscope_tests::trace::ns;
use opscope_tests::{Bench, advance, paths, record, record_exactly, times};
use rayon::prelude::*;

#[test]
fn a_ticket_carries_the_path_the_waits_and_an_arrow() {
    let (report, trace) = record_exactly(|| {
        let mut ticket = {
            profile_scope!("step");
            advance(1);
            let ticket = Ticket::new();
            advance(1);
            ticket
        };
        advance(29);
        ticket.ready();
        advance(500);
        let run = move || {
            let _entered = ticket.enter();
            for _ in 0..2 {
                profile_scope!("op");
                advance(7);
            }
        };
        std::thread::spawn(run).join().unwrap();
    });
    assert_eq!(paths(&report), [("step".into(), 1), ("step/op".into(), 2)]);
    assert_eq!(times(&report, "step"), (1, 2, 2));
    let queue = report.row("op").unwrap().queue.unwrap();
    assert_eq!((queue.count, queue.dependency_wait_ns, queue.worker_wait_ns), (1, 30, 500));
    let [start, end] = ["s", "f"].map(|phase| trace.phase(phase).next().unwrap());
    assert_eq!((ns(&start["ts"]), ns(&end["ts"]), trace.phase("s").count()), (1, 531, 1));
    assert_eq!(start["tid"], trace.named("step").next().unwrap()["tid"]);
    assert_eq!(end["tid"], trace.named("op").next().unwrap()["tid"]);
}

#[test]
fn an_arrow_of_no_length_is_written_from_its_start() {
    let (_, trace) = record_exactly(|| {
        let work = bind(|| drop((opscope::enter_scope!("op"), advance(5))));
        std::thread::spawn(work).join().unwrap();
    });
    assert!(trace.named("queue").map(|end| &end["ph"]).eq(["s", "f"].iter()));
    trace.keep_for_viewer("instant-arrow");
}

#[test]
fn an_unclaimed_arrow_does_not_reach_later_work() {
    let (report, trace) = record(|| {
        drop(Ticket::new().enter());
        drop(Ticket::new());
        profile_scope!("later");
    });
    assert_eq!((report.row("later").unwrap().queue, trace.phase("s").count()), (None, 0));
}

#[test]
fn bind_works_for_threads_and_rayon() {
    let (report, trace) = record(|| {
        let leaf = |name: &str| drop(opscope::enter_scope!(name));
        std::thread::spawn(bind(move || leaf("from_the_root"))).join().unwrap();
        profile_scope!("load");
        std::thread::spawn(bind(move || leaf("thread"))).join().unwrap();
        rayon::join(bind(|| leaf("join")), bind(|| leaf("join")));
        (0..50).into_par_iter().for_each(bind_each(|_| leaf("item")));
    });
    let expected = [
        ("from_the_root", 1),
        ("load", 1),
        ("load/item", 50),
        ("load/join", 2),
        ("load/thread", 1),
    ];
    assert_eq!(paths(&report), expected.map(|(path, count)| (path.to_owned(), count)));
    assert_eq!(trace.phase("s").count(), 4);
    trace.keep_for_viewer("bind");
}

#[test]
fn a_marked_wait_is_nobodys_self_time() {
    let (report, _) = record_exactly(|| {
        profile_scope!("step");
        advance(3);
        let _waiting = opscope::waiting();
        advance(100);
        profile_scope!("helped");
        advance(20);
    });
    assert_eq!(times(&report, "step"), (1, 123, 3));
    assert_eq!(report.row("step").unwrap().waited_ns, 100);
    assert_eq!(paths(&report), [("step".into(), 1), ("step/helped".into(), 1)]);
}

#[test]
fn an_operator_that_pushes_itself_reuses_its_path() {
    let (report, _) = record(|| {
        let mut ticket = Ticket::new();
        for _ in 0..5000 {
            let _entered = ticket.enter();
            profile_scope!("again");
            ticket = Ticket::new();
        }
    });
    assert_eq!(paths(&report), [("again".into(), 5000)]);
}

#[test]
fn the_wait_for_a_worker_ends_where_the_ticket_is_entered() {
    let (report, trace) = record_exactly(|| {
        let ticket = Ticket::new();
        advance(5);
        let _entered = ticket.enter();
        advance(900);
        profile_scope!("op");
    });
    assert_eq!(report.row("op").unwrap().queue.unwrap().worker_wait_ns, 5);
    assert_eq!(trace.named("op").next().unwrap()["args"]["worker_wait_ns"], 5);
}

#[test]
fn a_ticket_keeps_its_step_and_a_bound_closure_follows_the_steps() {
    let (report, _) = Bench::take().record(Config::new().schedule(1, 1, 1), || {
        let leaf = |name: &str| drop(opscope::enter_scope!(name));
        let (early, bound_early) = (Ticket::new(), bind(|| leaf("bound early")));
        let around_the_loop = Ticket::new().enter();
        opscope::step();
        leaf("loop");
        drop(around_the_loop);
        // The fast path knows this scope by now.
        leaf("op");
        drop((early.enter(), leaf("op"), leaf("op"), bind(|| leaf("op"))()));
        leaf("op");
        bound_early();
        let (in_time, bound_in_time) = (Ticket::new(), bind(|| leaf("bound in time")));
        opscope::step();
        bound_in_time();
        let entered = in_time.enter();
        let bound_inside = bind(|| leaf("bound inside"));
        leaf("late");
        drop((opscope::pause(), leaf("late"), opscope::resume(), entered));
        leaf("late");
        bound_inside();
    });
    let expected = [("bound early", 1), ("bound inside", 1), ("late", 1), ("loop", 1), ("op", 2)];
    assert_eq!(paths(&report), expected.map(|(path, count)| (path.into(), count)));
}
