//! Joins CUPTI's records to their launches, and names them.

use std::collections::HashMap;
use std::sync::atomic::Ordering::Relaxed;

use opscope_format::record::GpuSize;

use super::Watch;
use super::decode::{Record, RecordContents};
use crate::catalog::NameId;
use crate::os;
use crate::record::gpu_work::{KERNELS, TimedWork, name_of_work};

/// By the names as the compiler mangled them.
#[derive(Default)]
pub(super) struct KernelNames(HashMap<Box<[u8]>, NameId, foldhash::fast::FixedState>);

/// The calling thread must be [`Busy`](crate::record::Busy).
pub(super) fn add_to_recording(watch: &Watch, records: &[Record<'_>]) {
    let mut names = os::lock(&watch.names);
    let mut batch = Vec::with_capacity(records.len());
    for record in records {
        let launch = match watch.launches.get(record.correlation) {
            // It was launched in a pause.
            Some(None) => continue,
            known => known.flatten(),
        };
        if !record.is_valid() {
            watch.recording.warning_counts.invalid_gpu_records.fetch_add(1, Relaxed);
            continue;
        }
        let (domain, raw, size) = match record.contents {
            RecordContents::Kernel { name, grid, block } => {
                (KERNELS, name, GpuSize::Kernel { grid, block })
            }
            RecordContents::Copy { name, bytes } => {
                ("gpu_copy", name.as_bytes(), GpuSize::Bytes(bytes))
            }
            RecordContents::Set { bytes } => ("gpu_memset", &b"Memset"[..], GpuSize::Bytes(bytes)),
        };
        batch.push(TimedWork {
            name: names.id(domain, raw),
            device: record.device.into(),
            stream: record.stream.into(),
            start: record.start,
            end: record.end,
            size,
            launch,
        });
    }
    watch.recording.add_gpu_work(&mut batch);
}

impl KernelNames {
    fn id(&mut self, domain: &'static str, raw: &[u8]) -> NameId {
        if let Some(&id) = self.0.get(raw).filter(|id| id.lasting().domain == domain) {
            return id;
        }
        let id = name_of_work(domain, &demangled(raw));
        id.inspect(|&id| _ = self.0.insert(raw.into(), id)).unwrap_or_else(|overflow| overflow)
    }
}

fn demangled(raw: &[u8]) -> String {
    // A short C name such as `f` or `i` would be read as a type.
    let symbol = raw.starts_with(b"_Z").then(|| cpp_demangle::Symbol::new(raw).ok()).flatten();
    let name = symbol.and_then(|symbol| symbol.demangle().ok());
    name.unwrap_or_else(|| {
        if raw.is_empty() {
            "(unnamed kernel)".into()
        } else {
            String::from_utf8_lossy(raw).into_owned()
        }
    })
}
