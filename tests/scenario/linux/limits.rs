//! Work past each limit. Names and paths last as long as the process, so each needs its own.

use opscope::{enter_scope, profile_scope};

use super::op;

pub fn pass(limit: &str) {
    match limit {
        "names" => (0..66_000).for_each(|n| drop(enter_scope!(format!("name {n}")))),
        "name_bytes" => {
            drop(enter_scope!("x".repeat(129 << 10)));
            (0..170).for_each(|n| drop(enter_scope!(format!("{n:03}") + &"x".repeat(100_000))));
        }
        "paths" => {
            let names: Vec<_> = (0..513).map(|n| n.to_string()).collect();
            for outer in &names {
                profile_scope!(outer, domain = "outer");
                names.iter().for_each(|inner| drop(enter_scope!(inner)));
            }
            // The whole report would take most of the test's time to write and read.
            let report = opscope::take_report();
            let calls: u64 = report.rows.iter().map(|row| row.count).sum();
            let past = report.row("[overflow: paths]").unwrap().count;
            println!("{calls} {past} {:?}", report.warnings);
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
