//! Objects that are made at run time.

mod events;
mod memory;
mod points;
mod tasks;
