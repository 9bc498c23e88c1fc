//! Numbers for strings, in order of first use.

use anyhow::{Result, bail};
use foldhash::fast::RandomState;
use indexmap::IndexSet;

use crate::limits;

#[derive(Default)]
pub struct Strings {
    all: IndexSet<Box<str>, RandomState>,
    bytes: usize,
}

impl Strings {
    pub fn id(&mut self, string: &str) -> Result<u32> {
        if let Some(id) = self.all.get_index_of(string) {
            return Ok(id as u32);
        }
        self.bytes += string.len();
        if self.all.len() >= limits::NAMES || self.bytes > limits::ALL_NAME_BYTES {
            let (count, mib) = (limits::NAMES, limits::ALL_NAME_BYTES >> 20);
            bail!("distinct names are over the limit of {count}, or of {mib} MiB in all");
        }
        Ok(self.all.insert_full(string.into()).0 as u32)
    }

    pub fn get(&self, id: u32) -> &str {
        &self.all[id as usize]
    }

    /// Each string with its id.
    pub fn iter(&self) -> impl Iterator<Item = (u32, &str)> {
        (0..).zip(self.all.iter().map(|string| &**string))
    }
}
