//! The one foreign call of this crate: how wide the terminal is.
#![allow(unsafe_code)]

#[cfg(unix)]
pub(crate) fn width() -> Option<usize> {
    [libc::STDOUT_FILENO, libc::STDERR_FILENO].into_iter().find_map(|descriptor| {
        // SAFETY: `size` is plain data, which TIOCGWINSZ fills or leaves zeroed.
        let size = unsafe {
            let mut size: libc::winsize = std::mem::zeroed();
            libc::ioctl(descriptor, libc::TIOCGWINSZ, &mut size);
            size
        };
        (size.ws_col > 0).then_some(size.ws_col.into())
    })
}

#[cfg(not(unix))]
pub(crate) fn width() -> Option<usize> {
    None
}
