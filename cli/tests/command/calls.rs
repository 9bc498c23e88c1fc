//! The rows of the Parquet export: each call's path, self time, parent and releaser.

use std::collections::{BTreeMap, HashMap};

use fastrand::Rng;
use opscope::{Report, Ticket, enter_scope};
use opscope_tests::{advance, clock};
use serde_json::Value;

use crate::call_ids::requests;
use crate::export::parquet_rows;
use crate::program::{ALL_KINDS, program};
use crate::support::{Folder, record_as};

const FILES: [&str; 2] = ["run.opscope", "trace.json"];

/// The rows by their `call`.
struct Calls(HashMap<u64, Value>);

impl Calls {
    fn record(file: &str, work: impl FnOnce()) -> (Report, Self) {
        let (live, bytes) = record_as(file, clock::config(), work);
        let folder = Folder::with(&[]);
        std::fs::write(folder.path(file), bytes).unwrap();
        folder.ok(&format!("export {file} -o calls.parquet"));
        let rows = parquet_rows(std::fs::read(folder.path("calls.parquet")).unwrap());
        (live, Self(rows.into_iter().map(|row| (number(&row, "call"), row)).collect()))
    }

    /// The row that one of a row's columns names.
    fn linked(&self, row: &Value, column: &str) -> Option<&Value> {
        row[column].as_u64().map(|call| &self.0[&call])
    }

    /// The rows above one, nearest first.
    fn ancestors<'a>(&'a self, row: &'a Value) -> impl Iterator<Item = &'a Value> {
        std::iter::successors(self.linked(row, "parent"), |row| self.linked(row, "parent"))
    }

    /// The count and the self time of the rows with each value of a column.
    fn totals_by(&self, column: &str) -> BTreeMap<String, (u64, u64)> {
        totals(self.0.values().map(|row| (text(row, column).into(), 1, number(row, "self_ns"))))
    }
}

fn number(row: &Value, column: &str) -> u64 {
    row[column].as_u64().unwrap()
}

fn text<'a>(row: &'a Value, column: &str) -> &'a str {
    row[column].as_str().unwrap()
}

fn argument(row: &Value, key: &str) -> Option<u64> {
    serde_json::from_str::<Value>(row["args"].as_str()?).unwrap()[key].as_u64()
}

fn totals(figures: impl Iterator<Item = (String, u64, u64)>) -> BTreeMap<String, (u64, u64)> {
    let mut totals = BTreeMap::<_, (u64, u64)>::new();
    for (key, count, self_ns) in figures.filter(|&(_, count, ns)| count + ns > 0) {
        let total = totals.entry(key).or_default();
        *total = (total.0 + count, total.1 + self_ns);
    }
    totals
}

fn totals_by_path(report: &Report) -> BTreeMap<String, (u64, u64)> {
    let mut spelled = Vec::<String>::new();
    for path in &report.paths {
        let above = path.parent.map(|parent| format!("{}/", spelled[parent]));
        spelled.push(above.unwrap_or_default() + &path.name);
    }
    totals(spelled.into_iter().zip(&report.paths).map(|(it, path)| (it, path.count, path.self_ns)))
}

#[test]
fn random_programs_give_the_reports_figures_and_a_tree_of_calls() {
    let mut children = 0;
    for (seed, file) in (0..200).zip(FILES.into_iter().cycle()) {
        let (live, calls) =
            Calls::record(file, || program(&mut Rng::with_seed(seed), 1, ALL_KINDS));
        let by_name =
            totals(live.rows.iter().map(|row| (row.name.clone(), row.count, row.self_ns)));
        assert_eq!(calls.totals_by("name"), by_name, "seed {seed}");
        assert_eq!(calls.totals_by("path"), totals_by_path(&live), "seed {seed}");
        calls.0.values().for_each(|row| check_parent(&calls, row, seed));
        children += calls.0.values().filter(|row| !row["parent"].is_null()).count();
    }
    assert!(children > 2000, "{children}");
}

