//! The statistics of counters' values.

use anyhow::Result;
use opscope_format::names::{DEFAULT_DOMAIN, Name};
use opscope_format::report::{CounterRow, Number};
use opscope_format::totals::CounterTotals;

use super::names::Names;
use crate::chrome::{Event, Json, for_each_member, text};

struct Counter {
    domain: String,
    name: String,
    totals: CounterTotals,
    /// The latest value, with its time.
    last: (i128, Number),
}

#[derive(Default)]
pub struct Counters {
    names: Names,
    all: Vec<Counter>,
    /// Values that were not numbers.
    pub unreadable: u64,
}

/// A counter's value, in quotes or not.
pub fn number(value: Json<'_>) -> Option<Number> {
    let value = value.get().trim_matches('"');
    value.parse().map(Number::Int).or_else(|_| value.parse().map(Number::Float)).ok()
}

impl Counters {
    /// Takes another tool's `C` event. Each argument is a counter of its own, named after the event and the key. The
    /// key is left out if it is `value` or repeats the event's name.
    pub fn update(&mut self, event: &Event<'_>, time: i64) -> Result<()> {
        let (category, name) = (text(event.cat)?, text(event.name)?);
        // An id tells apart counters of one name.
        let id = event.id.or(event.id2).and_then(|_| event.async_id().ok()).unwrap_or_default().0;
        let counter = if id.is_empty() { name.clone() } else { format!("{name}[{id}]").into() };
        let domain = if category.is_empty() { DEFAULT_DOMAIN } else { &category };
        let mut outcome = Ok(());
        for_each_member(event.args, |key, value| {
            let Some(number) = number(value).filter(|number| number.as_f64().is_finite()) else {
                return self.unreadable += 1;
            };
            let name =
                if key == "value" || key == name { &*counter } else { &format!("{counter} {key}") };
            if let Err(error) = self.add(domain, name, time.into(), number, true) {
                outcome = Err(error);
            }
        });
        outcome
    }

    /// Adds a value. `is_update` is false for the value that a counter already had when a file began.
    pub fn add(
        &mut self,
        domain: &str,
        name: &str,
        time: i128,
        value: Number,
        is_update: bool,
    ) -> Result<()> {
        let id = self.names.id(domain, name)? as usize;
        if id == self.all.len() {
            let (domain, name, totals) = (domain.into(), name.into(), CounterTotals::default());
            self.all.push(Counter { domain, name, totals, last: (time, value) });
        }
        let counter = &mut self.all[id];
        if time >= counter.last.0 {
            counter.last = (time, value);
        }
        if is_update {
            counter.totals.add_value(value);
        }
        Ok(())
    }

    pub fn into_rows(self) -> Vec<CounterRow> {
        let row = |it: Counter| it.totals.row(Name::plain(&it.domain, &it.name), it.last.1);
        let mut rows: Vec<_> = self.all.into_iter().map(row).collect();
        rows.sort_by(|a, b| (&a.domain, &a.name).cmp(&(&b.domain, &b.name)));
        rows
    }
}
