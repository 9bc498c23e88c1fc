//! Tickets, which carry a path across a queue.

use super::scope::Scope;
#[cfg(recording)]
use crate::{
    catalog::NameId,
    ledger::tags,
    limits,
    record::{Busy, Step, TicketContents},
    session,
};

/// Carries the current path and memory tag to work that runs later, on any thread, so that the work stands under
/// the code that pushed it.
///
/// ```
/// let mut ticket = opscope::Ticket::new(); // at the push
/// ticket.ready();                          // when its inputs are there
/// let worker = std::thread::spawn(move || {
///     let _entered = ticket.enter();
///     opscope::profile_scope!("matmul");
/// });
/// # worker.join().unwrap();
/// ```
///
/// The first scope inside gets an arrow from the push, and two waits: for its dependencies and for a worker. A
/// custom operator stays open until every ticket made inside it has been dropped, along with the guard from
/// entering that ticket.
///
/// Under a schedule, the work belongs to the step in which the ticket
/// was made. For work that lasts many steps, such as a loader's thread, use [`bind`].
#[non_exhaustive]
pub struct Ticket {
    #[cfg(recording)]
    contents: Option<TicketContents>,
    #[cfg(recording)]
    tag: NameId,
}

/// Keeps a [`Ticket`]'s path and tag in force until it is dropped. It cannot leave its thread.
#[derive(Debug)]
#[must_use = "the ticket's path ends when this is dropped"]
pub struct Entered {
    _path: Scope,
    #[cfg(recording)]
    _tag: Option<tags::TagPosition>,
}

/// Keeps a batch of [`Ticket`]s in force until it is dropped. It cannot leave its thread.
#[derive(Debug)]
#[must_use = "the batch ends when this is dropped"]
pub struct EnteredAll {
    /// From the innermost, which is the order in which they are dropped.
    #[cfg(recording)]
    _entered: Vec<Entered>,
    _stays_on_its_thread: std::marker::PhantomData<Entered>,
}

impl Ticket {
    /// Notes the current path and time. It reads the clock once.
    #[inline]
    #[must_use]
    pub fn new() -> Self {
        if_recording!(Self::in_step(Step::OfThePush), Self {})
    }

    /// The ticket that [`bind`] uses. Its work is not tied to the schedule's step in which the ticket was made.
    #[doc(hidden)]
    #[inline]
    pub fn for_binding() -> Self {
        if_recording!(Self::in_step(Step::Inherited), Self {})
    }

    #[cfg(recording)]
    #[inline]
    fn in_step(step: Step) -> Self {
        #[inline(never)]
        fn hand_off(step: Step) -> Option<TicketContents> {
            let mut busy = Busy::enter()?;
            session::start_from_environment(busy.may_lock());
            Some(busy.recorder()?.hand_off(step))
        }
        // With no recording the call is skipped, since copying its large, empty result would cost more than all the
        // rest.
        let contents = if session::may_record() { hand_off(step) } else { None };
        Self { contents, tag: tags::current() }
    }

    /// Notes that the work's dependencies are met: from now on it waits for a worker. Without
    /// this call, the whole wait counts as one for a worker.
    ///
    /// A trace names the call that released the work: the one that has just ended on this thread,
    /// or else the one that is running there.
    #[inline]
    pub fn ready(&mut self) {
        #[cfg(recording)]
        #[inline(never)]
        fn note_releaser(contents: &mut TicketContents) -> Option<()> {
            Busy::enter()?.recorder_of(contents.epoch).map(|it| it.note_releaser(contents))
        }
        #[cfg(recording)]
        if let Some(contents) = &mut self.contents {
            contents.ready();
            if contents.wants_releaser() {
                note_releaser(contents);
            }
        }
    }

    /// Makes the ticket's path this thread's, until the guard is dropped. It times nothing itself,
    /// and ends the wait for a worker.
    #[inline]
    pub fn enter(mut self) -> Entered {
        #[cfg(recording)]
        #[inline(never)]
        fn take_over(contents: &mut TicketContents) -> Option<crate::record::Token> {
            Busy::enter()?.recorder_of(contents.epoch)?.take_over(contents)
        }
        if_recording!(
            Entered {
                _tag: tags::restore(self.tag),
                _path: Scope::new(|| take_over(self.contents.as_mut()?)),
            },
            Entered { _path: super::scope::idle_scope() }
        )
    }

