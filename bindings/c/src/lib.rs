//! opscope for C and C++. `include/opscope.h` is generated from these files.
//!
//! Every function here is a foreign call, and has one safety rule, which the header states: a
//! pointer is null or valid for what it points to, and a string ends with a NUL.
#![allow(unsafe_code, clippy::missing_safety_doc, non_camel_case_types)]

mod boundary;
mod memory;
mod mxnet;
mod objects;
mod recording;
mod scopes;
mod thread_text;
