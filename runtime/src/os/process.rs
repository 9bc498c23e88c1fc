//! Exit, fork and signals: POSIX where there is POSIX, and a plain answer elsewhere.
#![allow(unsafe_code)]

pub(crate) use system::*;

pub(crate) fn at_exit(callback: extern "C" fn()) {
    unsafe extern "C" {
        fn atexit(callback: extern "C" fn()) -> std::ffi::c_int;
    }
    // SAFETY: standard C; the callback is a plain function.
    unsafe { atexit(callback) };
}

#[cfg(unix)]
mod system {
    use std::fs::{File, OpenOptions};
    use std::io;
    use std::os::fd::AsRawFd;
    use std::os::unix::fs::{FileTypeExt, MetadataExt, OpenOptionsExt};
    use std::path::Path;
    use std::time::{Duration, Instant};

    pub(crate) fn at_fork(
        before: extern "C" fn(),
        parent: extern "C" fn(),
        child: extern "C" fn(),
    ) {
        // SAFETY: the three callbacks are plain functions.
        unsafe { libc::pthread_atfork(Some(before), Some(parent), Some(child)) };
    }

    /// Runs `spawn` with signals blocked, so that the thread it starts never takes one that is
    /// meant for the host, and gets an error from a closed pipe in place of SIGPIPE.
    pub(crate) fn with_signals_blocked<R>(spawn: impl FnOnce() -> R) -> R {
        block_signals_except(&[], spawn)
    }

    /// Runs `work` on a thread of the host, and lets signal handlers run only after it.
    ///
    /// Signals that `work` itself can cause are not deferred. The system kills a process that faults with the
    /// fault's signal blocked, and [`without_write_signals`] would take a blocked write signal for the host's own.
    pub(crate) fn with_signals_deferred<R>(work: impl FnOnce() -> R) -> R {
        use libc::{SIGBUS, SIGFPE, SIGILL, SIGPIPE, SIGSEGV, SIGSYS, SIGTRAP, SIGXFSZ};
        let own = [SIGBUS, SIGFPE, SIGILL, SIGSEGV, SIGSYS, SIGTRAP, SIGPIPE, SIGXFSZ];
        block_signals_except(&own, work)
    }

    fn block_signals_except<R>(exceptions: &[libc::c_int], work: impl FnOnce() -> R) -> R {
        // SAFETY: both sets are plain data, and the old mask is put back.
        unsafe {
            let (mut blocked, mut old) = (std::mem::zeroed(), std::mem::zeroed());
            libc::sigfillset(&mut blocked);
            exceptions.iter().for_each(|&signal| _ = libc::sigdelset(&mut blocked, signal));
            libc::pthread_sigmask(libc::SIG_BLOCK, &blocked, &mut old);
            let result = work();
            libc::pthread_sigmask(libc::SIG_SETMASK, &old, std::ptr::null_mut());
            result
        }
    }

    /// Runs `write` on a thread of the host, so that a closed pipe or a limit on file size gives
    /// an error and no signal.
    pub(crate) fn without_write_signals<R>(write: impl FnOnce() -> R) -> R {
        const SIGNALS: [libc::c_int; 2] = [libc::SIGPIPE, libc::SIGXFSZ];
        // SAFETY: the sets are plain data, and the old mask is put back. sigwait is only called
        // for a signal that is pending and blocked, so it returns at once.
        unsafe {
            let set_of = |signals: &[libc::c_int]| {
                let mut set = std::mem::zeroed();
                libc::sigemptyset(&mut set);
                signals.iter().for_each(|&signal| _ = libc::sigaddset(&mut set, signal));
                set
            };
            let (mut old, mut pending) = (set_of(&[]), set_of(&[]));
            libc::pthread_sigmask(libc::SIG_BLOCK, &set_of(&SIGNALS), &mut old);
            let result = write();
            libc::sigpending(&mut pending);
            for signal in SIGNALS {
                // A pending signal is consumed, unless the host had blocked it itself: then it may be the host's
                // own.
                if libc::sigismember(&pending, signal) == 1 && libc::sigismember(&old, signal) == 0
                {
                    libc::sigwait(&set_of(&[signal]), &mut 0);
                }
            }
            libc::pthread_sigmask(libc::SIG_SETMASK, &old, std::ptr::null_mut());
            result
        }
    }

    /// Opens a pipe or device for writes that never block. A named pipe's reader gets two seconds
    /// to turn up.
    pub(crate) fn open_stream(path: &Path) -> io::Result<File> {
        let deadline = Instant::now() + Duration::from_secs(2);
        loop {
            match OpenOptions::new().append(true).custom_flags(libc::O_NONBLOCK).open(path) {
                Err(error) if error.raw_os_error() != Some(libc::ENXIO) => return Err(error),
                Err(_) if Instant::now() > deadline => {
                    return Err(io::Error::other("nothing reads this pipe"));
                }
                Err(_) => std::thread::sleep(Duration::from_millis(5)),
                Ok(file) => return Ok(file),
            }
        }
    }

