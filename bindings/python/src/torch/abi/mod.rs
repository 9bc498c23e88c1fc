//! PyTorch's private ABI. No other module knows its symbols or its layouts.
//!
//! Nothing is linked: the symbols are looked up in the libraries that the program has loaded. No layout is used until
//! `layout` has checked it on known calls.
#![allow(unsafe_code)]

mod allocator;
mod callbacks;
mod layout;
mod library;
mod record;
mod symbols;

pub(super) use allocator::{Blocks, watch_cpu, watch_cuda};
pub(super) use callbacks::{Observer, RecordKind, Subscription};
pub(super) use layout::{Known, Layout};
pub(super) use record::{Record, Value, Values};
pub(super) use symbols::Symbols;
