//! Scopes that are named at run time.

use super::Running;
use super::handle::{Handle, handle, if_timed};
use crate::annotate::async_scope::{AsyncScope, idle_async_scope};
use crate::annotate::details::{Details, no_details};
use crate::annotate::scope::{Scope, idle_scope};
#[cfg(recording)]
use crate::{
    annotate::async_call::begin_async,
    annotate::opening::{enter, enter_with},
    catalog::names::CUSTOM_DOMAIN,
};

/// What a [`profile_scope!`](crate::profile_scope) is, for a domain and a name that are known only
/// at run time. The name is looked up once, so entering it costs what the macro costs.
///
/// ```
/// let layers = opscope::Domain::new("layers");
/// let events: Vec<_> = (0..4).map(|n| layers.event(format!("layer{n}"))).collect();
/// for event in &events {
///     let _scope = event.enter();
/// }
/// let _scope = events[0].enter_with(|call| {
///     call.value("batch", &32);
///     call.flops(1 << 20);
/// });
/// ```
#[derive(Clone, Copy, Debug)]
pub struct Event(pub(super) Handle);

impl Event {
    /// A custom operator, as `#[profile_op(custom)]` makes: it owns the work that it starts.
    #[inline]
    pub fn custom(name: impl AsRef<str>) -> Self {
        Self(handle!(Custom, CUSTOM_DOMAIN, name.as_ref()))
    }

    /// As [`Event::custom`], with `T::pure_python` in place of `T::body`.
    #[doc(hidden)]
    #[inline]
    pub fn custom_in_python(name: impl AsRef<str>) -> Self {
        Self(handle!(PythonCustom, CUSTOM_DOMAIN, name.as_ref()))
    }

    /// Times this thread until the guard is dropped. What runs meanwhile stands under it.
    #[inline]
    pub fn enter(&self) -> Scope {
        if_recording!(self.0.active().map_or_else(idle_scope, enter), idle_scope())
    }

    /// As [`Event::enter`], with arguments and work. `describe` runs only if the call is timed.
    #[inline]
    pub fn enter_with(&self, describe: impl FnOnce(&mut Details<'_>)) -> Scope {
        let mut once = Some(if_timed(describe));
        let describe = |call: &mut Details<'_>| once.take().into_iter().for_each(|it| it(call));
        if_recording!(
            self.0.site().map_or_else(idle_scope, |site| enter_with(site, describe)),
            idle_scope()
        )
    }

    /// Begins a call that runs in stretches, as [`async_scope!`](crate::async_scope) does.
    #[inline]
    pub fn begin_async(&self) -> AsyncScope {
        self.begin_async_with(no_details)
    }

    /// As [`Event::begin_async`], with arguments and work.
    #[inline]
    pub fn begin_async_with(&self, describe: impl FnOnce(&mut Details<'_>)) -> AsyncScope {
        if_recording!(
            self.0
                .site()
                .map_or_else(idle_async_scope, |site| begin_async(site, if_timed(describe))),
            idle_async_scope()
        )
    }

    /// Times it as a [`Task`](super::Task) is timed, for an end that is not in the same block.
    #[inline]
    pub fn start(&self) -> Running {
        Running::new(self.0, no_details)
    }

    /// As [`Event::start`], with arguments and work.
    #[inline]
    pub fn start_with(&self, describe: impl FnOnce(&mut Details<'_>)) -> Running {
        Running::new(self.0, describe)
    }
}
