//! The command, run as a user runs it.

mod diff;
mod export;
mod foreign;
mod html;
mod merge;
mod own;
mod parts;
mod property;
mod protobuf;
mod reader;
mod report;
mod stored;
mod support;
