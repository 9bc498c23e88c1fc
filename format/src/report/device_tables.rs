//! The GPU and memory sections, as tables.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::fmt;

use super::grid::Grid;
use super::importance::{self, Weight};
use super::sheet::{Sheet, Topic};
use super::{FailedAllocation, Gpu, Growth, Holder, Kernel, Memory, Report, units};
use crate::sorting::Arrange;

/// The rows in a table of a snapshot's holders. `{:#}` has them all.
const SHOWN: usize = 20;

fn bytes(count: u64) -> String {
    units::bytes(count.into())
}

fn shown(f: &fmt::Formatter<'_>) -> usize {
    if f.alternate() { usize::MAX } else { SHOWN }
}

fn label(holder: &Holder) -> String {
    Some(holder.label())
        .filter(|label| !label.is_empty())
        .unwrap_or_else(|| "(untagged)".to_owned())
}

impl Report {
    pub(super) fn add_devices(&self, sheet: &mut Sheet) {
        if let Some(gpu) = &self.gpu {
            sheet.table(Topic::GpuTime, self.gpu_owners(gpu));
            sheet.table(Topic::Kernels, kernels(gpu, super::all_gpu_ns(self)));
            sheet.table(Topic::Gpus, gpus(gpu));
        }
        if let Some(memory) = &self.memory {
            add_memory(sheet, memory);
        }
    }

    fn gpu_owners(&self, gpu: &Gpu) -> Grid {
        let label = super::labeller(self);
        let owners = self.rows.iter().filter_map(|row| {
            let name = label(&row.domain, &row.name, &row.module, &row.variant);
            Some((name, units::time(row.total_ns), row.gpu_ns?, row.gpu_self_ns.unwrap_or(0)))
        });
        let nobody =
            ("(unattributed)".to_owned(), String::new(), gpu.unattributed_ns, gpu.unattributed_ns);
        let mut owners: Vec<_> =
            owners.chain((gpu.unattributed_ns > 0).then_some(nobody)).collect();
        owners.arrange_by_key(|owner| Reverse(owner.2));
        let (all, mut grid) = (super::all_gpu_ns(self), Grid::default());
        grid.text("GPU time", 0, owners.iter().map(|owner| owner.0.clone()))
            .figures("Host total", 3, owners.iter().map(|owner| owner.1.clone()))
            .figures("GPU total", 0, owners.iter().map(|owner| units::time(owner.2)))
            .figures("GPU self", 1, owners.iter().map(|owner| units::time(owner.3)))
            .figures("Self %", 2, owners.iter().map(|owner| units::percent(owner.3 as f64 / all)));
        let weights =
            owners.iter().map(|it| Weight { total_ns: it.2, self_ns: it.3, is_minor: false });
        grid.rank_by(&importance::keys(&Vec::from_iter(weights)));
        grid
    }
}

/// The operator whose launches took the most time, and how many others there are.
fn launched_by(kernel: &Kernel) -> String {
    match kernel.operators()[..] {
        [] => String::new(),
        [only] => only.to_owned(),
        [first, second] => format!("{first}, {second}"),
        [first, ref others @ ..] => format!("{first} and {} more", others.len()),
    }
}

/// `all` is the time of all GPU work.
fn kernels(gpu: &Gpu, all: f64) -> Grid {
    let kernels = gpu.kernels.iter();
    let moved = |count: u64| if count > 0 { bytes(count) } else { String::new() };
    let mut grid = Grid::default();
    grid.text("Kernel", 0, kernels.clone().map(|kernel| kernel.name.clone()))
        .text("Launched by", 1, kernels.clone().map(launched_by))
        .figures("Count", 1, kernels.clone().map(|kernel| kernel.count.to_string()))
        .figures("Total", 0, kernels.clone().map(|kernel| units::time(kernel.total_ns)))
        .figures(
            "Share",
            2,
            kernels.clone().map(|kernel| units::percent(kernel.total_ns as f64 / all)),
        )
        .figures("Min", 6, kernels.clone().map(|kernel| units::time(kernel.min_ns)))
        .figures(
            "Mean",
            3,
            kernels.clone().map(|kernel| units::time(kernel.total_ns / kernel.count.max(1))),
        )
        .figures("Max", 5, kernels.clone().map(|kernel| units::time(kernel.max_ns)))
        .figures("Data", 4, kernels.map(|kernel| moved(kernel.bytes)));
    grid
}

fn gpus(gpu: &Gpu) -> Grid {
    let mut grid = Grid::default();
    grid.text("GPU", 0, gpu.devices.iter().map(|device| device.device.clone()))
        .figures("Busy", 0, gpu.devices.iter().map(|device| units::time(device.busy_ns)))
        .figures("Share", 0, gpu.devices.iter().map(|device| units::percent(device.busy_share)));
    grid
}

