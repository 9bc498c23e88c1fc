//! Sites: the statics that the macros declare, and the state that tells each what to do.

use std::sync::atomic::{
    AtomicU32, AtomicU64,
    Ordering::{Acquire, Relaxed, Release},
};
use std::sync::{Arc, Mutex};

use foldhash::fast::FixedState as FastState;

use super::{Filter, IdMap, Name, NameId, Role, collisions, function_name, names};
use crate::os::{self, MayLock};

/// The site does nothing. Any state but these four is the id of its name.
pub(crate) const IDLE: u32 = 0;
/// The site has not been reached yet.
pub(crate) const FRESH: u32 = u32::MAX;
/// The site is active, and each call brings its own name.
pub(crate) const UNNAMED: u32 = u32::MAX - 1;
/// The site records nothing, but a vendor's tool sees it.
pub(crate) const WATCHED: u32 = u32::MAX - 2;

/// One annotation in the program.
pub struct Site {
    /// One of the four constants above, or the id of the site's name. It orders no other memory, so accesses are
    /// relaxed: a name's text is read through a table with its own ordering.
    state: AtomicU32,
    /// The id of its name, once that has been needed.
    id: AtomicU32,
    /// The types of its arguments, and in the high half the id of their form. Zero until it has one. It is stored with
    /// release ordering, so whoever has the id finds the form's text.
    form: AtomicU64,
    pub(crate) kind: SiteKind,
    /// A function and not data, because each pointer in a static costs a relocation when the program starts.
    pub(crate) source: fn() -> Source,
}

/// What the program says of a site.
#[allow(missing_docs)]
pub struct Source {
    pub name: SiteName,
    pub domain: &'static str,
    pub module: &'static str,
    pub file: &'static str,
    pub line: u32,
}

/// What a site records.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub enum SiteKind {
    Scope,
    Custom,
    Counter,
    Marker,
    Task,
    Frame,
    /// A custom operator whose body is `T::pure_python`.
    PythonCustom,
}

impl SiteKind {
    fn role(self) -> Role {
        if matches!(self, Self::Custom | Self::PythonCustom) { Role::Custom } else { Role::Plain }
    }
}

/// Where a site's name comes from.
#[derive(Clone, Copy)]
pub enum SiteName {
    /// A string in the program.
    Constant(&'static str),
    /// The function's name, and the type name of an item in its body.
    Function(&'static str, &'static str),
    /// Each call brings one.
    RunTime,
}

impl Site {
    /// Builds the static.
    pub const fn new(kind: SiteKind, source: fn() -> Source) -> Self {
        Self {
            state: AtomicU32::new(FRESH),
            id: AtomicU32::new(0),
            form: AtomicU64::new(0),
            kind,
            source,
        }
    }

    #[inline(always)]
    pub(crate) fn state(&self) -> u32 {
        self.state.load(Relaxed)
    }

    /// The id of the site's own name, if that has been interned: the site is or was active, is watched by a tool,
    /// or is a counter.
    #[inline]
    pub(crate) fn id(&self) -> Option<NameId> {
        Some(NameId(self.id.load(Relaxed))).filter(|&id| id != NameId::NONE)
    }

    /// The id of the site's form, if its arguments have these types there. `types` is not zero.
    #[inline(always)]
    pub(crate) fn form_with(&self, types: u64) -> Option<NameId> {
        let form = self.form.load(Acquire);
        (form as u32 == types as u32).then_some(NameId((form >> 32) as u32))
    }

    pub(crate) fn has_form(&self) -> bool {
        self.form.load(Relaxed) != 0
    }

    pub(crate) fn set_form(&self, NameId(id): NameId, types: u64) {
        self.form.store(u64::from(id) << 32 | types, Release);
    }

    pub(crate) fn is_scope(&self) -> bool {
        matches!(self.kind, SiteKind::Scope | SiteKind::Custom)
    }

