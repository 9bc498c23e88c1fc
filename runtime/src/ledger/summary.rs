//! The ledger as a report, and as MXNet's CSV.

use std::sync::atomic::Ordering::Relaxed;

use opscope_format::sorting::Arrange;

use super::device_ledger::{DeviceLedger, Failure};
use super::holders::Holding;
use super::{Device, Owner, Source, installed, tags, with_ledger};
use crate::catalog::{Catalog, NameId, PathId};
use crate::report::{DeviceMemory, FailedAllocation, Holder, Memory};
use crate::text::{spreadsheet_safe, with_variant};
use crate::{limits, os};

/// What the driver says this process uses on a device, or why it cannot say.
pub(crate) type Usage<'a> = &'a dyn Fn(Device) -> Option<Result<u64, String>>;

fn text(name: NameId) -> Option<String> {
    (name != NameId::NONE).then(|| name.lasting().name.to_owned())
}

fn path_text(catalog: &Catalog, path: PathId) -> String {
    let sources = catalog.ancestry(path).map(|path| catalog.name(catalog.path(path).source));
    let mut names: Vec<_> = sources.map(|it| with_variant(it.name.into(), it.variant)).collect();
    names.reverse();
    names.join("/")
}

fn holder(catalog: &Catalog, holding: &Holding, at_peak_bytes: u64) -> Holder {
    let Owner { path, tag, name } = holding.owner;
    let mut holder = Holder::default();
    (holder.path, holder.tag, holder.name) = (path_text(catalog, path), text(tag), text(name));
    (holder.live_bytes, holder.requested_bytes) = (holding.live, holding.requested);
    (holder.live_blocks, holder.at_peak_bytes) = (holding.blocks, at_peak_bytes);
    (holder.allocations, holder.allocated_bytes) = (holding.allocations, holding.allocated);
    holder
}

fn failed_allocation(catalog: &Catalog, failure: &Failure, at_ns: u64) -> FailedAllocation {
    let mut failed = FailedAllocation::default();
    (failed.device, failed.requested_bytes) = (failure.device.to_string(), failure.size);
    (failed.path, failed.tag) = (path_text(catalog, failure.owner.path), text(failure.owner.tag));
    (failed.at_ns, failed.live_bytes, failed.pooled_bytes) = (at_ns, failure.live, failure.pooled);
    failed.top_holders = failure.top.iter().map(|holding| holder(catalog, holding, 0)).collect();
    failed
}

/// One device's figures. They are copied under the ledger's lock, and their names are looked up after it is
/// released.
struct CopiedFigures {
    device: Device,
    figures: DeviceMemory,
    holdings: Vec<(Holding, u64)>,
    peak_time: u64,
    was_undeclared: bool,
    has_too_many_holders: bool,
}

impl CopiedFigures {
    fn empty(device: Device) -> Self {
        Self {
            device,
            figures: DeviceMemory::default(),
            holdings: Vec::new(),
            peak_time: 0,
            was_undeclared: false,
            has_too_many_holders: false,
        }
    }
}

fn copy(book: &DeviceLedger) -> CopiedFigures {
    let used = book.holders.holdings.iter().filter(|holding| holding.allocations > 0);
    let mut figures = DeviceMemory::default();
    (figures.live_bytes, figures.peak_bytes) = (book.live, book.peak);
    figures.pooled_bytes = book.pooled();
    figures.allocations = book.holders.holdings.iter().map(|holding| holding.allocations).sum();
    (figures.frees, figures.unknown_frees) = (book.frees, book.unknown_frees);
    CopiedFigures {
        device: book.device,
        figures,
        holdings: used
            .map(|holding| (holding.clone(), holding.at_peak(book.peak_number)))
            .collect(),
        peak_time: book.peak_time,
        was_undeclared: book.backing.was_undeclared,
        has_too_many_holders: book.holders.has_overflowed,
    }
}

