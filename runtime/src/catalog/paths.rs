//! The tree of paths. A path is (parent path, name), and all work is charged to one.

use std::collections::HashMap;
use std::iter::successors;
use std::sync::{Mutex, MutexGuard};

use foldhash::fast::FixedState;

use opscope_format::names::fold;

use super::names::{self, CUSTOM_DOMAIN, OWN_DOMAIN};
use super::{Name, NameId, Role, Table};
use crate::{limits, os};

/// A parent's id is smaller than its children's.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct PathId(pub(crate) u32);

pub(crate) struct Path {
    pub(crate) parent: PathId,
    /// The name that the site gave.
    pub(crate) source: NameId,
    /// The row that it counts under: `T::dot` for `dot` under the custom operator `T`.
    pub(crate) row: NameId,
    /// The nearest custom operator, this path included, or the root.
    owner: PathId,
    depth: u16,
}

const fn top_level(name: NameId) -> Path {
    Path { parent: PathId::ROOT, source: name, row: name, owner: PathId::ROOT, depth: 0 }
}

const BUILT_IN: [Path; 3] =
    [top_level(NameId::NONE), top_level(NameId::TOO_MANY_PATHS), top_level(NameId::TOO_DEEP)];

impl PathId {
    pub(crate) const ROOT: Self = Self(0);
    pub(crate) const TOO_MANY: Self = Self(1);
    pub(crate) const TOO_DEEP: Self = Self(2);

    pub(crate) fn get(self) -> &'static Path {
        let built_in = || BUILT_IN.get(self.0 as usize).unwrap_or(&BUILT_IN[0]);
        PATHS.get(self.0).unwrap_or_else(built_in)
    }

    /// The id in the high half of a word, which leaves the low half for a child's name.
    #[inline(always)]
    pub(crate) fn key(self) -> u64 {
        u64::from(self.0) << 32
    }

    #[inline(always)]
    pub(crate) fn from_key(key: u64) -> Self {
        Self((key >> 32) as u32)
    }

    /// This path and those above it, without the root.
    pub(crate) fn ancestry(self) -> impl Iterator<Item = Self> {
        successors(Some(self), |path| Some(path.get().parent))
            .take_while(|&path| path != Self::ROOT)
    }
}

pub(crate) type Index = HashMap<(PathId, NameId), PathId, FixedState>;

static PATHS: Table<Path> = Table::new();
static INDEX: Mutex<Index> = Mutex::new(HashMap::with_hasher(FixedState::with_seed(0)));

pub(crate) fn lock() -> MutexGuard<'static, Index> {
    os::lock(&INDEX)
}

/// The path of `source` when it runs under `within`.
pub(crate) fn child(within: PathId, source: NameId) -> PathId {
    if within == PathId::TOO_MANY || within == PathId::TOO_DEEP {
        return within;
    }
    // Sub-operators stand beside the body that pushed them, not under it.
    let in_body = within.get().source.get().role == Role::Body;
    let parent = if in_body { within.get().parent } else { within };
    if let Some(earlier) = repeated(parent, source) {
        return earlier;
    }
    let mut index = lock();
    if let Some(&known) = index.get(&(parent, source)) {
        return known;
    }
    if index.len() >= limits::PATHS {
        return PathId::TOO_MANY;
    }
    let above = parent.get();
    if above.depth >= limits::PATH_DEPTH {
        return PathId::TOO_DEEP;
    }
    let id = PathId((BUILT_IN.len() + index.len()) as u32);
    let row = row_name(above, source);
    let owner = if row.get().role == Role::Custom { id } else { above.owner };
    PATHS.insert(id.0, Path { parent, source, row, owner, depth: above.depth + 1 });
    index.insert((parent, source), id);
    id
}

fn repeated(parent: PathId, source: NameId) -> Option<PathId> {
    let step = |id| {
        let path = PathId(id).get();
        [path.parent.0, path.source.0, path.owner.0]
    };
    fold(parent.0, source.0, source.get().role == Role::Custom, step).map(PathId)
}

fn row_name(above: &Path, source: NameId) -> NameId {
    let own = source.get();
    if above.owner == PathId::ROOT || own.domain == OWN_DOMAIN {
        return source;
    }
    let owner = above.owner.get().row.get();
    let name = format!("{}::{}", owner.name, own.name);
    let variant = if own.role == Role::Body { owner.variant } else { own.variant };
    // Two different sites must not count one call twice in one row: the second keeps its domain.
    let clashes = own.role == Role::Plain
        && [above.source, NameId::BODY, NameId::PYTHON_BODY].iter().any(|other| {
            let other = other.get();
            let is_same_site = Name { variant: own.variant, ..*other } == *own;
            (other.name, other.module) == (own.name, own.module) && !is_same_site
        });
    let module = if clashes { Some(own.domain) } else { own.module };
    names::run_time(Name { domain: CUSTOM_DOMAIN, name: &name, module, variant, role: own.role })
}
