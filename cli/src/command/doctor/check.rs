//! The outcome of one check. Its fields are the keys of `doctor -f json`.

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Status {
    Ok,
    /// The machine lacks the feature. opscope works without it, and says what is missing.
    Absent,
    /// The machine has the feature, but opscope's figures from it would be missing or wrong.
    Failed,
}

#[derive(Serialize, Deserialize)]
pub struct Check {
    pub name: String,
    pub status: Status,
    pub detail: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub remedy: Option<String>,
}

impl Check {
    pub fn new(name: &str, status: Status, detail: impl Into<String>) -> Self {
        Self { name: name.to_owned(), status, detail: detail.into(), remedy: None }
    }

    pub fn with_remedy(self, remedy: impl Into<String>) -> Self {
        Self { remedy: Some(remedy.into()), ..self }
    }
}

/// Makes a scope for a check at run time. A macro's site would be listed as unreached in the reports of every program
/// that links this library, as the Python package does.
pub fn event(name: &str) -> opscope::Event {
    opscope::Domain::default().event(name)
}
