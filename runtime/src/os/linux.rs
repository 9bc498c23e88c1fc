//! Threads and process facts on Linux.
#![allow(unsafe_code)]

use std::ffi::{CStr, c_void};
use std::fmt::Display;
use std::fs::File;
use std::io::Read;
use std::str::FromStr;
use std::time::{Duration, SystemTime};

use once_cell::race::OnceBox;

use super::OwnFile;

pub(crate) fn thread_id() -> u32 {
    // SAFETY: gettid takes no arguments and cannot fail.
    unsafe { libc::syscall(libc::SYS_gettid) as u32 }
}

/// From Linux 6.12, a thread with short slices preempts others when it wakes, and gets no more of the CPU than before. Older
/// kernels ignore the request. It is not made under a seccomp filter, since systemd's may kill the process for it.
pub(crate) fn ask_for_short_time_slices() {
    const SHORTEST_SLICE_NS: u64 = 100_000;
    let size = size_of::<libc::sched_attr>();
    // SAFETY: the structure is plain data, and each call is given its size.
    unsafe {
        if libc::prctl(libc::PR_GET_SECCOMP) != 0 {
            return;
        }
        let mut settings: libc::sched_attr = std::mem::zeroed();
        let is_read = libc::syscall(libc::SYS_sched_getattr, 0, &raw mut settings, size, 0) == 0;
        if is_read && settings.sched_policy == libc::SCHED_OTHER as u32 {
            settings.sched_runtime = SHORTEST_SLICE_NS;
            libc::syscall(libc::SYS_sched_setattr, 0, &raw const settings, 0);
        }
    }
}

/// The kernel's name for this thread, or Rust's where the kernel may have cut that short.
pub(crate) fn thread_name() -> Option<String> {
    if thread_id() == std::process::id() {
        return Some("main".to_owned());
    }
    let mut buffer = [0u8; 16];
    // SAFETY: PR_GET_NAME writes at most 16 bytes, the NUL included.
    unsafe { libc::prctl(libc::PR_GET_NAME, buffer.as_mut_ptr()) };
    let name = CStr::from_bytes_until_nul(&buffer).ok()?.to_bytes();
    if name.len() == 15
        && let Some(whole) = super::thread_name::rusts_thread_name()
    {
        return Some(whole);
    }
    // A thread that was given no name has the program's.
    static PROGRAM: OnceBox<Vec<u8>> = OnceBox::new();
    let program =
        PROGRAM.get_or_init(|| std::fs::read("/proc/self/comm").unwrap_or_default().into());
    let unnamed = program.trim_ascii_end() == name;
    (!unnamed).then(|| String::from_utf8_lossy(name).into_owned())
}

/// Calls `callback` when this thread ends, after its thread-local destructors. Called again from
/// a later destructor, it calls `callback` again.
pub(crate) fn at_thread_exit(callback: fn()) {
    unsafe extern "C" fn run(callback: *mut c_void) {
        // SAFETY: the key only ever holds a `fn()`, stored below.
        unsafe { std::mem::transmute::<*mut c_void, fn()>(callback)() }
    }
    static KEY: OnceBox<Option<libc::pthread_key_t>> = OnceBox::new();
    let key = KEY.get_or_init(|| {
        stay_loaded();
        let mut key = 0;
        // SAFETY: `key` is writable, and `run` stays mapped for the life of the process.
        let created = unsafe { libc::pthread_key_create(&mut key, Some(run)) } == 0;
        Box::new(created.then_some(key))
    });
    if let Some(key) = *key {
        // SAFETY: the key was created above and is never deleted.
        unsafe { libc::pthread_setspecific(key, callback as *const c_void) };
    }
}

/// Keeps `dlclose` from unmapping this code while threads still point into it.
fn stay_loaded() {
    // SAFETY: `info` is plain data that dladdr fills, with a file name that lives as long as the
    // library. RTLD_NOLOAD loads nothing new.
    unsafe {
        let mut info: libc::Dl_info = std::mem::zeroed();
        if libc::dladdr(stay_loaded as *const c_void, &mut info) != 0 && !info.dli_fname.is_null() {
            let flags = libc::RTLD_LAZY | libc::RTLD_NOLOAD | libc::RTLD_NODELETE;
            libc::dlopen(info.dli_fname, flags);
        }
    }
}

/// Whether the program runs with privileges that its caller lacks.
pub(crate) fn is_privileged() -> bool {
    // SAFETY: getauxval only reads the auxiliary vector.
    unsafe { libc::getauxval(libc::AT_SECURE) != 0 }
}

/// How much of this process's memory is in RAM.
pub(crate) fn resident_bytes() -> Option<u64> {
    // The periodic thread gets here at any moment, even while the program closes descriptors that it does not know.
    let mut file = OwnFile::new(File::open("/proc/self/statm").ok()?);
    let mut line = [0; 160];
    let length = file.read(&mut line).ok()?;
    let pages: u64 = std::str::from_utf8(&line[..length]).ok()?.split(' ').nth(1)?.parse().ok()?;
    // SAFETY: sysconf only reads a constant.
    let page_bytes = unsafe { libc::sysconf(libc::_SC_PAGESIZE) };
    pages.checked_mul(page_bytes.try_into().ok()?)
}

/// A field of the process's status line, counted from the one after its name.
fn status_field<T: FromStr>(pid: impl Display, index: usize) -> Option<T> {
    let mut stat = Vec::new();
    OwnFile::new(File::open(format!("/proc/{pid}/stat")).ok()?).read_to_end(&mut stat).ok()?;
    String::from_utf8_lossy(&stat).rsplit_once(") ")?.1.split(' ').nth(index)?.parse().ok()
}

/// The ids of this process's parent, of its parent, and so on.
pub(crate) fn ancestors() -> impl Iterator<Item = u64> {
    std::iter::successors(status_field("self", 1), |&pid| status_field(pid, 1))
}

/// Whether the process `pid` has not ended, and has run since `time`.
pub(crate) fn has_run_since(pid: u64, time: SystemTime) -> bool {
    // A file's time and a process's start are each up to a tick off.
    let slack = Duration::from_millis(30);
    status_field(pid, 0) != Some('Z') && start_of(pid).is_some_and(|start| start - slack < time)
}

/// Differs between two containers unless they see the same process ids.
pub(crate) fn pid_namespace() -> Option<String> {
    std::fs::read_link("/proc/self/ns/pid").ok()?.into_os_string().into_string().ok()
}

/// A time at which this process was certainly running, within a scheduler tick of its start.
pub(crate) fn process_start() -> Option<SystemTime> {
    start_of("self")
}

fn start_of(pid: impl Display) -> Option<SystemTime> {
    let ticks: u64 = status_field(pid, 19)?;
    let mut uptime = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: `uptime` is writable, and sysconf only reads a constant.
    let per_second = unsafe {
        libc::clock_gettime(libc::CLOCK_BOOTTIME, &mut uptime);
        libc::sysconf(libc::_SC_CLK_TCK)
    };
    let started = Duration::from_secs(ticks + 1).checked_div(per_second.try_into().ok()?)?;
    let uptime = Duration::new(uptime.tv_sec as u64, uptime.tv_nsec as u32);
    (SystemTime::now() + started).checked_sub(uptime)
}

/// Whether the kernel trusts the time-stamp counter to be steady and equal on all cores.
#[cfg(target_arch = "x86_64")]
pub(crate) fn kernel_uses_tsc() -> bool {
    let source = std::fs::read("/sys/devices/system/clocksource/clocksource0/current_clocksource");
    source.is_ok_and(|source| source.trim_ascii() == b"tsc")
}
