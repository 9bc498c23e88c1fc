//! The system calls of the scenarios, an annotated allocator, and a wall clock that can be set.
#![allow(unsafe_code)]

use std::alloc::{GlobalAlloc, Layout, System};
use std::ffi::{CString, c_int};
use std::fs::File;
use std::os::fd::{AsRawFd, FromRawFd};
use std::sync::atomic::{AtomicBool, AtomicI64, Ordering::Relaxed};

/// Has sites, which are reached once this is set.
pub struct Annotated(pub AtomicBool);

#[global_allocator]
pub static ALLOCATOR: Annotated = Annotated(AtomicBool::new(false));

/// Whether the allocator makes an object for each block.
pub static MAKES_OBJECTS: AtomicBool = AtomicBool::new(false);

/// Whether the allocator raises SIGALRM in the middle of allocating a block as large as a chunk of events.
pub static ALARMS_AT_CHUNKS: AtomicBool = AtomicBool::new(false);

/// True while the allocator is raising that signal.
pub static IS_RAISING: AtomicBool = AtomicBool::new(false);

// SAFETY: every call goes to the system's allocator unchanged.
unsafe impl GlobalAlloc for Annotated {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        if MAKES_OBJECTS.load(Relaxed) {
            opscope::Domain::default().counter("heap").add(layout.size());
        }
        if layout.size() >= 32 << 10 && ALARMS_AT_CHUNKS.swap(false, Relaxed) {
            IS_RAISING.store(true, Relaxed);
            // SAFETY: it only sends a signal to this thread.
            unsafe { libc::raise(libc::SIGALRM) };
            IS_RAISING.store(false, Relaxed);
        }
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
    assert_eq!(status_of_child(child), 0, "the forked child failed");
}

pub fn in_child_that_may_be_killed(child: impl FnOnce()) {
    let status = status_of_child(child);
    assert!([0, libc::SIGKILL].contains(&status), "the forked child failed: {status}");
}

fn status_of_child(child: impl FnOnce()) -> c_int {
    // SAFETY: the child runs only this thread, and `status` is writable.
    unsafe {
        let pid = libc::fork();
        if pid == 0 {
            // A child that hangs must not outlive the test.
            libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL);
            child();
            exit(0);
        }
        let mut status = -1;
        while libc::waitpid(pid, &mut status, 0) != pid {}
        status
    }
}

/// C's, which unlike Rust's may be called from a handler that has interrupted anything of Rust's.
pub fn exit(status: c_int) -> ! {
    // SAFETY: it runs the exit handlers, as planned.
    unsafe { libc::exit(status) }
}

pub fn exit_at_once() -> ! {
    // SAFETY: it only ends the process.
    unsafe { libc::_exit(0) }
}

/// Calls `handler` after so many microseconds, or never if that is zero.
pub fn on_alarm(handler: extern "C" fn(c_int), micros: u32, repeats: bool) {
    let time = |micros: u32| libc::timeval { tv_sec: 0, tv_usec: micros.into() };
    let timer = |micros| libc::itimerval {
        it_value: time(micros),
        it_interval: time(if repeats { micros } else { 0 }),
    };
    // SAFETY: the timers are plain data, and the handler is a plain function.
    unsafe {
        libc::setitimer(libc::ITIMER_REAL, &timer(0), std::ptr::null_mut());
        libc::signal(libc::SIGALRM, handler as libc::sighandler_t);
        libc::setitimer(libc::ITIMER_REAL, &timer(micros), std::ptr::null_mut());
    }
}

/// Threads that `action` starts never take the signal.
pub fn without_alarms<R>(action: impl FnOnce() -> R) -> R {
    // SAFETY: the set is plain data.
    let mask = |how| unsafe {
        let mut set = std::mem::zeroed();
        libc::sigaddset(&mut set, libc::SIGALRM);
        libc::pthread_sigmask(how, &set, std::ptr::null_mut());
    };
    mask(libc::SIG_BLOCK);
    let result = action();
    mask(libc::SIG_UNBLOCK);
    result
}

/// Straight through the C library, at a size that takes its lock.
pub fn allocate_and_free(size: usize) {
    // SAFETY: the block is freed once, and never used.
    unsafe { libc::free(std::hint::black_box(libc::malloc(size))) };
}

/// Those that are open, from the lowest.
pub fn descriptors_above_stderr() -> Vec<c_int> {
    // SAFETY: the request only asks.
    (3..1024).filter(|&it| unsafe { libc::fcntl(it, libc::F_GETFD) } != -1).collect()
}

pub fn close_all_above_stderr() {
    // SAFETY: the scenario holds none of them. That the profiler does is what is being tested.
    (3..1024).for_each(|it| _ = unsafe { libc::close(it) });
}

/// The same file under this descriptor, unless something else has that.
pub fn moved_if_free(file: File, descriptor: c_int) -> Option<File> {
    if file.as_raw_fd() == descriptor {
        return Some(file);
    }
    // SAFETY: the request gives a new descriptor, which nothing else owns.
    let moved =
        unsafe { File::from_raw_fd(libc::fcntl(file.as_raw_fd(), libc::F_DUPFD, descriptor)) };
    Some(moved).filter(|it| it.as_raw_fd() == descriptor)
}

/// Loads a library whose constructor calls the function at the address in `CALLBACK`.
pub fn load_with_callback(path: &str, callback: extern "C" fn()) {
    let path = CString::new(path).unwrap();
    // SAFETY: the only other thread is waiting, and reads no variable. The library is the tests' own.
    unsafe {
        std::env::set_var("CALLBACK", (callback as usize).to_string());
        assert!(!libc::dlopen(path.as_ptr(), libc::RTLD_NOW).is_null());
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
