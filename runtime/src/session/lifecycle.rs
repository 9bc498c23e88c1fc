//! The one recording that a process can have, and how it starts and ends.
//!
//! A start or a finish may take seconds: it loads libraries, opens pipes and joins threads. So it holds no lock
//! meanwhile, only the [`LifecycleTurn`], which nothing but another start or finish needs. Every wait for the turn
//! has a timeout, because the waiting thread may hold something that the turn's holder needs. For example, a
//! library's constructor holds the loader's lock.
//!
//! Locks are taken in this order: lifecycle, sites, a recording's catalog, names, current recording.

use std::path::PathBuf;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::{Arc, Mutex, Weak};
use std::time::{Duration, Instant};

use opscope_format::clock::Rate;
use opscope_format::live::frames::Open;

use super::folder::Parent;
use super::plan::Plan;
use super::recording_in_use::PrivateRecording;
use super::running::Session;
use super::{Config, end_signals, endings, environment};
use crate::catalog::names;
use crate::catalog::sites::{self, Site};
use crate::os::{self, Guard, MayLock};
use crate::record::mode::{self, Epoch, Flag, Mode};
use crate::record::{Call, recording};
use crate::{Error, Report, vendor};

/// How long a site waits while another thread starts the recording that the environment variables ask for.
const SITES_TIMEOUT: Duration = Duration::from_secs(2);
/// How long a start or a finish waits for another. It is longer than a finish takes even with stalled outputs.
pub(super) const TURN_TIMEOUT: Duration = Duration::from_secs(120);

pub(super) struct Lifecycle {
    pub(super) session: Option<Arc<Session>>,
    pub(super) unclaimed: Option<UnclaimedReport>,
    /// The last recording that was started for a measurement.
    pub(super) private: Option<(Epoch, Weak<PrivateRecording>)>,
    /// In a worker: what its first site starts, in place of what the variables ask for.
    pub(super) inherited: Option<Config>,
}

/// The report of a recording whose finish returned an error, or had no caller to take it. `report` returns it until
/// the next recording starts.
pub(super) struct UnclaimedReport {
    pub(super) epoch: Epoch,
    pub(super) report: Report,
    pub(super) failure: Option<Error>,
}

static LIFECYCLE: Mutex<Lifecycle> =
    Mutex::new(Lifecycle { session: None, unclaimed: None, private: None, inherited: None });

/// Set once the environment variables have had their one chance to start a recording, or the program has started
/// one itself.
static ENVIRONMENT_SEEN: AtomicBool = AtomicBool::new(false);
/// Whether a site has timed out waiting for the variables' recording to start. Later sites then do not wait.
static HAS_SITE_GONE_ON: AtomicBool = AtomicBool::new(false);
static IS_TURN_TAKEN: AtomicBool = AtomicBool::new(false);

/// Takes the lifecycle lock, which is never held across slow work.
pub(super) fn lock(_: MayLock) -> Guard<'static, Lifecycle> {
    os::lock(&LIFECYCLE)
}

/// The running session. A child whose fork ran no handlers still has its parent's session, and gets `None`.
pub(super) fn session(may_lock: MayLock) -> Option<Arc<Session>> {
    lock(may_lock).session.clone().filter(|it| it.start.process.pid == std::process::id())
}

/// Registers a site.
#[cold]
pub(crate) fn first_use(site: &'static Site, may_lock: MayLock) {
    start_from_environment(may_lock);
    let is_watched = vendor::is_attached();
    sites::lock(may_lock).register(site, is_watched);
}

/// False if no recording runs, and the variables have had their chance to start one.
#[inline(always)]
pub(crate) fn may_record() -> bool {
    !ENVIRONMENT_SEEN.load(Acquire) || Mode::now().epoch().is_some()
}

/// Starts the recording that the variables ask for, the first time.
#[inline]
pub(crate) fn start_from_environment(may_lock: MayLock) {
    #[cold]
    fn start_once(may_lock: MayLock) {
        endings::watch_forks();
        if lock(may_lock).inherited.is_none() && !environment::asks_for_recording() {
            return ENVIRONMENT_SEEN.store(true, Release);
        }
        let patience = if HAS_SITE_GONE_ON.load(Relaxed) { Duration::ZERO } else { SITES_TIMEOUT };
        let Some(turn) = LifecycleTurn::take(may_lock, patience) else {
            return HAS_SITE_GONE_ON.store(true, Relaxed);
        };
        if !ENVIRONMENT_SEEN.load(Relaxed) {
            let inherited = lock(may_lock).inherited.clone();
            let config = inherited.map_or_else(environment::read, Ok);
            let plan = config
                .and_then(|config| Plan::new(&config).map_err(super::options::blame_variable));
            if let Err(error) = plan.and_then(|plan| turn.begin(plan, true)) {
                os::say(format_args!("{error}; nothing is recorded"));
            }
            turn.close_environment();
        }
    }
    if !ENVIRONMENT_SEEN.load(Acquire) {
        start_once(may_lock);
    }
}

pub(super) fn start(config: &Config) -> Result<Epoch, Error> {
    let call = Call::enter().ok_or(Error::AlreadyRunning)?;
    let mut plan = Plan::new(config)?;
    plan.join_launch();
    endings::watch_forks();
    let turn = LifecycleTurn::take(call.may_lock(), TURN_TIMEOUT).ok_or(Error::AlreadyRunning)?;
    if session(call.may_lock()).is_some_and(|session| !session.is_automatic) {
        return Err(Error::AlreadyRunning);
    }
    plan.follows = session(call.may_lock()).map(|it| it.start.process.start_unix_ns);
    turn.end_unattended();
    let epoch = turn.begin(plan, false)?;
    turn.close_environment();
    Ok(epoch)
}

