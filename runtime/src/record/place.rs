//! What a frame points to: a path, and this thread's statistics for it.
#![allow(unsafe_code)]

use std::ptr::{self, NonNull};
use std::sync::Arc;
use std::sync::atomic::{AtomicPtr, Ordering::Relaxed};

use super::cells::{Node, SingleWriterU64};
use crate::catalog::PathId;

/// A node, without the cost of counting references or checking an index.
///
/// Nodes are owned by their recorder's `ThreadState`, which never drops one. A `NodeRef` is kept
/// only inside that recorder, so it never outlives its node.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct NodeRef(NonNull<Node>);

impl NodeRef {
    pub(super) fn new(owned: &Arc<Node>) -> Self {
        Self(NonNull::from(&**owned))
    }
}

impl std::ops::Deref for NodeRef {
    type Target = Node;

    #[inline(always)]
    fn deref(&self) -> &Node {
        // SAFETY: the node is alive, by the rule above, and is only ever shared.
        unsafe { self.0.as_ref() }
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Place {
    Timed(NodeRef),
    /// The frame only sets the path.
    Untimed(PathId),
    /// A wait, under this path.
    Waiting(PathId),
}

impl Place {
    #[inline(always)]
    pub(super) fn node(self) -> Option<NodeRef> {
        if let Self::Timed(node) = self { Some(node) } else { None }
    }

    pub(super) fn is_untimed(self) -> bool {
        matches!(self, Self::Untimed(_))
    }
}

/// Set in the low half of a key, where no name's id reaches. The cache then has no child for it.
const HIDES_CHILDREN: u64 = 1 << 30;

const UNTIMED: *mut Node = ptr::null_mut();
const WAITING: *mut Node = ptr::without_provenance_mut(1);

/// A [`Place`] in a frame. Other threads may look at it, but never follow its pointer.
#[derive(Default)]
pub(super) struct PlaceCell {
    /// The path, shifted as in a key of the children's cache.
    key: SingleWriterU64,
    node: AtomicPtr<Node>,
}

impl PlaceCell {
    #[inline(always)]
    pub(super) fn set(&self, place: Place) {
        let (key, node) = match place {
            Place::Timed(node) => (node.key, node.0.as_ptr()),
            Place::Untimed(path) => (path.key(), UNTIMED),
            Place::Waiting(path) => (path.key(), WAITING),
        };
        self.key.set(key);
        self.node.store(node, Relaxed);
    }

    /// Sends the scopes that open directly on this frame to the general path.
    pub(super) fn hide_children(&self) {
        self.key.set(self.key.get() | HIDES_CHILDREN);
    }

    #[inline]
    pub(super) fn hides_children(&self) -> bool {
        self.key.get() & HIDES_CHILDREN != 0
    }

    pub(super) fn copy_from(&self, other: &Self) {
        self.key.set(other.key.get());
        self.node.store(other.node.load(Relaxed), Relaxed);
    }

    /// For the owning thread.
    #[inline(always)]
    pub(super) fn get(&self) -> Place {
        match NonNull::new(self.node.load(Relaxed)) {
            None => Place::Untimed(self.path()),
            Some(node) if node.as_ptr() == WAITING => Place::Waiting(self.path()),
            Some(node) => Place::Timed(NodeRef(node)),
        }
    }

    /// For any thread: whether the frame is a wait, unless it is untimed.
    pub(super) fn is_waiting(&self) -> Option<bool> {
        let node = self.node.load(Relaxed);
        (node != UNTIMED).then_some(node == WAITING)
    }

    #[inline(always)]
    pub(super) fn key(&self) -> u64 {
        self.key.get()
    }

    #[inline(always)]
    pub(super) fn path(&self) -> PathId {
        PathId::from_key(self.key.get())
    }
}
