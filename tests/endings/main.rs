//! Long runs and bad endings: full buffers, files, limits, and real child processes.
#![cfg(target_os = "linux")]

mod child;
mod environment;
mod exits;
mod files;
mod full_buffer;
mod hostile;
mod limits;
mod outputs;
mod process;
mod races;
mod report_file;

use opscope::{Report, profile_op};
use opscope_tests::Trace;

#[profile_op]
fn op() {}

#[profile_op(args(n))]
fn numbered(n: u64) {}

/// The `n` of each span that has one, in the file's order.
fn numbers(trace: &Trace) -> Vec<u64> {
    trace.phase("X").filter_map(|span| span["args"]["n"].as_u64()).collect()
}

fn calls(report: &Report, name: &str) -> u64 {
    report.row(name).map_or(0, |row| row.count)
}

/// The spans of one name that ended, and those marked as unfinished.
fn spans(trace: &Trace, name: &str) -> (u64, u64) {
    let unfinished = trace.named(name).filter(|span| span["args"]["unfinished"] == true).count();
    ((trace.named(name).count() - unfinished) as u64, unfinished as u64)
}