    pub(crate) fn wait_until_writable(file: &File, timeout: Duration) {
        let mut wanted = libc::pollfd { fd: file.as_raw_fd(), events: libc::POLLOUT, revents: 0 };
        // SAFETY: the pointer is to one entry, as the count says.
        unsafe { libc::poll(&mut wanted, 1, timeout.as_millis() as libc::c_int) };
    }

    pub(crate) fn is_pipe(path: &Path) -> bool {
        path.metadata().is_ok_and(|file| file.file_type().is_fifo())
    }

    /// Whether the shell has redirected stdout or stderr to this file.
    pub(crate) fn is_standard_stream(path: &Path) -> bool {
        let identity = |path: &Path| path.metadata().ok().map(|file| (file.dev(), file.ino()));
        let streams = ["/dev/stdout", "/dev/stderr"].map(|stream| identity(stream.as_ref()));
        identity(path).is_some_and(|file| streams.contains(&Some(file)))
    }

    /// Takes no lock: in a forked child, a thread that is gone may hold the standard library's.
    pub(crate) fn write_to_stderr(mut bytes: &[u8]) {
        while !bytes.is_empty() {
            // SAFETY: the pointer and the length are one slice's.
            let written =
                unsafe { libc::write(libc::STDERR_FILENO, bytes.as_ptr().cast(), bytes.len()) };
            match usize::try_from(written) {
                Ok(written @ 1..) => bytes = &bytes[written..],
                Err(_) if io::Error::last_os_error().kind() == io::ErrorKind::Interrupted => {}
                _ => return,
            }
        }
    }

    #[allow(dead_code, reason = "Linux has a better answer")]
    pub(crate) fn has_other_effective_ids() -> bool {
        // SAFETY: these calls take no arguments and cannot fail.
        unsafe { libc::getuid() != libc::geteuid() || libc::getgid() != libc::getegid() }
    }

    pub(crate) fn is_owned_by_user_or_root(status: &std::fs::Metadata) -> bool {
        // SAFETY: the call takes no arguments and cannot fail.
        [0, unsafe { libc::geteuid() }].contains(&status.uid())
    }

    /// Unlike the standard library, it takes no lock, which in a forked child a thread that is gone may hold.
    pub(crate) fn number_in_variable(name: &std::ffi::CStr) -> Option<u32> {
        // SAFETY: `getenv` gives null or a C string. A program may not change its variables while other threads read
        // them, and the string is not kept.
        let value = unsafe {
            let value = libc::getenv(name.as_ptr());
            (!value.is_null()).then(|| std::ffi::CStr::from_ptr(value))?
        };
        value.to_str().ok()?.trim().parse().ok()
    }

    pub(crate) fn host_name() -> String {
        let mut buffer = [0u8; 256];
        // SAFETY: the call writes at most the given length, which leaves a final NUL.
        unsafe { libc::gethostname(buffer.as_mut_ptr().cast(), buffer.len() - 1) };
        let name = buffer.split(|&byte| byte == 0).next().unwrap_or_default();
        String::from_utf8_lossy(name).into_owned()
    }
}

#[cfg(not(unix))]
mod system {
    use std::fs::{File, OpenOptions};
    use std::path::Path;

    pub(crate) fn at_fork(_: extern "C" fn(), _: extern "C" fn(), _: extern "C" fn()) {}

    pub(crate) fn with_signals_blocked<R>(spawn: impl FnOnce() -> R) -> R {
        spawn()
    }

    pub(crate) fn with_signals_deferred<R>(work: impl FnOnce() -> R) -> R {
        work()
    }

    pub(crate) fn without_write_signals<R>(write: impl FnOnce() -> R) -> R {
        write()
    }

    pub(crate) fn wait_until_writable(_: &File, timeout: std::time::Duration) {
        std::thread::sleep(timeout);
    }

    pub(crate) fn is_pipe(_: &Path) -> bool {
        false
    }

    pub(crate) fn open_stream(path: &Path) -> std::io::Result<File> {
        OpenOptions::new().write(true).open(path)
    }

    pub(crate) fn is_standard_stream(_: &Path) -> bool {
        false
    }

    pub(crate) fn write_to_stderr(bytes: &[u8]) {
        let _ = std::io::Write::write_all(&mut std::io::stderr(), bytes);
    }

    pub(crate) fn has_other_effective_ids() -> bool {
        false
    }

    pub(crate) fn is_owned_by_user_or_root(_: &std::fs::Metadata) -> bool {
        true
    }

    pub(crate) fn number_in_variable(name: &std::ffi::CStr) -> Option<u32> {
        std::env::var(name.to_str().ok()?).ok()?.trim().parse().ok()
    }

    pub(crate) fn host_name() -> String {
        std::env::var("COMPUTERNAME").unwrap_or_default()
    }
}
