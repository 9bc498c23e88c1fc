//! The report as a call tree.

use std::cmp::Reverse;
use std::fmt;

use super::grid::{self, Grid};
use super::{PathRow, Report, mark_self, mark_total, units};
use crate::names::FUNCTION_DOMAIN;
use crate::sorting::Arrange;

/// Levels shown by indentation. Deeper ones carry their number.
const INDENTED: usize = 24;

impl Report {
    /// The call tree, with the children of each path by descending total.
    ///
    /// ```
    /// println!("{}", opscope::report().tree());
    /// ```
    pub fn tree(&self) -> impl fmt::Display {
        crate::backports::display(move |f| {
            let (width, label, all_self_ns) =
                (grid::width(f), super::labeller(self), super::all_self_ns(self));
            // Unless the tree is long, it leaves out the functions that have under 0.5% of the time.
            #[cfg(feature = "samples")]
            let paths =
                &super::sampled::paths_with_stacks(self, if f.alternate() { 0.0 } else { 0.005 });
            #[cfg(not(feature = "samples"))]
            let paths = &self.paths;
            let paths = depth_first(paths);
            let counts = |of_functions: bool| {
                paths.iter().map(move |&(_, path)| {
                    let is_shown = path.count > 0 || !self.has_samples();
                    if is_shown && (path.domain == FUNCTION_DOMAIN) == of_functions {
                        path.count.to_string()
                    } else {
                        String::new()
                    }
                })
            };
            let cells =
                |cell: fn(&PathRow) -> String| paths.iter().map(move |(_, path)| cell(path));
            let names = paths.iter().map(|&(depth, path)| {
                let level = if depth > INDENTED { format!("[{depth}] ") } else { String::new() };
                "  ".repeat(depth.min(INDENTED))
                    + &level
                    + &label(&path.domain, &path.name, &path.module, &path.variant)
            });
            let shares = paths.iter().map(|(_, path)| {
                mark_self(path.estimate, units::percent(path.self_ns as f64 / all_self_ns))
            });
            grid::write_wrapped(f, &self.heading(), width)?;
            Grid::default()
                .text("Path", 0, names)
                .figures("Count", 1, counts(false))
                .figures("Samples", 1, counts(true))
                .figures(
                    "Total",
                    0,
                    cells(|path| mark_total(path.estimate, units::time(path.total_ns))),
                )
                .figures(
                    "Self",
                    2,
                    cells(|path| mark_self(path.estimate, units::time(path.self_ns))),
                )
                .figures("Self %", 3, shares)
                .figures("GPU", 1, cells(|path| path.gpu_ns.map(units::time).unwrap_or_default()))
                .write(f, width)?;
            for (index, caution) in super::cautions(self).enumerate() {
                f.write_str(if index == 0 { "\n" } else { "" })?;
                grid::write_wrapped(f, &format!("warning: {caution}"), width)?;
            }
            Ok(())
        })
    }
}

/// Each path with its depth.
fn depth_first(paths: &[PathRow]) -> Vec<(usize, &PathRow)> {
    let root = paths.len();
    let mut children = vec![Vec::new(); root + 1];
    for (index, path) in paths.iter().enumerate() {
        children[path.parent.filter(|&parent| parent < index).unwrap_or(root)].push(index);
    }
    let (mut order, mut pending) = (Vec::with_capacity(root), vec![(0, root)]);
    while let Some((depth, index)) = pending.pop() {
        order.extend(paths.get(index).map(|path| (depth - 1, path)));
        children[index]
            .arrange_by_key(|&child| (paths[child].total_ns, Reverse(&paths[child].name)));
        pending.extend(children[index].iter().map(|&child| (depth + 1, child)));
    }
    order
}
