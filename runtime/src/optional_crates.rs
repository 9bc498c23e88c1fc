//! The types from other crates that only a recording needs.
//!
//! With `enable` off the recorder is still compiled, and never runs. It then gets the plain types
//! below, so that a library's users do not build those crates.

#[cfg(not(feature = "enable"))]
pub(crate) use plain::{FastState, OnceBox, QualityState, Slab};
#[cfg(feature = "enable")]
pub(crate) use {
    foldhash::fast::FixedState as FastState, foldhash::quality::FixedState as QualityState,
    once_cell::race::OnceBox, slab::Slab,
};

#[cfg(not(feature = "enable"))]
mod plain {
    use std::collections::BTreeMap;
    use std::sync::OnceLock;

    pub(crate) use opscope_format::names::{PlainState as FastState, PlainState as QualityState};

    /// Unlike `once_cell`'s `OnceBox`, this one can block. That matters only in forks and signal handlers during a
    /// recording, and this build never records.
    pub(crate) struct OnceBox<T>(OnceLock<Box<T>>);

    impl<T> OnceBox<T> {
        pub(crate) const fn new() -> Self {
            Self(OnceLock::new())
        }

        pub(crate) fn get(&self) -> Option<&T> {
            self.0.get().map(Box::as_ref)
        }

        pub(crate) fn get_or_init(&self, make: impl FnOnce() -> Box<T>) -> &T {
            self.0.get_or_init(make)
        }
    }

    pub(crate) struct Slab<T>(BTreeMap<usize, T>);

    impl<T> Default for Slab<T> {
        fn default() -> Self {
            Self(BTreeMap::new())
        }
    }

    impl<T> Slab<T> {
        pub(crate) fn insert(&mut self, value: T) -> usize {
            let key = self.0.last_key_value().map_or(0, |(last, _)| last + 1);
            self.0.insert(key, value);
            key
        }

        pub(crate) fn try_remove(&mut self, key: usize) -> Option<T> {
            self.0.remove(&key)
        }

        pub(crate) fn iter(&self) -> impl Iterator<Item = (&usize, &T)> {
            self.0.iter()
        }
    }

    impl<T> IntoIterator for Slab<T> {
        type Item = (usize, T);
        type IntoIter = std::collections::btree_map::IntoIter<usize, T>;

        fn into_iter(self) -> Self::IntoIter {
            self.0.into_iter()
        }
    }
}
