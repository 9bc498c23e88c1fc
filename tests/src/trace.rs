//! Reads a trace with a strict parser, and with none of the runtime's own code.

use std::collections::{BTreeMap, BTreeSet};
use std::io::Read;
use std::path::Path;

use serde_json::Value;

/// A trace that is strict JSON, and whose slices nest.
pub struct Trace {
    /// Every event, in the file's order.
    pub events: Vec<Value>,
    bytes: Vec<u8>,
}

/// A span or an async slice.
#[derive(Clone, Debug)]
#[allow(missing_docs)]
pub struct Slice {
    pub name: String,
    pub domain: String,
    /// The process and the thread.
    pub track: (u64, u64),
    pub start: u64,
    pub end: u64,
    pub args: Value,
}

/// Microseconds with three decimals, as nanoseconds.
pub fn ns(micros: &Value) -> u64 {
    (micros.as_f64().expect("a time") * 1000.0).round() as u64
}

impl Slice {
    fn new(event: &Value, end: u64) -> Self {
        let text = |key: &str| event[key].as_str().expect("text").to_owned();
        let id = |key: &str| event[key].as_u64().expect("an id");
        let (start, args) = (ns(&event["ts"]), event["args"].clone());
        Self {
            name: text("name"),
            domain: text("cat"),
            track: (id("pid"), id("tid")),
            start,
            end,
            args,
        }
    }

    /// From start to end.
    pub fn duration(&self) -> u64 {
        self.end - self.start
    }
}

impl Trace {
    /// Reads either form, plain or compressed.
    #[track_caller]
    pub fn read(path: &Path) -> Self {
        let mut bytes = std::fs::read(path).expect("the trace exists");
        if path.extension().is_some_and(|extension| extension == "gz") {
            let compressed = std::mem::take(&mut bytes);
            flate2::read::GzDecoder::new(&*compressed).read_to_end(&mut bytes).expect("whole gzip");
        }
        Self::parse(bytes)
    }

    /// Also checks that spans nest, and that every arrow and async slice has both ends.
    #[track_caller]
    pub fn parse(bytes: Vec<u8>) -> Self {
        let mut json: Value = serde_json::from_slice(&bytes).expect("strict JSON");
        let events = if json.is_object() { json["traceEvents"].take() } else { json };
        let Value::Array(events) = events else { panic!("not a list of events") };
        let trace = Self { events, bytes };
        trace.self_times();
        trace.async_slices();
        let ids = |phase| {
            trace.phase(phase).map(|event| event["id"].to_string()).collect::<BTreeSet<_>>()
        };
        assert_eq!(ids("s"), ids("f"), "an arrow dangles");
        assert_eq!(ids("s").len(), trace.phase("s").count(), "an arrow's id is used twice");
        trace
    }

    /// The events of one phase.
    pub fn phase<'a>(&'a self, phase: &'a str) -> impl Iterator<Item = &'a Value> {
        self.events.iter().filter(move |event| event["ph"] == phase)
    }

    /// The events with one name.
    pub fn named<'a>(&'a self, name: &'a str) -> impl Iterator<Item = &'a Value> {
        self.events.iter().filter(move |event| event["name"] == name)
    }

    /// The `X` events, in the file's order.
    pub fn spans(&self) -> Vec<Slice> {
        self.phase("X")
            .map(|event| Slice::new(event, ns(&event["ts"]) + ns(&event["dur"])))
            .collect()
    }

    /// The pairs of `b` and `e`.
    pub fn async_slices(&self) -> Vec<Slice> {
        let key = |event: &Value| (event["pid"].to_string(), event["id2"].to_string());
        let mut ends: BTreeMap<_, _> =
            self.phase("e").map(|end| (key(end), ns(&end["ts"]))).collect();
        let slices = self
            .phase("b")
            .map(|begin| Slice::new(begin, ends.remove(&key(begin)).expect("one end")));
        let slices = slices.collect();
        assert!(ends.is_empty(), "an async slice has no beginning");
        slices
    }

    /// Threads' names by id.
    pub fn threads(&self) -> BTreeMap<u64, String> {
        let entry = |event: &Value| {
            Some((event["tid"].as_u64()?, event["args"]["name"].as_str()?.to_owned()))
        };
        self.named("thread_name").filter_map(entry).collect()
    }

    /// The loss that the finished trace states.
    pub fn lost(&self) -> u64 {
        self.named("opscope_end")
            .last()
            .and_then(|end| end["args"]["lost"]["events"].as_u64())
            .expect("an end")
    }

    /// Each span with its self time, and whether it is inside another of its name.
    pub fn self_times(&self) -> Vec<(Slice, u64, bool)> {
        let mut spans = self.spans();
        // Of two spans with the same times, the outer one ends, and so is written, later.
        spans.reverse();
        spans.sort_by_key(|span| (span.track, span.start, std::cmp::Reverse(span.end)));
        let (mut found, mut open): (Vec<(Slice, u64, bool)>, Vec<usize>) = Default::default();
        for span in spans {
            while open
                .pop_if(|&mut top| {
                    found[top].0.track != span.track || found[top].0.end <= span.start
                })
                .is_some()
            {}
            if let Some(&parent) = open.last() {
                assert!(span.end <= found[parent].0.end, "{span:?} overlaps {:?}", found[parent].0);
                found[parent].1 -= span.duration();
            }
            let recurses = open.iter().any(|&outer| found[outer].0.name == span.name);
            open.push(found.len());
            let duration = span.duration();
            found.push((span, duration, recurses));
        }
        found
    }

    /// As a kill in the middle of a write would leave it: with half of its last event.
    pub fn cut_short(mut self) -> Self {
        let last = self.events.pop().expect("an event");
        self.bytes.truncate(self.bytes.len() - last.to_string().len() / 2);
        self
    }

    /// Leaves a copy, with the slices and arrows that a viewer must find in it, in the folder that
    /// `OPSCOPE_TEST_TRACES` names.
    pub fn keep_for_viewer(&self, name: &str) {
        let Some(folder) = std::env::var_os("OPSCOPE_TEST_TRACES") else {
            return;
        };
        let slices: usize = ["X", "b", "i"].iter().map(|phase| self.phase(phase).count()).sum();
        let path = Path::new(&folder).join(format!("{name}.json"));
        std::fs::write(&path, &self.bytes).expect("the folder is writable");
        let expected = format!("{slices} {}\n", self.phase("s").count());
        std::fs::write(path.with_extension("expected"), expected).expect("the folder is writable");
    }
}
