//! What `explain` predicts, and what it says of slow calls and of ranks.

use fastrand::Rng;
use opscope::{AsyncScope, Domain, Ticket, bind_each, enter_scope, profile_scope, waiting};
use opscope_tests::{advance, clock};
use serde_json::Value;

use crate::explain::{assert_says, explained, on_thread, path, work};
use crate::faults::fixtures;
use crate::program::{ALL_KINDS, program};
use crate::support::{Folder, record_as};

const MS: u64 = 1_000_000;

fn predictions(json: &Value) -> Vec<(&str, u64)> {
    let findings = json["findings"].as_array().unwrap().iter();
    findings.filter_map(|it| Some((it["name"].as_str()?, it["ns"].as_u64()?))).collect()
}

fn request(id: u64) -> AsyncScope {
    Domain::default().event("request").begin_async_with(|it| it.value("id", &id))
}

#[test]
fn with_no_change_a_replay_gives_the_recording() {
    for seed in 0..40 {
        let (_, trace) = record_as("t.opscope", clock::config(), || {
            profile_scope!("all");
            program(&mut Rng::with_seed(seed), 1, ALL_KINDS);
        });
        for flags in ["", " --within all"] {
            let ran =
                Folder::with(&[]).pipe(&format!("explain - -f json --what-if *=1x{flags}"), &trace);
            assert_eq!(
                serde_json::from_str::<Value>(&ran.out).unwrap()["what_if"]["saved_ns"],
                0,
                "seed {seed}"
            );
        }
    }
}

fn layers() {
    profile_scope!("model");
    (0..12).for_each(|layer| work(&format!("layers.{layer}"), 10 * MS));
    work("head", 30 * MS);
}

#[test]
fn layers_are_one_finding() {
    assert_eq!(predictions(&explained("", layers).0), [("layers.*", 60 * MS), ("head", 15 * MS)]);
    let steps = fixtures().json("explain step-names --within execute_context_* -f json");
    assert_eq!(steps["within"]["count"], 3);
    assert_eq!(predictions(&steps), [("execute_context_0(0)_generation_*(*)", 1_350_000)]);
}

#[test]
fn what_if_takes_globs_and_covers_the_calls_under_them() {
    let (json, text) = explained("--what-if model=2x --what-if layers.1*=0.5x", layers);
    let figures =
        ["before_ns", "after_ns", "saved_ns"].map(|key| json["what_if"][key].as_u64().unwrap());
    assert_eq!(figures, [150 * MS, 120 * MS, 30 * MS]);
    assert!(text.contains("the run's 150 ms would be 120 ms. That saves 30.0 ms."), "{text}");
    assert_eq!(explained("--what-if head=0.25x", layers).0["what_if"]["saved_ns"], -90_000_000);
    for (change, cause) in [
        ("a", "such as 'matmul=2x'"),
        ("a=0x", "such as"),
        ("a=nanx", "such as"),
        ("c=2x", "no call of `c`"),
    ] {
        fixtures().refuses(&format!("explain late-start --what-if {change}"), cause);
    }
}

#[test]
fn two_parallel_loops_in_one_scope_both_gain() {
    let (json, _) = explained("", || {
        profile_scope!("matmul");
        for _ in 0..2 {
            advance(MS);
            let each = bind_each(|ns| work("tile", ns));
            on_thread("worker", || [3 * MS, 4 * MS].into_iter().for_each(&each));
        }
    });
    assert_eq!(predictions(&json), [("tile", 7 * MS), ("matmul", MS)]);
}

#[test]
fn a_prediction_says_when_it_rests_on_guesses() {
    let (json, _) = explained("", || {
        work("prepare", 4 * MS);
        let wait = waiting();
        on_thread("worker", || work("compute", 8 * MS));
        drop(wait);
        work("finish", MS);
    });
    assert_says(
        &json["findings"][0],
        "`compute` would save 4.00 ms of the run's 13.0 ms. That rests on links",
    );
}

fn idle_service() {
    for id in 0..20 {
        let mut request = request(id);
        drop((request.enter(), work("embed", 2 * MS)));
        drop(request);
        advance(100 * MS);
    }
}

#[test]
fn an_idle_service_cannot_end_sooner_and_its_requests_can() {
    assert_says(
        &explained("", idle_service).0["findings"][0],
        "No operator, at twice the speed, would save 1%",
    );
    assert_eq!(predictions(&explained("--within request", idle_service).0), [("embed", 20 * MS)]);
}

/// Batches of three requests. The kernel of the fourth batch is slow.
fn batches(enter: fn(Vec<Ticket>, &dyn Fn())) {
    for batch in 0..5 {
        let mut requests = [0, 1, 2].map(|it| request(3 * batch + it));
        let tickets = requests
            .iter_mut()
            .map(|it| (it.enter(), advance(1000), Ticket::new(), advance(1000)).2)
            .collect();
        let kernel = || {
            profile_scope!("kernel", args(batch));
            advance(if batch == 3 { 100 * MS } else { 20 * MS });
        };
        on_thread("batcher", || enter(tickets, &kernel));
        for mut request in requests {
            drop((advance(1000), request.enter(), advance(1000)));
        }
        advance(4 * MS);
    }
}

