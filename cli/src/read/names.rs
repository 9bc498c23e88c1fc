//! Numbers for pairs of strings, in order of first use.

use anyhow::{Result, bail};
use foldhash::HashMap;

use super::limits;

#[derive(Default)]
pub struct Names {
    ids: HashMap<Box<[u8]>, u32>,
    bytes: usize,
    /// The pair last looked up, joined by the byte 0xff, which never occurs in UTF-8.
    key: Vec<u8>,
}

impl Names {
    #[inline]
    fn find(&mut self, first: &str, second: &str) -> Option<u32> {
        self.key.clear();
        self.key.extend_from_slice(first.as_bytes());
        self.key.push(0xff);
        self.key.extend_from_slice(second.as_bytes());
        self.ids.get(&self.key[..]).copied()
    }

    #[inline]
    pub fn id(&mut self, first: &str, second: &str) -> Result<u32> {
        self.find(first, second).map_or_else(|| self.add(), Ok)
    }

    pub fn count(&self) -> u32 {
        self.ids.len() as u32
    }

    fn add(&mut self) -> Result<u32> {
        self.bytes += self.key.len();
        if self.key.len() > limits::NAME_BYTES {
            bail!("a name is over the limit of {} MiB", limits::NAME_BYTES >> 20);
        }
        if self.ids.len() >= limits::NAMES || self.bytes > limits::ALL_NAME_BYTES {
            let (count, mib) = (limits::NAMES, limits::ALL_NAME_BYTES >> 20);
            bail!("distinct names are over the limit of {count}, or of {mib} MiB in all");
        }
        let id = self.ids.len() as u32;
        self.ids.insert(self.key[..].into(), id);
        Ok(id)
    }
}
