//! Custom operators on the public API alone. The engines' own tests cover them end to end.

use opscope::{Ticket, profile_op, profile_scope};
use opscope_tests::{advance, counts, record, record_exactly, times};

#[profile_op(name = "dot")]
fn dot() {
    advance(100);
}

#[test]
fn an_operator_lasts_until_what_it_pushed_has_finished() {
    #[profile_op(custom, name = "T", flops = 5)]
    fn operator() -> Ticket {
        advance(3);
        dot();
        drop((opscope::waiting(), advance(50)));
        Ticket::new()
    }
    let (report, trace) = record_exactly(|| {
        let ticket = operator();
        dot();
        assert_eq!(opscope::report().open[0].name, "T");
        std::thread::spawn(move || drop((ticket.enter(), dot()))).join().unwrap();
    });
    assert_eq!(times(&report, "T"), (1, 353, 0));
    assert_eq!(times(&report, "T::body"), (1, 3, 3));
    assert_eq!(times(&report, "T::dot"), (2, 200, 200));
    assert_eq!(times(&report, "dot"), (1, 100, 100));
    assert_eq!(report.row("T").unwrap().flops, Some(5));
    assert!(report.rows.iter().all(|row| (row.domain == "Custom Operator") == (row.name != "dot")));
    assert_eq!(trace.async_slices()[0].duration(), 353);
    assert_eq!(trace.named("T::body").next().unwrap()["args"]["own_ns"], 3);
}

#[test]
fn nested_operators_chain_their_names_and_a_panic_mislabels_nothing() {
    let (report, _) = record(|| {
        let failed = std::panic::catch_unwind(|| {
            profile_scope!("Outer", custom);
            profile_scope!("Inner", custom);
            dot();
            panic!("in a body");
        });
        assert!(failed.is_err());
        dot();
    });
    let names =
        ["Outer", "Outer::Inner", "Outer::Inner::body", "Outer::Inner::dot", "Outer::body", "dot"];
    assert_eq!(counts(&report), names.map(|name| (name, 1)));
}

#[test]
fn an_operator_that_pushes_itself_for_ever_keeps_few_calls_open() {
    let (report, _) = record_exactly(|| {
        let mut ticket = Ticket::new();
        for _ in 0..1000 {
            let _entered = ticket.enter();
            profile_scope!("Loop", custom);
            advance(1);
            ticket = Ticket::new();
        }
        assert!(opscope::report().open.len() <= 65);
    });
    assert_eq!(times(&report, "Loop"), (1000, 1000, 0));
    assert_eq!(times(&report, "Loop::body"), (1000, 1000, 1000));
    assert_eq!(
        report.warnings,
        ["935 custom operators were nested over 64 deep, and did not keep their callers open"]
    );
}
