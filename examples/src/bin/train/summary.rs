//! What is printed under the report: what to speed up first, and where to go from there.

use std::fmt::{self, Write};
use std::path::Path;

use opscope::Report;

use crate::options::Options;

pub fn ending(options: &Options, trace: &Path, report: &Report) -> Result<String, fmt::Error> {
    let mut text = String::from("\n");
    if let Some(findings) = findings(trace, report) {
        writeln!(text, "{findings}")?;
    }
    if let Some(path) = options.report.as_ref().filter(|path| path.as_os_str() != "-") {
        writeln!(text, "Wrote the report to {path:?}.")?;
    }
    if trace.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("opscope")) {
        writeln!(text, "Convert it for a viewer: opscope export {trace:?} -o trace.pftrace")?;
    }
    writeln!(text, "Wrote the trace to {trace:?}. To see it, open it at https://ui.perfetto.dev")?;
    writeln!(text, "For all the findings: opscope explain {trace:?}")?;
    writeln!(text, "In a clone, `opscope` is `cargo run --release -p opscope-cli --`.")?;
    Ok(text)
}

/// The first findings of `opscope explain`. That holds every call in memory, and a pipe cannot be read back.
#[cfg(feature = "findings")]
fn findings(trace: &Path, report: &Report) -> Option<String> {
    const MOST_CALLS: u64 = 1_000_000;
    let calls: u64 = report.rows.iter().map(|row| row.count).sum();
    (trace.is_file() && calls <= MOST_CALLS).then(|| match opscope_cli::first_findings(trace, 2) {
        Ok(findings) => format!("What to speed up first:\n{findings}"),
        Err(error) => format!("There are no findings: {error:#}\n"),
    })
}

#[cfg(not(feature = "findings"))]
fn findings(_: &Path, _: &Report) -> Option<String> {
    None
}
