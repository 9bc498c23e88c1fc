//! The items that the macros' expansions and the bindings use. They are not part of the API, and may change in any
//! release.

pub use core::any::type_name;
pub use core::module_path;
pub use core::option::Option::Some;

#[cfg(feature = "enable")]
pub use inventory::submit;
#[cfg(all(feature = "enable", not(opscope_off)))]
pub use opscope_macros::site;
#[cfg(not(all(feature = "enable", not(opscope_off))))]
pub use opscope_macros::site_off as site;

pub use crate::annotate::async_scope::{begin_async, idle_async_scope};
pub use crate::annotate::details::{Details, check_details, no_details};
pub use crate::annotate::future::{CallSlot, wrap_body};
pub use crate::annotate::point::{check_count, count, count_named, mark};
pub use crate::annotate::returned::{AsBoxedFuture, AsOtherType, Building, call_body};
pub use crate::annotate::scope::{enter, enter_with, idle_scope};
pub use crate::annotate::values::{number, text};
pub use crate::catalog::names::{CUSTOM_DOMAIN, DEFAULT_DOMAIN};
pub use crate::catalog::sites::{Listed, Site, SiteKind, SiteName, Source};
pub use crate::record::counters::Update;
pub use crate::record::general_path_uses;
pub use crate::session::{
    add_warning, become_worker, counting_workers, failure_of_last_finish, keep_working_directory,
    note_child, parse_switch, parse_time, set_option,
};
pub use opscope_format::record::MarkerScope;
pub use opscope_format::text::printable;

/// The type of a constant name.
pub type Text = &'static str;

/// Names this thread in the recordings that it has yet to join. It is for languages whose thread names the system
/// does not know.
pub fn name_this_thread(name: &str) {
    if crate::ENABLED
        && let Some(busy) = crate::record::Busy::enter()
    {
        crate::record::name_this_thread(busy.may_lock(), name);
    }
}

/// Registers fork handlers for the bindings' locks. Those come first in the lock order, so `before` runs before the
/// runtime takes its own locks.
pub fn at_fork(before: extern "C" fn(), after: extern "C" fn()) {
    crate::session::watch_forks();
    crate::os::at_fork(before, after, after);
}

/// Finishes the running recording as the end of the process would. `report` then gives its report.
pub fn finish_unattended() {
    if crate::ENABLED {
        crate::session::finish_now();
    }
}

/// Prints a line on stderr, without the lock that a forked child may find held.
pub fn say(message: &str) {
    crate::os::say(message);
}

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