    /// Enters the tickets of a batch, for work that serves them all.
    ///
    /// ```
    /// # let tickets = vec![opscope::Ticket::new(), opscope::Ticket::new()];
    /// let _batch = opscope::Ticket::enter_all(tickets);
    /// opscope::profile_scope!("forward");
    /// ```
    ///
    /// The work counts once, under the first ticket's path and tag. A trace links it to every ticket, so
    /// `opscope explain` finds it on each caller's critical path. Each further ticket costs about as much as two scopes.
    pub fn enter_all(tickets: impl IntoIterator<Item = Self>) -> EnteredAll {
        // The iterator may block until the batch is full, or have other effects. So it is drained first, in every build.
        let tickets = Vec::from_iter(tickets);
        EnteredAll {
            #[cfg(recording)]
            _entered: Self::enter_each(tickets),
            _stays_on_its_thread: std::marker::PhantomData,
        }
    }

    #[cfg(recording)]
    fn enter_each(tickets: Vec<Self>) -> Vec<Entered> {
        let (mut tickets, mut entered) = (tickets.into_iter(), Vec::new());
        let first = tickets.next();
        for mut other in tickets.by_ref().take(limits::BATCH_TICKETS - 1) {
            if let Some(contents) = &mut other.contents {
                contents.share_work();
            }
            entered.push(other.enter());
        }
        let unlinked = tickets.filter(|ticket| ticket.contents.is_some()).count();
        if unlinked > 0 {
            limits::Excess::BatchTickets.add(unlinked as u64);
        }
        entered.extend(first.map(Self::enter));
        entered.reverse();
        entered
    }

    /// A ticket for the same path and tag, with no arrow and no waits.
    #[doc(hidden)]
    #[inline]
    pub fn repeat(&self) -> Self {
        if_recording!(self.again(TicketContents::repeat), Self {})
    }

    #[cfg(recording)]
    #[inline]
    fn again(&self, copy: fn(&TicketContents) -> TicketContents) -> Self {
        Self { contents: self.contents.as_ref().map(copy), tag: self.tag }
    }
}

impl Default for Ticket {
    #[inline]
    fn default() -> Self {
        Self::new()
    }
}

impl Drop for Ticket {
    #[inline]
    fn drop(&mut self) {
        #[cfg(recording)]
        #[cold]
        fn discard(contents: &mut TicketContents) -> Option<()> {
            Busy::enter()?.recorder_of(contents.epoch).map(|recorder| recorder.discard(contents))
        }
        #[cfg(recording)]
        self.contents.as_mut().filter(|contents| contents.has_owner()).and_then(discard);
    }
}

impl std::fmt::Debug for Ticket {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Ticket").finish_non_exhaustive()
    }
}

/// Gives `work` a [`Ticket`], for `std::thread::spawn`, `rayon::spawn`, `rayon::join` and the like.
///
/// ```
/// opscope::profile_scope!("load");
/// let worker = std::thread::spawn(opscope::bind(|| {
///     opscope::profile_scope!("decode"); // load/decode
/// }));
/// # worker.join().unwrap();
/// ```
#[inline]
pub fn bind<R>(work: impl FnOnce() -> R) -> impl FnOnce() -> R {
    let ticket = Ticket::for_binding();
    move || {
        let _entered = ticket.enter();
        work()
    }
}

/// As [`bind`], for a closure that runs once for each item, such as that of a parallel iterator.
/// It carries the path, and draws no arrows. Each call is timed as work under that path, even if it
/// opens no scope. That costs about as much as two scopes, so bind chunks and not single numbers.
///
/// ```
/// let squares: Vec<u32> = (0..4).map(opscope::bind_each(|n: u32| n * n)).collect();
/// ```
#[inline]
pub fn bind_each<A, R>(work: impl Fn(A) -> R) -> impl Fn(A) -> R {
    let ticket = Ticket::for_binding();
    move |item| {
        let _entered =
            if_recording!(ticket.again(TicketContents::for_bound_work), ticket.repeat()).enter();
        work(item)
    }
}
