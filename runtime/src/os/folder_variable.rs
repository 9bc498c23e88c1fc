//! Makes a relative `OPSCOPE_DIR` absolute when opscope is loaded. The process, and the programs that it starts, then
//! share one folder wherever they move.
#![allow(unsafe_code)]

use std::ffi::OsString;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

/// Whether the variable was changed. That happens before any other code of opscope runs.
static WAS_RELATIVE: AtomicBool = AtomicBool::new(false);

/// The variable's value as the user gave it, for messages, if that still means the same folder.
pub(crate) fn folder_as_given(value: OsString) -> OsString {
    let here = WAS_RELATIVE.load(Relaxed).then(std::env::current_dir).and_then(Result::ok);
    match here.and_then(|here| Path::new(&value).strip_prefix(here).ok()) {
        Some(relative) if relative != Path::new("") => relative.into(),
        _ => value,
    }
}

#[cfg(target_os = "linux")]
#[used]
// SAFETY: the section holds the addresses of functions that the loader calls, and this is one.
#[unsafe(link_section = ".init_array")]
static AT_LOAD: extern "C" fn() = {
    /// It runs before `main`, and so uses no Rust allocator: the program's may not be ready.
    extern "C" fn make_absolute() {
        const NAME: &std::ffi::CStr = c"OPSCOPE_DIR";
        let mut path = [0_u8; libc::PATH_MAX as usize];
        // SAFETY: `getenv` gives null or a C string, and `getcwd` writes a C string of at most the given length. A
        // program has no other thread yet, and a library's `setenv` of a variable that exists only swaps one pointer,
        // which threads that read the environment can bear.
        unsafe {
            let value = libc::getenv(NAME.as_ptr());
            if value.is_null() || libc::getcwd(path.as_mut_ptr().cast(), path.len()).is_null() {
                return;
            }
            let value = std::ffi::CStr::from_ptr(value).to_bytes_with_nul();
            let end = libc::strlen(path.as_ptr().cast());
            if let Some([slash, rest @ ..]) = path.get_mut(end..=end + value.len())
                && !matches!(value[0], b'/' | 0)
            {
                *slash = b'/';
                rest.copy_from_slice(value);
                let is_set = libc::setenv(NAME.as_ptr(), path.as_ptr().cast(), 1) == 0;
                WAS_RELATIVE.store(is_set, Relaxed);
            }
        }
    }
    make_absolute
};
