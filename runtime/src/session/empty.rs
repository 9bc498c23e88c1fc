//! What a program gets when there is nothing to report, as when the recorder is compiled out.

use crate::Report;

#[cfg(not(recording))]
pub(super) const COMPILED_OUT: &str = if cfg!(opscope_off) {
    "nothing is recorded, because this program was built with `--cfg opscope_off`"
} else {
    "nothing is recorded, because profiling is compiled out: build with `--features opscope/enable`"
};

pub(super) fn empty_report(reason: &str) -> Report {
    let mut report = Report::default();
    report.warnings.push(reason.to_owned());
    report
}

/// Says once on stderr that nothing is recorded.
#[cfg(not(recording))]
pub(super) fn hint_compiled_out() -> Result<(), crate::Error> {
    use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
    static SAID: AtomicBool = AtomicBool::new(false);
    if !SAID.swap(true, Relaxed) {
        crate::os::say(COMPILED_OUT);
    }
    Ok(())
}
