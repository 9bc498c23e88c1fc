//! Interned names. One name is one row of the report.

use std::collections::HashMap;
use std::sync::{Mutex, MutexGuard};

use foldhash::fast::FixedState;

pub(crate) use opscope_format::names::OWN_DOMAIN;
pub use opscope_format::names::{CUSTOM_DOMAIN, DEFAULT_DOMAIN};

use super::{Filter, Table};
use crate::{limits, os};

const THREAD_DOMAIN: &str = "opscope thread";

/// Never zero, so that it can be an active site's state.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct NameId(pub(crate) u32);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Role {
    Plain,
    /// A custom operator: what runs under it takes its name as a prefix.
    Custom,
    /// A custom operator's own code.
    Body,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Name<'a> {
    pub(crate) domain: &'a str,
    pub(crate) name: &'a str,
    /// Tells apart functions that have the same default name.
    pub(crate) module: Option<&'a str>,
    /// The arguments that its row is split by.
    pub(crate) variant: Option<&'a str>,
    pub(crate) role: Role,
}

impl<'a> Name<'a> {
    pub(crate) const fn plain(domain: &'a str, name: &'a str) -> Self {
        Self { domain, name, module: None, variant: None, role: Role::Plain }
    }

    pub(crate) fn passes(&self, filter: &Filter) -> bool {
        filter.accepts(self.domain, self.name)
    }
}

const BUILT_IN: [Name<'static>; 7] = [
    Name::plain(OWN_DOMAIN, ""),
    Name::plain(OWN_DOMAIN, "[overflow: names]"),
    Name::plain(OWN_DOMAIN, "[overflow: paths]"),
    Name::plain(OWN_DOMAIN, "[overflow: depth]"),
    Name::plain(OWN_DOMAIN, "wait"),
    Name { role: Role::Body, ..Name::plain(CUSTOM_DOMAIN, "body") },
    Name { role: Role::Body, ..Name::plain(CUSTOM_DOMAIN, "pure_python") },
];

impl NameId {
    pub(crate) const NONE: Self = Self(0);
    pub(crate) const TOO_MANY_NAMES: Self = Self(1);
    pub(crate) const TOO_MANY_PATHS: Self = Self(2);
    pub(crate) const TOO_DEEP: Self = Self(3);
    pub(crate) const WAIT: Self = Self(4);
    pub(crate) const BODY: Self = Self(5);
    pub(crate) const PYTHON_BODY: Self = Self(6);

    #[inline]
    pub(crate) fn get(self) -> &'static Name<'static> {
        let built_in = || BUILT_IN.get(self.0 as usize).unwrap_or(&BUILT_IN[0]);
        NAMES.get(self.0).unwrap_or_else(built_in)
    }
}

pub(crate) struct Index {
    ids: HashMap<Name<'static>, NameId, FixedState>,
    run_time_names: usize,
    run_time_bytes: usize,
    label_bytes: [usize; 4],
}

static NAMES: Table<Name<'static>> = Table::new();
static INDEX: Mutex<Index> = Mutex::new(Index {
    ids: HashMap::with_hasher(FixedState::with_seed(0)),
    run_time_names: 0,
    run_time_bytes: 0,
    label_bytes: [0; 4],
});

pub(crate) fn lock() -> MutexGuard<'static, Index> {
    os::lock(&INDEX)
}

impl Index {
    fn find(&self, name: &Name<'_>) -> Option<NameId> {
        let ids: &HashMap<Name<'_>, NameId, FixedState> = &self.ids;
        ids.get(name).copied()
    }

    fn add(&mut self, name: Name<'_>) -> NameId {
        let keep = |text: &str| -> &'static str { Box::leak(text.into()) };
        let name = Name {
            domain: keep(name.domain),
            name: keep(name.name),
            module: name.module.map(keep),
            variant: name.variant.map(keep),
            role: name.role,
        };
        let id = NameId((BUILT_IN.len() + self.ids.len()) as u32);
        NAMES.insert(id.0, name);
        self.ids.insert(name, id);
        id
    }
}

/// Interns a name that is written in the program, and so needs no limit.
pub(crate) fn constant(name: Name<'_>) -> NameId {
    let mut index = lock();
    index.find(&name).unwrap_or_else(|| index.add(name))
}

/// Interns a name made at run time, or gives the overflow row.
pub(crate) fn run_time(name: Name<'_>) -> NameId {
    let bytes = name.name.len() + name.domain.len() + name.variant.map_or(0, str::len);
    let mut index = lock();
    if let Some(id) = index.find(&name) {
        return id;
    }
    if bytes > limits::NAME_BYTES
        || index.run_time_names >= limits::RUN_TIME_NAMES
        || index.run_time_bytes + bytes > limits::ALL_NAME_BYTES
    {
        return NameId::TOO_MANY_NAMES;
    }
    index.run_time_names += 1;
    index.run_time_bytes += bytes;
    index.add(name)
}

/// Text that is not an operator's name. Each kind has a budget, so that none crowds out another.
#[derive(Clone, Copy)]
pub(crate) enum Label {
    Thread,
    /// Tags, and buffers' names.
    Memory,
    #[cfg_attr(not(feature = "cuda"), expect(dead_code))]
    Kernel,
    Variant,
}

/// Interns a label, unless its budget is spent.
pub(crate) fn label(kind: Label, name: Name<'_>) -> Option<NameId> {
    let mut index = lock();
    index.find(&name).or_else(|| {
        // Each also costs its entries in the table and the index.
        let bytes = name.name.len() + name.variant.map_or(0, str::len);
        let spent = index.label_bytes[kind as usize] + bytes + 256;
        (bytes <= limits::NAME_BYTES && spent <= limits::LABEL_BYTES[kind as usize]).then(|| {
            index.label_bytes[kind as usize] = spent;
            index.add(name)
        })
    })
}

/// Past the budget, threads go unnamed.
pub(crate) fn thread(name: &str) -> NameId {
    let name = Name::plain(THREAD_DOMAIN, &name[..name.floor_char_boundary(limits::NAME_BYTES)]);
    label(Label::Thread, name).unwrap_or(NameId::NONE)
}

/// Every name so far, in order.
pub(crate) fn all() -> impl Iterator<Item = NameId> {
    after(NameId::NONE)
}

pub(crate) fn after(last: NameId) -> impl Iterator<Item = NameId> {
    let exists = |&id: &u32| (id as usize) < BUILT_IN.len() || NAMES.get(id).is_some();
    (last.0 + 1..).take_while(exists).map(NameId)
}
