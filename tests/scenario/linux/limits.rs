//! Work past each limit.

use opscope::enter_scope;

use super::op;

pub fn pass(limit: &str) {
    match limit {
        "names" => (0..66_000).for_each(|n| drop(enter_scope!(format!("name {n}")))),
        "name_bytes" => {
            drop(enter_scope!("x".repeat(129 << 10)));
            (0..170).for_each(|n| drop(enter_scope!(format!("{n:03}") + &"x".repeat(100_000))));
        }
        "path_depth" => nest((0..1100).map(|n| n.to_string())),
        "stack_depth" => nest((0..17_000).map(|_| "again".to_owned())),
        "arguments" => drop(enter_scope!("large", args(text = "é".repeat(1 << 20)))),
        other => panic!("no limit {other:?}"),
    }
    op();
}

fn nest(names: impl Iterator<Item = String>) {
    let open: Vec<_> = names.map(|name| enter_scope!(name)).collect();
    open.into_iter().rev().for_each(drop);
}
