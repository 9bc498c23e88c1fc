//! The handling of SIGINT and SIGTERM. Each function here may be called in a signal handler.
#![allow(unsafe_code)]

pub(crate) use system::*;

pub(crate) type SignalHandler = extern "C" fn(std::ffi::c_int);

#[cfg(unix)]
mod system {
    use std::ffi::c_int;

    use super::SignalHandler;

    const END_SIGNALS: [c_int; 2] = [libc::SIGINT, libc::SIGTERM];

    fn action_of(signal: c_int) -> libc::sighandler_t {
        // SAFETY: `action` is plain data, which the call fills. With no new action, nothing changes.
        unsafe {
            let mut action: libc::sigaction = std::mem::zeroed();
            libc::sigaction(signal, std::ptr::null(), &mut action);
            action.sa_sigaction
        }
    }

    fn set_action(signal: c_int, handler: libc::sighandler_t) {
        // SAFETY: `action` is plain data, and the handler is the default or a function that takes the signal.
        unsafe {
            let mut action: libc::sigaction = std::mem::zeroed();
            action.sa_sigaction = handler;
            action.sa_flags = libc::SA_RESTART;
            libc::sigaction(signal, &action, std::ptr::null_mut());
        }
    }

    /// Gives `handler` those of the two signals that the program has left at their default.
    pub(crate) fn catch_end_signals(handler: SignalHandler) {
        for signal in END_SIGNALS.into_iter().filter(|&it| action_of(it) == libc::SIG_DFL) {
            set_action(signal, handler as libc::sighandler_t);
        }
    }

    /// Undoes [`catch_end_signals`], for the signals that the program has not taken since.
    pub(crate) fn release_end_signals(handler: SignalHandler) {
        for signal in END_SIGNALS.into_iter().filter(|&it| is_handled_by(it, handler)) {
            set_action(signal, libc::SIG_DFL);
        }
    }

    pub(crate) fn is_handled_by(signal: c_int, handler: SignalHandler) -> bool {
        action_of(signal) == handler as libc::sighandler_t
    }

    /// Ends the process as the signal does by default.
    pub(crate) fn end_by_signal(signal: c_int) {
        set_action(signal, libc::SIG_DFL);
        // SAFETY: the set is plain data.
        unsafe {
            let mut set = std::mem::zeroed();
            libc::sigemptyset(&mut set);
            libc::sigaddset(&mut set, signal);
            libc::pthread_sigmask(libc::SIG_UNBLOCK, &set, std::ptr::null_mut());
            libc::raise(signal);
        }
    }
}

#[cfg(not(unix))]
mod system {
    use std::ffi::c_int;

    use super::SignalHandler;

    pub(crate) fn catch_end_signals(_: SignalHandler) {}

    pub(crate) fn release_end_signals(_: SignalHandler) {}

    pub(crate) fn is_handled_by(_: c_int, _: SignalHandler) -> bool {
        false
    }

    pub(crate) fn end_by_signal(_: c_int) {}
}
