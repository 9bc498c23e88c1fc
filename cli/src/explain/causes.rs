//! What a thread or a future was waiting for. The critical path and the replay both go by these rules.

use opscope_format::names::IdMap;

use super::endings::Endings;
use super::graph::{Graph, Mark};
use crate::read::{NONE, Origin, Role};

/// A thread is taken to wake within this long of the work that it waited for, or within half its wait.
pub const WAKING_NS: u64 = 1_000_000;
/// A thread or a stream that starts its next work within this time is considered not to have waited in between.
pub const STRAIGHT_ON_NS: u64 = 20_000;
/// An executor takes up to this long from one poll to the next. Python's is the slowest.
pub const TASK_SWITCH_NS: u64 = 200_000;
/// How many of the earliest spans are examined to find the thread that spawned another.
const MOST_SPAWNERS: usize = 16;

/// The start and the end of a wait.
pub type Between = (i64, i64);

/// Whether the cause of a stretch of a marked wait, which follows `mark`, may be guessed. A thread that has just run a job
/// inside its wait was most likely waiting for that job.
pub fn may_guess_in_wait(mark: Option<Mark>, (from, to): Between) -> bool {
    mark.is_some_and(Mark::opens) || to.abs_diff(from) > WAKING_NS
}

/// The work that ended a wait.
#[derive(Clone, Copy)]
pub struct Cause {
    pub span: u32,
    /// The span's end, or the moment in it at which it woke a future.
    pub at: i64,
    /// Whether only the times link the two.
    pub is_guess: bool,
}

/// Other tasks kept a future's thread busy until the future was polled.
#[derive(Clone, Copy)]
pub struct Held {
    pub since: i64,
    /// The last of those tasks' polls.
    pub by: u32,
    /// Whether the future is known to have been ready at `since`.
    is_exact: bool,
    /// Whether it was held for over a tenth of its suspension. Otherwise the polls may have met by chance.
    pub is_long: bool,
}

/// Polls that came straight after each other on one thread.
#[derive(Clone, Copy)]
struct BusyRun {
    since: i64,
    last: u32,
}

pub struct Causes<'a> {
    pub graph: &'a Graph,
    pub endings: Endings<'a>,
    /// By a poll that runs in no other.
    held: IdMap<u32, Held>,
    /// The spans that are not polls, and in which polls run directly.
    executors: foldhash::HashSet<u32>,
    /// By the operator of a future whose wakes are not recorded: the work that has woken any of its calls, in the order of its ends.
    wakers: IdMap<u32, Vec<u32>>,
    /// By the operator of a future that was awaited: its shortest wait for something that the trace does not show.
    shortest_waits: IdMap<u32, u64>,
}

impl<'a> Causes<'a> {
    pub fn new(graph: &'a Graph) -> Self {
        let endings = Endings::new(graph);
        let mut causes = Self {
            graph,
            endings,
            held: IdMap::default(),
            executors: graph
                .outermost_polls()
                .filter_map(|(poll, ..)| graph.poll(poll)?.container)
                .collect(),
            wakers: IdMap::default(),
            shortest_waits: IdMap::default(),
        };
        let mut wakers = IdMap::<u32, Vec<u32>>::default();
        let mut busy = IdMap::<u32, BusyRun>::default();
        for (poll, future, suspended) in graph.outermost_polls() {
            let span = graph.span(poll);
            let run = busy.get(&span.track).copied().filter(|run| {
                let end = graph.span(run.last).end;
                span.start.abs_diff(end)
                    <= (end.abs_diff(run.since) / 20).clamp(TASK_SWITCH_NS, WAKING_NS)
            });
            let since = run.map_or(span.start, |it| it.since);
            busy.insert(span.track, BusyRun { since, last: poll });
            if let Some(held) = run.and_then(|run| causes.held_by(run, poll, suspended)) {
                causes.held.insert(poll, held);
            }
            match causes.of_suspension(future, Some(poll), (suspended, span.start)) {
                (_, Some(_)) if graph.wake(poll).is_some() => {}
                (_, Some(cause)) => {
                    wakers.entry(graph.label(future).operator).or_default().push(cause.span)
                }
                (awaited, None) if graph.poll(poll).is_some_and(|it| it.previous.is_some()) => {
                    let shortest = causes
                        .shortest_waits
                        .entry(graph.label(awaited).operator)
                        .or_insert(u64::MAX);
                    *shortest = span.start.abs_diff(suspended).min(*shortest);
                }
                _ => {}
            }
        }
        for work in wakers.values_mut() {
            work.sort_unstable_by_key(|&it| (graph.span(it).end, it));
        }
        Self { wakers, ..causes }
    }