fn check_parent(calls: &Calls, row: &Value, seed: u64) {
    let above = Vec::from_iter(calls.ancestors(row).take(calls.0.len()));
    assert!(above.len() < calls.0.len(), "seed {seed}: a cycle above {row}");
    let stated_parent = argument(row, "op.parent");
    let is_stated = |above: &&Value| argument(above, "op.call") == stated_parent;
    assert!(stated_parent.is_none() || above.iter().any(is_stated), "seed {seed}: {row}");

    // A scope that a ticket has carried to its thread has at most an id to find its parent by. The
    // programs give those no arguments.
    let may_be_carried = row["kind"] == "scope"
        && ["op.call", "depth"].into_iter().all(|key| argument(row, key).is_none());
    let Some(&parent) = above.first() else {
        return assert!(may_be_carried || row["path"] == row["name"], "seed {seed}: {row}");
    };
    let [path, outer] = [row, parent].map(|row| format!("{}/", text(row, "path")));
    let is_child = path == format!("{outer}{}/", text(row, "name"));
    // Recursion is folded, so a path may also be one that the parent's has passed through.
    let agrees = is_child || outer.starts_with(&path) || may_be_carried && is_stated(&parent);
    let is_later = number(row, "start_ns") >= number(parent, "start_ns");
    assert!(agrees && is_later, "seed {seed}: {row} under {parent}");
}

#[test]
fn a_requests_children_have_it_as_their_parent() {
    for file in FILES {
        let (_, calls) = Calls::record(file, requests);
        let user_of = |row: &Value| {
            let mut chain = std::iter::once(row).chain(calls.ancestors(row));
            argument(chain.find(|row| row["name"] == "request")?, "user")
        };
        let mut found = Vec::from_iter(calls.0.values().map(|row| {
            let parent = calls.linked(row, "parent").map(|parent| text(parent, "name"));
            let times = ["start_ns", "self_ns"].map(|column| number(row, column));
            (times, text(row, "path"), text(row, "kind"), parent, user_of(row))
        }));
        // Each call's starts for the two users, and then what is the same for both.
        let of_each_user = [
            ([1, 2], 25, "serve/request", "future", "serve"),
            ([4, 11], 2, "serve/request/parse", "scope", "request"),
            ([6, 13], 0, "serve/request/upload", "task", "request"),
            ([18, 52], 4, "serve/request/query", "future", "request"),
            ([23, 57], 5, "serve/request/tile", "scope", "request"),
            ([28, 62], 6, "serve/request/decode", "scope", "request"),
            ([34, 68], 7, "serve/request/encode", "scope", "request"),
            ([42, 76], 0, "serve/request/Swish", "operator", "request"),
            ([42, 76], 8, "serve/request/Swish/Swish::body", "scope", "Swish"),
        ];
        let mut expected = vec![([0, 73], "serve", "scope", None, None)];
        for (starts, self_ns, path, kind, parent) in of_each_user {
            let row = |(start, user)| ([start, self_ns], path, kind, Some(parent), Some(user));
            expected.extend(starts.into_iter().zip(1..).map(row));
        }
        found.sort();
        expected.sort();
        assert_eq!(found, expected, "{file}");
    }
}

#[test]
fn queued_work_has_the_call_that_pushed_it_and_the_one_that_released_it() {
    for file in FILES {
        let (_, calls) = Calls::record(file, || {
            let [first, mut second, mut third] = ["push 1", "push 2", "push 3"].map(|name| {
                let _pusher = (advance(1), enter_scope!(name), advance(1));
                (Ticket::new(), advance(1)).0
            });
            let run = |ticket: Ticket, name| {
                let _entered = (advance(1), ticket.enter());
                drop((enter_scope!(name), advance(1)));
            };
            run(first, "first");
            second.ready();
            run(second, "second");
            third.ready();
            run(third, "third");
        });
        let links = ["first", "second", "third"].map(|name| {
            let row = calls.0.values().find(|row| row["name"] == name).unwrap();
            ["parent", "released_by"].map(|it| calls.linked(row, it).map(|row| text(row, "name")))
        });
        let expected = [
            [Some("push 1"), None],
            [Some("push 2"), Some("first")],
            [Some("push 3"), Some("second")],
        ];
        assert_eq!(links, expected, "{file}");
    }
}
