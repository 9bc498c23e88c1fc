//! The one recording that a process can have, and the lock under which it starts and ends.
//!
//! Locks are taken in this order: lifecycle, sites, a recording's catalog, names, current recording.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::{Arc, Mutex, MutexGuard, TryLockError, Weak};
use std::time::Duration;

use super::lease::Private;
use super::plan::Plan;
use super::running::Session;
use super::{Config, endings, environment};
use crate::catalog::sites::{self, Site};
use crate::record::mode::{self, Epoch, Flag, Mode};
use crate::record::{Busy, recording};
use crate::{ENABLED, Error, Report, os, vendor};
use opscope_format::clock::Rate;
use opscope_format::live::frames::Open;

pub(super) const COMPILED_OUT: &str = if cfg!(opscope_off) {
    "nothing is recorded, because this program was built with `--cfg opscope_off`"
} else {
    "nothing is recorded, because profiling is compiled out: build with `--features opscope/enable`"
};

pub(super) struct Lifecycle {
    pub(super) session: Option<Arc<Session>>,
    /// The report of a recording whose finish gave an error in its place, or had no caller.
    pub(super) unclaimed: Option<(Epoch, Report)>,
    /// The last recording that was started for a measurement.
    pub(super) private: Option<(Epoch, Weak<Private>)>,
    /// In a forked child: what its first site starts, in place of what the variables ask for.
    inherited: Option<Config>,
}

static LIFECYCLE: Mutex<Lifecycle> =
    Mutex::new(Lifecycle { session: None, unclaimed: None, private: None, inherited: None });

/// The variables get one chance, and none after the program has started a recording itself.
static ENVIRONMENT_SEEN: AtomicBool = AtomicBool::new(false);

pub(super) fn lock() -> MutexGuard<'static, Lifecycle> {
    os::lock(&LIFECYCLE)
}

/// For a thread that may hold the lock already.
pub(super) fn try_lock() -> Option<MutexGuard<'static, Lifecycle>> {
    match LIFECYCLE.try_lock() {
        Ok(lifecycle) => Some(lifecycle),
        Err(TryLockError::Poisoned(poisoned)) => Some(poisoned.into_inner()),
        Err(TryLockError::WouldBlock) => None,
    }
}

/// Registers a site. The caller is [`Busy`].
#[cold]
pub(crate) fn first_use(site: &'static Site) {
    start_from_environment();
    let is_watched = vendor::is_attached();
    sites::lock().register(site, is_watched);
}

/// False if no recording runs, and the variables have had their chance to start one.
#[inline(always)]
pub(crate) fn may_record() -> bool {
    !ENVIRONMENT_SEEN.load(Acquire) || super::is_recording()
}

/// Starts the recording that the variables ask for, the first time. The caller is [`Busy`].
#[inline]
pub(crate) fn start_from_environment() {
    #[cold]
    fn start_once() {
        endings::watch_forks();
        let mut lifecycle = lock();
        let inherited = lifecycle.inherited.take();
        if !ENVIRONMENT_SEEN.load(Relaxed)
            && (inherited.is_some() || environment::asks_for_recording())
        {
            let config = inherited.map_or_else(environment::read, Ok);
            let plan =
                config.and_then(|config| Plan::new(&config).map_err(environment::blame_variable));
            if let Err(error) = plan.and_then(|plan| lifecycle.begin(plan, true)) {
                os::say(format_args!("{error}; nothing is recorded"));
            }
        }
        // Threads that find it set go on to read the recording that was started.
        ENVIRONMENT_SEEN.store(true, Release);
    }
    if !ENVIRONMENT_SEEN.load(Acquire) {
        start_once();
    }
}

pub(super) fn start(config: &Config) -> Result<Option<Epoch>, Error> {
    if !ENABLED {
        Plan::new(config)?;
        hint_compiled_out();
        return Ok(None);
    }
    let _busy = Busy::enter();
    let plan = Plan::new(config)?;
    endings::watch_forks();
    let mut lifecycle = lock();
    if lifecycle.session.as_ref().is_some_and(|session| !session.is_automatic) {
        return Err(Error::AlreadyRunning);
    }
    lifecycle.end_unattended();
    let epoch = lifecycle.begin(plan, false)?;
    lifecycle.inherited = None;
    ENVIRONMENT_SEEN.store(true, Release);
    Ok(Some(epoch))
}

pub(super) fn hint_compiled_out() {
    static SAID: AtomicBool = AtomicBool::new(false);
    if !SAID.swap(true, Relaxed) {
        os::say(COMPILED_OUT);
    }
}

/// Finishes a session that has been detached.
///
/// A thread that is preempted while it closes a scope has counted the call and still shows it as
/// open. Only short scopes close often enough for that, so they get a moment to end.
pub(super) fn finish(session: &Session) -> (Report, Result<(), Error>) {
    const YOUNG_NS: u64 = 1_000_000_000;
    let (recording, this_thread) = (&session.recording, os::thread_id());
    let now = recording.anchor();
    let young_from = now.ticks.saturating_sub(Rate::between(recording.start, now).ticks(YOUNG_NS));
    let may_be_closing = |scope: &Open| {
        scope.start >= young_from && scope.thread.is_some_and(|thread| thread.id != this_thread)
    };
    for _ in (0..50).take_while(|_| recording.open_scopes().iter().any(may_be_closing)) {
        std::thread::sleep(Duration::from_millis(1));
    }
    session.finish()
}

impl Lifecycle {
    pub(super) fn begin(&mut self, plan: Plan, is_automatic: bool) -> Result<Epoch, Error> {
        let session = Session::open(plan, is_automatic)?;
        crate::catalog::names::renew_allowance();
        endings::watch_exit_and_panics();
        // A program may pause before its first site, to keep its start-up out.
        if !is_automatic && Mode::now().is_paused() {
            super::resume();
        }
        mode::set(Flag::Skipping, session.advance(0));
        recording::switch(Some(Arc::clone(&session.recording)));
        sites::lock().switch(Some(Arc::clone(&session.recording.filter)));
        let epoch = session.recording.epoch;
        (self.session, self.unclaimed) = (Some(session), None);
        Ok(epoch)
    }

    /// Stops the sites, and gives the session without finishing it.
    pub(super) fn detach(&mut self) -> Option<Arc<Session>> {
        let session = self.session.take()?;
        sites::lock().switch(None);
        recording::switch(None);
        Some(session)
    }

    /// Leaves the parent's recording. If that has a live folder, the next site starts one of this process's own.
    pub(super) fn leave_in_forked_child(&mut self) {
        let session = self.detach();
        if let Some(config) = session.as_ref().and_then(|session| session.for_children.clone()) {
            self.inherited = Some(config);
            sites::lock().forget_all();
            ENVIRONMENT_SEEN.store(false, Relaxed);
        }
        // Its threads are gone and its files are the parent's, so none of it may ever be dropped.
        std::mem::forget(session);
        crate::catalog::names::set_black_box(None);
        self.unclaimed = None;
    }

    /// Finishes the recording with no caller to take the report or an error.
    pub(super) fn end_unattended(&mut self) {
        if let Some(session) = self.detach() {
            let (report, outcome) = finish(&session);
            outcome.unwrap_or_else(os::say);
            self.unclaimed = Some((session.recording.epoch, report));
        }
    }
}
