//! A program that asks a compiled-out build for a recording is told how to switch it on.
#![cfg(not(feature = "enable"))]

use std::path::Path;
use std::process::Command;

use opscope::Config;

/// Names the call that the test makes when it runs as its own child.
const FIRST_CALL: &str = "FIRST_CALL";
const HINT: &str = if cfg!(opscope_off) { "--cfg opscope_off" } else { "opscope/enable" };

#[test]
fn it_says_once_how_to_switch_it_on_and_writes_no_file() {
    if let Ok(call) = std::env::var(FIRST_CALL) {
        return child(&call);
    }
    let trace = Path::new(env!("CARGO_TARGET_TMPDIR")).join("switched_off.json");
    for call in ["start", "dump"] {
        let mut command = Command::new(std::env::current_exe().unwrap());
        let ended = command.env(FIRST_CALL, call).env("OPSCOPE_TRACE", &trace).output().unwrap();
        let stderr = String::from_utf8(ended.stderr).unwrap();
        assert!(ended.status.success() && !trace.exists());
        assert!(stderr.contains(HINT) && stderr.lines().count() == 1, "{stderr}");
    }
}

fn child(call: &str) {
    if call == "start" {
        let profiler = Config::from_env().unwrap().start().unwrap();
        opscope::profile_scope!("unseen");
        opscope::dump().unwrap();
        let report = profiler.finish().unwrap();
        assert!(report.rows.is_empty() && report.warnings[0].contains(HINT));
    } else {
        opscope::dump().unwrap();
    }
}
