//! The old runs, or the new ones.

use std::collections::BTreeSet;

use opscope_format::Report;

use crate::read::Incomplete;
use crate::trace::Profile;

#[derive(Default)]
pub struct Side {
    pub title: String,
    /// These three have an entry for each run.
    pub names: Vec<String>,
    pub reports: Vec<Report>,
    pub incomplete: Vec<BTreeSet<Incomplete>>,
    /// The files that were left out.
    pub warnings: Vec<String>,
}

impl Side {
    pub fn add(&mut self, name: String, run: Profile) {
        self.names.push(name);
        self.reports.push(run.report);
        self.incomplete.push(run.incomplete);
    }
}
