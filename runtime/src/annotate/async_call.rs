//! The recorder's side of an [`AsyncScope`].

use std::task::Waker;

use opscope_format::record::{Kind, Queued};

use super::async_scope::{AsyncScope, Stretch};
use super::details::Details;
use super::gathering::with_details;
use super::scope::Scope;
use crate::catalog::NameId;
use crate::catalog::sites::{IDLE, Site};
use crate::ledger::tags;
use crate::record::wakes::Wakes;
use crate::record::{AfterStretch, Busy, SuspendableCall, local, vendor_scopes};

pub(super) struct Call {
    recorded: Option<SuspendableCall>,
    /// The call's name, if a vendor's tool is attached. The tool sees each stretch as a range.
    shown: Option<NameId>,
    /// The memory tag under which it began.
    tag: NameId,
    /// Set once an executor has polled it.
    wakes: Option<Wakes>,
    /// Whether it began in its first poll, and so had not been waiting for that.
    began_in_poll: bool,
}

impl AsyncScope {
    #[inline]
    pub(super) fn enter_after(&mut self, woken: Option<Queued>) -> Stretch<'_> {
        let tag = self.call.as_ref().and_then(|call| tags::restore(call.tag));
        Stretch { scope: self.resume(woken), call: self, _tag: tag }
    }

    #[inline]
    pub(super) fn is_idle(&self) -> bool {
        self.call.is_none()
    }

    #[inline]
    pub(super) fn set_began_in_poll(&mut self) {
        if let Some(call) = self.call.as_mut() {
            call.began_in_poll = true;
        }
    }

    /// The wake that a poll answers, and the waker to poll with. A future inside another is woken with that one, so
    /// it gets neither.
    #[inline]
    pub(super) fn watch_wakes(&mut self, executor: &Waker) -> Option<(Option<Queued>, Waker)> {
        fn watch(call: &mut Call, executor: &Waker) -> Option<(Option<Queued>, Waker)> {
            let recorded = call.recorded.as_ref().filter(|_| !Wakes::is_ours(executor))?;
            if call.wakes.is_none() {
                // Only listed calls get a waker, which bounds the memory of those too.
                let ready = Some(recorded.start_if_listed()?).filter(|_| !call.began_in_poll);
                call.wakes = Some(Wakes::new(&Busy::enter()?, recorded.epoch, ready));
            }
            let wakes = call.wakes.as_mut()?;
            Some((wakes.take(), wakes.waker(executor)))
        }
        watch(self.call.as_mut()?, executor)
    }

    #[inline]
    pub(super) fn resume(&mut self, woken: Option<Queued>) -> Scope {
        fn resume(call: &mut Call, woken: Option<Queued>) -> Option<crate::record::Token> {
            let mut busy = Busy::enter()?;
            vendor_scopes::open(call.shown, || {
                let activity = call.recorded.as_mut()?;
                busy.recorder_of(activity.epoch)?.resume(activity, woken)
            })
        }
        Scope::new(|| resume(self.call.as_mut()?, woken))
    }

    #[inline]
    pub(super) fn suspend(&mut self, stretch: &mut Scope, next: AfterStretch) {
        if let Some(token) = stretch.take_token() {
            let call = self.call.as_mut().and_then(|call| call.recorded.as_mut());
            local::close_stretch(token, call, next);
        }
    }

    /// Has the report say that only the creation of the call's future is timed.
    #[inline]
    pub(super) fn note_unwrapped(&self) -> Option<()> {
        let activity = self.call.as_ref()?.recorded.as_ref()?;
        Busy::enter()?.recorder_of(activity.epoch).map(|it| it.note_unwrapped(activity))
    }

    #[inline]
    pub(super) fn end(&mut self) {
        /// The box was allocated while the thread was `Busy`, so the ledger has never seen it. It must be freed the
        /// same way.
        fn end(call: Box<Call>) -> Option<()> {
            let mut busy = Busy::enter()?;
            let activity = { call }.recorded?;
            busy.recorder_of(activity.epoch).map(|recorder| recorder.end(activity))
        }
        self.call.take().and_then(end);
    }
}

impl Stretch<'_> {
    /// Ends a poll after which the future is pending.
    #[inline]
    pub(super) fn end_in_await(mut self) {
        if let Some(wakes) = self.call.call.as_ref().and_then(|call| call.wakes.as_ref()) {
            wakes.end_poll();
        }
        self.call.suspend(&mut self.scope, AfterStretch::Awaits);
    }
}

/// Begins the call of any site.
#[inline(always)]
pub fn begin_async(site: &'static Site, describe: impl FnOnce(&mut Details<'_>)) -> AsyncScope {
    #[inline(never)]
    fn begin(site: &'static Site, describe: impl FnOnce(&mut Details<'_>)) -> Option<Box<Call>> {
        with_details(site, describe, |call| {
            let shown = call.shown;
            let recorded = call.record(|recorder, name| Some(recorder.begin(name, Kind::Future)));
            (recorded.is_some() || shown.is_some()).then(|| {
                let tag = tags::current();
                Box::new(Call { recorded, shown, tag, wakes: None, began_in_poll: false })
            })
        })
    }
    AsyncScope { call: if site.state() == IDLE { None } else { begin(site, describe) } }
}
