//! Random traces against a plain model, and damaged ones against nothing worse than an error.

use std::collections::BTreeMap;

use fastrand::Rng;
use opscope::Report;
use opscope_cli::{Profile, merge_traces};
use serde_json::{Value, json};

use crate::support::{MXNET, PYTORCH, TRACING, read};

/// Count, total and self time.
pub type Figures = BTreeMap<String, [u64; 3]>;

struct Model {
    random: Rng,
    /// Microseconds.
    now: u64,
    /// Zero lets one span begin just as another ends.
    least_gap: u64,
    thread: u64,
    is_async: bool,
    stack: Vec<&'static str>,
    events: Vec<Value>,
    figures: Figures,
}

impl Model {
    /// Gives the time of the calls made.
    fn calls(&mut self) -> u64 {
        let mut covered = 0;
        for _ in 0..self.random.usize(..if self.stack.len() < 5 { 4 } else { 1 }) {
            self.now += self.random.u64(self.least_gap..3);
            let (name, start) = (["a", "b", "c\"\n", "d"][self.random.usize(..4)], self.now);
            let recurses = self.stack.contains(&name);
            let is_complete = !self.is_async && self.random.bool();
            self.stack.push(name);
            if !is_complete {
                self.write(name, if self.is_async { "b" } else { "B" }, start, None);
            }
            self.now += 1;
            let inner = self.calls();
            self.now += 1;
            self.stack.pop();
            let duration = self.now - start;
            match is_complete {
                true => self.write(name, "X", start, Some(duration)),
                false => self.write(name, if self.is_async { "e" } else { "E" }, self.now, None),
            }
            let row = self.figures.entry(name.to_owned()).or_default();
            let added = [1, if recurses { 0 } else { 1000 * duration }, 1000 * (duration - inner)];
            row.iter_mut().zip(added).for_each(|(sum, more)| *sum += more);
            covered += duration;
        }
        covered
    }

    fn write(&mut self, name: &str, phase: &str, ts: u64, dur: Option<u64>) {
        let mut spell = |number: u64| {
            if self.random.bool() { json!(number) } else { json!(number.to_string()) }
        };
        let (track, ts) = (spell(u64::MAX - self.thread), spell(1_700_000_000_000_000 + ts));
        let key = if self.is_async { "id" } else { "tid" };
        self.events.push(json!({"name": name, "ph": phase, "pid": "p", key: track, "ts": ts, "dur": dur.map(spell)}));
    }
}

pub fn random_trace(seed: u64) -> (String, Figures) {
    let (random, is_shuffled) = (Rng::with_seed(seed), seed.is_multiple_of(2));
    let (stack, events, figures) = Default::default();
    let mut model = Model {
        random,
        now: 0,
        least_gap: is_shuffled.into(),
        thread: 0,
        is_async: false,
        stack,
        events,
        figures,
    };
    for thread in 0..4 {
        (model.now, model.thread, model.is_async) = (0, thread, thread >= 2);
        model.calls();
    }
    if is_shuffled {
        model.random.shuffle(&mut model.events);
    }
    (json!(model.events).to_string(), model.figures)
}

fn figures(report: &Report) -> Figures {
    report
        .rows
        .iter()
        .map(|row| (row.name.clone(), [row.count, row.total_ns, row.self_ns]))
        .collect()
}

fn tree_self_ns(report: &Report) -> u128 {
    report.paths.iter().map(|path| u128::from(path.self_ns)).sum()
}

#[test]
fn random_traces_give_the_models_figures_alone_and_merged() {
    let mut calls = 0;
    for seed in 0..100 {
        let (trace, mut expected) = random_trace(seed);
        let report = read(&trace);
        assert_eq!((figures(&report), report.warnings.len()), (expected.clone(), 0), "seed {seed}");
        assert_eq!(tree_self_ns(&report), expected.values().map(|row| u128::from(row[2])).sum());
        assert_eq!(read(report.to_json()), report);
        let mut merged = Vec::new();
        let other = trace.replace(r#""pid":"p""#, r#""pid":"q""#);
        merge_traces(&mut merged, &[trace.as_bytes(), other.as_bytes()]).unwrap();
        expected.values_mut().flatten().for_each(|figure| *figure *= 2);
        assert_eq!(figures(&read(merged)), expected, "seed {seed}");
        calls += report.rows.iter().map(|row| row.count).sum::<u64>();
    }
    assert!(calls > 3000);
}

#[test]
fn damage_gives_a_sound_report_or_an_error() {
    let scraps = ["-", "9e15", "-9e15", "null", "\"", "{", "]", "\\ud800", "\"E\"", "0", "é", ","];
    let (mut read_count, mut refused) = (0, 0);
    for seed in 0..3000 {
        let mut random = Rng::with_seed(seed);
        let mut bytes = [MXNET, PYTORCH, TRACING][random.usize(..3)].as_bytes().to_vec();
        let at = random.usize(..bytes.len());
        let end = (at + random.usize(..6)).min(bytes.len());
        bytes.splice(at..end, scraps[random.usize(..scraps.len())].bytes());
        let mut merged = Vec::new();
        if merge_traces(&mut merged, &[&bytes]).is_ok() {
            serde_json::from_slice::<serde::de::IgnoredAny>(&merged).unwrap();
        }
        let strictly = opscope_cli::check_strictly(&bytes[..]);
        if let Err(error) = &strictly {
            assert!(format!("{error:#}").starts_with("line "), "seed {seed}: {error:#}");
            refused += 1;
        }
        match Profile::read(&bytes[..]) {
            Ok(Profile { report, .. }) => {
                assert!(strictly.is_ok() || !report.warnings.is_empty(), "seed {seed}");
                assert!(report.rows.iter().all(|row| row.self_ns <= row.total_ns), "seed {seed}");
                assert_eq!(
                    tree_self_ns(&report),
                    report.rows.iter().map(|row| u128::from(row.self_ns)).sum()
                );
                read_count += 1;
            }
            Err(error) => {
                assert!(format!("{error:#}").starts_with("line "), "seed {seed}: {error:#}");
            }
        }
    }
    assert!(read_count > 300 && refused > 300, "{read_count} and {refused}");
}
