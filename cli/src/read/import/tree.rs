//! The call tree, folded and bounded as the recorder's is.

use foldhash::HashMap;
use opscope_format::limits::{PATH_DEPTH, PATHS};
use opscope_format::names::{Path, ROOT, fold};
use opscope_format::record::{Dictionary, Record};

/// The path `[overflow: paths]`, which takes the calls that are past the limits on paths.
const OVERFLOW: u32 = 1;

pub struct Tree {
    /// Each path, with its depth.
    paths: Vec<(Path, u16)>,
    children: HashMap<(u32, u32), u32>,
    /// How many of the paths the dictionary has been given.
    defined: usize,
    pub has_overflowed: bool,
}

impl Tree {
    pub fn new(overflow_name: u32) -> Self {
        let paths = [0, overflow_name].map(|name| (Path { parent: ROOT, name }, 0)).to_vec();
        Self { paths, children: HashMap::default(), defined: 1, has_overflowed: false }
    }

    /// The path of `name` under `parent`, which is added if it is new. If `name` recurses, this is an existing path
    /// further up.
    #[inline]
    pub fn child(&mut self, parent: u32, name: u32, is_custom: bool) -> u32 {
        self.children
            .get(&(parent, name))
            .copied()
            .unwrap_or_else(|| self.add(parent, name, is_custom))
    }

    fn add(&mut self, parent: u32, name: u32, is_custom: bool) -> u32 {
        // A name already says which custom operator owns it.
        let step = |path: u32| [self.path(path).parent, self.path(path).name, ROOT];
        let depth = self.paths[parent as usize].1 + 1;
        let path = match fold(parent, name, is_custom, step) {
            Some(earlier) => earlier,
            None if parent == OVERFLOW || depth > PATH_DEPTH || self.paths.len() >= PATHS => {
                self.has_overflowed = true;
                return OVERFLOW;
            }
            None => {
                self.paths.push((Path { parent, name }, depth));
                self.paths.len() as u32 - 1
            }
        };
        self.children.insert((parent, name), path);
        path
    }

    pub fn path(&self, path: u32) -> Path {
        self.paths[path as usize].0
    }

    /// The names on a path, from its end.
    pub fn names(&self, path: u32) -> impl Iterator<Item = u32> {
        let paths = std::iter::successors(Some(path), |&path| Some(self.path(path).parent));
        paths.take_while(|&path| path != ROOT).map(|path| self.path(path).name)
    }

    /// Gives the dictionary the paths that are new.
    #[inline]
    pub fn define_in(&mut self, dictionary: &mut Dictionary) {
        for id in std::mem::replace(&mut self.defined, self.paths.len())..self.paths.len() {
            dictionary.learn(&Record::Path(id as u32, self.paths[id].0));
        }
    }
}
