//! What the driver counts for this process, from NVML.

use std::collections::BTreeMap;

use nvml_wrapper::Nvml;
use nvml_wrapper::enums::device::UsedGpuMemory;
use once_cell::race::OnceBox;

use super::foreign;

type Usage = Result<u64, String>;

static AT_EXIT: OnceBox<BTreeMap<u16, Usage>> = OnceBox::new();

/// Notes the figures for the report that is written after the driver has shut down.
pub(super) fn keep_last(ordinals: impl Iterator<Item = u16>) {
    let figures = ordinals.filter_map(|ordinal| Some((ordinal, driver_usage(ordinal)?)));
    let _ = AT_EXIT.set(Box::new(figures.collect()));
}

/// Gives nothing where the program has not used the CUDA driver.
pub(crate) fn driver_usage(ordinal: u16) -> Option<Usage> {
    if let Some(last) = AT_EXIT.get().and_then(|figures| figures.get(&ordinal)) {
        return Some(last.clone());
    }
    // NVML numbers the devices in its own way, so they are matched by UUID.
    let uuid = foreign::device_uuid(ordinal)?;
    Some(ask(&uuid))
}

fn ask(uuid: &str) -> Usage {
    static NVML: OnceBox<Result<Nvml, String>> = OnceBox::new();
    let load = || Box::new(Nvml::init().map_err(|error| format!("NVML cannot be used ({error})")));
    let nvml = NVML.get_or_init(load).as_ref().map_err(String::clone)?;
    // The driver does not say whether this is a whole GPU or an instance of one.
    let find = |kind: &str| nvml.device_by_uuid(format!("{kind}-{uuid}"));
    let processes =
        find("GPU").or_else(|_| find("MIG")).and_then(|device| device.running_compute_processes());
    let processes =
        processes.map_err(|error| format!("NVML cannot list the device's processes ({error})"))?;
    match processes
        .iter()
        .find(|process| process.pid == std::process::id())
        .map(|own| &own.used_gpu_memory)
    {
        Some(UsedGpuMemory::Used(bytes)) => Ok(*bytes),
        Some(UsedGpuMemory::Unavailable) => {
            Err("the driver does not count memory by process".to_owned())
        }
        None => {
            Err("NVML does not list this process: a container hides it, or it has left the device"
                .to_owned())
        }
    }
}
