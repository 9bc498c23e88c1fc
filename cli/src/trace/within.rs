//! `--within`: the calls that a name or a glob stands for.

use opscope_format::names::Catalog;
use wildmatch::WildMatch;

use crate::read::Tables;

pub struct Pattern {
    text: String,
    glob: WildMatch,
}

impl Pattern {
    pub fn new(text: &str) -> Self {
        Self { text: text.to_owned(), glob: WildMatch::new(text) }
    }

    /// A name also matches with a module, a variant or a step's number after it.
    pub fn matches(&self, name: &str) -> bool {
        let has_suffix = |rest: &str| [" (", " [", "#"].iter().any(|it| rest.starts_with(it));
        let without_variant = name.split(" [").next().unwrap_or(name);
        self.glob.matches(name)
            || self.glob.matches(without_variant)
            || name.strip_prefix(&*self.text).is_some_and(has_suffix)
    }
}

/// Says which spans are on a path that passes through a matching call.
pub struct Within {
    pattern: Pattern,
    by_label: Vec<bool>,
}

impl Within {
    pub fn new(text: &str) -> Self {
        Self { pattern: Pattern::new(text), by_label: Vec::new() }
    }

    pub fn has(&mut self, label: u32, tables: &Tables) -> bool {
        for new in &tables.labels[self.by_label.len()..] {
            let dictionary = tables.dictionary(new);
            let mut names = dictionary
                .ancestry(new.path)
                .map(|path| dictionary.name(dictionary.path(path).name).name);
            self.by_label.push(names.any(|name| self.pattern.matches(name)));
        }
        self.by_label[label as usize]
    }
}
