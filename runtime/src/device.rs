//! The places where memory can be.

use std::fmt;

/// A kind of memory with addresses of its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Device {
    /// Ordinary host memory: `host`.
    Host,
    /// Host memory that the CUDA driver has pinned: `pinned`.
    Pinned,
    /// A CUDA device, by its ordinal in this process: `cuda:0`.
    Cuda(u16),
    /// A [device that the program has registered](crate::gpu::Gpu), such as one of wgpu's: `gpu:0`.
    Gpu(u16),
}

impl fmt::Display for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Host => f.write_str("host"),
            Self::Pinned => f.write_str("pinned"),
            Self::Cuda(ordinal) => write!(f, "cuda:{ordinal}"),
            Self::Gpu(number) => write!(f, "gpu:{number}"),
        }
    }
}
