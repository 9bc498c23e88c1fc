//! The number and the order of the calls.

use std::cell::{Cell, RefCell};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::thread::sleep;
use std::time::{Duration, Instant};

use opscope::measure::{self, Device, MetricCollector, Options, Reading, Value};
use opscope::profile_function;

use super::{MIB, exactly, turn};

#[derive(Default)]
struct Log(RefCell<Vec<String>>);

impl Log {
    fn add(&self, entry: impl ToString) {
        self.0.borrow_mut().push(entry.to_string());
    }

    fn text(&self) -> String {
        self.0.borrow().join(" ")
    }

    fn collector(&self, name: &'static str) -> Box<Counting<'_>> {
        Box::new(Counting { log: self, name, takes: vec![Device::Host], panics_in: "" })
    }
}

struct Counting<'a> {
    log: &'a Log,
    name: &'static str,
    takes: Vec<Device>,
    panics_in: &'static str,
}

impl Counting<'_> {
    fn did(&self, step: &str, device: Device) {
        let device = if device == Device::Host { String::new() } else { format!("@{device}") };
        self.log.add(format!("{step}:{}{device}", self.name));
        assert_ne!(step, self.panics_in);
    }
}

impl MetricCollector for Counting<'_> {
    fn init(&mut self, devices: &[Device]) {
        self.did(&format!("init{}", devices.len()), Device::Host);
    }

    fn start(&mut self, device: Device) -> bool {
        self.takes.contains(&device) && {
            self.did("start", device);
            true
        }
    }

    fn stop(&mut self, device: Device) {
        self.did("stop", device);
    }

    fn read(&mut self, device: Device) -> Vec<Reading> {
        self.did("read", device);
        vec![Reading::new("seen", Value::Count(6.0))]
    }

    fn finish(&mut self) {
        self.did("finish", Device::Host);
    }

    fn name(&self) -> &str {
        self.name
    }
}

#[test]
fn all_stop_in_reverse_before_any_is_read() {
    let log = Log::default();
    let (a, b) = (log.collector("a"), log.collector("b"));
    let result = profile_function(|| log.add("f"), &mut [a, b], &exactly(3, 2, 2)).unwrap();
    let repeat = "start:a start:b f f stop:b stop:a read:a read:b";
    assert_eq!(log.text(), format!("init1:a init1:b f f f {repeat} {repeat} finish:b finish:a"));
    assert_eq!(result.calls, [2, 2]);
    assert_eq!((result.mean("seen"), result.mean("seen#2")), (Some(3.0), Some(3.0)));
}

#[test]
fn the_default_warm_up_is_ten_calls() {
    let mut calls = 0;
    profile_function(|| calls += 1, &mut [], &Options::new().calls(1).repeats(1)).unwrap();
    assert_eq!(calls, 11);
}

#[test]
fn a_collector_may_decline_a_device_and_one_that_takes_none_is_named() {
    let log = Log::default();
    let (host, mut gpus, mut none) = (log.collector("h"), log.collector("g"), log.collector("n"));
    (gpus.takes, none.takes) = (vec![Device::Cuda(0), Device::Cuda(1)], Vec::new());
    let devices = [Device::Host, Device::Cuda(0), Device::Cuda(1), Device::Host];
    let options = exactly(0, 1, 1).devices(devices);
    let result = profile_function(|| log.add("f"), &mut [host, gpus, none], &options).unwrap();
    let expected = "init3:h init3:g init3:n start:h start:g@cuda:0 start:g@cuda:1 f \
        stop:g@cuda:1 stop:g@cuda:0 stop:h read:h read:g@cuda:0 read:g@cuda:1 \
        finish:n finish:g finish:h";
    assert_eq!(log.text(), expected);
    let devices = Vec::from_iter(result.metrics[1..].iter().map(|it| (&*it.name, &*it.device)));
    assert_eq!(devices, [("seen", "host"), ("seen", "cuda:0"), ("seen", "cuda:1")]);
    assert_eq!(
        result.warnings[0],
        "the collector `n` declined every device (host, cuda:0, cuda:1)"
    );
}

#[test]
fn a_panic_in_the_function_stops_every_collector_even_past_one_that_panics_too() {
    for panics_in in ["", "stop", "finish"] {
        let log = Log::default();
        let (a, mut b) = (log.collector("a"), log.collector("b"));
        b.panics_in = panics_in;
        let measure = || profile_function(|| panic!("bad shape"), &mut [a, b], &exactly(0, 2, 2));
        let payload = catch_unwind(AssertUnwindSafe(measure)).unwrap_err();
        assert_eq!(payload.downcast_ref(), Some(&"bad shape"));
        assert_eq!(log.text(), "init1:a init1:b start:a start:b stop:b stop:a finish:b finish:a");
    }
}

#[test]
fn a_panic_in_one_collector_stops_the_others() {
    for (panics_in, expected) in [
        ("init1", "init1:a init1:b finish:a"),
        ("start", "init1:a init1:b start:a start:b stop:a finish:b finish:a"),
        ("stop", "init1:a init1:b start:a start:b stop:b stop:a finish:b finish:a"),
    ] {
        let log = Log::default();
        let (a, mut b) = (log.collector("a"), log.collector("b"));
        b.panics_in = panics_in;
        let measure = || profile_function(|| (), &mut [a, b], &exactly(0, 2, 2));
        assert!(catch_unwind(AssertUnwindSafe(measure)).is_err());
        assert_eq!(log.text(), expected);
    }
}

