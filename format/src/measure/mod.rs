//! What measuring one function gives, and its forms: table, JSON and CSV.

mod measurement;
mod stored;
mod table;

pub use measurement::{Comparison, Measurement, Metric, Statistics};

use crate::metric::{Covers, Unavailable, Value};
