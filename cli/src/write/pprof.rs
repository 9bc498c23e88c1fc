//! Writes stack samples in pprof's format. Names and field numbers are those of its `profile.proto`.
//!
//! Each stack stands under the operators of its path, as frames, so that any viewer's flame graph shows both. The
//! operator, the thread and the process are labels too.

use std::collections::BTreeMap;
use std::io::Write;

use anyhow::{Result, ensure};
use flate2::Compression;
use flate2::write::GzEncoder;
use foldhash::fast::RandomState;
use indexmap::IndexSet;
use opscope_format::names::{Catalog, IdMap};
use opscope_format::text::with_variant;
use prost::Message;

use crate::read::{Options, Purpose, StackSet, Warning};
use crate::trace::samples::{Holder, Owner, SampledThread};
use crate::trace::{Inputs, Trace};

/// The values of each sample, with their units. The first two are of stacks, and the others of switches.
const VALUES: [(&str, &str); 4] = [
    ("samples", "count"),
    ("cpu", "nanoseconds"),
    ("asleep", "nanoseconds"),
    ("preempted", "nanoseconds"),
];

#[derive(Message)]
struct Profile {
    #[prost(message, repeated, tag = "1")]
    sample_type: Vec<ValueType>,
    #[prost(message, repeated, tag = "2")]
    sample: Vec<Sample>,
    #[prost(message, repeated, tag = "3")]
    mapping: Vec<Mapping>,
    #[prost(message, repeated, tag = "4")]
    location: Vec<Location>,
    #[prost(message, repeated, tag = "5")]
    function: Vec<Function>,
    #[prost(string, repeated, tag = "6")]
    string_table: Vec<String>,
    #[prost(int64, tag = "9")]
    time_nanos: i64,
    #[prost(int64, tag = "10")]
    duration_nanos: i64,
    #[prost(message, optional, tag = "11")]
    period_type: Option<ValueType>,
    #[prost(uint64, tag = "12")]
    period: u64,
    #[prost(uint64, repeated, tag = "13")]
    comment: Vec<u64>,
    #[prost(uint64, tag = "14")]
    default_sample_type: u64,
}

/// pprof's `ValueType` and its `Label` are each two indices of strings.
#[derive(Clone, Message)]
struct ValueType {
    #[prost(uint64, tag = "1")]
    key: u64,
    #[prost(uint64, tag = "2")]
    text: u64,
}

#[derive(Message)]
struct Sample {
    #[prost(uint64, repeated, tag = "1")]
    location_id: Vec<u64>,
    #[prost(uint64, repeated, tag = "2")]
    value: Vec<u64>,
    #[prost(message, repeated, tag = "3")]
    label: Vec<ValueType>,
}

#[derive(Message)]
struct Mapping {
    #[prost(uint64, tag = "1")]
    id: u64,
    #[prost(bool, tag = "7")]
    has_functions: bool,
}

#[derive(Message)]
struct Location {
    #[prost(uint64, tag = "1")]
    id: u64,
    #[prost(uint64, tag = "2")]
    mapping_id: u64,
    #[prost(message, repeated, tag = "4")]
    line: Vec<Line>,
}

#[derive(Clone, PartialEq, Eq, Hash, Message)]
struct Line {
    #[prost(uint64, tag = "1")]
    function_id: u64,
    #[prost(uint64, tag = "2")]
    line: u64,
}

#[derive(Message)]
struct Function {
    #[prost(uint64, tag = "1")]
    id: u64,
    #[prost(uint64, tag = "2")]
    name: u64,
    #[prost(uint64, tag = "4")]
    filename: u64,
}

#[derive(Default)]
struct Builder {
    profile: Profile,
    strings: IndexSet<String, RandomState>,
    /// Each is a name and a file.
    functions: IndexSet<(u64, u64), RandomState>,
    /// Each is the functions that are inlined at one place, and last the one that they are in.
    locations: IndexSet<Vec<Line>, RandomState>,
}

/// The format is always compressed, which `out` may be doing already. Returns the warnings, and whether it is empty.
pub fn write(
    out: &mut dyn Write,
    inputs: &Inputs<'_>,
    is_compressed: bool,
) -> Result<(Vec<Warning>, bool)> {
    let options = Options { window: inputs.window, ..Options::new(Purpose::StoredReport) };
    let mut trace = inputs.trace(&inputs.groups, &options, inputs.files.len() > 1)?;
    ensure!(
        trace.samples.sampling.is_some(),
        "a pprof file holds stack samples, and this trace has none: record one with `opscope run --sample --trace run.opscope`"
    );
    trace.note_sample_warnings();
    let mut builder = Builder::default();
    builder.describe(&trace);
    for thread in &trace.samples.threads {
        builder.add_thread(&trace, thread);
    }
    let profile = builder.finish();
    if is_compressed {
        out.write_all(&profile.encode_to_vec())?;
    } else {
        let mut gzip = GzEncoder::new(out, Compression::default());
        gzip.write_all(&profile.encode_to_vec())?;
        gzip.finish()?;
    }
    Ok((trace.take_warnings(), profile.sample.is_empty()))
}

