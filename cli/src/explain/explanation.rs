//! What `explain` finds.

use opscope_format::report::sampled::Sampling;
use serde::Serialize;

use super::{gpus, path, predictions, ranks, sampled, slowest, threads, timeline};

/// The version of `--format json`. Keys may be added within it.
pub const VERSION: u32 = 1;

#[derive(Serialize)]
pub struct Finding {
    pub text: String,
    /// What the replay says that the change saves. It is 0 for a statement that is no prediction.
    pub ns: u64,
    /// The operator or the group that the change makes twice as fast.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
}

/// This is `--format json`. With several processes, `threads`, `gpus` and `ranks` cover them all, and
/// the rest is of the one that `process` names.
#[derive(Default, Serialize)]
pub struct Explanation {
    pub version: u32,
    pub wall_ns: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub process: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub what_if: Option<predictions::WhatIf>,
    pub findings: Vec<Finding>,
    /// What the predictions assume, if there are any.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub assumes: Option<String>,
    pub critical_path: path::CriticalPath,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub within: Option<path::Within>,
    pub threads: Vec<threads::ThreadTimes>,
    pub operators: Vec<threads::Parallelism>,
    pub slowest: Vec<slowest::SlowCall>,
    pub gpus: Vec<gpus::GpuTimes>,
    pub ranks: Vec<ranks::Meeting>,
    /// These two are there if the trace has stack samples.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub inside: Vec<sampled::Inside>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sampling: Option<Sampling>,
    /// Only a page asks for it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub timeline: Option<timeline::Timeline>,
    pub advice: Vec<String>,
    pub warnings: Vec<String>,
}
