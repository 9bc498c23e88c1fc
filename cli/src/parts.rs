//! Finds the files that `switch_trace` made of one recording, which are read as one.

use std::hash::Hash;

use anyhow::Result;
use foldhash::HashMap;

use crate::chrome::{Event, Phase, text};
use crate::input::{self, Source, Visitor};

/// What a trace's first event says of its recording.
#[derive(Clone)]
pub struct Part {
    /// The host, the process and the start.
    recording: (String, String, u64),
    from_ns: u64,
}

impl Part {
    pub fn of(event: &Event<'_>) -> Result<Option<Self>> {
        if event.phase()? != Phase::Metadata || text(event.name)? != "opscope" {
            return Ok(None);
        }
        let (host, pid) = (text(event.arg("host"))?.into_owned(), text(event.pid)?.into_owned());
        let from_ns = event.count("from_ns").unwrap_or(0);
        Ok(event
            .count("start_unix_ns")
            .map(|start| Self { recording: (host, pid, start), from_ns }))
    }

    pub fn host(&self) -> &str {
        &self.recording.0
    }

    pub fn pid(&self) -> &str {
        &self.recording.1
    }

    pub fn start_unix_ns(&self) -> u64 {
        self.recording.2
    }

    /// Reads the part from a source's first event. Errors are ignored here, and reported when the file is read in full.
    pub fn peek(source: &Source) -> Option<Self> {
        struct First(Option<Option<Part>>);
        impl Visitor for First {
            fn event(&mut self, event: &Event<'_>, _: &str) -> Result<()> {
                Part::of(event).map(|part| self.0 = Some(part))
            }

            fn has_enough(&self) -> bool {
                self.0.is_some()
            }
        }
        let mut first = First(None);
        input::read(source.is_rereadable().then(|| source.open())?.ok()?, &mut first).ok()?;
        first.0?
    }
}

/// Groups the files' indices by recording, and sorts each group by time. A second copy of a part goes in a separate
/// group.
pub fn by_recording(parts: &[Option<Part>]) -> Vec<Vec<usize>> {
    let mut copies: HashMap<_, usize> = HashMap::default();
    let mut groups = group(parts.iter().map(|part| {
        let Part { recording, from_ns } = part.as_ref()?;
        let copy = copies.entry((recording, from_ns)).and_modify(|copy| *copy += 1).or_default();
        Some((recording, *copy))
    }));
    for group in &mut groups {
        group.sort_by_key(|&index| parts[index].as_ref().map(|part| part.from_ns));
    }
    groups
}

/// The indices of equal keys, in order of first appearance. One with no key stands alone.
pub fn group<K: Hash + Eq>(keys: impl IntoIterator<Item = Option<K>>) -> Vec<Vec<usize>> {
    let (mut groups, mut places) = (Vec::<Vec<usize>>::new(), HashMap::default());
    for (index, key) in keys.into_iter().enumerate() {
        let place = key.map_or(groups.len(), |key| *places.entry(key).or_insert(groups.len()));
        match groups.get_mut(place) {
            Some(group) => group.push(index),
            None => groups.push(vec![index]),
        }
    }
    groups
}