    pub(crate) fn named<'a>(&self, name: &'a str) -> Name<'a> {
        let domain = self.id().map_or_else(|| (self.source)().domain, |id| id.lasting().domain);
        Name { role: self.kind.role(), ..Name::plain(domain, name) }
    }

    /// The site's own name, interned now if need be.
    pub(crate) fn intern(&self) -> Option<NameId> {
        self.id().or_else(|| {
            let source = (self.source)();
            match source.name {
                SiteName::Constant(name) => Some(names::constant(self.named(name))),
                SiteName::Function(function, probe) => {
                    let name = function_name::qualify(function, probe);
                    let module = Some(collisions::longer_module(self).unwrap_or(source.module));
                    Some(names::constant(Name { module, ..self.named(&name) }))
                }
                SiteName::RunTime => None,
            }
        })
    }

    fn apply(&self, filter: Option<&Filter>, is_watched: bool) {
        // Interning is most of the cost of a first use, and an idle site needs no name unless it is a counter.
        if filter.is_some() || is_watched || self.kind == SiteKind::Counter {
            self.id.store(self.intern().unwrap_or(NameId::NONE).0, Relaxed);
        }
        let state = match (filter, self.id()) {
            (Some(filter), Some(id)) if id.lasting().passes(filter) => id.0,
            (Some(_), None) => UNNAMED,
            _ if is_watched => WATCHED,
            _ => IDLE,
        };
        self.state.store(state, Relaxed);
    }
}

/// The sites that have been reached. The others learn their state on first use, so a site that
/// the linker hid from `inventory` works like any other.
pub(crate) struct ReachedSites {
    sites: Vec<&'static Site>,
    /// The filter of the running recording.
    filter: Option<Arc<Filter>>,
    /// Whether a vendor's tool is attached.
    is_watched: bool,
    /// The sites of objects. They are never freed, and the limit on run-time names bounds how many each recording
    /// adds.
    made: IdMap<(NameId, SiteKind), &'static Site>,
}

static REACHED: Mutex<ReachedSites> = Mutex::new(ReachedSites {
    sites: Vec::new(),
    filter: None,
    is_watched: false,
    made: IdMap::with_hasher(FastState::with_seed(0)),
});

pub(crate) fn lock(_: MayLock) -> os::Guard<'static, ReachedSites> {
    os::lock(&REACHED)
}

impl ReachedSites {
    pub(crate) fn register(&mut self, site: &'static Site, is_watched: bool) {
        self.is_watched = is_watched;
        if site.state() == FRESH {
            site.apply(self.filter.as_deref(), self.is_watched);
            self.sites.push(site);
        }
    }

    /// The site that all objects of one kind, domain and name share.
    pub(crate) fn run_time(
        &mut self,
        may_lock: MayLock,
        kind: SiteKind,
        domain: &str,
        name: &str,
    ) -> &'static Site {
        let id = names::lasting(may_lock, Name { role: kind.role(), ..Name::plain(domain, name) });
        self.made.entry((id, kind)).or_insert_with(|| {
            // The source is empty, because the site's id gives its name and its domain.
            let source =
                || Source { name: SiteName::RunTime, domain: "", module: "", file: "", line: 0 };
            Box::leak(Box::new(Site { id: AtomicU32::new(id.0), ..Site::new(kind, source) }))
        })
    }

    /// Makes each site's next use a first one again, which may start a recording.
    pub(crate) fn forget_all(&mut self) {
        self.sites.drain(..).for_each(|site| site.state.store(FRESH, Relaxed));
    }

    /// Activates the sites that pass `filter`; with none, no site records.
    pub(crate) fn switch(&mut self, filter: Option<Arc<Filter>>) {
        self.filter = filter;
        for site in &self.sites {
            site.apply(self.filter.as_deref(), self.is_watched);
        }
    }
}

/// A site's entry in the list of all sites, reached or not.
pub struct Listed(pub &'static Site);

inventory::collect!(Listed);

/// Every site in the program that the linker kept.
pub(crate) fn listed() -> impl Iterator<Item = &'static Site> {
    inventory::iter::<Listed>.into_iter().map(|entry| entry.0)
}
