//! The names that last as long as the process. One name is one row of the report.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use foldhash::fast::FixedState as FastState;
use opscope_format::live::layout::Entry;
pub(crate) use opscope_format::names::OWN_DOMAIN;
pub use opscope_format::names::{CUSTOM_DOMAIN, DEFAULT_DOMAIN};

use super::{Filter, Table};
use crate::black_box::BlackBox;
use crate::limits;
use crate::os::{self, MayLock};

const THREAD_DOMAIN: &str = "opscope thread";

/// The id of a name. No site's name has id zero, so the id can be an active site's state.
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
    /// For a row that is split by arguments: their keys and values, as text.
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

    pub(super) fn to_entry(self, NameId(id): NameId) -> Entry {
        let (module, variant) = (self.module.map(str::to_owned), self.variant.map(str::to_owned));
        Entry::Name {
            id,
            domain: self.domain.to_owned(),
            name: self.name.to_owned(),
            module,
            variant,
        }
    }
}

const BUILT_IN: [Name<'static>; 6] = [
    Name::plain(OWN_DOMAIN, ""),
    Name::plain(OWN_DOMAIN, "[overflow: names]"),
    Name::plain(OWN_DOMAIN, "[overflow: paths]"),
    Name::plain(OWN_DOMAIN, "[overflow: depth]"),
    Name { role: Role::Body, ..Name::plain(CUSTOM_DOMAIN, "body") },
    Name { role: Role::Body, ..Name::plain(CUSTOM_DOMAIN, "pure_python") },
];

impl NameId {
    pub(crate) const NONE: Self = Self(0);
    pub(crate) const TOO_MANY_NAMES: Self = Self(1);
    pub(crate) const TOO_MANY_PATHS: Self = Self(2);
    pub(crate) const TOO_DEEP: Self = Self(3);
    pub(crate) const BODY: Self = Self(4);
    pub(crate) const PYTHON_BODY: Self = Self(5);

    /// Looks up a process-wide name. An id that may be a recording's own must go to `Catalog::name`, which takes
    /// both kinds.
    #[inline]
    pub(crate) fn lasting(self) -> &'static Name<'static> {
        let built_in = || BUILT_IN.get(self.0 as usize).unwrap_or(&BUILT_IN[0]);
        NAMES.get(self.0).unwrap_or_else(built_in)
    }
}

pub(crate) struct Index {
    ids: HashMap<Name<'static>, NameId, FastState>,
    allowance: NameLimitsUsed,
    /// What all recordings have used.
    process_allowance: NameLimitsUsed,
    label_bytes: [usize; 3],
    /// The running recording's black box, which is told of each new name.
    black_box: Option<Arc<BlackBox>>,
}

/// How much of the limits on run-time names has been used.
#[derive(Default)]
pub(super) struct NameLimitsUsed {
    names: usize,
    bytes: usize,
}

impl NameLimitsUsed {
    /// Gives false, and takes nothing, if the name does not fit.
    pub(super) fn take(&mut self, name: &Name<'_>) -> bool {
        self.take_from(1, name)
    }

    fn take_from(&mut self, allowances: usize, name: &Name<'_>) -> bool {
        let bytes = name.name.len() + name.domain.len() + name.variant.map_or(0, str::len);
        let fits = bytes <= limits::NAME_BYTES
            && self.names < allowances * limits::RUN_TIME_NAMES
            && self.bytes + bytes <= allowances * limits::ALL_NAME_BYTES;
        if fits {
            (self.names, self.bytes) = (self.names + 1, self.bytes + bytes);
        }
        fits
    }
}

/// Adds a label's cost to `spent`, unless that would pass `limit`.
pub(super) fn take_label(spent: &mut usize, limit: usize, name: &Name<'_>) -> bool {
    // The extra 256 bytes stand for the label's entries in the table and the index.
    let bytes = name.name.len() + name.variant.map_or(0, str::len);
    let fits = bytes <= limits::NAME_BYTES && *spent + bytes + 256 <= limit;
    *spent += if fits { bytes + 256 } else { 0 };
    fits
}

static NAMES: Table<Name<'static>> = Table::new();
static INDEX: Mutex<Index> = Mutex::new(Index {
    ids: HashMap::with_hasher(FastState::with_seed(0)),
    allowance: NameLimitsUsed { names: 0, bytes: 0 },
    process_allowance: NameLimitsUsed { names: 0, bytes: 0 },
    label_bytes: [0; 3],
    black_box: None,
});

pub(crate) fn lock() -> os::Guard<'static, Index> {
    os::lock(&INDEX)
}

impl Index {
    fn find(&self, name: &Name<'_>) -> Option<NameId> {
        let ids: &HashMap<Name<'_>, NameId, FastState> = &self.ids;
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
        self.black_box.iter().for_each(|it| it.note(&name.to_entry(id)));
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

pub(super) fn find(name: &Name<'_>) -> Option<NameId> {
    lock().find(name)
}

/// Interns a run-time name that must outlive recordings: an object's, a counter's, or one that a
/// vendor's tool has a handle for. Past the limits it gives the overflow row.
pub(crate) fn lasting(_: MayLock, name: Name<'_>) -> NameId {
    let mut index = lock();
    let id = index.find(&name).or_else(|| {
        let fits = index.allowance.take(&name)
            && index.process_allowance.take_from(limits::LASTING_ALLOWANCES, &name);
        fits.then(|| index.add(name))
    });
    id.unwrap_or(NameId::TOO_MANY_NAMES)
}

/// Gives a new recording its own room for lasting names. The earlier ones cannot be freed, since the program may still
/// hold their objects.
pub(crate) fn renew_allowance() {
    lock().allowance = NameLimitsUsed::default();
}

/// Tells a black box of all the names so far, and of each new one until this is called again.
pub(crate) fn set_black_box(black_box: Option<&Arc<BlackBox>>) {
    let mut index = lock();
    if let Some(black_box) = black_box {
        all().for_each(|id| black_box.note(&id.lasting().to_entry(id)));
    }
    index.black_box = black_box.cloned();
}

/// Text that is not an operator's name. Each kind has a budget, so that none crowds out another.
#[derive(Clone, Copy)]
pub(crate) enum Label {
    Thread,
    /// Tags, and buffers' names.
    Memory,
    Kernel,
}

/// Interns a label, unless its budget is spent.
pub(crate) fn label(kind: Label, name: Name<'_>) -> Option<NameId> {
    let mut index = lock();
    index.find(&name).or_else(|| {
        let (spent, limit) =
            (&mut index.label_bytes[kind as usize], limits::LABEL_BYTES[kind as usize]);
        take_label(spent, limit, &name).then(|| index.add(name))
    })
}

/// Past the budget, threads go unnamed.
pub(crate) fn thread(_: MayLock, name: &str) -> NameId {
    let name = Name::plain(THREAD_DOMAIN, crate::backports::start_of(name, limits::NAME_BYTES));
    label(Label::Thread, name).unwrap_or_else(|| {
        limits::Excess::ThreadNames.add(1);
        NameId::NONE
    })
}

/// Every name so far, in order.
pub(crate) fn all() -> impl Iterator<Item = NameId> {
    after(NameId::NONE)
}

pub(crate) fn after(last: NameId) -> impl Iterator<Item = NameId> {
    let exists = |&id: &u32| (id as usize) < BUILT_IN.len() || NAMES.get(id).is_some();
    (last.0 + 1..).take_while(exists).map(NameId)
}