    /// Whether a run of other polls held up the one that followed it.
    fn held_by(&self, run: BusyRun, poll: u32, suspended: i64) -> Option<Held> {
        let (graph, span) = (self.graph, self.graph.span(poll));
        // An executor looks at its timers and sockets only between polls. So a wake that it gave during the run may
        // itself have been held up.
        let is_on_time = |wake: &&Origin| {
            wake.releaser != span.track
                || wake.ready <= run.since.max(suspended)
                || graph.owner_at(span.track, wake.ready).is_some()
        };
        let woken = graph.wake(poll).filter(is_on_time).map(|wake| wake.ready);
        let ready = woken.unwrap_or(suspended).max(suspended);
        let (since, is_exact) = (run.since.max(ready), woken.is_some());
        let is_long = span.start.abs_diff(since) > span.start.abs_diff(suspended) / 10;
        let is_held = graph.span(run.last).end > ready && (is_exact || is_long);
        is_held.then_some(Held { since, by: run.last, is_exact, is_long })
    }

    pub fn ended(&self, span: u32, is_guess: bool) -> Cause {
        Cause { span, at: self.graph.span(span).end, is_guess }
    }

    fn ns_after(&self, cause: u32, time: i64) -> u64 {
        time.abs_diff(self.graph.span(cause).end)
    }

    fn is_prompt(&self, cause: u32, (from, to): Between) -> bool {
        self.ns_after(cause, to) <= WAKING_NS.max(to.abs_diff(from) / 2)
    }

    /// Whether `cause` ended in the last 1 / `parts` of a wait.
    fn is_in_last_part(&self, cause: u32, (from, to): Between, parts: u64) -> bool {
        self.ns_after(cause, to) <= to.abs_diff(from) / parts
    }

    /// Whether a wait was probably for `cause`, although the trace does not link them. `cause` must have ended just
    /// before the wait did, and its track must have been busy for at least half of the wait. These tests rule out a
    /// timer in the background.
    fn is_likely(&self, cause: u32, (from, to): Between) -> bool {
        const SAMPLES: u64 = 16;
        let (track, ns) = (self.graph.span(cause).track, u128::from(self.ns_after(cause, from)));
        let moments = (0..SAMPLES).map(|it| {
            from.saturating_add_unsigned((ns * u128::from(it) / u128::from(SAMPLES)) as u64)
        });
        let at_work = moments.filter(|&time| self.graph.owner_at(track, time).is_some());
        self.ns_after(cause, to) <= WAKING_NS.max(to.abs_diff(from) / 50)
            && at_work.count() as u64 >= SAMPLES / 2
    }

