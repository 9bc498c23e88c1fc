//! Keeps the events of a time window.
//!
//! Whether an event is kept may depend on a later event, such as the end of its pair or the other end of its arrow. So
//! a first pass decides for every event, and a second one copies.

use std::collections::BTreeMap;

use anyhow::{Result, bail};
use foldhash::{HashMap, HashSet};
use serde_json::value::{RawValue, to_raw_value};

use super::events::{Events, Trailer, VisitEvent, visit_portable, visit_window};
use super::timeline::Timeline;
use crate::read::json::{Event, Micros, Phase, for_each_member, text};
use crate::read::{Options, Purpose, Window};
use crate::trace::{Trace, arrows_within};

/// Metadata events that summarise a whole recording. They are left out, because they would count calls from outside the
/// window.
const SUMMARIES: [&str; 2] = ["opscope_report", "opscope_memory"];

/// A counter's latest values up to the start of the window.
#[derive(Default)]
struct EarlierValues {
    /// The time and the number of its latest event.
    latest: Option<(i64, u32)>,
    /// The time and the text of each key's latest value. An event need not have all the keys, so their times can
    /// differ.
    by_key: BTreeMap<String, (i64, String)>,
}

impl EarlierValues {
    fn update(&mut self, event: &Event<'_>, time: i64, number: u32) {
        self.latest = self.latest.max(Some((time, number)));
        for_each_member(event.args, |key, value| {
            if self.by_key.get(key).is_none_or(|&(earlier, _)| earlier <= time) {
                self.by_key.insert(key.to_owned(), (time, value.0.to_owned()));
            }
        });
    }

    fn to_args(&self) -> Result<Box<RawValue>> {
        let mut args = BTreeMap::new();
        for (key, (_, value)) in &self.by_key {
            args.insert(key, serde_json::from_str::<&RawValue>(value)?);
        }
        Ok(to_raw_value(&args)?)
    }
}

/// A timeline's events in a window.
pub struct Windowed<'a> {
    events: &'a dyn Events,
    timeline: &'a Timeline<'a>,
    window: Window,
    /// By the events' numbers.
    is_kept: Vec<bool>,
    /// Each counter's last event before the window is moved to the window's start. This has the new arguments of those
    /// events, by number.
    moved_counters: HashMap<u32, Box<RawValue>>,
    /// The events that are ends of arrows which stay.
    arrow_ends: HashSet<u32>,
    /// Whether nothing happened in the window.
    pub is_empty: bool,
}

impl<'a> Windowed<'a> {
    /// `events` are those of `timeline`, and any that are added to them.
    pub fn new(events: &'a dyn Events, timeline: &'a Timeline<'a>) -> Result<Self> {
        let window = timeline.inputs.window;
        let mut is_kept = Vec::new();
        let mut counters = HashMap::<_, EarlierValues>::default();
        let mut is_empty = true;
        let mut decide = |event: &Event<'_>| {
            let number = is_kept.len() as u32;
            let is_inside = window.overlaps(event.time, event.time);
            is_kept.push(match event.phase {
                Phase::Metadata => !SUMMARIES.contains(&&*text(event.name)),
                Phase::Counter if event.time <= window.from => {
                    let counter = [event.pid, event.cat, event.name, event.id]
                        .map(|part| text(part).into_owned());
                    counters.entry(counter).or_default().update(event, event.time, number);
                    false
                }
                Phase::Counter | Phase::Sample | Phase::Other => {
                    is_empty &= !is_inside || event.ts.is_none();
                    is_inside || event.ts.is_none()
                }
                // These are decided with their slices, below.
                _ => false,
            });
        };
        let mut trace = Trace::read(&Options::new(Purpose::Drawing), |reader| {
            reader.events(|visitor| {
                let mut visit = |text: &str| {
                    let event = Event::checked(text)?;
                    decide(&event);
                    visitor.event(&Event {
                        args: event.args.filter(|_| event.phase == Phase::Metadata),
                        ..event
                    })
                };
                events.for_each(&mut visit).map(drop)
            })
        })?;

        let mut moved_counters = HashMap::default();
        for values in counters.into_values() {
            let Some((_, number)) = values.latest else { continue };
            is_kept[number as usize] = true;
            moved_counters.insert(number, values.to_args()?);
        }
        trace.sort_calls(|_| 0);
        let arrow_ends = HashSet::from_iter(
            arrows_within(&mut trace, window).iter().flat_map(|arrow| arrow.events),
        );
        for call in trace.calls.iter().filter(|call| window.overlaps(call.start, call.end)) {
            is_empty = false;
            is_kept[call.event as usize] = true;
            if let Some(&end) = trace.tables.end_events.get(&call.event) {
                is_kept[end as usize] = true;
            }
        }
        for &event in &arrow_ends {
            is_kept[event as usize] = true;
        }
        Ok(Self { events, timeline, window, is_kept, moved_counters, arrow_ends, is_empty })
    }

    /// The new text of an event that is kept, if it has to change.
    fn changed(&self, source: &str, number: u32) -> Result<Option<String>> {
        let counter_args = self.moved_counters.get(&number);
        let loses_arrow = source.contains("\"bind_id\"") && !self.arrow_ends.contains(&number);
        if counter_args.is_none() && !loses_arrow {
            return Ok(None);
        }
        let mut event: BTreeMap<String, Box<RawValue>> = serde_json::from_str(source)?;
        if let Some(args) = counter_args {
            let start = Micros(self.window.from);
            event.insert("ts".into(), RawValue::from_string(start.to_string())?);
            event.insert("args".into(), args.clone());
        }
        event.retain(|key, _| !matches!(&**key, "bind_id" | "flow_in" | "flow_out"));
        Ok(Some(serde_json::to_string(&event)?))
    }
}

impl Events for Windowed<'_> {
    fn for_each(&self, visit: &mut VisitEvent<'_>) -> Result<Trailer> {
        let survey = &self.timeline.inputs.files[0].1;
        // A merged file and a window list their pieces already.
        let lists_others = self.timeline.is_copy && !survey.is_merged && survey.window.is_none();
        let others = if lists_others { self.timeline.others() } else { Vec::new() };
        visit_window(visit, self.window, self.timeline.inputs.origin(), &others)?;
        let mut decisions = self.is_kept.iter().zip(0..);
        self.events.for_each(&mut |source| match decisions.next() {
            None => bail!("the file grew while it was read: export a copy of it"),
            Some((false, _)) => Ok(()),
            Some((true, number)) => match self.changed(source, number)? {
                Some(changed) => visit_portable(visit, &changed),
                None => visit(source),
            },
        })
    }

    fn has_members(&self) -> bool {
        self.events.has_members()
    }
}
