//! The statistics of `C` events.

use anyhow::Result;
use opscope::__command::{DEFAULT_DOMAIN, extremes};
use opscope::report::{CounterRow, Number};

use super::names::Names;
use crate::chrome::{Event, for_each_member, text};

struct Counter {
    row: CounterRow,
    sum: f64,
    last_time: i64,
}

#[derive(Default)]
pub struct Counters {
    names: Names,
    all: Vec<Counter>,
    /// Values that were not numbers.
    pub unreadable: u64,
}

impl Counters {
    /// Each argument is a series. It adds its key to the name, unless that says nothing.
    pub fn update(&mut self, event: &Event<'_>, time: i64, is_own: bool) -> Result<()> {
        let (category, name) = (text(event.cat)?, text(event.name)?);
        let domain = if category.is_empty() { DEFAULT_DOMAIN } else { &category };
        // A recording begins with the counters' standing values, on no thread.
        let is_update = !is_own || text(event.tid)? != "0";
        let mut outcome = Ok(());
        for_each_member(event.args, |key, value| {
            let value = value.get().trim_matches('"');
            let number =
                value.parse().map(Number::Int).or_else(|_| value.parse().map(Number::Float));
            // opscope's counters keep such values, and count them.
            let number = number.ok().filter(|number| is_own || number.as_f64().is_finite());
            let Some(number) = number else { return self.unreadable += 1 };
            let is_plain = is_own || key == "value" || key == name;
            let name = if is_plain { &*name } else { &format!("{name} {key}") };
            match self.names.id(domain, name) {
                Ok(id) => self.add(id as usize, (domain, name), time, number, is_update),
                Err(error) => outcome = Err(error),
            }
        });
        outcome
    }

    fn add(
        &mut self,
        id: usize,
        (domain, name): (&str, &str),
        time: i64,
        value: Number,
        is_update: bool,
    ) {
        if id == self.all.len() {
            let mut row = CounterRow::default();
            (row.domain, row.name) = (domain.to_owned(), name.to_owned());
            self.all.push(Counter { row, sum: 0.0, last_time: i64::MIN });
        }
        let Counter { row, sum, last_time } = &mut self.all[id];
        if time >= *last_time {
            (*last_time, row.last) = (time, value);
        }
        if is_update {
            row.updates += 1;
            (row.min, row.max) = extremes(row.min, row.max, value);
            match value.as_f64() {
                value if value.is_finite() => *sum += value,
                _ => row.non_finite += 1,
            }
        }
    }

    pub fn into_rows(self) -> Vec<CounterRow> {
        let finish = |Counter { mut row, sum, .. }| {
            match row.updates - row.non_finite {
                0 => {
                    (row.min, row.max, row.mean) =
                        (row.last, row.last, Number::Float(row.last.as_f64()))
                }
                finite => row.mean = Number::Float(sum / finite as f64),
            }
            row
        };
        let mut rows: Vec<_> = self.all.into_iter().map(finish).collect();
        rows.sort_by(|a, b| (&a.domain, &a.name).cmp(&(&b.domain, &b.name)));
        rows
    }
}
