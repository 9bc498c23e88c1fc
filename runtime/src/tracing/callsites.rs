//! The site of each of `tracing`'s callsites, found without a lock.

use std::sync::OnceLock;

use tracing_core::Metadata;
use wildmatch::WildMatch;

use crate::catalog::names::DEFAULT_DOMAIN;
use crate::catalog::sites::{self, ReachedSites, Site, SiteKind};
use crate::catalog::{NameId, Table};
use crate::os::MayLock;
use crate::record::Busy;
use crate::session;

const SLOTS: usize = 4096;
/// A callsite that finds this many slots taken is looked up by name, under a lock, at each use.
const PROBES: usize = 16;

/// The spans' sites, by the id of their name. A span stores that id, because unlike a reference it fits in an
/// atomic integer.
static SCOPES: Table<&'static Site> = Table::new();

/// Finds or makes a scope's site, and returns the id by which [`scope`] finds it.
pub(super) fn make_scope(
    sites: &mut ReachedSites,
    may_lock: MayLock,
    domain: &str,
    name: &str,
) -> NameId {
    let site = sites.run_time(may_lock, SiteKind::Scope, domain, name);
    let name = site.id().unwrap_or(NameId::TOO_MANY_NAMES);
    SCOPES.insert(name.0, site);
    name
}

#[inline]
pub(super) fn scope(name: NameId) -> Option<&'static Site> {
    SCOPES.get(name.0).copied()
}

#[derive(Clone, Copy)]
pub(super) struct Callsite {
    /// The address of the callsite's metadata, which is static.
    address: usize,
    pub(super) site: &'static Site,
    pub(super) name: NameId,
    pub(super) is_numbered: bool,
}

pub(super) struct Callsites {
    /// Set under the sites' lock, so that a forked child finds none half set.
    slots: Box<[OnceLock<Callsite>]>,
    numbered: Vec<WildMatch>,
}

impl Callsites {
    pub(super) fn new() -> Self {
        Self { slots: (0..SLOTS).map(|_| OnceLock::new()).collect(), numbered: Vec::new() }
    }

    pub(super) fn number(&mut self, glob: &str) {
        self.numbered.push(WildMatch::new(glob));
    }

    #[inline]
    fn probe(&self, address: usize) -> impl Iterator<Item = &OnceLock<Callsite>> {
        let first = crate::catalog::spread(address as u64);
        (first..first + PROBES).map(|index| &self.slots[index % SLOTS])
    }

    /// Gives nothing for a callsite that is first reached inside the profiler.
    #[inline]
    pub(super) fn get(&self, metadata: &'static Metadata<'static>) -> Option<Callsite> {
        let address = std::ptr::from_ref(metadata).addr();
        let known = self.probe(address).map_while(OnceLock::get).find(|it| it.address == address);
        known.copied().or_else(|| self.add(metadata, address))
    }

    #[cold]
    fn add(&self, metadata: &Metadata<'_>, address: usize) -> Option<Callsite> {
        let busy = Busy::enter()?;
        let may_lock = busy.may_lock();
        // This also registers the fork handlers, which make the catalog's locks safe across a fork.
        session::start_from_environment(may_lock);
        let domain = Some(metadata.target()).filter(|it| !it.is_empty()).unwrap_or(DEFAULT_DOMAIN);
        let mut sites = sites::lock(may_lock);
        let site = match metadata.is_span() {
            true => scope(make_scope(&mut sites, may_lock, domain, metadata.name()))?,
            false => sites.run_time(may_lock, SiteKind::Marker, domain, metadata.name()),
        };
        let is_numbered = self.numbered.iter().any(|glob| glob.matches(metadata.name()));
        let callsite = Callsite { address, site, name: site.id()?, is_numbered };
        self.probe(address).find(|slot| slot.get_or_init(|| callsite).address == address);
        Some(callsite)
    }
}
