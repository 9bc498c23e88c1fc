//! Which file the code at each of a process's addresses comes from.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

#[derive(Clone)]
pub struct Mapping {
    pub start: u64,
    pub end: u64,
    /// The place in the file of the byte at `start`.
    pub offset: u64,
    /// As the process sees it. Memory with no file has a name in brackets, `//anon` or none.
    pub path: Arc<Path>,
    pub inode: u64,
    /// A time at which `path` still named the mapped file.
    pub made_unix_ns: u64,
}

/// By their starts. None overlap.
#[derive(Clone, Default)]
pub struct Mappings(BTreeMap<u64, Mapping>);

impl Mappings {
    /// The kernel does not report what is unmapped. So a new mapping takes the place of whatever it overlaps.
    pub fn add(&mut self, new: Mapping) {
        let earlier = self.0.range(..new.end).rev().map(|(_, old)| old);
        for old in Vec::from_iter(earlier.take_while(|old| old.end > new.start).cloned()) {
            self.0.remove(&old.start);
            if old.end > new.end {
                let offset = old.offset.wrapping_add(new.end - old.start);
                self.0.insert(new.end, Mapping { start: new.end, offset, ..old.clone() });
            }
            if old.start < new.start {
                self.0.insert(old.start, Mapping { end: new.start, ..old });
            }
        }
        self.0.insert(new.start, new);
    }

    pub fn at(&self, address: u64) -> Option<&Mapping> {
        self.0.range(..=address).next_back().map(|(_, it)| it).filter(|it| address < it.end)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_new_mapping_replaces_only_the_part_that_it_covers() {
        let mut all = Mappings::default();
        for (start, end, inode) in [(100, 200, 1), (200, 300, 2), (120, 130, 3), (190, 210, 4)] {
            let path = Path::new("").into();
            all.add(Mapping { start, end, offset: 0, path, inode, made_unix_ns: 0 });
        }
        let place = |address| all.at(address).map(|it| (it.inode, it.offset + address - it.start));
        assert_eq!([99, 300].map(place), [None, None]);
        let expected = [(1, 19), (3, 0), (1, 30), (4, 10), (2, 10)];
        assert_eq!([119, 120, 130, 200, 210].map(place), expected.map(Some));
    }
}
