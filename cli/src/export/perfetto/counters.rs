//! Counters: a track for each process, name and key, as Perfetto makes of Chrome's events.

use anyhow::Result;
use foldhash::fast::RandomState;
use indexmap::IndexSet;

use crate::chrome::{Event, for_each_member, text};
use crate::export::strings::Strings;

#[derive(Clone, Copy)]
pub enum Value {
    Integer(i64),
    Float(f64),
}

pub struct Sample {
    pub time: i64,
    pub value: Value,
    /// An index into [`Counters::tracks`].
    pub track: u32,
    /// Its event's number, which orders samples with one time.
    pub event: u32,
}

#[derive(Default)]
pub struct Counters {
    pub names: Strings,
    /// A process, and a name in `names`.
    pub tracks: IndexSet<(u32, u32), RandomState>,
    pub samples: Vec<Sample>,
    /// The values that were left out.
    pub not_numbers: u64,
}

impl Counters {
    pub fn add(&mut self, event: &Event<'_>, process: u32, number: u32) -> Result<()> {
        let (time, mut name) = (event.time()?, text(event.name)?.into_owned());
        if event.id.is_some() {
            name = format!("{name} id: {}", text(event.id)?);
        }
        let mut values = Vec::new();
        for_each_member(event.args, |key, value| {
            let digits = value.get().trim_matches('"');
            let float = || digits.parse().ok().filter(|float: &f64| float.is_finite());
            match digits.parse().ok().map(Value::Integer).or_else(|| float().map(Value::Float)) {
                Some(value) => values.push((format!("{name} {key}"), value)),
                None => self.not_numbers += 1,
            }
        });
        for (name, value) in values {
            let track = self.tracks.insert_full((process, self.names.id(&name)?)).0 as u32;
            self.samples.push(Sample { time, value, track, event: number });
        }
        Ok(())
    }
}
