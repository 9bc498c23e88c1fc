//! Systems that cannot be sampled.

use std::io;
use std::path::Path;
use std::process::{Child, Command};

use anyhow::Result;

use super::refusal::Refusal;
use crate::read::Source;

/// None can be made.
pub enum Sampler {}

impl Sampler {
    pub fn start(_rate: u32, _folder: &Path, _origin_unix_ns: Option<u64>) -> Result<Self> {
        let reason = "that needs Linux on x86-64 or 64-bit Arm";
        Err(Refusal::new(reason, "leave out --sample").into())
    }

    pub fn spawn(&self, _: Command) -> io::Result<Child> {
        match *self {}
    }

    pub fn attach(&self, _pid: u32, _clock_step_ns: i64) -> Result<()> {
        match *self {}
    }

    pub fn finish(self) -> Result<Source> {
        match self {}
    }
}

pub fn is_process_of(_pid: u32, _black_box: Option<&str>, _program: &str) -> bool {
    false
}
