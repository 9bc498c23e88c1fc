//! Builds and steers `nvidia.c`, so that the real foreign calls run with no GPU.
#![allow(unsafe_code)]

use std::ffi::CStr;
use std::path::Path;
use std::process::Command;

use libloading::Library;

pub const LAUNCH: u32 = 307;
const FOLDER: &str = "OPSCOPE_TEST_STAND_IN";

#[allow(dead_code, reason = "each program that includes this file turns only some")]
#[derive(Clone, Copy)]
pub enum Knob {
    Version,
    Taken,
    Subscribed,
    Syncs,
    Teardowns,
    Dropped,
    UsedBytes,
    Hidden,
    StreamNs,
    SyncStatus,
    /// A synchronisation lasts for as long as this is set.
    SlowSync,
    /// 1 while another stream is being captured in the global mode, and 2 once that is ruined.
    Capturing,
    DriverVersion,
    Mig,
    /// Requests for a buffer that got none.
    Declined,
    Disables,
    /// 1 to abort in a forced flush, and 2 in the tear-down.
    AbortIn,
    InitStatus,
    /// The percentage by which kernels run longer than they are told to.
    Slowdown,
    /// Nanoseconds by which the clock of the work that it runs is ahead.
    ClockLead,
    /// How often opscope has registered its timestamp callback.
    ClocksSet,
    /// Makes `cuptiGetTimestamp` ignore the timestamp callback.
    HidesClock,
    /// A tear-down lasts for as long as this is set.
    SlowTeardown,
    /// The threads that have entered `cuptiFinalize`.
    Finalisers,
}

pub struct Nvidia {
    knobs: usize,
    call: unsafe extern "C" fn(u32, u32, *const u64, u32, usize, u32),
    record: unsafe extern "C" fn(*const u8, usize, i32),
    destroy: unsafe extern "C" fn(usize),
    /// Takes a device's number plus one.
    pub create_context: extern "C" fn(usize),
    /// A fatal error inside CUPTI.
    pub fail: extern "C" fn(),
    /// Another tool starts to trace, without subscribing.
    pub intrude: extern "C" fn(),
    /// Another tool registers its timestamp callback.
    pub set_clock: extern "C" fn(),
    /// A flush that opscope did not ask for.
    pub flush: extern "C" fn(u32) -> i32,
}

/// Builds the library in `folder`, under each name by which it is looked for.
pub fn install(folder: &Path) {
    let (source, library) = (folder.join("nvidia.c"), folder.join("stand-in.so"));
    std::fs::write(&source, include_str!("nvidia.c")).unwrap();
    std::fs::write(folder.join("device.c"), include_str!("device.c")).unwrap();
    let built = Command::new("cc")
        .args(["-O1", "-shared", "-fPIC", "-o"])
        .args([&library, &source])
        .status();
    assert!(built.expect("a C compiler").success());
    for name in include_str!("library-names.txt").lines() {
        std::os::unix::fs::symlink(&library, folder.join(name)).unwrap();
    }
}

/// A command for this program, in which the stand-in in `folder` is NVIDIA's libraries.
pub fn this_program_again(folder: &Path) -> Command {
    let mut command = Command::new(std::env::current_exe().unwrap());
    command.env(FOLDER, folder).env("LD_LIBRARY_PATH", folder).env_remove("OPSCOPE_CUPTI_PATH");
    command
}

impl Nvidia {
    /// Gives nothing, except in a process from [`this_program_again`].
    pub fn load() -> Option<Self> {
        let path = Path::new(&std::env::var_os(FOLDER)?).join("stand-in.so");
        // SAFETY: the signatures are those in `nvidia.c`, and the library is never unloaded.
        unsafe {
            let library = Box::leak(Box::new(Library::new(path).unwrap()));
            Some(Self {
                knobs: *library.get("knobs").unwrap(),
                call: *library.get("stand_in_call").unwrap(),
                record: *library.get("stand_in_record").unwrap(),
                destroy: *library.get("stand_in_destroy").unwrap(),
                create_context: *library.get("stand_in_create").unwrap(),
                fail: *library.get("stand_in_fail").unwrap(),
                intrude: *library.get("stand_in_intrude").unwrap(),
                set_clock: *library.get("stand_in_set_clock").unwrap(),
                flush: *library.get("cuptiActivityFlushAll").unwrap(),
            })
        }
    }

    pub fn knob(&self, knob: Knob) -> &std::sync::atomic::AtomicU64 {
        // SAFETY: the array has a word for each knob, and lives as long as the process.
        unsafe {
            std::sync::atomic::AtomicU64::from_ptr((self.knobs as *mut u64).add(knob as usize))
        }
    }

    /// One end of a driver call on `device`: the exit if it has a status.
    pub fn callback(
        &self,
        id: u32,
        status: Option<u32>,
        parameters: &[u64],
        device: usize,
        correlation: u32,
    ) {
        // The last parameters may be left out, and are then zero.
        let mut words = [0; 8];
        words[..parameters.len()].copy_from_slice(parameters);
        // SAFETY: the tests give each call the pointers that it has.
        unsafe {
            (self.call)(
                id,
                status.is_some().into(),
                words.as_ptr(),
                status.unwrap_or(0),
                device + 1,
                correlation,
            )
        }
    }

    /// Both ends of a call on device 0.
    pub fn call(&self, id: u32, parameters: &[u64], correlation: u32) {
        [None, Some(0)]
            .into_iter()
            .for_each(|status| self.callback(id, status, parameters, 0, correlation));
    }

    /// Work `in_flight` completes only at a synchronisation.
    pub fn record(&self, bytes: &[u8], in_flight: bool) {
        assert!(bytes.len() <= 256);
        // SAFETY: the pointer and the length are one slice's.
        unsafe { (self.record)(bytes.as_ptr(), bytes.len(), in_flight.into()) }
    }

    pub fn destroy_context(&self, device: usize) {
        // SAFETY: it takes a plain number.
        unsafe { (self.destroy)(device + 1) }
    }
}

/// A kernel's record on device 0, laid out as in the captures.
pub fn kernel(
    name: &'static CStr,
    correlation: u32,
    stream: u32,
    (start, end): (u64, u64),
) -> [u8; 216] {
    let mut bytes = [0; 216];
    for (at, value) in [(0, 10), (48, stream), (92, correlation)] {
        bytes[at..at + 4].copy_from_slice(&value.to_le_bytes());
    }
    for (at, value) in [(16, start), (24, end), (104, name.as_ptr() as u64)] {
        bytes[at..at + 8].copy_from_slice(&value.to_le_bytes());
    }
    bytes
}
