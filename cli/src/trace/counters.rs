//! The statistics of counters' values.

use std::collections::BTreeMap;

use anyhow::Result;
use opscope_format::names::Name;
use opscope_format::report::editing::add_later_updates;
use opscope_format::report::{CounterRow, Number};
use opscope_format::totals::CounterTotals;

use crate::read::names::Names;

struct Counter {
    domain: String,
    name: String,
    totals: CounterTotals,
    /// The latest value, with its time.
    last: (i64, Number),
    /// The time of the earliest update.
    first: i64,
}

#[derive(Default)]
pub struct Counters {
    names: Names,
    all: Vec<Counter>,
}

impl Counters {
    /// Adds a value. `is_update` is false for the value that a counter already had at the start.
    pub fn add(
        &mut self,
        Name { domain, name, .. }: Name<'_>,
        time: i64,
        value: Number,
        is_update: bool,
    ) -> Result<()> {
        let id = self.names.id(domain, name)? as usize;
        if id == self.all.len() {
            let (domain, name, totals) = (domain.into(), name.into(), CounterTotals::default());
            self.all.push(Counter { domain, name, totals, last: (time, value), first: i64::MAX });
        }
        let counter = &mut self.all[id];
        if time >= counter.last.0 {
            counter.last = (time, value);
        }
        if is_update {
            counter.totals.add_value(value);
            counter.first = counter.first.min(time);
        }
        Ok(())
    }

    pub fn rows(&self) -> Vec<CounterRow> {
        let mut rows: Vec<_> = self.all.iter().map(Counter::row).collect();
        rows.sort_by(|a, b| (&a.domain, &a.name).cmp(&(&b.domain, &b.name)));
        rows
    }

    /// Brings the rows of a periodic report up to date. `is_later` says whether a time is after that report, or `None`
    /// if that is not known.
    pub fn update_rows(
        &self,
        stored: Vec<CounterRow>,
        is_later: impl Fn(i64) -> Option<bool>,
    ) -> Vec<CounterRow> {
        let key = |row: &CounterRow| (row.domain.clone(), row.name.clone());
        let mut rows: BTreeMap<_, _> = stored.into_iter().map(|row| (key(&row), row)).collect();
        for counter in self.all.iter().filter(|it| is_later(it.last.0) != Some(false)) {
            let from_events = counter.row();
            let Some(row) = rows.get_mut(&key(&from_events)) else {
                rows.insert(key(&from_events), from_events);
                continue;
            };
            if is_later(counter.first) == Some(true) {
                add_later_updates(row, &from_events);
                continue;
            }
            // The report and the events share an unknown number of updates, so the counts and the mean are taken from
            // whichever has more.
            let fuller = if from_events.updates > row.updates { &from_events } else { &*row };
            let CounterRow { updates, non_finite, mean, .. } = *fuller;
            add_later_updates(row, &from_events);
            row.updates = updates;
            row.non_finite = non_finite;
            row.mean = mean;
        }
        rows.into_values().collect()
    }
}

impl Counter {
    fn row(&self) -> CounterRow {
        self.totals.row(Name::plain(&self.domain, &self.name), self.last.1)
    }
}