#[test]
fn a_batch_counts_once_and_is_on_each_requests_path() {
    let all = || batches(|tickets, kernel| drop((Ticket::enter_all(tickets), kernel())));
    let first = || batches(|mut tickets, kernel| drop((tickets.remove(0).enter(), kernel())));
    for (program, is_guessed) in [(&all as &dyn Fn(), false), (&first, true)] {
        let (json, _) = explained("--within request", program);
        assert_eq!(
            (path(&json)[0], predictions(&json)[0]),
            (("kernel", 540 * MS), ("kernel", 270 * MS))
        );
        assert_eq!(json["findings"][0].to_string().contains("guessed"), is_guessed);
        assert_says(&json["findings"], "It shared `kernel` (batch=3) for 100 ms");
    }
    assert_eq!(
        opscope_tests::times(&record_as("t.json", clock::config(), all).0, "kernel"),
        (5, 180 * MS, 180 * MS)
    );
}

#[test]
fn a_poll_that_held_the_executor_is_named() {
    let (json, _) = explained("--within request", || {
        let answer = |mut request: AsyncScope| drop((request.enter(), advance(MS)));
        (0..5).for_each(|id| _ = (answer(request(id)), advance(10 * MS)));
        let mut flush =
            Domain::default().event("flush").begin_async_with(|it| it.value("file", &"audit"));
        let (poll, mut victim) = (flush.enter(), None);
        advance(100 * MS);
        on_thread("acceptor", || victim = Some(request(5)));
        advance(300 * MS);
        drop(poll);
        answer(victim.unwrap());
    });
    assert_eq!((path(&json)[0], predictions(&json)[0]), (("flush", 300 * MS), ("flush", 200 * MS)));
    assert_says(&json["findings"], "It waited behind `flush` (file=audit) for 300 ms");
}

#[test]
fn a_slow_call_is_followed_down_to_what_grew() {
    let (json, _) = explained("--slowest request", || {
        for ms in [1, 1, 50, 1] {
            let _scopes =
                ["request", "middleware", "handler"].map(|name| (enter_scope!(name), advance(MS)));
            work("query", ms * MS);
        }
    });
    assert_eq!(
        json["slowest"][0]["grew_in"],
        serde_json::json!(["middleware", "handler", "query"])
    );
    assert_says(&json["findings"], "`query`, under its `middleware`, took 49.0 ms more");
}

#[test]
fn the_host_and_the_gpu_hold_each_other_up_only_where_they_do() {
    let folder = fixtures();
    let spins = folder.json("explain host-spins --what-if dispatch=2x -f json");
    assert_eq!(spins["what_if"]["saved_ns"], 82_000);
    assert_eq!(predictions(&folder.json("explain slow-sync -f json")), [("g*", 5 * MS)]);
    assert_eq!(folder.json("explain late-start -f json")["gpus"][0]["starved_ns"], 7000);
}

#[test]
fn a_call_is_no_outlier_among_its_own_children() {
    assert!(!fixtures().ok("explain nested-calls").contains("The slowest"));
}

#[test]
fn ranks_meet_only_within_their_process_group() {
    let folder = fixtures();
    let explain = || folder.json("explain groups-0 groups-1 groups-2 groups-3 -f json");
    assert_eq!(explain()["ranks"], serde_json::json!([]));
    std::fs::write(
        folder.path("groups-3"),
        folder.text("groups-3").replace(r#""dur": 5000"#, r#""dur": 4000"#),
    )
    .unwrap();
    assert_eq!(explain()["ranks"][0]["last"], "rank 3");
}

#[test]
fn calls_that_a_loop_awaits_in_turn_all_shorten_the_run() {
    let (json, _) = explained("", || {
        for id in 0..10 {
            let mut request = request(id);
            drop((advance(MS / 10), request.enter(), advance(1000)));
            advance(20 * MS);
            drop((request.enter(), work("render", 8 * MS)));
            drop((request, advance(MS / 5)));
        }
    });
    assert_eq!(predictions(&json), [("request", 100 * MS + 5000), ("render", 40 * MS)]);
}

#[test]
fn a_poll_that_was_held_cannot_come_before_its_timer() {
    let (json, _) = explained("--within request --what-if flush=100x", || {
        for id in 0..2 {
            let mut request = request(id);
            drop((request.enter(), advance(MS)));
            match id {
                0 => advance(20 * MS),
                _ => drop((
                    Domain::default().event("flush").begin_async().enter(),
                    advance(100 * MS),
                )),
            }
            drop((request.enter(), advance(MS)));
            drop((request, advance(50 * MS)));
        }
    });
    assert_eq!(json["what_if"]["saved_ns"], 80 * MS);
}
