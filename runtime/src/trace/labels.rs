//! The start of an event's JSON for each name, escaped once.

use std::collections::HashMap;

use super::json::Json;
use super::snippet::Snippet;
use crate::catalog::{NameId, names, sites};
use crate::text;

pub(super) struct Labels {
    by_name: Vec<Snippet>,
    /// For each (domain, name): the first module seen, and whether there has been another.
    modules: HashMap<(&'static str, &'static str), (Option<&'static str>, bool)>,
    surveyed: NameId,
}

impl Labels {
    pub(super) fn new() -> Self {
        Self { by_name: Vec::new(), modules: HashMap::new(), surveyed: NameId::NONE }
    }

    /// `,\n{"name":…,"cat":…`, and `,"variant":…` if its row is split.
    #[inline]
    pub(super) fn get(&mut self, id: NameId) -> &Snippet {
        let index = id.0 as usize;
        if self.by_name.get(index).is_none_or(Snippet::is_empty) {
            self.make(id);
        }
        &self.by_name[index]
    }

    /// The name, with its module if another row has that name too.
    pub(super) fn shown(&mut self, id: NameId) -> String {
        let name = id.get();
        match name.module {
            Some(module) if self.collides(name.domain, name.name) => {
                text::with_module(name.name, module)
            }
            _ => name.name.to_owned(),
        }
    }

    #[cold]
    fn make(&mut self, id: NameId) {
        let (name, shown) = (id.get(), self.shown(id));
        let mut label = Vec::new();
        label.raw(",\n{\"name\":").text(&shown).raw(",\"cat\":").text(name.domain);
        if let Some(variant) = name.variant {
            label.raw(",\"variant\":").text(variant);
        }
        self.by_name.resize(self.by_name.len().max(id.0 as usize + 1), Snippet::default());
        self.by_name[id.0 as usize].set(&label);
    }

    fn collides(&mut self, domain: &'static str, name: &'static str) -> bool {
        if self.surveyed == NameId::NONE {
            // A label cannot change once written, so sites not yet reached count too.
            sites::listed().filter(|site| site.is_scope()).for_each(|site| _ = site.intern());
        }
        for id in names::after(self.surveyed) {
            let other = id.get();
            let seen =
                self.modules.entry((other.domain, other.name)).or_insert((other.module, false));
            seen.1 |= seen.0 != other.module;
            self.surveyed = id;
        }
        self.modules.get(&(domain, name)).is_some_and(|&(_, collides)| collides)
    }
}
