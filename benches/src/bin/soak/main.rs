//! Long runs: peak memory, the cost of statistics, export time, and what a kill loses.
//!
//! `soak [memory|names|paths|bounds|export|kill]...` runs those parts, or all. Each row is a process of
//! its own, because peak memory never falls and names are never forgotten.

mod bounds;
mod export;
mod kill;
mod memory;

use std::process::Command;

use opscope::OnFull;

use memory::{Load, Sink};

const MILLION: u64 = 1_000_000;

type Row = Box<dyn Fn()>;

fn parts() -> Vec<(&'static str, &'static str, Vec<Row>)> {
    let soak = |load, millions: f64, on_full, sink| -> Row {
        Box::new(move || memory::soak(load, (millions * 1e6) as u64, on_full, sink))
    };
    let memory = "load | spans | policy | output | lost | peak RSS grew, MiB";
    let exports = [1, 200, 10_000].into_iter().flat_map(|depth| {
        [1, 4, 16].map(|millions| Box::new(move || export::time(depth, millions * MILLION)) as Row)
    });
    let paths = [(1, 20_000), (9, 20_000)]
        .into_iter()
        .flat_map(|shape| [false, true].map(|own_names| (shape, own_names)))
        .map(|((threads, paths), own)| Box::new(move || memory::paths(threads, paths, own)) as Row);
    vec![
        (
            "memory",
            memory,
            vec![
                soak(Load::Steady, 20.0, OnFull::Drop, Sink::Null),
                soak(Load::Steady, 200.0, OnFull::Drop, Sink::Null),
                soak(Load::Steady, 20.0, OnFull::Wait, Sink::Null),
                soak(Load::Steady, 200.0, OnFull::Wait, Sink::Null),
                soak(Load::Steady, 200.0, OnFull::Ring, Sink::Null),
                soak(Load::Steady, 100.0, OnFull::Drop, Sink::Stalled),
                soak(Load::ShortThreads, 20.0, OnFull::Wait, Sink::Null),
                soak(Load::ShortThreads, 20.0, OnFull::Drop, Sink::Stalled),
            ],
        ),
        (
            "names",
            memory,
            vec![
                soak(Load::UniqueNames, 10.0, OnFull::Drop, Sink::Stalled),
                soak(Load::UniqueNames, 100.0, OnFull::Drop, Sink::Stalled),
            ],
        ),
        ("paths", "threads | paths | names | bytes a path | with a report", paths.collect()),
        (
            "bounds",
            "load | peak RSS grew, MiB | later",
            vec![Box::new(bounds::histograms) as Row, Box::new(bounds::open_futures)],
        ),
        ("export", "depth | spans | ns a span", exports.collect()),
        (
            "kill",
            "spans a second | kills | most lost, ms",
            [0, MILLION].map(|rate| Box::new(move || kill::measure(rate)) as Row).into(),
        ),
    ]
}

fn this_program(arguments: &[&str]) -> Command {
    let mut command = Command::new(std::env::current_exe().expect("this program's path"));
    command.args(arguments);
    command
}

fn main() {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let (wanted, parts) = (Vec::from_iter(arguments.iter().map(String::as_str)), parts());
    let part = |name: &str| {
        parts.iter().find(|part| part.0 == name).unwrap_or_else(|| {
            eprintln!("no part {name:?}: expected memory, names, paths, export or kill");
            std::process::exit(2)
        })
    };
    match wanted[..] {
        ["--row", name, index] => part(name).2[index.parse::<usize>().expect("a row")](),
        ["--victim", path, rate] => kill::victim(path, rate.parse().expect("a rate")),
        _ => {
            let all = Vec::from_iter(parts.iter().map(|part| part.0));
            for name in if wanted.is_empty() { &all } else { &wanted } {
                let (_, heading, rows) = part(name);
                println!("\n| {heading} |\n|{}", "---|".repeat(heading.split('|').count()));
                for index in 0..rows.len() {
                    let status = this_program(&["--row", name, &index.to_string()]).status();
                    assert!(status.is_ok_and(|status| status.success()));
                }
            }
        }
    }
}
