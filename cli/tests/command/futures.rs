//! What `explain` makes of recorded wakes, and of `tracing`'s spans round futures.

use std::collections::VecDeque;
use std::pin::pin;
use std::sync::Mutex;

use opscope::{AsyncScope, async_scope};
use opscope_tests::advance;
use tracing::{Instrument, info_span};
use tracing_subscriber::prelude::*;

use crate::explain::{assert_says, explained, on_thread, path, work};
use crate::program::{poll, until_woken, wake};

const MS: u64 = 1_000_000;

#[test]
fn a_wake_links_a_request_to_work_that_had_no_ticket() {
    let (json, _) = explained("--within request", || {
        let slot = Mutex::default();
        let mut request = pin!(async_scope!("request").wrap(until_woken(&slot)));
        poll(request.as_mut());
        on_thread("worker", || {
            work("kernel", 20 * MS);
            advance(1000);
            wake(&slot);
        });
        advance(1000);
        poll(request);
    });
    assert_eq!(path(&json)[0], ("kernel", 20 * MS));
    assert_eq!(json["critical_path"]["guessed_links"], 0);
    assert_eq!(
        (&json["findings"][0]["name"], &json["findings"][0]["ns"]),
        (&"kernel".into(), &(10 * MS).into())
    );
}

#[test]
fn a_poll_holds_a_request_up_only_from_its_wake() {
    let (json, _) = explained("--within request", || {
        let slot = Mutex::default();
        let mut request = pin!(async_scope!("request").wrap(until_woken(&slot)));
        poll(request.as_mut());
        poll(pin!(async_scope!("flush").wrap(async {
            advance(300 * MS);
            on_thread("socket", || wake(&slot));
            advance(100 * MS);
        })));
        poll(request);
    });
    assert_eq!(path(&json)[..2], [("request", 300 * MS), ("flush", 100 * MS)]);
}

#[test]
fn a_task_that_releases_another_is_on_its_path() {
    let (json, _) = explained("--within request --what-if holder=2x", || {
        let slot = Mutex::default();
        let mut request = pin!(async_scope!("request").wrap(until_woken(&slot)));
        poll(request.as_mut());
        let holder = async {
            advance(40 * MS);
            wake(&slot);
            advance(1000);
            on_thread("executor", || assert!(poll(request.as_mut())));
            advance(60 * MS);
        };
        poll(pin!(async_scope!("holder").wrap(holder)));
    });
    assert_eq!(path(&json)[0], ("holder", 40 * MS));
    assert_eq!(json["what_if"]["saved_ns"], 20 * MS);
}

#[test]
fn an_instrumented_future_is_one_call() {
    let (json, _) = explained("--within request", || {
        let _subscriber =
            tracing_subscriber::registry().with(opscope::tracing::layer()).set_default();
        for (id, ms) in [2, 2, 300, 2, 2].into_iter().enumerate() {
            let slot = Mutex::default();
            let handler = async {
                advance(1000);
                until_woken(&slot).instrument(info_span!("lookup")).await;
                info_span!("render").in_scope(|| advance(MS));
            };
            let mut request = pin!(handler.instrument(info_span!("request", id)));
            advance(10);
            poll(request.as_mut());
            advance(ms * MS);
            poll(request);
        }
    });
    assert_eq!(json["within"]["count"], 5);
    assert_eq!(path(&json)[..2], [("lookup", 308 * MS), ("render", 5 * MS)]);
    assert_says(&json["findings"], "The slowest `request` (id=2) took 301 ms");
    assert_eq!(json["slowest"][0]["grew_in"], serde_json::json!(["lookup"]));
}

#[test]
fn a_long_wait_that_ends_beside_another_poll_can_still_be_shortened() {
    let (json, _) = explained("--within request --what-if request=2x", || {
        let slot = Mutex::default();
        let mut request = pin!(async_scope!("request").wrap(until_woken(&slot)));
        poll(request.as_mut());
        advance(300 * MS);
        on_thread("timer", || wake(&slot));
        advance(2000);
        poll(pin!(async_scope!("other").wrap(async { advance(8000) })));
        poll(request);
    });
    assert_eq!(path(&json), [("request", 300 * MS), ("other", 8000), ("[scheduling]", 2000)]);
    assert_eq!(json["what_if"]["saved_ns"], 150 * MS + 5000);
}

/// An executor's queue, at which a request arrives every 6 ms. Each entry says whether its request has yet to compute.
#[derive(Default)]
struct Backlog {
    queue: VecDeque<(AsyncScope, bool)>,
    now_ms: u64,
}

impl Backlog {
    const LAST_ARRIVAL_MS: u64 = 120;

    fn tick(&mut self) {
        advance(MS);
        self.now_ms += 1;
        if self.now_ms.is_multiple_of(6) && self.now_ms <= Self::LAST_ARRIVAL_MS {
            on_thread("acceptor", || self.queue.push_back((async_scope!("request"), true)));
        }
    }

    /// Each request computes for `work_ms`, yields, and then answers.
    fn serve(mut self, work_ms: u64) {
        while self.now_ms < Self::LAST_ARRIVAL_MS || !self.queue.is_empty() {
            let Some((mut request, computes)) = self.queue.pop_front() else {
                self.tick();
                continue;
            };
            let stretch = request.enter();
            advance(10);
            if computes {
                let scope = opscope::enter_scope!("tokenize");
                (0..work_ms).for_each(|_| self.tick());
                drop((scope, stretch));
                self.queue.push_back((request, false));
            }
        }
    }
}

#[test]
fn a_poll_overtakes_later_arrivals_once_the_backlog_is_gone() {
    let before =
        explained("--within request --what-if tokenize=2x", || Backlog::default().serve(10)).0;
    let after = explained("--within request", || Backlog::default().serve(5)).0;
    let figures = [
        &before["within"]["end_to_end_ns"],
        &before["what_if"]["after_ns"],
        &after["within"]["end_to_end_ns"],
    ];
    let [recorded, predicted, measured] = figures.map(|ns| ns.as_u64().unwrap() / MS);
    assert!(recorded > 1000);
    assert_eq!((predicted, measured), (100, 100));
}