impl Builder {
    fn string(&mut self, text: &str) -> u64 {
        self.strings
            .get_index_of(text)
            .unwrap_or_else(|| self.strings.insert_full(text.to_owned()).0) as u64
    }

    fn pair(&mut self, (key, text): (&str, &str)) -> ValueType {
        ValueType { key: self.string(key), text: self.string(text) }
    }

    fn describe(&mut self, trace: &Trace) {
        self.string("");
        self.profile.sample_type = VALUES.map(|value| self.pair(value)).into();
        self.profile.period_type = Some(self.pair(VALUES[1]));
        self.profile.default_sample_type = self.string(VALUES[1].0);
        let (from, to) = trace.samples.extent().unwrap_or_default();
        self.profile.time_nanos =
            trace.tables.zero_unix_ns.map_or(0, |zero| zero.saturating_add(from));
        self.profile.duration_nanos = to.saturating_sub(from);
        if let Some(sampling) = trace.sampled_figures().sampling() {
            self.profile.period = sampling.period_ns;
            self.profile.comment = vec![self.string(&sampling.summary())];
        }
    }

    fn line(&mut self, name: &str, file: &str, line: u32) -> Line {
        let function = (self.string(name), self.string(file));
        Line { function_id: self.functions.insert_full(function).0 as u64 + 1, line: line.into() }
    }

    fn location(&mut self, lines: Vec<Line>) -> u64 {
        self.locations.insert_full(lines).0 as u64 + 1
    }

    /// The locations of a stack, from the innermost.
    fn stack(&mut self, stacks: &StackSet, stack: u32) -> Vec<u64> {
        let mut locations = Vec::new();
        let mut lines = Vec::new();
        for frame in stacks.frames(stack) {
            lines.push(self.line(stacks.text(frame.function), stacks.text(frame.file), frame.line));
            if !frame.is_inlined {
                locations.push(self.location(std::mem::take(&mut lines)));
            }
        }
        locations
    }

    fn add_thread(&mut self, trace: &Trace, thread: &SampledThread) {
        let Trace { samples, tables, .. } = trace;
        // By owner and stack. Time with no core has no stack.
        let mut values = IdMap::<Owner, BTreeMap<u32, [u64; 4]>>::default();
        let mut add = |owner, stack, index: usize, amount: u64| {
            let sum = &mut values.entry(owner).or_default().entry(stack).or_default()[index];
            *sum = sum.saturating_add(amount);
        };
        for sample in &thread.samples {
            add(sample.owner, sample.stack, 0, 1);
            add(sample.owner, sample.stack, 1, thread.period_ns);
        }
        for pause in &thread.pauses {
            add(pause.owner, 0, if pause.is_sleep() { 2 } else { 3 }, pause.ns());
        }
        for (owner, by_stack) in values {
            let Some(holder) = samples.holder(tables, thread, owner, |it| trace.label_of(it))
            else {
                continue;
            };
            let mut operators = Vec::from_iter(holder.row_name());
            if let Holder::Label(label) = holder {
                let label = tables.label(label);
                let dictionary = tables.dictionary(label);
                let names = dictionary.ancestry(label.path).map(|path| dictionary.path(path).name);
                operators.extend(
                    names.map(|it| with_variant(dictionary.shown(it), dictionary.name(it).variant)),
                );
            }
            let label = [
                ("operator", operators.first().map_or("", String::as_str)),
                ("thread", samples.stacks.text(thread.name)),
                ("process", samples.stacks.text(thread.process_name)),
                ("pid", &tables.process_of(thread.track).id),
            ];
            let label = label.map(|pair| self.pair(pair));
            let mut path = Vec::new();
            for name in &operators {
                let line = self.line(name, "", 0);
                path.push(self.location(vec![line]));
            }
            for (stack, value) in by_stack {
                let location_id = [self.stack(&samples.stacks, stack), path.clone()].concat();
                self.profile.sample.push(Sample {
                    location_id,
                    value: value.into(),
                    label: label.to_vec(),
                });
            }
        }
    }

    fn finish(self) -> Profile {
        let function = |((name, filename), id)| Function { id, name, filename };
        let location = |(line, id)| Location { id, mapping_id: 1, line };
        Profile {
            // This tells pprof that it need not look for any binary.
            mapping: vec![Mapping { id: 1, has_functions: true }],
            function: self.functions.into_iter().zip(1..).map(function).collect(),
            location: self.locations.into_iter().zip(1..).map(location).collect(),
            string_table: self.strings.into_iter().collect(),
            ..self.profile
        }
    }
}
