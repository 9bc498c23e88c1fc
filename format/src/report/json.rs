//! The stored form.
//!
//! With no recorder, the functions for JSON are inline. serde's code for them is then made only in a program that calls them.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::Report;
use super::groups::{self, Group};
use super::model::VERSION;
use crate::Error;
use crate::names::IdMap;

impl Report {
    /// The whole report. Every later version of opscope can read it.
    #[cfg_attr(not(feature = "recording"), inline)]
    pub fn to_json(&self) -> String {
        // Plain data with string keys always serialises.
        serde_json::to_string(&with_groups(self)).unwrap_or_default()
    }

    /// Reads what [`to_json`](Self::to_json) wrote.
    ///
    /// # Errors
    /// If the text is not a report, or is of a newer format than this version knows.
    #[cfg_attr(not(feature = "recording"), inline)]
    pub fn from_json(text: &str) -> Result<Self, Error> {
        let mut report: Self = read_versioned(text, VERSION).map_err(|error| {
            let what = if is_trace(text) {
                "a trace, which `opscope report` reads, and in Python `opscope.load`"
            } else if text.contains("\"last_fold\":") {
                "a live folder's summary, which is read with its folder: name that"
            } else {
                return error;
            };
            Error::report(format!("it is {what}"))
        })?;
        let is_misplaced =
            |index: &usize| report.paths[*index].parent.is_some_and(|parent| parent >= *index);
        if let Some(index) = (0..report.paths.len()).find(is_misplaced) {
            return Err(Error::report(format!("path {index} does not come after its parent")));
        }
        for row in report.rows.iter_mut().filter(|row| row.sum_ns == 0) {
            row.sum_ns = row.mean_ns.saturating_mul(row.count);
        }
        // The first release stored neither the 99.9th percentile nor the time on all threads. Both can be computed from
        // what it did store.
        for row in report.rows.iter_mut().filter(|row| row.p999_ns == 0) {
            [.., row.p999_ns] = row.percentiles();
        }
        report.move_bound_time_to_self();
        if !report.paths.is_empty() && report.rows.iter().all(|row| row.all_threads_ns.is_none()) {
            report.derive_all_threads();
        }
        Ok(report)
    }

    fn move_bound_time_to_self(&mut self) {
        let mut moved = IdMap::<_, u64>::default();
        for path in self.paths.iter_mut().filter(|path| path.bound_ns > 0) {
            let ns = std::mem::take(&mut path.bound_ns);
            path.self_ns = path.self_ns.saturating_add(ns);
            let key = (&path.domain, &path.name, &path.module, &path.variant);
            let sum = moved.entry(key).or_default();
            *sum = sum.saturating_add(ns);
        }
        for row in &mut self.rows {
            let ns = moved.get(&(&row.domain, &row.name, &row.module, &row.variant)).copied();
            row.self_ns = row.self_ns.saturating_add(ns.unwrap_or(0));
        }
    }
}

/// A report as it is stored, with the sums of its groups.
pub fn with_groups(report: &Report) -> impl Serialize {
    #[derive(Serialize)]
    struct Stored<'a> {
        #[serde(flatten)]
        report: &'a Report,
        #[serde(skip_serializing_if = "Vec::is_empty")]
        groups: Vec<Group<'a>>,
    }
    Stored { report, groups: groups::of(report) }
}

/// A trace is an array of events, or an object that has one. It may have been cut short.
fn is_trace(text: &str) -> bool {
    text.trim_start_matches(|c: char| c == '\u{feff}' || c.is_whitespace()).starts_with('[')
        || text.contains("\"traceEvents\":")
}

/// Reads a stored format whose `version` is at most `newest`.
pub(crate) fn read_versioned<T: DeserializeOwned>(text: &str, newest: u32) -> Result<T, Error> {
    #[derive(Deserialize)]
    struct Header {
        version: u64,
    }
    let text = text.strip_prefix('\u{feff}').unwrap_or(text);
    let invalid =
        |error: serde_json::Error| Error::report(crate::text::printable(&error.to_string()));
    let Header { version } = serde_json::from_str(text).map_err(invalid)?;
    if version > newest.into() {
        let cause =
            format!("its format version is {version}, and this opscope reads up to {newest}");
        return Err(Error::report(cause));
    }
    serde_json::from_str(text).map_err(invalid)
}
