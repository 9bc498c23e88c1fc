//! How much of a trace's end SIGKILL takes away.

use std::thread::sleep;
use std::time::{Duration, SystemTime};

use opscope::{Config, enter_scope, marker};

const KILLS: u32 = 10;

fn now_ms() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().expect("after 1970").as_millis() as u64
}

/// Marks the time about every millisecond, with spans between at about `rate` a second.
pub fn victim(path: &str, rate: u64) {
    let _profiler = Config::new().trace(path).start().expect("it starts");
    // Bounded, in case the benchmark is itself killed.
    for _ in 0..5000 {
        (0..rate / 1000).for_each(|_| _ = enter_scope!("op"));
        marker!("alive", args(ms = now_ms()));
        sleep(Duration::from_micros(900));
    }
}

pub fn measure(rate: u64) {
    let folder = tempfile::tempdir().expect("a folder");
    let lost_ms = |kill: u32| {
        let path = folder.path().join("trace.json");
        let arguments = ["--victim", path.to_str().expect("text"), &rate.to_string()];
        let mut victim = crate::this_program(&arguments).spawn().expect("it runs");
        // Spread over the flush period.
        sleep(Duration::from_millis((300 + 100 * kill / KILLS).into()));
        let killed_ms = now_ms();
        victim.kill().and_then(|()| victim.wait()).expect("it dies");
        let trace = std::fs::read_to_string(&path).expect("a trace");
        std::fs::remove_file(path).expect("it is ours");
        let mark = |line: &str| line.split_once("\"ms\":")?.1.split_once('}')?.0.parse().ok();
        killed_ms.saturating_sub(trace.lines().rev().find_map(mark).expect("a marker"))
    };
    println!("| {rate} | {KILLS} | {} |", (0..KILLS).map(lost_ms).max().unwrap_or(0));
}
