//! What the macros' expansions use. It is not part of the API, and may change in any release.

#[cfg(recording)]
pub use opscope_macros::site;
#[cfg(not(recording))]
pub use opscope_macros::site_off as site;

pub use crate::annotate::async_scope::idle_async_scope;
pub use crate::annotate::details::Details;
pub use crate::annotate::numbers::Numbers;
pub use crate::annotate::scope::idle_scope;
use crate::annotate::values::Quantity;
pub use crate::annotate::values::{number, text};
#[cfg(recording)]
pub use {
    crate::MarkerScope,
    crate::annotate::async_call::begin_async,
    crate::annotate::details::no_details,
    crate::annotate::opening::{enter, enter_with},
    crate::annotate::point::{count, count_named, mark},
    crate::annotate::polling::{CallSlot, wrap_body},
    crate::annotate::returned::{AsBoxedFuture, AsOtherType, Building, call_body},
    crate::catalog::names::{CUSTOM_DOMAIN, DEFAULT_DOMAIN},
    crate::catalog::sites::{Listed, Site, SiteKind, SiteName, Source},
    crate::record::counters::Update,
    core::{any::type_name, module_path, option::Option::Some},
    inventory::submit,
};

/// The type of a constant name.
pub type Text = &'static str;

/// Gives an `async` block its output type.
#[inline(always)]
pub fn no_value<T>() -> Option<T> {
    None
}

/// Makes it an error for a site's details to move a value. They are evaluated only at times, so a
/// move would change when the program drops it.
#[inline(always)]
pub fn borrowing<F: FnMut(&mut Details<'_>)>(describe: F) -> F {
    describe
}

/// Ends a branch that is type-checked and never taken.
#[inline(always)]
pub fn never() -> ! {
    unreachable!()
}

/// Type-checks a compiled-out site.
#[inline(always)]
pub fn check_details(_: impl FnOnce(&mut Details<'_>)) {}

/// Type-checks a compiled-out counter.
#[inline(always)]
pub fn check_count(_: &(impl AsRef<str> + ?Sized), _: impl Quantity) {}
