//! The system calls of the subject and of the tests.
#![allow(unsafe_code)]

use std::ffi::{c_char, c_int};
use std::fs::File;
use std::os::fd::AsRawFd;
use std::path::Path;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

/// How many counts [`shared_counts`] has.
pub const COUNTS: usize = 8;

/// Numbers in a file, which outlive the process without any help from opscope.
pub fn shared_counts(path: &Path) -> &'static [AtomicU64; COUNTS] {
    let file =
        File::options().read(true).write(true).create(true).truncate(false).open(path).unwrap();
    file.set_len(8 * COUNTS as u64).unwrap();
    let (anywhere, access) = (std::ptr::null_mut(), libc::PROT_READ | libc::PROT_WRITE);
    // SAFETY: the file is long enough, and the mapping is never taken away.
    unsafe {
        &*libc::mmap(anywhere, 8 * COUNTS, access, libc::MAP_SHARED, file.as_raw_fd(), 0).cast()
    }
}

/// `leader` is a child of this process that has a group of its own, and has not been waited for.
pub fn signal_group(leader: u32, signal: c_int) {
    // SAFETY: it takes no pointer.
    assert_eq!(unsafe { libc::killpg(leader as i32, signal) }, 0);
}

/// `pid` is this process, or a child of it that has not been waited for.
pub fn signal(pid: u32, signal: c_int) {
    // SAFETY: it takes no pointer.
    assert_eq!(unsafe { libc::kill(pid as i32, signal) }, 0);
}

pub fn end(how: &str) -> ! {
    // SAFETY: each of these ends the process, as planned. The limit is plain data.
    unsafe {
        libc::setrlimit(libc::RLIMIT_CORE, &libc::rlimit { rlim_cur: 0, rlim_max: 0 });
        match how {
            "kill" => _ = libc::raise(libc::SIGKILL),
            "term" => _ = libc::raise(libc::SIGTERM),
            "segfault" => std::ptr::without_provenance_mut::<u8>(8).write_volatile(1),
            "abort" => libc::abort(),
            "_exit" => libc::_exit(0),
            _ => std::process::exit(0),
        }
    }
    unreachable!("the process has ended")
}

/// Runs `child` in a forked process, and waits for that.
pub fn in_forked_child(child: impl FnOnce()) {
    // SAFETY: the child runs only this thread, and `status` is writable.
    unsafe {
        let pid = libc::fork();
        if pid == 0 {
            // A child that hangs must not outlive the test.
            libc::alarm(60);
            child();
            libc::_exit(0);
        }
        libc::waitpid(pid, &mut 0, 0);
    }
}

/// Runs `child` in `count` forked processes, of which at most `at_once` live at a time.
pub fn in_forked_children(count: u64, at_once: u64, child: impl Fn()) {
    for index in 0..count + at_once {
        // SAFETY: as above. This process has no other children.
        unsafe {
            if index >= at_once {
                libc::wait(&mut 0);
            }
            if index < count && libc::fork() == 0 {
                libc::alarm(60);
                child();
                libc::_exit(0);
            }
        }
    }
}

/// A shell has its background jobs ignore SIGINT, and they hand that down.
pub fn default_signals() {
    // SAFETY: it takes no pointer.
    unsafe { libc::signal(libc::SIGINT, libc::SIG_DFL) };
}

pub static SIGNALS: AtomicU64 = AtomicU64::new(0);

pub fn count_signals(signal: c_int) {
    extern "C" fn count(_: c_int) {
        SIGNALS.fetch_add(1, Relaxed);
    }
    // SAFETY: the handler only adds to an atomic.
    unsafe { libc::signal(signal, count as extern "C" fn(c_int) as libc::sighandler_t) };
}

/// Returns in both processes: true in the child, and in the parent once the child has ended.
pub fn fork_and_wait() -> bool {
    // SAFETY: as above.
    unsafe {
        let pid = libc::fork();
        pid == 0 || libc::waitpid(pid, &mut 0, 0) == 0
    }
}

