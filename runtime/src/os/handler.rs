//! Tells whether this thread is in a signal handler that has interrupted the C library's allocator.
//! To allocate there would hang the thread, or corrupt the heap.
#![allow(unsafe_code)]

pub(crate) use system::interrupts_allocator;

#[cfg(all(
    target_os = "linux",
    target_env = "gnu",
    any(target_arch = "x86_64", target_arch = "aarch64")
))]
mod system {
    use std::cell::Cell;
    use std::ffi::{c_int, c_void};

    const GO_ON: c_int = 0;
    const STOP: c_int = 5;
    /// An allocator's frames are among the first few after the signal's.
    const FRAMES_AFTER_SIGNAL: usize = 16;

    // The unwinder that Rust's panics use.
    unsafe extern "C" {
        fn _Unwind_Backtrace(
            visit: extern "C" fn(*mut c_void, *mut c_void) -> c_int,
            state: *mut c_void,
        ) -> c_int;
        fn _Unwind_GetIPInfo(frame: *mut c_void, was_interrupted: *mut c_int) -> usize;
        fn _Unwind_GetRegionStart(frame: *mut c_void) -> usize;
    }

    thread_local! {
        /// A signal mask with which this thread was found to be outside any handler.
        static USUAL_MASK: Cell<u64> = const { Cell::new(0) };
    }

    #[derive(Default)]
    struct Walk {
        /// The number of stack frames walked since the last frame that a signal interrupted.
        since_signal: Option<usize>,
        is_in_allocator: bool,
    }

    /// Whether this thread is in a handler that has interrupted the allocator. It makes a system call, so use it
    /// only before something slow.
    #[cold]
    pub(crate) fn interrupts_allocator() -> bool {
        // A handler runs with its own signal blocked, so the stack needs a look only if the mask is new.
        let mask = blocked_signals();
        if mask == 0 || mask == USUAL_MASK.get() {
            return false;
        }
        let mut walk = Walk::default();
        // SAFETY: `visit` gets this `Walk`, and nothing else uses it meanwhile.
        unsafe { _Unwind_Backtrace(visit, (&raw mut walk).cast()) };
        if walk.since_signal.is_none() {
            USUAL_MASK.set(mask);
        }
        walk.is_in_allocator
    }

    fn blocked_signals() -> u64 {
        // SAFETY: the set is plain data that the call fills, and begins with a bit for each of 64 signals.
        unsafe {
            let mut set: libc::sigset_t = std::mem::zeroed();
            libc::pthread_sigmask(libc::SIG_BLOCK, std::ptr::null(), &mut set);
            std::mem::transmute_copy(&set)
        }
    }

    extern "C" fn visit(frame: *mut c_void, walk: *mut c_void) -> c_int {
        let mut was_interrupted = 0;
        // SAFETY: the unwinder gives a valid frame, and the `Walk` from above.
        let (walk, function) = unsafe {
            _Unwind_GetIPInfo(frame, &mut was_interrupted);
            (&mut *walk.cast::<Walk>(), _Unwind_GetRegionStart(frame))
        };
        walk.since_signal =
            if was_interrupted != 0 { Some(0) } else { walk.since_signal.map(|it| it + 1) };
        // These functions hold the allocator's locks. `fork` holds all of them.
        let entries = [
            libc::malloc as *const (),
            libc::calloc as *const (),
            libc::realloc as *const (),
            libc::free as *const (),
            libc::posix_memalign as *const (),
            libc::aligned_alloc as *const (),
            libc::memalign as *const (),
            libc::malloc_trim as *const (),
            libc::fork as *const (),
        ];
        walk.is_in_allocator =
            walk.since_signal.is_some() && entries.iter().any(|it| it.addr() == function);
        if walk.is_in_allocator || walk.since_signal >= Some(FRAMES_AFTER_SIGNAL) {
            STOP
        } else {
            GO_ON
        }
    }
}

#[cfg(not(all(
    target_os = "linux",
    target_env = "gnu",
    any(target_arch = "x86_64", target_arch = "aarch64")
)))]
mod system {
    pub(crate) fn interrupts_allocator() -> bool {
        false
    }
}
