//! The command, run as a user runs it.

mod diff;
mod foreign;
mod html;
mod merge;
mod own;
mod parts;
mod property;
mod reader;
mod report;
mod stored;
mod support;