fn add_memory(sheet: &mut Sheet, memory: &Memory) {
    let devices = memory.devices.iter();
    let mut grid = Grid::default();
    grid.text("Memory", 0, devices.clone().map(|device| device.device.clone()))
        .figures("Peak", 0, devices.clone().map(|device| bytes(device.peak_bytes)))
        .figures("At", 4, devices.clone().map(|device| units::time(device.peak_at_ns)))
        .figures("Live", 0, devices.clone().map(|device| bytes(device.live_bytes)))
        .figures("Pooled", 1, devices.clone().map(|device| bytes(device.pooled_bytes)))
        .figures(
            "Untracked",
            2,
            devices.clone().map(|device| device.untracked_bytes.map(bytes).unwrap_or_default()),
        )
        .figures(
            "Resident",
            2,
            devices.clone().map(|device| device.resident_bytes.map(bytes).unwrap_or_default()),
        )
        .figures("Allocations", 3, devices.clone().map(|device| device.allocations.to_string()))
        .figures("Frees", 6, devices.clone().map(|device| device.frees.to_string()))
        .figures(
            "Unknown frees",
            5,
            devices.clone().map(|device| device.unknown_frees.to_string()),
        );
    sheet.table(Topic::Memory, grid);
    for device in devices {
        let mut all: Vec<_> = device
            .holders
            .iter()
            .filter(|holder| holder.at_peak_bytes.max(holder.live_bytes) > 0)
            .collect();
        // Sort by the larger of the two sizes, so that a holder that grew after the peak is among those shown.
        all.arrange_by_key(|holder| Reverse(holder.at_peak_bytes.max(holder.live_bytes)));
        let holders = all.iter();
        let share = |holder: &&Holder| {
            units::percent(holder.at_peak_bytes as f64 / device.peak_bytes.max(1) as f64)
        };
        let mut grid = Grid::default();
        grid.text(
            &format!("Holder on {}", device.device),
            0,
            holders.clone().map(|holder| label(holder)),
        )
        .text(
            "Allocated in",
            path_expendability(holders.clone().copied()),
            holders.clone().map(|holder| holder.path.clone()),
        )
        .figures("At peak", 0, holders.clone().map(|holder| bytes(holder.at_peak_bytes)))
        .figures("Share", 2, holders.clone().map(share))
        .figures("Now", 0, holders.clone().map(|holder| bytes(holder.live_bytes)))
        .figures("Blocks", 3, holders.clone().map(|holder| holder.live_blocks.to_string()))
        .figures("Allocations", 4, holders.map(|holder| holder.allocations.to_string()));
        sheet.table(Topic::Holders, grid);
    }
    let mut failures = Vec::from_iter(memory.failures.iter().map(ToString::to_string));
    if memory.failed_allocations > failures.len() as u64 {
        failures.insert(
            0,
            format!("{} allocations failed, and these were kept:", memory.failed_allocations),
        );
    }
    sheet.list("failures", failures);
}

/// A narrow table keeps the paths if they are all that tells two holders apart.
fn path_expendability<'a>(mut holders: impl Iterator<Item = &'a Holder>) -> u8 {
    let mut labels = BTreeSet::new();
    u8::from(holders.all(|holder| labels.insert(label(holder))))
}

impl fmt::Display for Memory {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.devices.is_empty() {
            return writeln!(f, "no memory was recorded");
        }
        let mut sheet = Sheet::default();
        add_memory(&mut sheet, self);
        sheet.list("warnings", self.warnings.iter().map(|it| format!("warning: {it}")).collect());
        sheet.write_with_rows(f, shown(f))
    }
}

impl fmt::Display for FailedAllocation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let within =
            |path: &str| if path.is_empty() { String::new() } else { format!(" in {path}") };
        let tag = self.tag.as_ref().map(|tag| format!(" for {tag}")).unwrap_or_default();
        let (size, live, pooled) =
            (bytes(self.requested_bytes), bytes(self.live_bytes), bytes(self.pooled_bytes));
        let mut text = format!(
            "an allocation of {size} on {}{tag}{} failed, with {live} live and {pooled} pooled",
            self.device,
            within(&self.path)
        );
        for (index, holder) in self.top_holders.iter().enumerate() {
            let lead = if index == 0 { "; the top holders were" } else { "," };
            text += &format!(
                "{lead} {}{} ({})",
                label(holder),
                within(&holder.path),
                bytes(holder.live_bytes)
            );
        }
        f.write_str(&crate::text::printable(&text))
    }
}

impl fmt::Display for Growth {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.changes.is_empty() {
            return writeln!(f, "no holder's memory changed");
        }
        let changes = self.changes.iter();
        let signed = |change: i64| {
            format!("{}{}", if change < 0 { '-' } else { '+' }, bytes(change.unsigned_abs()))
        };
        let mut grid = Grid::default();
        grid.text("Growth", 0, changes.clone().map(|change| label(&change.holder)))
            .text(
                "Allocated in",
                path_expendability(changes.clone().map(|change| &change.holder)),
                changes.clone().map(|change| change.holder.path.clone()),
            )
            .text("Device", 2, changes.clone().map(|change| change.device.clone()))
            .figures("Change", 0, changes.clone().map(|change| signed(change.bytes)))
            .figures("Blocks", 4, changes.clone().map(|change| format!("{:+}", change.blocks)))
            .figures("Now", 3, changes.map(|change| bytes(change.holder.live_bytes)));
        let mut sheet = Sheet::default();
        sheet.table(Topic::Holders, grid);
        sheet.write_with_rows(f, shown(f))
    }
}
