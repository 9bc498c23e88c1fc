//! Recording within one process.

mod amendments;
mod answers;
mod bounds;
mod budget;
mod collisions;
mod control;
mod counters;
mod custom;
mod forms;
mod limits;
mod property;
mod reports;
mod statistics;
mod text;
mod threads;
mod tickets;
mod traces;
