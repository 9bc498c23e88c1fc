//! Functions that have one default name in one module.

use opscope::profile_op;
use opscope_tests::record;

struct B;

impl From<u8> for B {
    #[profile_op]
    fn from(_: u8) -> Self {
        Self
    }
}

impl From<u16> for B {
    #[profile_op]
    fn from(_: u16) -> Self {
        Self
    }
}

trait Walk {
    fn go(&self);
    fn rest(&self);
}

trait Run {
    fn go(&self);
}

impl Walk for B {
    #[profile_op]
    fn go(&self) {}

    #[profile_op]
    fn rest(&self) {}
}

impl Run for B {
    #[profile_op]
    fn go(&self) {}
}

#[test]
fn functions_that_collide_have_rows_of_their_own_and_others_keep_theirs() {
    let (report, _) = record(|| {
        let all = [B::from(1u8), B::from(1u16), B::from(2u16)];
        all.iter().for_each(Walk::go);
        Run::go(&B);
        B.rest();
    });
    let rows = report.rows.iter();
    let mut rows = Vec::from_iter(rows.map(|it| (&*it.name, it.module.as_deref(), it.count)));
    rows.sort();
    let expected = [
        ("B::from", Some("recording::collisions, From<u16>"), 2),
        ("B::from", Some("recording::collisions, From<u8>"), 1),
        ("B::go", Some("recording::collisions, Run"), 1),
        ("B::go", Some("recording::collisions, Walk"), 3),
        ("B::rest", Some("recording::collisions"), 1),
    ];
    assert_eq!(rows, expected);
    assert!(report.to_string().contains("From<u16>"));
}