/// Files cannot grow past this size, as on a full disk. Passing it raises a signal that ends the process.
pub fn limit_file_size(bytes: u64) {
    // SAFETY: the limit is plain data.
    unsafe {
        libc::setrlimit(libc::RLIMIT_FSIZE, &libc::rlimit { rlim_cur: bytes, rlim_max: bytes })
    };
}

pub static IS_ALL_NFS: AtomicBool = AtomicBool::new(false);

/// Takes the place of the C library's, for this program alone.
#[unsafe(no_mangle)]
unsafe extern "C" fn fstatfs(descriptor: c_int, status: *mut libc::statfs) -> c_int {
    // SAFETY: the caller gives a writable `status`.
    unsafe {
        let outcome = libc::syscall(libc::SYS_fstatfs, descriptor, status);
        if IS_ALL_NFS.load(Relaxed) {
            (*status).f_type = libc::NFS_SUPER_MAGIC;
        }
        outcome as c_int
    }
}

/// The process is killed just before it changes a file, once it has made this many changes.
pub static STEPS_TO_KILL: AtomicU64 = AtomicU64::new(u64::MAX);

fn step() {
    if STEPS_TO_KILL.fetch_sub(1, Relaxed) == 0 {
        end("kill");
    }
}

// These four take the place of the C library's too.

#[unsafe(no_mangle)]
unsafe extern "C" fn rename(from: *const c_char, to: *const c_char) -> c_int {
    step();
    // SAFETY: the caller gives two C strings.
    unsafe { libc::renameat(libc::AT_FDCWD, from, libc::AT_FDCWD, to) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn unlink(path: *const c_char) -> c_int {
    step();
    // SAFETY: the caller gives a C string.
    unsafe { libc::unlinkat(libc::AT_FDCWD, path, 0) }
}

#[unsafe(no_mangle)]
extern "C" fn ftruncate64(descriptor: c_int, length: i64) -> c_int {
    step();
    // SAFETY: it takes no pointer.
    let outcome = unsafe { libc::syscall(libc::SYS_ftruncate, descriptor, length) };
    step();
    outcome as c_int
}

#[unsafe(no_mangle)]
extern "C" fn fdatasync(descriptor: c_int) -> c_int {
    step();
    // SAFETY: it takes no pointer.
    unsafe { libc::syscall(libc::SYS_fdatasync, descriptor) as c_int }
}

/// Gives a command a seccomp filter that refuses `perf_event_open`, as a container's does.
pub fn forbid_perf_events(command: &mut std::process::Command) {
    let instruction = |code: u32, jf, k| libc::sock_filter { code: code as u16, jt: 0, jf, k };
    let install = move || {
        let mut filter = [
            instruction(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, 0, 0),
            instruction(
                libc::BPF_JMP | libc::BPF_JEQ | libc::BPF_K,
                1,
                libc::SYS_perf_event_open as u32,
            ),
            instruction(libc::BPF_RET, 0, libc::SECCOMP_RET_ERRNO | libc::EPERM as u32),
            instruction(libc::BPF_RET, 0, libc::SECCOMP_RET_ALLOW),
        ];
        let program = libc::sock_fprog { len: filter.len() as u16, filter: filter.as_mut_ptr() };
        // SAFETY: the program outlives the call, which copies it.
        let outcome = unsafe {
            libc::prctl(libc::PR_SET_NO_NEW_PRIVS, 1_u64, 0_u64, 0_u64, 0_u64);
            libc::prctl(libc::PR_SET_SECCOMP, u64::from(libc::SECCOMP_MODE_FILTER), &program)
        };
        if outcome == 0 { Ok(()) } else { Err(std::io::Error::last_os_error()) }
    };
    // SAFETY: the closure makes only system calls, and allocates nothing.
    unsafe { std::os::unix::process::CommandExt::pre_exec(command, install) };
}
