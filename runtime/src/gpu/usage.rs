//! What the driver counts for this process, from NVML.

use nvml_wrapper::Nvml;
use nvml_wrapper::enums::device::UsedGpuMemory;
use once_cell::race::OnceBox;

use super::foreign;

/// Gives nothing where the program has not used the CUDA driver.
pub(crate) fn driver_usage(ordinal: u16) -> Option<Result<u64, String>> {
    // NVML numbers the devices in its own way, so they are matched by UUID.
    let uuid = foreign::device_uuid(ordinal)?;
    Some(ask(&uuid))
}

fn ask(uuid: &str) -> Result<u64, String> {
    static NVML: OnceBox<Result<Nvml, String>> = OnceBox::new();
    let load = || Box::new(Nvml::init().map_err(|error| format!("NVML cannot be used ({error})")));
    let nvml = NVML.get_or_init(load).as_ref().map_err(String::clone)?;
    let processes = nvml.device_by_uuid(uuid).and_then(|device| device.running_compute_processes());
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
