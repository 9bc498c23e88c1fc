use opscope_engine::{Error, Op, Var};

use crate::common::{add, fail, on_engine};
use crate::{copy, held, message, on_each_engine};

const FIRST: &str = r#"operator "first" failed: out of range"#;

#[test]
fn an_error_skips_dependants_and_is_raised_once_for_each_variable() {
    on_each_engine(|engine| {
        let [a, b, unrelated] = [1, 2, 3].map(Var::new);
        engine.push(fail("first", &a));
        engine.push(copy(&a, &b));
        engine.push(add(&b, 10));
        engine.push(add(&unrelated, 10));
        assert_eq!(unrelated.get(engine).unwrap(), 13);
        assert_eq!(message(engine.wait_for(&b)), FIRST);
        assert_eq!(b.get(engine).unwrap(), 2);
        assert_eq!(message(a.get(engine)), FIRST);
        engine.push(copy(&a, &b));
        assert_eq!(b.get(engine).unwrap(), 1);
        engine.wait_all().unwrap();
    });
}

#[test]
fn a_failed_reader_poisons_nothing_but_reaches_wait_all() {
    on_each_engine(|engine| {
        let x = Var::new(1);
        engine.push(Op::named("first").reads(&x).run(|_| Err("out of range".into())));
        engine.push(add(&x, 1));
        assert_eq!(x.get(engine).unwrap(), 2);
        assert_eq!(message(engine.wait_all()), FIRST);
    });
}

#[test]
fn wait_all_raises_the_first_pushed_and_clears_everything() {
    on_each_engine(|engine| {
        let [a, b, c] = [0; 3].map(Var::new);
        let (first, completion) = held(Op::named("first").writes(&a));
        engine.push(first);
        engine.push(fail("second", &b));
        engine.push(fail("third", &c));
        assert!(engine.wait_for(&c).is_err());
        completion.recv().unwrap().complete(Err("out of range".into()));
        assert_eq!(message(engine.wait_all()), FIRST);
        engine.wait_all().unwrap();
        engine.push(add(&b, 1));
        assert_eq!([a, b].map(|var| var.get(engine).unwrap()), [0, 1]);
    });
}

#[test]
fn work_skipped_after_an_error_was_raised_is_not_lost_in_silence() {
    on_each_engine(|engine| {
        let [a, b] = [0; 2].map(Var::new);
        engine.push(fail("first", &a));
        engine.push(copy(&a, &b));
        assert!(engine.wait_for(&a).is_err());
        engine.push(add(&b, 1));
        assert_eq!(message(engine.wait_all()), FIRST);
    });
}

#[test]
fn a_panic_reaches_the_waiter_and_the_engine_goes_on() {
    on_each_engine(|engine| {
        let x = Var::new(0);
        let var = x.clone();
        engine.push(Op::named("divide").writes(&x).run(move |cx| {
            let value = cx.write(&var)?;
            panic!("cannot divide by {value:?}")
        }));
        engine.push(add(&x, 100));
        assert_eq!(message(x.get(engine)), r#"operator "divide" panicked: cannot divide by 0"#);
        engine.push(add(&x, 1));
        assert_eq!(x.get(engine).unwrap(), 1);
    });
}

#[test]
fn a_panic_in_dropping_a_skipped_operator_hangs_nothing() {
    struct Bomb;
    impl Drop for Bomb {
        fn drop(&mut self) {
            panic!("in drop");
        }
    }
    on_each_engine(|engine| {
        let (x, bomb) = (Var::new(0), Bomb);
        engine.push(fail("first", &x));
        engine.push(Op::unnamed().writes(&x).run(move |_| {
            drop(bomb);
            Ok(())
        }));
        assert_eq!(message(engine.wait_all()), FIRST);
    });
}

#[test]
fn the_cause_keeps_its_type_and_an_unnamed_operator_is_known_by_its_place() {
    on_each_engine(|engine| {
        engine.push(Op::unnamed().run(|_| Ok("x".parse::<u8>().map(drop)?)));
        let Err(Error::Failed { operator, cause, .. }) = engine.wait_all() else { panic!() };
        assert!(operator.starts_with(file!()), "{operator}");
        assert!(cause.is::<std::num::ParseIntError>());
    });
}

#[test]
fn touching_an_undeclared_variable_is_a_typed_error() {
    on_each_engine(|engine| {
        let (x, line) = (Var::new(0), line!());
        let var = x.clone();
        engine.push(Op::named("peek").run(move |cx| Ok(cx.read(&var).map(drop)?)));
        let error = engine.wait_all().unwrap_err();
        assert!(
            matches!(error, Error::Undeclared { variable, write: false, .. } if variable.line() == line)
        );
        let var = x.clone();
        engine.push(Op::named("poke").reads(&x).run(move |cx| Ok(cx.write(&var).map(drop)?)));
        let text = message(engine.wait_all());
        assert!(text.starts_with(r#"operator "poke" did not declare that it writes the variable"#));
    });
}

#[test]
fn conflicting_borrows_are_a_typed_error() {
    on_each_engine(|engine| {
        let x = Var::new(0);
        engine.push(Op::unnamed().writes(&x).run(move |cx| {
            let _shared = (cx.read(&x).unwrap(), cx.read(&x).unwrap());
            Ok(cx.write(&x).map(drop)?)
        }));
        assert!(matches!(engine.wait_all(), Err(Error::Borrowed { .. })));
    });
}

#[test]
fn a_long_chain_is_skipped_without_recursion() {
    on_engine(1, |engine| {
        let x = Var::new(0);
        let (first, completion) = held(Op::named("first").writes(&x));
        engine.push(first);
        (0..50_000).for_each(|_| engine.push(add(&x, 1)));
        completion.recv().unwrap().complete(Err("out of range".into()));
        assert_eq!(message(x.get(engine)), FIRST);
        assert_eq!(x.get(engine).unwrap(), 0);
    });
}
