//! The call tree, folded and bounded as the recorder's is.

use foldhash::HashMap;
use opscope_format::limits::{PATH_DEPTH, PATHS};
use opscope_format::names::{Path, fold};
use opscope_format::report::{PathRow, Row};

use crate::analysis::calls::NONE;

pub const ROOT: u32 = opscope_format::names::ROOT;
/// The path `[overflow: paths]`, which takes the calls that are past the limits on paths.
const OVERFLOW: u32 = 1;

pub struct Node {
    pub parent: u32,
    pub row: u32,
    depth: u16,
    /// Only its figures are filled in.
    pub figures: PathRow,
}

pub struct Tree {
    nodes: Vec<Node>,
    children: HashMap<(u32, u32), u32>,
    pub has_overflowed: bool,
}

impl Tree {
    pub fn new(overflow_row: u32) -> Self {
        let top = |row| Node { parent: ROOT, row, depth: 0, figures: PathRow::default() };
        let nodes = vec![top(u32::MAX), top(overflow_row)];
        Self { nodes, children: HashMap::default(), has_overflowed: false }
    }

    #[inline]
    pub fn get(&mut self, path: u32) -> &mut Node {
        &mut self.nodes[path as usize]
    }

    /// The path of `row` under `parent`, which is added if it is new. If `row` recurses, this is an existing path
    /// further up.
    #[inline]
    pub fn child(&mut self, parent: u32, row: u32, is_custom: bool) -> u32 {
        self.children
            .get(&(parent, row))
            .copied()
            .unwrap_or_else(|| self.add(parent, row, is_custom))
    }

    fn add(&mut self, parent: u32, row: u32, is_custom: bool) -> u32 {
        // A row's name already says which custom operator owns it.
        let step =
            |path: u32| [self.nodes[path as usize].parent, self.nodes[path as usize].row, ROOT];
        let depth = self.nodes[parent as usize].depth + 1;
        let path = match fold(parent, row, is_custom, step) {
            Some(earlier) => earlier,
            None if parent == OVERFLOW || depth > PATH_DEPTH || self.nodes.len() >= PATHS => {
                self.has_overflowed = true;
                return OVERFLOW;
            }
            None => {
                self.nodes.push(Node { parent, row, depth, figures: PathRow::default() });
                self.nodes.len() as u32 - 1
            }
        };
        self.children.insert((parent, row), path);
        path
    }

    /// This path and those above it, without the root.
    fn ancestry(&self, path: u32) -> impl Iterator<Item = u32> {
        std::iter::successors(Some(path), |&path| Some(self.nodes[path as usize].parent))
            .take_while(|&path| path != ROOT)
    }

    pub fn rows_above(&self, path: u32) -> impl Iterator<Item = u32> {
        self.ancestry(path).map(|path| self.nodes[path as usize].row)
    }

    /// The path's parent and name, with the index of its row in place of a name's id.
    pub fn path(&self, path: u32) -> Path {
        Path { parent: self.nodes[path as usize].parent, name: self.nodes[path as usize].row }
    }

    /// The index of a path in the result of [`Self::names`].
    pub fn table_index(path: u32) -> u32 {
        path.checked_sub(1).unwrap_or(NONE)
    }

    /// The parent and the name of each path but the root, as a table of calls wants them.
    pub fn names(&self, rows: &[Row]) -> Vec<(u32, String)> {
        let name =
            |node: &Node| (Self::table_index(node.parent), rows[node.row as usize].name.clone());
        self.nodes[1..].iter().map(name).collect()
    }

    pub fn into_paths(self, rows: &[Row]) -> Vec<PathRow> {
        let first = if self.has_overflowed { OVERFLOW } else { OVERFLOW + 1 };
        let describe = |Node { parent, row, figures: mut path, .. }: Node| {
            path.parent = parent.checked_sub(first).map(|parent| parent as usize);
            path.name.clone_from(&rows[row as usize].name);
            path.domain.clone_from(&rows[row as usize].domain);
            path.variant.clone_from(&rows[row as usize].variant);
            path
        };
        self.nodes.into_iter().skip(first as usize).map(describe).collect()
    }
}
