//! The HTML report: one file, which loads nothing else.

use std::io::Write;

use anyhow::Result;
use opscope_format::report::{all_self_ns, cautions, labeller};
use serde_json::json;

use crate::profile::Profile;
use crate::ranks;

const SCRIPTS: [&str; 5] = [
    include_str!("page/elements.js"),
    include_str!("page/table.js"),
    include_str!("page/flame.js"),
    include_str!("page/memory.js"),
    include_str!("page/main.js"),
];

pub fn write(out: &mut dyn Write, profile: &Profile, files: &[&str]) -> Result<()> {
    let (label, mut report) = (labeller(&profile.report), profile.report.clone());
    report
        .rows
        .iter_mut()
        .for_each(|row| row.name = label(&row.domain, &row.name, &row.module, &row.variant));
    report
        .paths
        .iter_mut()
        .for_each(|path| path.name = label(&path.domain, &path.name, &path.module, &path.variant));
    // Sums of work can pass 64 bits, which `json!` refuses; the page shows only their rates.
    report.rows.iter_mut().for_each(|row| (row.flops, row.bytes) = (None, None));
    let data = json!({
        "files": files,
        "cautions": cautions(&report).collect::<Vec<_>>(),
        "all_self_ns": all_self_ns(&report),
        "report": report,
        "lags": ranks::lags(profile),
        "series": profile.memory_series,
    });
    // With no `<` in it, no name can end the element or open a comment.
    let data = data.to_string().replace('<', "\\u003c");
    let (style, script) = (include_str!("page/style.css"), SCRIPTS.join("\n"));
    Ok(write!(out, include_str!("page/page.html"), style = style, data = data, script = script)?)
}
