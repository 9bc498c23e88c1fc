//! What happens at one moment: markers, and updates of counters.

use super::details::Details;
use super::gathering::{self, with_details};
use super::values::Quantity;
use crate::Number;
use crate::catalog::sites::{IDLE, Site};
use crate::catalog::{NameId, names};
use crate::record::counters::{self, Update};
use crate::record::{Busy, vendor_scopes};
use opscope_format::record::MarkerScope;

/// Sets a marker.
#[inline(always)]
pub fn mark(site: &'static Site, scope: MarkerScope, describe: impl FnOnce(&mut Details<'_>)) {
    #[inline(never)]
    fn set(site: &'static Site, scope: MarkerScope, describe: impl FnOnce(&mut Details<'_>)) {
        with_details(site, describe, |call| {
            vendor_scopes::mark(call.shown, scope);
            call.record(|recorder, name| recorder.is_timing().then(|| recorder.mark(name, scope)))
        });
    }
    if site.state() != IDLE {
        set(site, scope, describe);
    }
}

/// Updates the counter of a site with a constant name.
#[inline]
pub fn count(site: &'static Site, update: Update, operand: impl Quantity) {
    #[inline(never)]
    fn count(site: &'static Site, update: Update, operand: Number) {
        let known = || match site.state() {
            IDLE => Some(_ = counters::get(site.id()?)?.apply(update, operand, || 0)),
            name => Busy::enter()?.last_recorder()?.try_update_counter(name, update, operand),
        };
        known().unwrap_or_else(|| count_at(site, None, update, operand));
    }
    count(site, update, operand.number());
}

/// Updates a counter that is named at run time.
#[inline]
pub fn count_named(
    site: &'static Site,
    name: &(impl AsRef<str> + ?Sized),
    update: Update,
    operand: impl Quantity,
) {
    count_at(site, Some(name.as_ref()), update, operand.number());
}

#[inline(never)]
fn count_at(site: &'static Site, name: Option<&str>, update: Update, operand: Number) {
    let Some(mut busy) = Busy::enter() else {
        // Inside the profiler no lock may be taken, so no counter can be made. One that exists is still updated.
        site.id().and_then(counters::get).map(|counter| counter.apply(update, operand, || 0));
        return;
    };
    let may_lock = busy.may_lock();
    let mut recorder = if gathering::state(site, &busy) == IDLE { None } else { busy.recorder() };
    let id = match name {
        None => site.id().unwrap_or(NameId::TOO_MANY_NAMES),
        Some(name) => recorder
            .as_mut()
            .and_then(|recorder| recorder.resolve(site, name))
            .unwrap_or_else(|| {
                recorder = None;
                names::lasting(may_lock, site.named(name))
            }),
    };
    let is_traced = recorder.as_ref().is_some_and(|recorder| recorder.has_trace());
    let recorder = recorder.filter(|recorder| recorder.is_timing());
    if id == NameId::TOO_MANY_NAMES {
        // The name is past the limit, so the counter has no value of its own. A value shared by all such counters
        // would be wrong for each.
        return recorder.into_iter().for_each(|recorder| recorder.note_ignored_update());
    }
    let counter = counters::get_or_create(id, operand);
    match recorder {
        Some(recorder) => recorder.update_counter(id, counter, update, operand),
        None => {
            counter.apply(update, operand, || 0);
            if is_traced {
                counter.note_undrawn(id);
            }
        }
    }
    vendor_scopes::count(id, counter);
}
