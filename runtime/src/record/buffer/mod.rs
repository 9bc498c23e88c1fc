//! Events on their way from the threads to the writer.
//!
//! Each thread fills a chunk through its [`Producer`], and trades full ones at the [`Pool`]. The
//! writer reads the published part of every chunk, full or not.

mod chunk;
#[cfg(all(test, opscope_loom))]
mod model;
mod pool;
mod producer;

pub(crate) use pool::{Pool, Reader};
pub(crate) use producer::Producer;

/// One word of a chunk.
pub(crate) type Word = sync::atomic::AtomicU64;

#[cfg(not(all(test, opscope_loom)))]
use {crate::black_box::Block, std::sync};

#[cfg(all(test, opscope_loom))]
use {loom::sync, model::Block};
