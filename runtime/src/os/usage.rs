//! What the system has counted for this process, or for this thread.
#![allow(unsafe_code)]

#[derive(Clone, Copy, Debug)]
pub(crate) struct Usage {
    pub(crate) cpu_ns: u64,
    pub(crate) page_faults: u64,
    /// Voluntary context switches, at which a thread had to wait.
    pub(crate) yields: u64,
    pub(crate) preemptions: u64,
}

impl Usage {
    /// Reads the usage at the start of a measurement. The CPU clock is read last here and first in `at_end`, so
    /// that it includes little of these calls.
    pub(crate) fn at_start(one_thread: bool) -> Option<Self> {
        let counts = counts(one_thread)?;
        Some(Self { cpu_ns: cpu_ns(one_thread)?, ..counts })
    }

    pub(crate) fn at_end(one_thread: bool) -> Option<Self> {
        let cpu_ns = cpu_ns(one_thread)?;
        Some(Self { cpu_ns, ..counts(one_thread)? })
    }
}

/// Reads the CPU clock, because the times that `getrusage` gives can be a scheduler tick old.
#[cfg(unix)]
fn cpu_ns(one_thread: bool) -> Option<u64> {
    let clock =
        if one_thread { libc::CLOCK_THREAD_CPUTIME_ID } else { libc::CLOCK_PROCESS_CPUTIME_ID };
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: `time` is writable.
    let status = unsafe { libc::clock_gettime(clock, &mut time) };
    (status == 0).then(|| time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64)
}

#[cfg(unix)]
fn counts(one_thread: bool) -> Option<Usage> {
    let whose = match one_thread {
        false => libc::RUSAGE_SELF,
        #[cfg(target_os = "linux")]
        true => libc::RUSAGE_THREAD,
        #[cfg(not(target_os = "linux"))]
        true => return None,
    };
    // SAFETY: `usage` is plain data, which getrusage fills.
    let (status, usage) = unsafe {
        let mut usage: libc::rusage = std::mem::zeroed();
        (libc::getrusage(whose, &mut usage), usage)
    };
    (status == 0).then(|| Usage {
        cpu_ns: 0,
        page_faults: usage.ru_minflt as u64 + usage.ru_majflt as u64,
        yields: usage.ru_nvcsw as u64,
        preemptions: usage.ru_nivcsw as u64,
    })
}

#[cfg(not(unix))]
fn cpu_ns(_: bool) -> Option<u64> {
    None
}

#[cfg(not(unix))]
fn counts(_: bool) -> Option<Usage> {
    None
}