pub(crate) fn become_worker(config: Config, (folder, name): (PathBuf, String)) {
    let Some(call) = Call::enter() else { return };
    endings::watch_forks();
    let Some(turn) = LifecycleTurn::take(call.may_lock(), TURN_TIMEOUT) else { return };
    if session(call.may_lock()).is_none_or(|session| session.is_automatic) {
        turn.end_unattended();
        let config = config.for_worker(Parent { folder, name });
        lock(call.may_lock()).inherit(config, call.may_lock());
    }
}

/// The right to start or to finish a recording, which one thread has at a time.
pub(super) struct LifecycleTurn(pub(super) MayLock);

impl LifecycleTurn {
    pub(super) fn take(may_lock: MayLock, patience: Duration) -> Option<Self> {
        let began = Instant::now();
        while IS_TURN_TAKEN.swap(true, Acquire) {
            if began.elapsed() >= patience {
                return None;
            }
            std::thread::sleep(Duration::from_micros(200));
        }
        Some(Self(may_lock))
    }

    pub(super) fn is_taken() -> bool {
        IS_TURN_TAKEN.load(Acquire)
    }

    /// Marks the variables as seen. The store is a release, so a thread that sees it also sees any recording that
    /// was started.
    fn close_environment(&self) {
        lock(self.0).inherited = None;
        ENVIRONMENT_SEEN.store(true, Release);
    }

    pub(super) fn begin(&self, plan: Plan, is_automatic: bool) -> Result<Epoch, Error> {
        let session = Session::open(plan, is_automatic)?;
        names::renew_allowance();
        endings::watch_exit_and_panics();
        // A program may pause before its first site, to keep its start-up out.
        if !is_automatic && Mode::now().is_paused() {
            super::requests::resume();
        }
        let mut lifecycle = lock(self.0);
        mode::set(Flag::Skipping, session.is_skipping());
        recording::switch(self.0, Some(Arc::clone(&session.recording)));
        sites::lock(self.0).switch(Some(Arc::clone(&session.recording.filter)));
        (lifecycle.session, lifecycle.unclaimed) = (Some(Arc::clone(&session)), None);
        drop(lifecycle);
        if session.has_report_only_at_finish() {
            end_signals::catch();
        }
        if HAS_SITE_GONE_ON.swap(false, Relaxed) {
            session.warn_once(
                "the recording was slow to start, and lacks what other threads did meanwhile",
            );
        }
        Ok(session.recording.epoch)
    }

    /// Stops the sites and finishes the running recording, if `is_meant` accepts its epoch.
    ///
    /// A thread that is preempted while it closes a scope has counted the call and still shows it as open. Only
    /// short scopes close often enough for this to be likely. So the finish waits up to 50 ms for other threads'
    /// scopes that are under a second old.
    pub(super) fn finish(&self, is_meant: impl FnOnce(Epoch) -> bool) -> Option<UnclaimedReport> {
        const YOUNG_NS: u64 = 1_000_000_000;
        session(self.0).filter(|it| is_meant(it.recording.epoch))?;
        let session = lock(self.0).detach(self.0)?;
        let (recording, this_thread) = (&session.recording, os::thread_id());
        let now = recording.anchor();
        let young_from =
            now.ticks.saturating_sub(Rate::between(recording.start, now).ticks(YOUNG_NS));
        let may_be_closing = |scope: &Open| {
            scope.start >= young_from && scope.thread.is_some_and(|thread| thread.id != this_thread)
        };
        for _ in (0..50).take_while(|_| recording.open_scopes().iter().any(may_be_closing)) {
            std::thread::sleep(Duration::from_millis(1));
        }
        let (report, outcome) = session.finish();
        end_signals::release();
        Some(UnclaimedReport { epoch: recording.epoch, report, failure: outcome.err() })
    }

    /// Finishes the recording with no caller to take the report or an error.
    pub(super) fn end_unattended(&self) {
        if let Some(finished) = self.finish(|_| true) {
            finished.failure.iter().for_each(os::say);
            lock(self.0).unclaimed = Some(finished);
        }
    }
}

impl Drop for LifecycleTurn {
    fn drop(&mut self) {
        IS_TURN_TAKEN.store(false, Release);
    }
}

impl Lifecycle {
    /// Stops the sites, and gives the session without finishing it.
    fn detach(&mut self, may_lock: MayLock) -> Option<Arc<Session>> {
        let session = self.session.take()?;
        sites::lock(may_lock).switch(None);
        recording::switch(may_lock, None);
        Some(session)
    }

    /// Has the next site start a recording with this configuration.
    fn inherit(&mut self, config: Config, may_lock: MayLock) {
        self.inherited = Some(config);
        sites::lock(may_lock).forget_all();
        ENVIRONMENT_SEEN.store(false, Relaxed);
    }

    /// Leaves the parent's recording. If that has a live folder, the next site starts one of this process's own.
    pub(super) fn leave_in_forked_child(&mut self, may_lock: MayLock) {
        let session = self.detach(may_lock);
        if let Some(config) = session.as_ref().and_then(|session| session.for_children.clone()) {
            // A forked child cannot use its parent's GPU context.
            self.inherit(config.gpu(false), may_lock);
        }
        // The session's threads are gone and its files are the parent's, so none of it may ever be dropped.
        std::mem::forget(session);
        names::set_black_box(None);
        self.unclaimed = None;
        // Any thread that was starting or finishing a recording is gone too.
        [&IS_TURN_TAKEN, &HAS_SITE_GONE_ON].into_iter().for_each(|flag| flag.store(false, Relaxed));
    }
}

/// Switches recording off in a child whose fork could not take the locks.
pub(super) fn switch_off_in_forked_child() {
    mode::switch_off();
    ENVIRONMENT_SEEN.store(true, Relaxed);
}
