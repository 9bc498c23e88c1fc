//! The arguments and the output of each subcommand.

pub mod capture;
mod child;
pub mod diff;
pub mod doctor;
pub mod explain;
mod explanation;
pub mod export;
mod folder_sampler;
mod launch;
pub mod line;
pub mod merge;
mod overwrite;
mod quantity;
pub mod report;
pub mod run;
mod select;
pub mod serve;
mod sources;
pub mod top;
