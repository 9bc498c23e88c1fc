//! The system calls of the scenarios, an annotated allocator, and a wall clock that can be set.
#![allow(unsafe_code)]

use std::alloc::{GlobalAlloc, Layout, System};
use std::ffi::{CString, c_int};
use std::sync::atomic::{AtomicBool, AtomicI64, Ordering::Relaxed};

/// Has sites, which are reached once this is set.
pub struct Annotated(pub AtomicBool);

#[global_allocator]
pub static ALLOCATOR: Annotated = Annotated(AtomicBool::new(false));

// SAFETY: every call goes to the system's allocator unchanged.
unsafe impl GlobalAlloc for Annotated {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        let _scope = self.0.load(Relaxed).then(|| {
            opscope::counter!("allocations", += 1);
            opscope::enter_scope!("alloc", args(size = layout.size()))
        });
        // SAFETY: the caller's contract is the same.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        let _scope = self.0.load(Relaxed).then(|| opscope::enter_scope!("free"));
        // SAFETY: the caller's contract is the same.
        unsafe { System.dealloc(block, layout) }
    }
}

/// Seconds added to this process's wall clock.
pub static WALL_CLOCK_STEP: AtomicI64 = AtomicI64::new(0);

/// Takes the place of the C library's, for this program alone.
#[unsafe(no_mangle)]
unsafe extern "C" fn clock_gettime(clock: libc::clockid_t, time: *mut libc::timespec) -> c_int {
    // SAFETY: the caller gives a writable `time`.
    unsafe {
        let outcome = libc::syscall(libc::SYS_clock_gettime, clock, time);
        if clock == libc::CLOCK_REALTIME {
            (*time).tv_sec += WALL_CLOCK_STEP.load(Relaxed);
        }
        outcome as c_int
    }
}

/// Rust ignores SIGPIPE, but a host in C dies of it.
pub fn default_action(signal: c_int) {
    // SAFETY: it installs no handler.
    unsafe { libc::signal(signal, libc::SIG_DFL) };
}

pub fn raise(signal: c_int) {
    default_action(signal);
    // SAFETY: it takes no pointer, and signals only this process.
    unsafe { libc::kill(libc::getpid(), signal) };
}

pub fn segfault() {
    // SAFETY: the page is ours, and writing to it ends the process, as planned.
    unsafe {
        let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;
        let page = libc::mmap(std::ptr::null_mut(), 4096, libc::PROT_NONE, flags, -1, 0);
        page.cast::<u8>().write_volatile(1);
    }
}

pub fn leave_no_core() {
    // SAFETY: the limit is plain data.
    unsafe { libc::setrlimit(libc::RLIMIT_CORE, &libc::rlimit { rlim_cur: 0, rlim_max: 0 }) };
}

/// Writes past this size fail, as on a full disk.
pub fn limit_file_size(bytes: u64) {
    let limit = libc::rlimit { rlim_cur: bytes, rlim_max: libc::RLIM_INFINITY };
    // SAFETY: the limit is plain data.
    assert_eq!(unsafe { libc::setrlimit(libc::RLIMIT_FSIZE, &limit) }, 0);
}

/// Runs `child` in a forked process that then exits normally, and checks that it did.
pub fn in_forked_child(child: impl FnOnce()) {
    // SAFETY: the child runs only this thread, and `status` is writable.
    unsafe {
        let pid = libc::fork();
        if pid == 0 {
            // A child that hangs must not outlive the test.
            libc::alarm(30);
            child();
            std::process::exit(0);
        }
        let mut status = -1;
        libc::waitpid(pid, &mut status, 0);
        assert_eq!(status, 0, "the forked child failed");
    }
}

/// Loads the plug-in, runs its function and unloads it.
pub fn run_plug_in(path: &str) {
    let path = CString::new(path).unwrap();
    // SAFETY: the library is the tests' own, and the symbol has this signature there.
    unsafe {
        let library = libc::dlopen(path.as_ptr(), libc::RTLD_NOW);
        assert!(!library.is_null());
        let work = libc::dlsym(library, c"guest_work".as_ptr());
        std::mem::transmute::<*mut libc::c_void, extern "C" fn()>(work)();
        libc::dlclose(library);
    }
}

/// This process's threads and descriptors.
pub fn resources() -> [usize; 2] {
    ["/proc/self/task", "/proc/self/fd"].map(|folder| std::fs::read_dir(folder).unwrap().count())
}

/// A joined thread stays listed for a moment.
pub fn assert_resources(expected: [usize; 2]) {
    opscope_tests::eventually("threads and descriptors are given back", || resources() == expected);
}
