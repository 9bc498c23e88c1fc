//! What a frame stands for: a path and, if the frame is timed, where this thread keeps the path's statistics.

use opscope_format::live::frames::{UNTIMED, WAITING};

use super::single_writer::SingleWriterU64;
use super::statistics::{Node, NodeLines};
use crate::catalog::PathId;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Place {
    Timed(Node),
    /// The frame only sets the path.
    Untimed(PathId),
    /// A wait, under this path.
    Waiting(PathId),
}

impl Place {
    #[inline(always)]
    pub(super) fn node(self) -> Option<Node> {
        if let Self::Timed(node) = self { Some(node) } else { None }
    }

    #[inline(always)]
    pub(super) fn is_untimed(self) -> bool {
        matches!(self, Self::Untimed(_))
    }
}

/// A bit in the low half of a frame's key, above every name's id. While it is set, every look-up of a child in the
/// cache misses, so the next scope cannot be opened as a plain one.
const HIDES_CHILDREN: u64 = 1 << 30;

/// A [`Place`] as it is stored in a frame.
#[repr(C)]
pub(super) struct PlaceCell {
    /// The path, shifted as in a key of the children's cache.
    key: SingleWriterU64,
    /// A timed frame's `NodeLines`, whose high half is never zero; or else `UNTIMED` or `WAITING`.
    lines: SingleWriterU64,
}

impl PlaceCell {
    #[inline(always)]
    pub(super) fn set(&self, place: Place) {
        let (path, lines) = match place {
            Place::Timed(node) => (node.path, node.lines().to_word()),
            Place::Untimed(path) => (path, UNTIMED),
            Place::Waiting(path) => (path, WAITING),
        };
        self.key.set(path.key());
        self.lines.set(lines);
    }

    #[inline(always)]
    pub(super) fn get(&self) -> Place {
        match self.lines.get() {
            UNTIMED => Place::Untimed(self.path()),
            WAITING => Place::Waiting(self.path()),
            _ => Place::Timed(self.timed()),
        }
    }

    /// The node of a frame that is known to be timed.
    #[inline(always)]
    pub(super) fn timed(&self) -> Node {
        self.lines().node(self.path())
    }

    /// The arena offsets of a frame that is known to be timed.
    #[inline(always)]
    pub(super) fn lines(&self) -> NodeLines {
        NodeLines::from_word(self.lines.get())
    }

    /// Sets or clears `HIDES_CHILDREN`. A ticket's frame sets it, so that the scope that opens inside takes the
    /// ticket's waits and parent.
    #[inline]
    pub(super) fn set_hides_children(&self, hides: bool) {
        self.key.set(self.path().key() | if hides { HIDES_CHILDREN } else { 0 });
    }

    #[inline]
    pub(super) fn hides_children(&self) -> bool {
        self.key.get() & HIDES_CHILDREN != 0
    }

    pub(super) fn copy_from(&self, other: &Self) {
        self.key.set(other.key.get());
        self.lines.set(other.lines.get());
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
