//! The first findings alone, for a program that explains its own trace.

use std::fmt;
use std::path::Path;

use anyhow::Result;
use opscope_format::report::grid::{screen_width, write_wrapped};

use super::processes::{Questions, explain};
use crate::read::Source;
use crate::trace::{Inputs, Needs};

/// The first `count` findings of `opscope explain`, as a numbered list that fits a screen's width.
///
/// # Errors
/// If the file is no trace, or has no spans.
pub fn first_findings(trace: &Path, count: usize) -> Result<impl fmt::Display + use<>> {
    let sources = [Source::new(trace)];
    let questions = Questions::default();
    let inputs = Inputs::new(&sources, &questions.window, Needs::Events)?;
    let findings = explain(&inputs, &questions)?.findings;
    Ok(fmt::from_fn(move |f| {
        for (finding, place) in findings.iter().take(count).zip(1..) {
            write_wrapped(f, &format!("{place}. {}", finding.text), screen_width(f))?;
        }
        Ok(())
    }))
}
