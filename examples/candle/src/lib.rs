//! Sentence embeddings from candle's own BERT, which is used as it is published.

#[cfg(feature = "download")]
mod download;
mod embedder;
mod normalize;
mod random;
mod source;

pub use embedder::{Batch, Embedder};
pub use normalize::{Normalize, normalize_with_kernels};
pub use source::Source;

#[cfg(doctest)]
#[doc = include_str!("../../../docs/candle.md")]
struct Guide;
