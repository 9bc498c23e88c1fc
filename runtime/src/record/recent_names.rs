//! The run-time names that a thread has used last, found by their address and without a hash.

use crate::catalog::sites::Site;
use crate::catalog::{NameId, spread};

const SLOTS: usize = 64;

type Entry = (&'static Site, &'static str, NameId);

/// An address only picks the slot: the text there is compared, since it may have changed.
pub(super) struct RecentNames(Box<[Option<Entry>; SLOTS]>);

impl RecentNames {
    pub(super) fn new() -> Self {
        Self(Box::new([None; SLOTS]))
    }

    #[inline]
    fn slot(text: &str) -> usize {
        let key = (text.as_ptr().addr() ^ text.len().rotate_left(20)) as u64;
        spread(key) % SLOTS
    }

    #[inline]
    pub(super) fn get(&self, site: &Site, text: &str) -> Option<NameId> {
        let (known_site, known_text, id) = self.0[Self::slot(text)]?;
        (std::ptr::eq(known_site, site) && known_text == text).then_some(id)
    }

    pub(super) fn insert(&mut self, site: &'static Site, text: &str, id: NameId) {
        self.0[Self::slot(text)] = Some((site, id.get().name, id));
    }
}
