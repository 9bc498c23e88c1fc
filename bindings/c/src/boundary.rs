//! What crosses the boundary: pointers, text, errors and no panics.

use std::borrow::Cow;
use std::ffi::{CStr, OsString, c_char, c_int, c_void};
use std::mem::MaybeUninit;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::{ptr, slice};

use opscope_bindings::{Error, Result};

use crate::thread_text::ThreadText;

/// An object. It may be used on any thread, and is never dereferenced.
pub type opscope_handle = *mut c_void;

/// Something that is open on one thread until `opscope_end`. It is never 0.
pub type opscope_guard = u64;

static LAST_ERROR: ThreadText = ThreadText::new();
static LAST_TEXT: ThreadText = ThreadText::new();

/// Why this thread's last failed call failed, or "" if none has. The text stays valid until the
/// next failure on this thread.
#[unsafe(no_mangle)]
pub extern "C" fn opscope_last_error() -> *const c_char {
    LAST_ERROR.get()
}

/// Runs the body of a function, and turns an error or a panic into -1.
#[inline(always)]
pub(crate) fn call(body: impl FnOnce() -> Result) -> c_int {
    #[cold]
    fn fail(error: Error) -> c_int {
        LAST_ERROR.replace(&error.to_string());
        -1
    }
    catch_unwind(AssertUnwindSafe(|| body().map_or_else(fail, |()| 0))).unwrap_or_else(|panic| {
        let text = panic.downcast_ref::<String>().map(String::as_str);
        let text = text.or(panic.downcast_ref::<&str>().copied()).unwrap_or("no message");
        fail(Error::Value(format!("a bug in opscope caused a panic: {text}")))
    })
}

#[cold]
pub(crate) fn null(what: &str) -> Error {
    Error::Value(format!("{what} is null"))
}

// Rust never builds one, so each comes with the caller's promise that it is null or has an end.
/// Text that ends with a NUL. It is copied, and invalid UTF-8 in it is replaced.
#[repr(transparent)]
#[derive(Clone, Copy)]
pub struct opscope_string(*const c_char);

impl opscope_string {
    pub(crate) fn is_null(self) -> bool {
        self.0.is_null()
    }

    fn bytes(&self, what: &str) -> Result<&[u8]> {
        // SAFETY: it is not null, so by the caller's promise it ends with a NUL.
        (!self.is_null())
            .then(|| unsafe { CStr::from_ptr(self.0) }.to_bytes())
            .ok_or_else(|| null(what))
    }

    /// Invalid UTF-8 is replaced.
    pub(crate) fn text(&self, what: &str) -> Result<Cow<'_, str>> {
        self.bytes(what).map(String::from_utf8_lossy)
    }

    /// A path keeps its bytes, where the system allows that.
    pub(crate) fn path(&self, what: &str) -> Result<OsString> {
        #[cfg(unix)]
        return Ok(std::os::unix::ffi::OsStringExt::from_vec(self.bytes(what)?.to_vec()));
        #[cfg(not(unix))]
        return Ok(self.text(what)?.into_owned().into());
    }
}

/// Where the caller wants a result. C passes a plain pointer.
type Out<'a, T> = Option<&'a mut MaybeUninit<T>>;

/// Fills `out`, which is `empty` after a failure. Nothing is made if `out` is null.
#[inline(always)]
pub(crate) fn give<T>(out: Out<'_, T>, empty: T, make: impl FnOnce() -> Result<T>) -> c_int {
    call(|| {
        let out = out.ok_or_else(|| null("the pointer for the result"))?.write(empty);
        *out = make()?;
        Ok(())
    })
}

pub(crate) fn give_handle(
    out: Out<'_, opscope_handle>,
    make: impl FnOnce() -> Result<usize>,
) -> c_int {
    give(out, ptr::null_mut(), || make().map(ptr::without_provenance_mut))
}

/// The text lives until this thread's next one.
pub(crate) fn give_text(
    out: Out<'_, *const c_char>,
    make: impl FnOnce() -> Result<String>,
) -> c_int {
    give(out, c"".as_ptr(), || {
        LAST_TEXT.replace(&make()?).ok_or(Error::State("the system has no room for the text"))
    })
}

/// # Safety
/// `items` is null, or points to `count` items that outlive the result.
pub(crate) unsafe fn array<'a, T>(what: &str, items: *const T, count: c_int) -> Result<&'a [T]> {
    match usize::try_from(count) {
        Err(_) => Err(Error::invalid("count", count, "zero or more")),
        Ok(0) => Ok(&[]),
        Ok(_) if items.is_null() => Err(null(what)),
        // SAFETY: the caller's promise.
        Ok(count) => Ok(unsafe { slice::from_raw_parts(items, count) }),
    }
}

/// # Safety
/// As for [`array`], for both.
pub(crate) unsafe fn options(
    count: c_int,
    keys: *const opscope_string,
    values: *const opscope_string,
) -> Result<Vec<(String, OsString)>> {
    // SAFETY: the caller's promise.
    let (keys, values) = unsafe { (array("keys", keys, count)?, array("values", values, count)?) };
    let pairs = keys.iter().zip(values);
    pairs
        .map(|(key, value)| Ok((key.text("a key")?.into_owned(), value.path("a value")?)))
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_panic_becomes_an_error() {
        assert_eq!(call(|| panic!("it broke {}", 1 + 1)), -1);
        // SAFETY: the text ends with a NUL, and no call replaces it meanwhile.
        let message = unsafe { CStr::from_ptr(opscope_last_error()) };
        assert_eq!(message.to_str(), Ok("a bug in opscope caused a panic: it broke 2"));
    }
}
