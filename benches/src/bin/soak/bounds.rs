//! Peak memory where it would grow with the program: histograms, and open futures.

use std::cell::Cell;
use std::sync::Barrier;
use std::task::{Context, Waker};
use std::time::Duration;

use opscope::{Config, Domain, async_scope};
use opscope_benches::peak_rss_mib;

/// The durations come from a clock that each thread moves itself. The later figure is after ten times the calls.
pub fn histograms() {
    thread_local!(static NOW: Cell<u64> = const { Cell::new(0) });
    const THREADS: usize = 64;
    let events = Vec::from_iter((0..500).map(|n| Domain::default().event(format!("op {n}"))));
    let (before, all_there) = (peak_rss_mib(), Barrier::new(THREADS + 1));
    let profiler = Config::new().clock(|| NOW.get()).start().expect("it starts");
    let round = || {
        for (event, power) in events.iter().flat_map(|it| (6..20).map(move |power| (it, power))) {
            let _scope = event.enter();
            NOW.set(NOW.get() + fastrand::u64(1 << power..2 << power));
        }
    };
    let grown = std::thread::scope(|scope| {
        for _ in 0..THREADS {
            scope.spawn(|| {
                for rounds in [2, 18] {
                    (0..rounds).for_each(|_| round());
                    all_there.wait();
                    all_there.wait();
                }
            });
        }
        [2, 20].map(|rounds| {
            all_there.wait();
            let calls: u64 = opscope::report().rows.iter().map(|row| row.count).sum();
            assert_eq!(calls, rounds * 64 * 500 * 14);
            let grown = peak_rss_mib() - before;
            all_there.wait();
            grown
        })
    });
    drop(profiler);
    println!("| 64 threads, 500 names, 14 powers of two | {:.1} | {:.1} |", grown[0], grown[1]);
}

/// Each future has been polled once. The later figure is after periodic reports.
pub fn open_futures() {
    let folder = tempfile::tempdir().expect("a temporary folder");
    let open = || async_scope!("request").wrap(std::future::pending::<()>());
    let mut futures = Vec::from_iter((0..crate::MILLION).map(|_| open()));
    let before = peak_rss_mib();
    let config = Config::new().report(folder.path().join("report.json"));
    let profiler = config.start().expect("it starts");
    for future in &mut futures {
        *future = open();
        let _ = std::pin::Pin::new(future).poll(&mut Context::from_waker(Waker::noop()));
    }
    let opened = peak_rss_mib() - before;
    std::thread::sleep(Duration::from_secs(5));
    assert!(!opscope::report().open.is_empty());
    println!("| a million open futures | {opened:.1} | {:.1} |", peak_rss_mib() - before);
    drop(futures);
    assert_eq!(profiler.finish().expect("it finishes").rows[0].count, crate::MILLION);
}
