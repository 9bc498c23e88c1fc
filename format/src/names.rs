//! Names and paths, as every stored form knows them.

use std::iter::successors;

/// The domain of a site that names none.
pub const DEFAULT_DOMAIN: &str = "default";
/// The domain of custom operators, and of all that runs under them.
pub const CUSTOM_DOMAIN: &str = "Custom Operator";
/// The domain of what opscope adds: waits, arrows and overflow rows.
pub const OWN_DOMAIN: &str = "opscope";
/// The domain of the sampled functions that the command draws under a path.
pub const FUNCTION_DOMAIN: &str = "[function]";

/// The id of the path above all others. It has no name and no record.
pub const ROOT: u32 = 0;

/// A map for ids and other keys that are hashed on a hot path.
pub type IdMap<K, V> = std::collections::HashMap<K, V, foldhash::fast::FixedState>;

/// What a row, a counter, a marker, a kernel or a thread is called.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Name<'a> {
    /// The category that it belongs to.
    pub domain: &'a str,
    /// The name itself.
    pub name: &'a str,
    /// Tells apart functions that have the same default name.
    pub module: Option<&'a str>,
    /// The arguments that its row is split by.
    pub variant: Option<&'a str>,
}

impl<'a> Name<'a> {
    /// A name with no module and no variant.
    pub const fn plain(domain: &'a str, name: &'a str) -> Self {
        Self { domain, name, module: None, variant: None }
    }
}

/// One step of the call tree.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Path {
    /// The id of the path above, which is smaller than this path's.
    pub parent: u32,
    /// The id of the name of the row that it counts under.
    pub name: u32,
}

/// Says what the ids of one recording stand for.
pub trait Catalog {
    /// The name with this id.
    fn name(&self, id: u32) -> Name<'_>;

    /// The path with this id.
    fn path(&self, id: u32) -> Path;

    /// This path and those above it, without the root.
    fn ancestry(&self, path: u32) -> impl Iterator<Item = u32> {
        successors(Some(path), |&path| Some(self.path(path).parent))
            .take_while(|&path| path != ROOT)
    }
}

/// Folds recursion, which would otherwise make paths without end. `a/a` is `a`, and `a/b/a/b` is
/// `a/b`; but `seq/block/seq` stays, because no step in it has been taken before.
///
/// Returns the existing path that a call of `source` under `parent` folds into, if there is one. `step` gives a path's
/// parent, its source (the name that was called) and the custom operator that owns it. The root is path 0.
pub fn fold(
    parent: u32,
    source: u32,
    is_custom: bool,
    step: impl Fn(u32) -> [u32; 3],
) -> Option<u32> {
    let ancestry =
        successors(Some(parent), |&path| Some(step(path)[0])).take_while(|&path| path != 0);
    let mut same_name = ancestry.filter(|&path| step(path)[1] == source);
    if is_custom {
        return same_name.next();
    }
    let [_, source_above, owner_above] = step(parent);
    same_name.find(|&path| {
        let [before, _, owner] = step(path);
        (path == parent || step(before)[1] == source_above) && owner == owner_above
    })
}
