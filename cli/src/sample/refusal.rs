//! Why samples cannot be taken here.

use std::fmt;

#[derive(Debug)]
pub struct Refusal {
    pub reason: String,
    pub remedy: String,
}

impl Refusal {
    pub fn new(reason: impl Into<String>, remedy: impl Into<String>) -> Self {
        Self { reason: reason.into(), remedy: remedy.into() }
    }
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "cannot sample, because {}: {}", self.reason, self.remedy)
    }
}

impl std::error::Error for Refusal {}
