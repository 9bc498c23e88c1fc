//! MXNet's table and JSON.

use std::fmt;

use opscope::__bindings::printable;
use serde::{Serialize, Serializer};

use super::aggregates::{Aggregates, Figures, MEMORY};
use crate::Result;
use crate::error::choose;

type Key = fn(&Figures) -> f64;

/// The formats, in the order of their numbers in C.
const FORMATS: [(&str, bool); 2] = [("table", false), ("json", true)];
/// The keys to sort by, in the order of their numbers in C.
const KEYS: [(&str, Key); 5] = [
    ("total", |row| row.total),
    ("avg", Figures::average),
    ("min", |row| row.min),
    ("max", |row| row.max),
    ("count", |row| row.count as f64),
];

/// How to print the aggregates.
#[derive(Clone, Copy)]
pub struct Layout {
    is_json: bool,
    key: Key,
    ascending: bool,
}

type Section<'a> = (&'a str, Vec<(&'a str, &'a Figures)>);

fn is_memory(category: &str) -> bool {
    category == MEMORY || category == "Pool Memory"
}

impl Layout {
    /// From Python's words.
    pub fn named(format: &str, sort_by: &str, ascending: bool) -> Result<Self> {
        let (is_json, key) =
            (choose("format", format, &FORMATS)?, choose("sort_by", sort_by, &KEYS)?);
        Ok(Self { is_json, key, ascending })
    }

    /// From C's numbers.
    pub fn numbered(format: i32, sort_by: i32, ascending: bool) -> Result<Self> {
        fn nth<T: Copy>(what: &str, number: i32, choices: &[(&str, T)]) -> Result<T> {
            let choice = usize::try_from(number).ok().and_then(|index| choices.get(index));
            choice.map(|choice| choice.1).ok_or_else(|| {
                let all = choices.iter().enumerate().map(|(n, it)| format!("{n} ({})", it.0));
                crate::Error::invalid(what, number, Vec::from_iter(all).join(", "))
            })
        }
        let (is_json, key) = (nth("format", format, &FORMATS)?, nth("sort_by", sort_by, &KEYS)?);
        Ok(Self { is_json, key, ascending })
    }

    pub(super) fn render(self, aggregates: &Aggregates) -> String {
        let sections = Vec::from_iter(aggregates.0.iter().map(|(category, rows)| {
            let mut rows = Vec::from_iter(rows.iter().map(|(name, row)| (name.as_str(), row)));
            rows.sort_by(|a, b| {
                let order = (self.key)(a.1).total_cmp(&(self.key)(b.1));
                if self.ascending { order } else { order.reverse() }
            });
            (category.as_str(), rows)
        }));
        if self.is_json {
            json(&sections)
        } else {
            fmt::from_fn(|f| table(f, &sections)).to_string()
        }
    }
}

fn table(f: &mut fmt::Formatter<'_>, sections: &[Section<'_>]) -> fmt::Result {
    fn line(f: &mut fmt::Formatter<'_>, name: &str, cells: Vec<String>) -> fmt::Result {
        let cells = Vec::from_iter(cells.iter().map(|cell| format!("{cell:>16}")));
        writeln!(f, "{name:<25}{}", cells.join(" "))
    }
    f.write_str("\nProfile Statistics:\n\tNote the difference in units for different entries.\n")?;
    for (category, rows) in sections {
        let headers: &[&str] = if is_memory(category) {
            &["Total Count", "Min Use  (kB)", "Max Use  (kB)", "Avg Use  (kB)"]
        } else {
            &["Total Count", "Time (ms)", "Min Time (ms)", "Max Time (ms)", "Avg Time (ms)"]
        };
        writeln!(f, "{}\n=================", printable(category))?;
        line(f, "Name", headers.iter().map(|&header| header.to_owned()).collect())?;
        line(f, "----", headers.iter().map(|header| "-".repeat(header.len())).collect())?;
        for (name, row) in rows {
            let figures = columns(category, row).map(|(_, figure)| format!("{figure:.4}"));
            line(
                f,
                &printable(name),
                [row.count.to_string()].into_iter().chain(figures).collect(),
            )?;
        }
        writeln!(f)?;
    }
    Ok(())
}

fn columns(category: &str, row: &Figures) -> impl Iterator<Item = (&'static str, f64)> + use<> {
    let all = [("Total", row.total), ("Min", row.min), ("Max", row.max), ("Avg", row.average())];
    all.into_iter().skip(is_memory(category).into())
}

/// JSON whose keys keep their order.
enum Json<'a> {
    Map(Vec<(&'a str, Json<'a>)>),
    Leaf(serde_json::Value),
}

impl Serialize for Json<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> std::result::Result<S::Ok, S::Error> {
        match self {
            Self::Map(entries) => serializer.collect_map(entries.iter().map(|(k, v)| (k, v))),
            Self::Leaf(value) => value.serialize(serializer),
        }
    }
}

fn json(sections: &[Section<'_>]) -> String {
    let four_digits = |figure: f64| format!("{figure:.3e}").parse::<f64>().ok().into();
    let row = |category, row: &Figures| {
        let figures = columns(category, row).map(|(key, it)| (key, Json::Leaf(four_digits(it))));
        Json::Map([("Count", Json::Leaf(row.count.into()))].into_iter().chain(figures).collect())
    };
    let part = |memory: bool| {
        let sections = sections.iter().filter(|section| is_memory(section.0) == memory);
        Json::Map(Vec::from_iter(sections.map(|(category, rows)| {
            (
                *category,
                Json::Map(rows.iter().map(|(name, it)| (*name, row(*category, it))).collect()),
            )
        })))
    };
    let units =
        Json::Map(vec![("Time", Json::Leaf("ms".into())), ("Memory", Json::Leaf("kB".into()))]);
    let whole = Json::Map(vec![("Time", part(false)), ("Memory", part(true)), ("Unit", units)]);
    // Plain data with string keys always serialises.
    serde_json::to_string_pretty(&whole).unwrap_or_default() + "\n"
}