#[test]
fn the_set_up_step_and_its_drop_are_outside_the_collectors() {
    struct Input<'a>(&'a Log);
    impl Drop for Input<'_> {
        fn drop(&mut self) {
            self.0.add("drop");
        }
    }
    let log = Log::default();
    let setup = || {
        log.add("setup");
        Input(&log)
    };
    let (function, options) = (|input: &mut Input| input.0.add("f"), exactly(3, 1, 2));
    measure::profile_with_setup(setup, function, &mut [log.collector("a")], &options).unwrap();
    let expected =
        "init1:a setup f f drop setup f drop setup start:a f f stop:a read:a drop finish:a";
    assert_eq!(log.text(), expected);
}

#[test]
fn a_sleep_is_timed_and_the_steps_between_repeats_are_not() {
    let _turn = turn();
    let nap = Duration::from_millis(10);
    let (inside, began) = (Cell::new(Duration::ZERO), Instant::now());
    let function = |(): &mut ()| {
        let start = Instant::now();
        sleep(nap);
        inside.set(inside.get() + start.elapsed());
    };
    let options = Options::new().warm_up(0).repeats(4).cool_down(nap * 3, 2).flush_cache(MIB);
    let result = measure::profile_with_setup(|| sleep(nap), function, &mut [], &options).unwrap();
    let (all, timed) = (began.elapsed(), result.mean("wall_time").unwrap() * 4.0);
    assert_eq!(result.calls, [1; 4]);
    assert!(timed >= inside.get().as_nanos() as f64 && inside.get() >= nap * 4, "{result}");
    // Four set-up steps, and one cool-down: there is none after the last repeat.
    assert!(all.as_nanos() as f64 - timed >= (nap * 7).as_nanos() as f64, "{all:?}\n{result}");
}

#[test]
fn a_minimum_time_raises_the_calls_until_every_repeat_reaches_it() {
    let _turn = turn();
    let (mut made, min_time) = (0, Duration::from_millis(5));
    let options = exactly(0, 3, 1).min_time(min_time);
    let result = profile_function(|| made += 1, &mut [], &options).unwrap();
    assert!(made >= result.calls.iter().sum::<u64>() && result.calls[2] > 10, "{result}");
    for (&calls, sample) in result.calls.iter().zip(&result.metrics[0].samples) {
        assert!(sample.number().unwrap() * calls as f64 > 4_999_999.0, "{result}");
    }
    assert_eq!(result.warnings, [""; 0]);

    let slow = profile_function(|| sleep(min_time), &mut [], &options).unwrap();
    assert_eq!(slow.calls, [1; 3]);
}

#[test]
fn a_repeat_that_the_clock_cannot_resolve_gets_a_warning() {
    let result = profile_function(|| (), &mut [], &exactly(1, 200, 1)).unwrap();
    assert!(result.warnings[0].contains("raise `calls` or `min_time`"), "{result}");
}

#[test]
fn bad_options_are_errors_and_nothing_is_called() {
    for (options, expected) in [
        (Options::new().repeats(0), r#"invalid repeats "0": expected 1 or more"#),
        (Options::new().calls(0), r#"invalid calls "0": expected 1 or more"#),
        (Options::new().cool_down(Duration::ZERO, 0), "repeats between cool-downs"),
        (Options::new().flush_cache(usize::MAX), "invalid flush_cache"),
    ] {
        let log = Log::default();
        let error = profile_function(|| log.add("f"), &mut [log.collector("a")], &options);
        assert!(error.unwrap_err().to_string().contains(expected), "{expected}");
        assert_eq!(log.text(), "");
    }
}

#[test]
fn metrics_are_chosen_by_name_and_an_unknown_one_lists_the_valid() {
    let _turn = turn();
    for unknown in ["cylces", "", "r", "r+1", "r10000000000000000"] {
        let error = measure::collectors(["cpu_time", unknown]).err().unwrap().to_string();
        assert!(error.starts_with(&format!("invalid metric {unknown:?}")), "{error}");
        assert!(measure::metric_names().all(|name| error.contains(name)), "{error}");
    }
    let error = measure::PerfCounters::new(["cpu_time"]).unwrap_err().to_string();
    assert!(error.contains("cycles, instructions, ipc") && !error.contains("peak_bytes"));

    let names = ["wall_time", "page_faults", "Cache-Misses", "cache_misses", "r01c2"];
    let result =
        profile_function(|| (), &mut measure::collectors(names).unwrap(), &exactly(0, 1, 1));
    let names = Vec::from_iter(result.unwrap().metrics.into_iter().map(|metric| metric.name));
    assert_eq!(names, ["wall_time", "page_faults", "cache_misses", "r01c2"]);

    let mut all = measure::collectors(measure::metric_names()).unwrap();
    let result = profile_function(|| (), &mut all, &exactly(0, 1, 1)).unwrap();
    for metric in measure::metric_names().map(|name| result.metric(name).unwrap()) {
        assert_ne!(metric.statistics.is_some(), metric.unavailable.is_some(), "{result}");
        assert_ne!(metric.covers, measure::Covers::Unstated);
    }
}

#[test]
fn a_recordings_bad_choices_are_errors_at_its_start() {
    let new = opscope::Config::new;
    for (config, expected) in [
        (
            new().metrics("gemm", ["cylces"]),
            r#"invalid metric "cylces": expected one of wall_time"#,
        ),
        (new().metrics("blas:", ["cycles"]), r#"invalid collect "blas:""#),
        (new().split_by("gemm", "m,,n"), "expected the name of an argument"),
        (new().split_by("gemm", &["m"; 65].join(",")), "64 rules or fewer"),
    ] {
        let error = config.start().unwrap_err().to_string();
        assert!(error.contains(expected), "{error}");
    }
}
