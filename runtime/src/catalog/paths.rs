//! The tree of paths. A path is (parent path, name), and all work is charged to one.

use std::iter::successors;

use opscope_format::live::layout::Entry;
use opscope_format::names::fold;

use super::names::{CUSTOM_DOMAIN, OWN_DOMAIN};
use super::recorded::{Budget, Catalog, Index};
use super::{Name, NameId, Role};
use crate::{limits, os};

/// The id of a path, valid within one recording. A parent's id is smaller than its children's.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct PathId(pub(crate) u32);

pub(crate) struct Path {
    pub(crate) parent: PathId,
    /// The name that the site gave.
    pub(crate) source: NameId,
    /// The row that it counts under: `T::dot` for `dot` under the custom operator `T`.
    pub(crate) row: NameId,
    /// The nearest custom operator, this path included, or the root.
    pub(crate) owner: PathId,
    /// The nearest custom operator above this path, or the root.
    outer_owner: PathId,
    depth: u16,
}

const fn top_level(name: NameId) -> Path {
    let root = PathId::ROOT;
    Path { parent: root, source: name, row: name, owner: root, outer_owner: root, depth: 0 }
}

const BUILT_IN: [Path; 3] =
    [top_level(NameId::NONE), top_level(NameId::TOO_MANY_PATHS), top_level(NameId::TOO_DEEP)];

impl PathId {
    pub(crate) const ROOT: Self = Self(0);
    /// Past the limit on the number of paths, or on their depth, a call goes under `TOO_MANY` or `TOO_DEEP` in
    /// place of its real callers. Each has one child for each row, so rows stay exact.
    pub(crate) const TOO_MANY: Self = Self(1);
    pub(crate) const TOO_DEEP: Self = Self(2);

    /// The id in the high half of a word, which leaves the low half for a child's name.
    #[inline(always)]
    pub(crate) fn key(self) -> u64 {
        u64::from(self.0) << 32
    }

    #[inline(always)]
    pub(crate) fn from_key(key: u64) -> Self {
        Self((key >> 32) as u32)
    }

    pub(crate) fn is_cut(self) -> bool {
        self == Self::TOO_MANY || self == Self::TOO_DEEP
    }
}

impl Catalog {
    pub(crate) fn path(&self, id: PathId) -> &Path {
        let built_in = || BUILT_IN.get(id.0 as usize).unwrap_or(&BUILT_IN[0]);
        self.paths.get(id.0).unwrap_or_else(built_in)
    }

    /// This path and those above it, without the root.
    pub(crate) fn ancestry(&self, path: PathId) -> impl Iterator<Item = PathId> {
        successors(Some(path), |&path| Some(self.path(path).parent))
            .take_while(|&path| path != PathId::ROOT)
    }

    /// The path of `source` when it runs under `within`.
    pub(crate) fn child(&self, within: PathId, source: NameId) -> PathId {
        // A custom operator's sub-operators are children of the operator, beside the body that pushed them.
        let in_body = self.name(self.path(within).source).role == Role::Body;
        let parent = if in_body { self.path(within).owner } else { within };
        let source = self.first_id(source);
        if let Some(earlier) = self.repeated(parent, source) {
            return earlier;
        }
        let mut index = os::lock(&self.index);
        if let Some(&known) = index.paths.get(&(parent, source)) {
            return known;
        }
        let above = self.path(parent);
        let row = self.row_name(&mut index, above, source);
        let (parent, key) = if above.parent.is_cut() {
            (above.parent, row)
        } else if index.whole_paths >= limits::PATHS {
            (PathId::TOO_MANY, row)
        } else if above.depth >= limits::PATH_DEPTH {
            (PathId::TOO_DEEP, row)
        } else {
            index.whole_paths += 1;
            (parent, source)
        };
        let id = PathId((BUILT_IN.len() + index.paths.len()) as u32);
        *index.paths.entry((parent, key)).or_insert_with(|| {
            let (outer_owner, depth) = (above.owner, self.path(parent).depth + 1);
            let owner = if self.name(row).role == Role::Custom { id } else { outer_owner };
            self.paths.insert(id.0, Path { parent, source, row, owner, outer_owner, depth });
            self.note_path(id);
            id
        })
    }

    pub(super) fn note_path(&self, id: PathId) {
        let Path { parent, row, .. } = self.path(id);
        let entry = Entry::Path { id: id.0, parent: parent.0, name: row.0 };
        self.black_box.iter().for_each(|it| it.note(&entry));
    }

    /// The earlier path that `source` returns to, if it recurses.
    fn repeated(&self, parent: PathId, source: NameId) -> Option<PathId> {
        if self.name(source).role == Role::Custom {
            // Custom operators are searched by owner, not by parent: the owners are known even under an overflow
            // path, and they decide the rows' names.
            let outer = |&owner: &PathId| Some(self.path(owner).outer_owner);
            let owners = successors(Some(self.path(parent).owner), outer);
            let mut owners = owners.take_while(|&owner| owner != PathId::ROOT);
            return owners.find(|&owner| self.path(owner).source == source);
        }
        let step = |id| {
            let path = self.path(PathId(id));
            [path.parent.0, path.source.0, path.owner.0]
        };
        fold(parent.0, source.0, false, step).map(PathId)
    }

    fn row_name(&self, index: &mut Index, above: &Path, source: NameId) -> NameId {
        let own = self.name(source);
        if above.owner == PathId::ROOT || own.domain == OWN_DOMAIN {
            return source;
        }
        let owner = self.name(self.path(above.owner).row);
        let name = format!("{}::{}", owner.name, own.name);
        let variant = if own.role == Role::Body { owner.variant } else { own.variant };
        // Two different sites could get the same row name here, and count one call twice. The inner one shows its
        // domain in place of a module, which makes it another row.
        let clashes = own.role == Role::Plain
            && [above.source, NameId::BODY, NameId::PYTHON_BODY].iter().any(|&other| {
                let other = self.name(other);
                let is_same_site = Name { variant: own.variant, ..other } == own;
                (other.name, other.module) == (own.name, own.module) && !is_same_site
            });
        let module = if clashes { Some(own.domain) } else { own.module };
        let name = Name { domain: CUSTOM_DOMAIN, name: &name, module, variant, role: own.role };
        self.intern_in(index, name, Budget::Names).unwrap_or(NameId::TOO_MANY_NAMES)
    }
}
