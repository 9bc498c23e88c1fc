//! Objects that are made at run time.

mod events;
mod points;
mod tasks;