    /// For a marked wait, or a gap in which a thread had no span open.
    #[inline]
    pub fn of_wait(
        &self,
        track: u32,
        between: Between,
        is_marked: bool,
        may_guess: bool,
    ) -> Option<Cause> {
        let own = self.endings.of_track(track, between, track);
        // Kernels end in a host's gaps all the time, while it waits for none of them.
        let is_chance = |it: u32| {
            let was_awaited = between.1.abs_diff(between.0) > STRAIGHT_ON_NS
                && self.is_in_last_part(it, between, 10);
            !is_marked && self.graph.role(it).is_on_gpu() && !was_awaited
        };
        let guess = || {
            let any = may_guess.then(|| self.endings.of_any(between, track))??;
            let parts = if is_marked { 2 } else { 10 };
            Some(any).filter(|&it| {
                self.is_in_last_part(it, between, parts) && self.is_likely(it, between)
            })
        };
        let span =
            own.filter(|&it| self.is_prompt(it, between) && !is_chance(it)).or_else(guess)?;
        // A thread with no span open may have been running code that has none. Only a driver's wait spins unmarked.
        let was_busy = !is_marked
            && !self.graph.role(span).is_on_gpu()
            && self.was_awake(track, self.graph.span(span).end);
        (!was_busy).then(|| self.ended(span, Some(span) != own))
    }

    /// For a stretch of a scope's own time: the last work under the scope that it blocked for, with no marked wait. If
    /// switches were recorded, it blocked exactly when it slept, and that sleep is given too.
    #[inline]
    pub fn of_blocked_scope(
        &self,
        scope: u32,
        between: Between,
    ) -> Option<(Cause, Option<Between>)> {
        let track = self.graph.span(scope).track;
        let (span, is_last) = self.endings.of_span(scope, between, track)?;
        let is_guess = !self.graph.label(span).blocks_origin;
        let Some(pauses) = self.graph.tracks[track as usize].pauses_in(between) else {
            let is_likely = !is_guess || is_last && self.is_in_last_part(span, between, 20);
            return is_likely.then_some((self.ended(span, is_guess), None));
        };
        let mut sleeps = pauses.iter().rev().filter(|pause| pause.is_sleep());
        let woken = sleeps.find_map(|sleep| {
            let sleep = (sleep.start.max(between.0), sleep.end.min(between.1));
            let (work, _) = self.endings.of_span(scope, sleep, track)?;
            self.is_prompt(work, sleep).then_some((self.ended(work, false), Some(sleep)))
        });
        // A caller that is known to block may do so by spinning.
        let spun = (!is_guess).then_some((self.ended(span, false), None));
        spun.into_iter().chain(woken).max_by_key(|(cause, _)| cause.at)
    }

    /// Whether a track is known to have been awake at this moment, and so not to have been blocked.
    fn was_awake(&self, track: u32, time: i64) -> bool {
        let pauses = self.graph.tracks[track as usize].pauses_in((time, time.saturating_add(1)));
        pauses.is_some_and(|pauses| !pauses.iter().any(|pause| pause.is_sleep()))
    }

    /// Guesses a dependency that the trace does not record. Work that began long after it could have, and just after
    /// earlier work from the same pusher ended, is assumed to have waited for that work. This is how waits between
    /// streams appear, and those of engines that never call `ready`.
    pub fn of_late_work(&self, span: u32, origin: &Origin, between: Between) -> Option<u32> {
        let graph = self.graph;
        let least_ns = if graph.role(span).is_on_gpu() { STRAIGHT_ON_NS } else { 0 };
        (origin.releaser == NONE && between.1.abs_diff(between.0) > least_ns).then_some(())?;
        let cause = self.endings.of_track(origin.pusher, between, graph.span(span).track)?;
        let is_earlier = graph.shared_origin(cause).is_some_and(|it| it.pushed <= origin.pushed);
        (is_earlier && self.is_in_last_part(cause, between, 10)).then_some(cause)
    }

    /// Guesses the track that spawned a thread whose first span has no origin: the oldest that had a span open then.
    pub fn spawner(&self, track: u32, time: i64) -> Option<u32> {
        let graph = self.graph;
        let oldest =
            graph.indices().filter(|&it| !graph.is_on_dormant_thread(it)).take(MOST_SPAWNERS);
        let is_busy = |&other: &u32| graph.owner_at(other, time.saturating_sub(1)).is_some();
        oldest.map(|it| graph.span(it).track).filter(|&it| it != track && it != NONE).find(is_busy)
    }

