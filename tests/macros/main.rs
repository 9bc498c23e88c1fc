//! What annotated futures measure, and what a compiled-out build leaves behind. The shapes of
//! functions and the errors are tested in `fixtures/`, where profiling can be off.

#[cfg(target_os = "linux")]
mod compile_out;
mod polls;
mod runtimes;
mod wakes;

use std::task::Poll;

use opscope::Report;

/// Is pending once, and asks to be polled again.
fn pause() -> impl Future<Output = ()> {
    let mut paused = false;
    std::future::poll_fn(move |context| {
        if std::mem::replace(&mut paused, true) {
            return Poll::Ready(());
        }
        context.waker().wake_by_ref();
        Poll::Pending
    })
}

/// A row's count, busy time and elapsed time.
#[track_caller]
fn busy_and_elapsed(report: &Report, name: &str) -> (u64, u64, u64) {
    let (count, busy, _) = opscope_tests::times(report, name);
    (count, busy, report.row(name).and_then(|row| row.elapsed_ns).expect("an elapsed time"))
}

/// Each path as `outer/inner`, with its count.
#[track_caller]
fn assert_paths(report: &Report, expected: &[(&str, u64)]) {
    let paths = opscope_tests::paths(report);
    assert_eq!(Vec::from_iter(paths.iter().map(|(path, n)| (path.as_str(), *n))), expected);
}
