//! The live folder, with real processes that are killed, stopped, forked and watched.
#![cfg(target_os = "linux")]

mod bad_conditions;
mod capture;
mod endings;
mod folding;
mod killed_traces;
mod metrics;
mod outputs;
mod planted;
mod process;
mod room;
mod run;
mod runs;
mod sample;
mod signals;
mod subject;
#[allow(dead_code, reason = "the command's other tests use the rest")]
#[path = "../command/support.rs"]
mod support;
mod system;
mod tmpfs;
mod top;

use opscope::Report;

fn calls(report: &Report, name: &str) -> u64 {
    report.row(name).map_or(0, |row| row.count)
}

#[track_caller]
fn assert_warns(report: &Report, words: &str) {
    assert!(report.warnings.iter().any(|it| it.contains(words)), "{words}: {:#?}", report.warnings);
}