/// Gives nothing where no memory has been seen, unless a tracking allocator is installed. `ns` turns a tick into
/// time since the start.
pub(crate) fn summary(
    catalog: &Catalog,
    mut ns: impl FnMut(u64) -> u64,
    usage: Usage<'_>,
    warnings: &mut Vec<String>,
) -> Option<Memory> {
    let (mut books, failures, failed_allocations) = with_ledger(|ledger| {
        ledger.settle();
        (Vec::from_iter(ledger.books.iter().map(copy)), ledger.failures.clone(), ledger.failed)
    })?;
    // A leak of blocks under the allocator's threshold shows only in the host's resident size.
    let watches_host = installed::is_installed();
    if watches_host && books.iter().all(|book| book.device != Device::Host) {
        books.insert(0, CopiedFigures::empty(Device::Host));
    }
    let mut devices = Vec::new();
    for CopiedFigures {
        device,
        mut figures,
        holdings,
        peak_time,
        was_undeclared,
        has_too_many_holders,
    } in books
    {
        let is_host = device == Device::Host;
        let is_unused = figures == DeviceMemory::default()
            && failures.iter().all(|failure| failure.device != device);
        if is_unused && !(is_host && watches_host) {
            continue;
        }
        (figures.device, figures.peak_at_ns) = (device.to_string(), ns(peak_time));
        figures.holders =
            holdings.iter().map(|(holding, at_peak)| holder(catalog, holding, *at_peak)).collect();
        figures.sort_holders();
        let known = figures.live_bytes.saturating_add(figures.pooled_bytes);
        if is_host {
            figures.resident_bytes = os::resident_bytes();
            // Pages that were never touched are live but not resident. That is normal, so it gets no warning.
            figures.untracked_bytes = figures.resident_bytes.and_then(|it| it.checked_sub(known));
        }
        match usage(device) {
            Some(Ok(used)) => {
                figures.untracked_bytes = used.checked_sub(known);
                if used < known {
                    warnings.push(format!(
                        "untracked memory on {device} is unknown: the driver counts less than is live and pooled, as with managed memory or memory mapped twice"
                    ));
                }
            }
            Some(Err(reason)) => {
                warnings.push(format!("untracked memory on {device} is unknown: {reason}"))
            }
            None => {}
        }
        if was_undeclared {
            warnings.push(format!(
                "the peak on {device} may be too low: a pool took a block outside `Pool::grow`"
            ));
        }
        if has_too_many_holders {
            let row = NameId::TOO_MANY_PATHS.lasting().name;
            warnings.push(format!(
                "holders on {device} past the limit of {} are charged to `{row}`",
                limits::HOLDERS
            ));
        }
        devices.push(figures);
    }
    if !devices.is_empty() && tags::OVERFLOWED.load(Relaxed) {
        let (depth, row) = (limits::TAG_DEPTH, NameId::TOO_MANY_NAMES.lasting().name);
        warnings.push(format!("tags over {depth} deep were ignored, or tags and buffers past the limit on names are charged to `{row}`"));
    }
    let mut memory = Memory::default();
    (memory.devices, memory.failed_allocations) = (devices, failed_allocations);
    memory.failures =
        failures.iter().map(|it| failed_allocation(catalog, it, ns(it.time))).collect();
    (!memory.devices.is_empty()).then_some(memory)
}

pub(crate) fn mxnet_csv(catalog: &Catalog, usage: Usage<'_>) -> String {
    let gpus = with_ledger(|ledger| {
        let gpus = ledger.books.iter().filter_map(|book| {
            let Device::Cuda(ordinal) = book.device else { return None };
            let blocks = book
                .blocks
                .values()
                .map(|block| (book.holders.holdings[block.holding as usize].owner, *block));
            Some((ordinal, Vec::from_iter(blocks), book.pooled()))
        });
        Vec::from_iter(gpus)
    });
    let row_text = |path| catalog.name(catalog.path(path).row).name.to_owned();
    let (mut rows, mut amendments) = (Vec::new(), Vec::new());
    for (ordinal, blocks, pooled) in
        gpus.into_iter().flatten().filter(|gpu| !gpu.1.is_empty() || gpu.2 > 0)
    {
        let known = blocks.iter().fold(pooled, |sum, (_, block)| sum.saturating_add(block.actual));
        for (owner, block) in blocks {
            let scope = text(owner.tag).unwrap_or_else(|| "<unk>".to_owned());
            let name = text(owner.name)
                .or_else(|| (owner.path != PathId::ROOT).then(|| row_text(owner.path)))
                .unwrap_or_else(|| "unknown".to_owned());
            let reused = block.source == Source::Pool { reused: true };
            rows.push((format!("{scope}:{name}"), block.requested, ordinal, block.actual, reused));
        }
        if pooled > 0 {
            rows.push(("pool:cached".to_owned(), 0, ordinal, pooled, false));
        }
        if let Some(Ok(used)) = usage(Device::Cuda(ordinal)) {
            let rest = used.saturating_sub(known);
            amendments.push(("nvml_amend".to_owned(), rest, ordinal, rest, false));
        }
    }
    rows.arrange();
    let mut writer =
        csv::WriterBuilder::new().quote_style(csv::QuoteStyle::Always).from_writer(Vec::new());
    // Writing records with equal numbers of fields to a vector cannot fail.
    for (attribute, requested, ordinal, actual, reused) in rows.into_iter().chain(amendments) {
        let _ = writer.serialize((
            spreadsheet_safe(&attribute),
            requested,
            ordinal,
            actual,
            u8::from(reused),
        ));
    }
    String::from_utf8_lossy(&writer.into_inner().unwrap_or_default()).into_owned()
}
