//! State that takes no space in a compiled-out build.

use crate::ENABLED;

/// An `Option` that is zero-sized, and always empty, when profiling is compiled out.
#[derive(Clone, Copy, Debug)]
pub(crate) struct IfEnabled<T>([Option<T>; ENABLED as usize]);

impl<T> IfEnabled<T> {
    pub(crate) const EMPTY: Self = Self([const { None }; ENABLED as usize]);

    /// Compiled out, `make` is not called.
    #[inline(always)]
    pub(crate) fn new(make: impl FnOnce() -> Option<T>) -> Self {
        let mut make = Some(make);
        Self(std::array::from_fn(|_| make.take()?()))
    }

    #[inline(always)]
    pub(crate) fn get(&self) -> Option<&T> {
        self.0.first()?.as_ref()
    }

    #[inline(always)]
    pub(crate) fn get_mut(&mut self) -> Option<&mut T> {
        self.0.first_mut()?.as_mut()
    }

    #[inline(always)]
    pub(crate) fn take(&mut self) -> Option<T> {
        self.0.first_mut()?.take()
    }
}
