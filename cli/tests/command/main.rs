//! The command, run as a user runs it.

mod browser;
mod call_ids;
mod calls;
mod diff;
mod explain;
mod explain_graphs;
mod export;
mod faults;
mod foreign;
mod gate;
mod gpu;
mod html;
mod merge;
mod native;
mod own;
mod parts;
mod program;
mod property;
mod protobuf;
mod reader;
mod replay;
mod report;
mod split;
mod stored;
mod support;
