//! What `explain` makes of recorded wakes, and of `tracing`'s spans round futures.

use std::pin::pin;
use std::sync::Mutex;
use std::task::Waker;

use opscope::async_scope;
use opscope_tests::advance;
use tracing::{Instrument, info_span};
use tracing_subscriber::prelude::*;

use crate::explain::{assert_says, explained, on_thread, path, work};
use crate::program::{poll, until_woken};

const MS: u64 = 1_000_000;

fn wake(slot: &Mutex<Option<Waker>>) {
    slot.lock().unwrap().take().unwrap().wake();
}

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
