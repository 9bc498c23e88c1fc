//! Folded stacks, as flame graph tools read them: `outer;inner nanoseconds`.

use std::io::Write;

use anyhow::Result;
use opscope_format::Report;
use opscope_format::report::labeller;
use opscope_format::report::sampled::paths_with_stacks;
use opscope_format::text::printable;

use crate::output::tell;

pub fn write(out: &mut dyn Write, report: &Report, on_gpu: bool) -> Result<()> {
    let label = labeller(report);
    let paths = paths_with_stacks(report, 0.0);
    // The format has no escapes, and a semicolon would begin a new frame.
    let names = paths
        .iter()
        .map(|path| printable(&label(&path.domain, &path.name, &path.module, &path.variant)));
    let names: Vec<_> = names.map(|name| name.replace(';', ":")).collect();
    let mut is_empty = true;
    for (index, path) in paths.iter().enumerate() {
        let ns = if on_gpu { path.gpu_self_ns.unwrap_or(0) } else { path.self_ns };
        if ns > 0 {
            is_empty = false;
            let ancestry = std::iter::successors(Some(index), |&index| paths[index].parent);
            let mut frames: Vec<_> = ancestry.map(|index| &*names[index]).collect();
            frames.reverse();
            writeln!(out, "{} {ns}", frames.join(";"))?;
        }
    }
    if let Some(gpu) = report.gpu.as_ref().filter(|gpu| on_gpu && gpu.unattributed_ns > 0) {
        writeln!(out, "(unattributed) {}", gpu.unattributed_ns)?;
    } else if is_empty {
        let cause = if on_gpu {
            "no row has GPU time"
        } else {
            "they show self time, and no row has any; tasks and frames are in `--format tree`"
        };
        tell("warning", &format!("the folded stacks are empty: {cause}"));
    }
    Ok(())
}
