//! hotpath, which keeps statistics alone. `compare` switches its server off.

use std::sync::Mutex;

struct Hotpath(Mutex<hotpath::HotpathGuard>);

#[inline(never)]
#[hotpath::measure]
fn operator(value: u64) -> u64 {
    std::hint::black_box(value)
}

impl opscope_peers::Peer for Hotpath {
    const IDLE_SPAN: Option<fn(u64) -> u64> = Some(operator);

    fn start(folder: &std::path::Path) -> Self {
        assert!(std::env::var_os("HOTPATH_METRICS_SERVER_OFF").is_some(), "its server must be off");
        Self(Mutex::new(
            hotpath::HotpathGuardBuilder::new("main")
                .output_path(folder.join("report.txt"))
                .build(),
        ))
    }

    fn span(&self, value: u64) -> u64 {
        operator(value)
    }

    fn settle(&self) {
        std::thread::sleep(std::time::Duration::from_millis(200));
    }

    fn finish(self) -> u64 {
        drop(self.0);
        0
    }
}

fn main() {
    opscope_peers::main::<Hotpath>();
}
