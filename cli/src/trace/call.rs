//! What is kept of each span. These types make up most of the command's memory, so they are kept small.

use opscope_format::names::{Catalog, OWN_DOMAIN};
use opscope_format::record::Kind;

use crate::read::{Label, NONE, Tables, Window};

/// In [`Call::origin`], this bit marks an origin that is shared with the previous span under the same ticket.
pub const SHARED_ORIGIN: u32 = 1 << 31;

/// A span on a track's stack. It is all that a report needs.
#[derive(Clone, Copy)]
pub struct Frame {
    pub start: i64,
    pub end: i64,
    pub label: u32,
    /// Its index among the calls, if those are kept.
    pub call: u32,
}

const _: () = assert!(size_of::<Frame>() == 24);

/// Any span, with its place in the tree of calls.
#[derive(Clone, Copy)]
pub struct Call {
    pub start: i64,
    pub end: i64,
    pub label: u32,
    /// For a call on no stack, the thread on which it began.
    pub track: u32,
    /// The number under which its arguments are saved.
    pub event: u32,
    /// An index among the origins, or [`NONE`].
    pub origin: u32,
    /// The span that it stands under, or [`NONE`]. For a poll or a body, that is the call that it is part of.
    pub parent: u32,
    /// Its place in the order of the records. Of two spans with the same times, the outer comes later.
    pub order: u32,
}

const _: () = assert!(size_of::<Call>() == 40);

impl Call {
    pub fn duration(&self) -> u64 {
        self.end.abs_diff(self.start)
    }
}

/// What linking needs of a label, looked up once.
#[derive(Clone, Copy)]
pub struct Placing {
    pub label: Label,
    pub bounds: Window,
    /// The path under which such a span begins, or [`NONE`] if a full tree does not say.
    pub outside: u32,
    /// The path under which the spans inside it begin.
    pub inside: u32,
}

impl Placing {
    pub fn of_all(tables: &Tables) -> Vec<Self> {
        let is_body = |label: &&Label| matches!(label.kind, Some(Kind::Body | Kind::BodyPoll));
        let bodies = tables.labels.iter().filter(is_body).map(|it| (it.recording, it.path));
        let bodies = foldhash::HashSet::from_iter(bodies);
        let place = |&label: &Label| {
            let dictionary = tables.dictionary(&label);
            let parent = |path| dictionary.path(path).parent;
            // A custom operator's children stand beside its body.
            let is_in_body = bodies.contains(&(label.recording, label.path));
            let inside = if is_in_body { parent(label.path) } else { label.path };
            // A wait, bound work and GPU work have the path of the scope that they belong to.
            let outside = match label.kind {
                None | Some(Kind::Wait | Kind::Bound) => inside,
                Some(_) => parent(inside),
            };
            let is_overflow = |path| {
                let name = dictionary.name(dictionary.path(path).name);
                (name.domain, name.name) == (OWN_DOMAIN, "[overflow: paths]")
            };
            let has_overflowed = dictionary.ancestry(label.path).take(2).any(is_overflow);
            let bounds = tables.recordings[label.recording as usize].bounds();
            Self { label, bounds, outside: if has_overflowed { NONE } else { outside }, inside }
        };
        tables.labels.iter().map(place).collect()
    }
}
