//! Keeps the events of a time window.
//!
//! Whether an event is kept may depend on a later event, such as the end of its pair or the other end of its arrow. So
//! a first pass decides for every event, and a second one copies.

use std::collections::BTreeMap;
use std::fmt;

use anyhow::{Result, bail};
use foldhash::{HashMap, HashSet};
use serde_json::value::{RawValue, to_raw_value};

use super::outline::{Outline, OutlineBuilder};
use crate::chrome::{Event, Micros, Phase, for_each_member, text};
use crate::merge::{Events, Trailer, VisitEvent, visit_portable, warning_event};

/// Metadata events that summarise a whole recording. They are left out, because they would count calls from outside the
/// window.
const SUMMARIES: [&str; 2] = ["opscope_report", "opscope_memory"];

/// In nanoseconds. It includes `from`, and not `to`. An open side is the least or greatest time.
#[derive(Clone, Copy)]
pub struct Window {
    from: i64,
    to: i64,
}

impl Window {
    /// Returns `None` if neither limit is given.
    pub fn new(from: Option<u64>, to: Option<u64>) -> Result<Option<Self>> {
        let signed = |ns: u64| i64::try_from(ns).unwrap_or(i64::MAX);
        let window = Self { from: from.map_or(i64::MIN, signed), to: to.map_or(i64::MAX, signed) };
        if window.from > window.to {
            bail!("--from {} is after --to {}", Seconds(window.from), Seconds(window.to));
        }
        Ok(from.or(to).map(|_| window))
    }

    /// A slice that only touches the window is outside it, unless it is an instant at its start.
    pub fn overlaps(self, start: i64, end: i64) -> bool {
        start < self.to && (end > self.from || start == self.from)
    }

    pub fn empty_warning(self) -> String {
        format!("nothing happened in the window {self}")
    }

    fn later_by(self, ns: i64) -> Self {
        let shift = |time: i64| match time {
            i64::MIN | i64::MAX => time,
            _ => time.saturating_add(ns),
        };
        Self { from: shift(self.from), to: shift(self.to) }
    }
}

struct Seconds(i64);

impl fmt::Display for Seconds {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}s", self.0 as f64 / 1e9)
    }
}

impl fmt::Display for Window {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.from, self.to) {
            (i64::MIN, to) => write!(f, "up to {}", Seconds(to)),
            (from, i64::MAX) => write!(f, "from {} on", Seconds(from)),
            (from, to) => write!(f, "from {} to {}", Seconds(from), Seconds(to)),
        }
    }
}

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
                self.by_key.insert(key.to_owned(), (time, value.get().to_owned()));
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
    /// The time that an event at the start of the timeline has.
    start: i64,
    /// As the user gave it: from the start of the timeline.
    window: Window,
    /// By the events' numbers.
    is_kept: Vec<bool>,
    /// Each counter's last event before the window is moved to the window's start. This has the new arguments of those
    /// events, by number.
    moved_counters: HashMap<u32, Box<RawValue>>,
    /// The events that are ends of arrows which stay.
    arrow_ends: HashSet<u32>,
    warnings: Vec<String>,
}

impl<'a> Windowed<'a> {
    pub fn new(events: &'a dyn Events, start: i64, window: Window) -> Result<Self> {
        let bounds = window.later_by(start);
        let (mut builder, mut is_kept) = (OutlineBuilder::default(), Vec::new());
        let (mut counters, mut is_empty) = (HashMap::<_, EarlierValues>::default(), true);
        events.for_each(&mut |source| {
            let (event, number) = (Event::parse(source)?, builder.next_number());
            let is_in_outline = builder.add(&event, source, || Ok(None))?;
            is_kept.push(match event.phase()? {
                _ if is_in_outline => false,
                Phase::Metadata => !SUMMARIES.contains(&&*text(event.name)?),
                _ if event.ts.is_none() => true,
                phase => {
                    let time = event.time()?;
                    let is_inside = bounds.overlaps(time, time);
                    is_empty &= !is_inside;
                    let is_moved = phase == Phase::Counter && time <= bounds.from;
                    if is_moved {
                        let counter = [event.pid, event.cat, event.name, event.id]
                            .map(|part| part.map(|part| part.get().to_owned()));
                        counters.entry(counter).or_default().update(&event, time, number);
                    }
                    is_inside && !is_moved
                }
            });
            Ok(())
        })?;

        let mut moved_counters = HashMap::default();
        for values in counters.into_values() {
            let Some((_, number)) = values.latest else { continue };
            is_kept[number as usize] = true;
            moved_counters.insert(number, values.to_args()?);
        }
        let outline = builder.finish();
        let arrow_ends = keep_slices_and_arrows(&outline, bounds, &mut is_kept);
        is_empty &= !outline.slices.iter().any(|slice| is_kept[slice.event as usize]);
        let mut warnings = outline.warnings;
        warnings.extend(is_empty.then(|| window.empty_warning()));
        Ok(Self { events, start, window, is_kept, moved_counters, arrow_ends, warnings })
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
            let start = Micros(self.window.later_by(self.start).from);
            event.insert("ts".into(), RawValue::from_string(start.to_string())?);
            event.insert("args".into(), args.clone());
        }
        event.retain(|key, _| !matches!(&**key, "bind_id" | "flow_in" | "flow_out"));
        Ok(Some(serde_json::to_string(&event)?))
    }
}

/// Marks in `is_kept` the events of the slices that overlap `bounds`. A begin and its end are kept together, and a flow
/// is kept only if all of its slices are. Returns the events of the flows that are kept.
fn keep_slices_and_arrows(outline: &Outline, bounds: Window, is_kept: &mut [bool]) -> HashSet<u32> {
    for slice in &outline.slices {
        is_kept[slice.event as usize] = bounds.overlaps(slice.start, slice.end);
    }
    for &[begin, end] in &outline.pairs {
        is_kept[end as usize] = is_kept[begin as usize];
    }
    let mut arrow_ends = HashSet::default();
    for flow in outline.arrows.chunk_by(|a, b| a.flow == b.flow) {
        let mut slices = flow.iter().flat_map(|arrow| arrow.slices);
        if slices.all(|slice| is_kept[outline.slices[slice as usize].event as usize]) {
            arrow_ends.extend(flow.iter().flat_map(|arrow| arrow.events));
        }
    }
    arrow_ends.iter().for_each(|&event| is_kept[event as usize] = true);
    arrow_ends
}

impl Events for Windowed<'_> {
    fn for_each(&self, visit: &mut VisitEvent<'_>) -> Result<Trailer> {
        let mut decisions = self.is_kept.iter().zip(0..);
        let mut trailer = self.events.for_each(&mut |source| match decisions.next() {
            None => bail!("the file grew while it was read: export a copy of it"),
            Some((false, _)) => Ok(()),
            Some((true, number)) => match self.changed(source, number)? {
                Some(changed) => visit_portable(visit, &changed),
                None => visit(source),
            },
        })?;
        let notice = format!(
            "this file is a window {} of a longer trace: it has only the calls that overlap that \
             time, each of them whole",
            self.window
        );
        visit(&warning_event(&notice))?;
        trailer.warnings.extend(self.warnings.iter().cloned());
        Ok(trailer)
    }

    fn has_members(&self) -> bool {
        self.events.has_members()
    }
}
