//! An explanation for the HTML report.

use anyhow::Result;
use serde_json::{Value, json};

use super::arguments::spelled;
use super::processes::{Questions, explain};
use super::render::grew_most_in;
use crate::trace::{Inputs, time_of_day};

/// What `opscope explain -f json` gives, with a timeline, and at most `most_lines` in each table. Each slow call
/// also has the texts that the terminal's table shows for it.
pub fn for_page(inputs: &Inputs<'_>, questions: &Questions, most_lines: usize) -> Result<Value> {
    let mut questions = questions.clone();
    questions.wants_timeline = true;
    let mut it = explain(inputs, &questions)?;
    let lengths =
        [it.critical_path.rows.len(), it.threads.len(), it.operators.len(), it.ranks.len()];
    if lengths.iter().any(|&length| length > most_lines) {
        it.critical_path.rows.truncate(most_lines);
        it.threads.truncate(most_lines);
        it.operators.truncate(most_lines);
        it.ranks.truncate(most_lines);
        it.warnings.push(format!(
            "the tables behind the findings stop at {most_lines} lines: `opscope explain -f json` has all"
        ));
    }
    let mut value = serde_json::to_value(&it)?;
    for (index, call) in it.slowest.iter().enumerate() {
        value["slowest"][index]["args"] = json!(spelled(&call.args));
        value["slowest"][index]["grew_most_in"] = json!(grew_most_in(call));
        value["slowest"][index]["time_of_day"] = json!(call.start_unix_ns.map(time_of_day));
    }
    Ok(value)
}
