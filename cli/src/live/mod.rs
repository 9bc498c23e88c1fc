//! The commands that work on running programs, through a live folder.

pub mod capture;
pub mod run;
mod screen;
pub mod serve;
pub mod top;
