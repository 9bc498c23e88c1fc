//! The stored form.

use serde::Deserialize;

use super::Report;
use super::model::VERSION;
use crate::Error;

impl Report {
    /// The whole report. Every later version of opscope can read it.
    pub fn to_json(&self) -> String {
        // Plain data with string keys always serialises.
        serde_json::to_string(self).unwrap_or_default()
    }

    /// Reads what [`to_json`](Self::to_json) wrote.
    ///
    /// # Errors
    /// If the text is not a report, or is of a newer format than this version knows.
    pub fn from_json(text: &str) -> Result<Self, Error> {
        #[derive(Deserialize)]
        struct Header {
            version: u64,
        }
        let text = text.strip_prefix('\u{feff}').unwrap_or(text);
        let invalid = |error: serde_json::Error| {
            Error::InvalidReport(crate::text::printable(&error.to_string()))
        };
        let Header { version } = serde_json::from_str(text).map_err(invalid)?;
        if version > VERSION.into() {
            let cause =
                format!("its format version is {version}, and this opscope reads up to {VERSION}");
            return Err(Error::InvalidReport(cause));
        }
        let mut report: Self = serde_json::from_str(text).map_err(invalid)?;
        let is_misplaced =
            |index: &usize| report.paths[*index].parent.is_some_and(|parent| parent >= *index);
        if let Some(index) = (0..report.paths.len()).find(is_misplaced) {
            return Err(Error::InvalidReport(format!(
                "path {index} does not come after its parent"
            )));
        }
        for row in report.rows.iter_mut().filter(|row| row.sum_ns == 0) {
            row.sum_ns = row.mean_ns.saturating_mul(row.count);
        }
        Ok(report)
    }
}
