//! Strings that are returned to C, stored for each thread so that the caller need not free them.

use std::ffi::{CString, c_char};

/// One text for each thread, which outlasts thread-local destructors and exit handlers. A
/// `thread_local!` would be freed before some of those.
pub(crate) struct ThreadText(system::Key);

impl ThreadText {
    pub(crate) const fn new() -> Self {
        Self(system::Key::new())
    }

    /// Gives nothing if the system has no room.
    pub(crate) fn replace(&self, text: &str) -> Option<*const c_char> {
        system::set(&self.0, CString::new(text.replace('\0', "\u{fffd}")).ok()?)
    }

    pub(crate) fn get(&self) -> *const c_char {
        system::get(&self.0).unwrap_or(c"".as_ptr())
    }
}

#[cfg(unix)]
mod system {
    use super::{CString, c_char};

    /// Racing threads each make one, and none waits: a forked child could wait for ever.
    pub(super) type Key = once_cell::race::OnceBox<Option<libc::pthread_key_t>>;

    fn created(key: &Key) -> Option<libc::pthread_key_t> {
        *key.get_or_init(|| {
            let mut key = 0;
            // SAFETY: `key` is writable, and only ever holds what `strdup` gave. Its destructor
            // is libc's, and so outlives a `dlclose` of this library.
            let is_created = unsafe { libc::pthread_key_create(&mut key, Some(libc::free)) } == 0;
            Box::new(is_created.then_some(key))
        })
    }

    pub(super) fn set(key: &Key, text: CString) -> Option<*const c_char> {
        let key = created(key)?;
        // SAFETY: the key is never deleted, and the one of the two texts that it does not hold
        // afterwards has no other owner.
        unsafe {
            let (old, new) = (libc::pthread_getspecific(key), libc::strdup(text.as_ptr()));
            let is_set = !new.is_null() && libc::pthread_setspecific(key, new.cast()) == 0;
            libc::free(if is_set { old } else { new.cast() });
            is_set.then_some(new.cast_const())
        }
    }

    pub(super) fn get(key: &Key) -> Option<*const c_char> {
        // SAFETY: the key is never deleted.
        let text = unsafe { libc::pthread_getspecific(created(key)?) };
        (!text.is_null()).then_some(text.cast_const().cast())
    }
}

/// Here the text does end with the thread-local destructors.
#[cfg(not(unix))]
mod system {
    use std::cell::RefCell;
    use std::collections::HashMap;

    use super::{CString, c_char};

    /// Known by its address.
    pub(super) type Key = std::sync::Once;

    thread_local!(static TEXTS: RefCell<HashMap<*const Key, CString>> = RefCell::default());

    pub(super) fn set(key: &Key, text: CString) -> Option<*const c_char> {
        TEXTS.try_with(|texts| texts.borrow_mut().insert(key, text)).ok().and_then(|_| get(key))
    }

    pub(super) fn get(key: &Key) -> Option<*const c_char> {
        TEXTS.try_with(|texts| texts.borrow().get(&(key as _)).map(|text| text.as_ptr())).ok()?
    }
}
