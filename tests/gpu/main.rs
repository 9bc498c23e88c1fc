//! GPU time and memory, through the real foreign calls, against a stand-in for NVIDIA's libraries.
#![cfg(all(target_os = "linux", target_pointer_width = "64"))]

mod allocations;
mod captures;
mod clock;
mod cudarc_helpers;
mod faults;
mod finish;
mod kernels;
mod long_runs;
mod measure;
mod missing;
mod native;
mod own_timestamps;
mod placement;
mod stand_in;
mod waits;

use std::path::Path;
use std::process::Command;
use std::sync::atomic::Ordering::SeqCst;

use stand_in::{Knob, Nvidia};

/// The last version that crashes when it is given no buffer.
const CUPTI_12_8: u64 = 26;

/// Runs the calling test again in a process of its own, set up by `arrange`, and there runs `test`.
fn arranged(arrange: impl FnOnce(&Path, &mut Command), test: impl FnOnce(&Nvidia)) {
    if let Some(nvidia) = Nvidia::load() {
        return test(&nvidia);
    }
    let (status, said) = in_child(arrange);
    assert!(status.success() && said.contains("1 passed"), "{status}\n{said}");
}

/// Runs the calling test again, and gives how that ended and what it printed.
fn in_child(arrange: impl FnOnce(&Path, &mut Command)) -> (std::process::ExitStatus, String) {
    let folder = tempfile::tempdir().unwrap();
    stand_in::install(folder.path());
    let mut child = stand_in::this_program_again(folder.path());
    arrange(folder.path(), child.args(["--exact", std::thread::current().name().unwrap()]));
    let output = child.output().unwrap();
    (output.status, String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned())
}

fn with_nvidia(test: impl FnOnce(&Nvidia)) {
    arranged(|_, _| {}, test);
}

impl Nvidia {
    fn get(&self, knob: Knob) -> u64 {
        self.knob(knob).load(SeqCst)
    }

    fn set(&self, knob: Knob, value: u64) {
        self.knob(knob).store(value, SeqCst);
    }
}

/// A row's GPU total and self time.
#[track_caller]
fn gpu_times(report: &opscope::Report, name: &str) -> (u64, u64) {
    let Some(row) = report.row(name) else { panic!("no row {name:?} in\n{report}") };
    (row.gpu_ns.unwrap_or(0), row.gpu_self_ns.unwrap_or(0))
}
