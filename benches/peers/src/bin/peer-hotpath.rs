//! hotpath, which keeps statistics for each name and no trace. `compare` switches its server off.
//!
//! Its spans have no arguments and no FLOPs, so under run-time names it records the time alone. It
//! borrows such a name for `'static`, and `measure_block!` takes a lock whenever the name changes.

use std::hint::black_box;
use std::sync::Mutex;

use opscope_peers::Setup;

const REPORT: &str = "report.json";

struct Hotpath(Mutex<hotpath::HotpathGuard>);

#[inline(never)]
#[hotpath::measure]
fn operator(value: u64) -> u64 {
    black_box(value)
}

#[inline(never)]
#[hotpath::measure]
fn short_operator(value: u64) -> u64 {
    opscope_peers::short_work(value)
}

impl opscope_peers::Peer for Hotpath {
    const IDLE_SPAN: Option<fn(u64) -> u64> = Some(operator);

    fn start(setup: &Setup) -> Self {
        assert!(std::env::var_os("HOTPATH_METRICS_SERVER_OFF").is_some(), "its server must be off");
        let builder = hotpath::HotpathGuardBuilder::new("main")
            .format(hotpath::Format::Json)
            .functions_limit(opscope_peers::NAMES + 1)
            .output_path(setup.folder.join(REPORT));
        Self(Mutex::new(builder.build()))
    }

    fn span(&self, value: u64) -> u64 {
        operator(value)
    }

    #[inline(never)]
    fn named(&self, _: usize, name: &'static String, m: u64, _: u64, _: u64) -> u64 {
        hotpath::measure_block!(name, black_box(m))
    }

    fn short(&self, value: u64) -> u64 {
        short_operator(value)
    }

    fn settle(&self) {
        std::thread::sleep(std::time::Duration::from_millis(200));
    }

    fn finish(self) {
        drop(self.0);
    }

    fn kept(folder: &std::path::Path) -> Option<u64> {
        let report = std::fs::read_to_string(folder.join(REPORT)).expect("the report is written");
        let calls = report.split("\"calls\":").skip(1).map(|rest| {
            rest.split(',').next().and_then(|calls| calls.parse::<u64>().ok()).expect("a count")
        });
        // One of the calls is the guard's own.
        Some(calls.sum::<u64>() - 1)
    }
}

fn main() {
    opscope_peers::main::<Hotpath>();
}