    /// For a time in which a future was suspended: the innermost future that it awaited, and the work that woke it.
    pub fn of_suspension(
        &self,
        future: u32,
        next_poll: Option<u32>,
        between: Between,
    ) -> (u32, Option<Cause>) {
        let graph = self.graph;
        let polls = std::iter::successors(next_poll, |&it| graph.poll(it)?.awaited);
        let futures = std::iter::once(future).chain(polls.filter_map(|it| graph.whole(it)));
        let wake = next_poll.and_then(|it| graph.wake(it).or(graph.wake(graph.outermost_poll(it))));
        let between =
            (between.0, wake.map_or(between.1, |it| it.ready.min(between.1).max(between.0)));
        let spawned = futures.clone().filter_map(|it| self.endings.of_span(it, between, NONE));
        let latest = spawned.map(|(it, _)| it).max_by_key(|&it| graph.span(it).end);
        let own = latest.filter(|&it| self.is_prompt(it, between)).map(|it| self.ended(it, false));
        let cause = match wake.map(|wake| self.waker(wake, between)) {
            Some(Some(waker)) => {
                let track =
                    |it: &Cause| graph.span(graph.last_poll(it.span).unwrap_or(it.span)).track;
                own.filter(|own| track(own) == track(&waker)).or(Some(waker))
            }
            Some(None) => own,
            None => own.or_else(|| self.batch(future, next_poll?, between)),
        };
        (futures.last().unwrap_or(future), cause)
    }

    /// The work that gave a recorded wake: what ran on the waking thread, or had just ended there.
    fn waker(&self, wake: &Origin, between: Between) -> Option<Cause> {
        let graph = self.graph;
        (between.0 < wake.ready && wake.ready <= between.1).then_some(())?;
        let marks = graph.marks.get(wake.releaser as usize)?;
        let before = &marks[..marks.partition_point(|mark| mark.time() <= wake.ready)];
        if let Some(span) = before.last()?.owner() {
            // An executor that runs inside a scope or a wait gives its timers' wakes there.
            let runs_executor = self.executors.contains(&span);
            return (!runs_executor).then_some(Cause { span, at: wake.ready, is_guess: false });
        }
        // After a poll, it is the executor that wakes, for reasons of its own.
        let span =
            before.iter().rev().nth(1)?.owner().filter(|&it| graph.role(it) != Role::Poll)?;
        let is_recent =
            graph.span(span).end > between.0 && self.ns_after(span, wake.ready) <= WAKING_NS;
        is_recent.then(|| self.ended(span, false))
    }

    /// Guesses that a future was in a batch: work ran during its wait, and has just woken another call of its operator.
    fn batch(&self, future: u32, poll: u32, between: Between) -> Option<Cause> {
        let graph = self.graph;
        let outermost = graph.outermost_poll(poll);
        let wakers =
            self.wakers.get(&graph.label(graph.whole(outermost).unwrap_or(future)).operator)?;
        let span =
            *wakers[..wakers.partition_point(|&it| graph.span(it).end <= between.1)].last()?;
        // The request that completes a batch may be suspended a moment after the work has begun.
        let late_ns = between.0.max(graph.span(span).start).abs_diff(graph.span(span).start);
        let is_shared = graph.role(span) != Role::Future
            && late_ns <= graph.span(span).duration() / 10
            && self.ns_after(span, between.1) <= WAKING_NS
            && self.is_in_last_part(span, between, 10);
        is_shared.then_some(self.ended(span, true))
    }

    /// When a future whose poll was held had been woken at the earliest, if it had awaited a timer or I/O.
    pub fn earliest_wake(&self, awaited: u32, suspended: i64, held: Held) -> i64 {
        if held.is_exact {
            return held.since;
        }
        let shortest_ns =
            self.shortest_waits.get(&self.graph.label(awaited).operator).unwrap_or(&0);
        suspended.saturating_add_unsigned(*shortest_ns).max(held.since)
    }

    pub fn held(&self, poll: u32) -> Option<Held> {
        self.held.get(&poll).copied()
    }
}
