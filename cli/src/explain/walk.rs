//! Finds a critical path by walking back from its end.
//!
//! At each moment the walk is on one track, and charges the time to what ran there. A *stretch* is the time between two
//! marks of a track. The walk moves to another track wherever work there delayed the current track: at the start of
//! queued work, at the end of a wait, and between a future's polls. So every moment is charged once, and the shares add
//! up to the length.

use std::sync::atomic::Ordering::Relaxed;

use super::causes::{Cause, Causes, Held, STRAIGHT_ON_NS, WAKING_NS, may_guess_in_wait};
use super::graph::{Graph, MOST_TIES, Mark, Poll};
use crate::read::{NONE, Origin, Role};

/// Time on a path that belongs to no span.
#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Gap {
    /// From work being ready, or its worker being free, until it began.
    Scheduling,
    /// As `Scheduling`, for work on a GPU.
    Launching,
    /// A long time from the first launch until its work began. The GPU may have had work from before the trace.
    BeforeFirstGpuWork,
    /// In one call's path: its work was held up by work from outside that call.
    BehindOtherWork,
    /// The thread had no span open.
    Untraced,
}

impl Gap {
    pub fn name(self) -> &'static str {
        match self {
            Self::Scheduling => "[scheduling]",
            Self::Launching => "[launch latency]",
            Self::BeforeFirstGpuWork => "[before the first GPU work]",
            Self::BehindOtherWork => "[queued behind other work]",
            Self::Untraced => "[outside any scope]",
        }
    }
}

/// What a stretch of the path is charged to.
#[derive(Clone, Copy, PartialEq)]
pub enum ChargedTo {
    Running(u32),
    /// A wait, or a future that is suspended.
    Waiting(u32),
    Gap(Gap),
}

/// Takes a path's stretches, from its end to its start.
pub trait Steps {
    fn charge(&mut self, holder: ChargedTo, from: i64, to: i64);

    /// The walk has guessed a link from times alone, because the trace has none.
    fn note_guess(&mut self) {}

    /// A scope blocked until work under it ended, without marking a wait.
    fn note_unmarked_wait(&mut self, _scope: u32, _ns: u64) {}
}

/// One call and the work under it. `calls` says for each span which call it is under.
#[derive(Clone, Copy)]
pub struct Subtree<'a> {
    pub calls: &'a [u32],
    pub call: u32,
}

/// Where the walk goes next. The time until then has been charged.
#[derive(Clone, Copy)]
enum Next {
    /// The stretch of `track` that follows its first `marks` marks.
    Stretch {
        track: u32,
        marks: usize,
        is_linked: bool,
    },
    /// The end of a span.
    End(u32),
    Stop,
}

pub struct Walk<'a, S> {
    graph: &'a Graph,
    causes: &'a Causes<'a>,
    steps: &'a mut S,
    subtree: Option<Subtree<'a>>,
    /// The walk stops at `floor`. All that is after `now` has been charged.
    floor: i64,
    now: i64,
    /// The walk's moves since it last went back in time. They are limited, because spans of zero length could otherwise
    /// make it loop for ever.
    moves_in_place: usize,
}

impl<'a, S: Steps> Walk<'a, S> {
    /// Walks back from the end of `last`, and gives the time at which the path begins.
    pub fn whole(causes: &'a Causes<'a>, steps: &'a mut S, last: u32) -> i64 {
        let graph = causes.graph;
        let (floor, now) = (graph.span(0).start, graph.span(last).end);
        Self { graph, causes, steps, subtree: None, floor, now, moves_in_place: 0 }
            .run(Next::End(last))
    }

    /// Walks from `end` back to the start of a call. `last` is the work under it that ended last.
    pub fn within(
        causes: &'a Causes<'a>,
        steps: &'a mut S,
        subtree: Subtree<'a>,
        (last, end): (Option<u32>, i64),
    ) {
        let graph = causes.graph;
        let (call, floor) = (subtree.call, graph.span(subtree.call).start);
        let subtree = Some(subtree);
        let mut walk = Self { graph, causes, steps, subtree, floor, now: end, moves_in_place: 0 };
        if let Some(last) = last {
            walk.charge(ChargedTo::Waiting(call), graph.span(last).end);
            walk.run(Next::End(last));
        }
        walk.charge(ChargedTo::Waiting(call), floor);
    }

    fn run(&mut self, mut next: Next) -> i64 {
        while self.now > self.floor && !matches!(next, Next::Stop) {
            next = self.step(next);
        }
        self.now
    }

    #[inline]
    fn step(&mut self, next: Next) -> Next {
        match next {
            Next::Stretch { track, marks, is_linked } => self.stretch(track, marks, is_linked),
            Next::End(span) => self.end_of(span),
            Next::Stop => Next::Stop,
        }
    }

    #[inline]
    fn charge(&mut self, holder: ChargedTo, from: i64) {
        let from = from.max(self.floor);
        if from < self.now {
            self.steps.charge(holder, from, self.now);
            (self.now, self.moves_in_place) = (from, 0);
        }
    }

    fn may_move(&mut self) -> Option<()> {
        self.moves_in_place += 1;
        (self.moves_in_place < MOST_TIES).then_some(())
    }

    #[inline]
    fn is_inside(&self, span: u32) -> bool {
        self.subtree.is_none_or(|it| it.calls[span as usize] == it.call)
    }

    /// The number of a track's marks before `now`, and its marks up to and including the first few at `now`.
    fn marks_before(&self, track: u32) -> (usize, &'a [Mark]) {
        let marks = self.graph.marks.get(track as usize).map_or(&[][..], Vec::as_slice);
        let before = marks.partition_point(|mark| mark.time() < self.now);
        let ties = marks[before..].iter().take(MOST_TIES).take_while(|it| it.time() == self.now);
        (before, &marks[..before + ties.count()])
    }

    /// The stretch of a track that ends at `now`. If the track was idle, a span of zero length that ran at `now` is
    /// taken instead.
    fn on(&self, track: u32) -> Next {
        let (before, marks) = self.marks_before(track);
        let is_idle = marks[..before].last().is_none_or(|mark| mark.owner().is_none());
        let closing = (before..marks.len()).rev().find(|&it| is_idle && !marks[it].opens());
        Next::Stretch { track, marks: closing.unwrap_or(before), is_linked: true }
    }

    fn end_of(&mut self, span: u32) -> Next {
        let (graph, track) = (self.graph, self.graph.span(span).track);
        if !graph.role(span).is_on_track() {
            return self.awaiting(span, graph.last_poll(span), None);
        }
        let (before, marks) = self.marks_before(track);
        let closing = (before.max(1)..marks.len())
            .find(|&it| marks[it - 1].owner() == Some(span) && !marks[it].opens());
        Next::Stretch { track, marks: closing.unwrap_or(before), is_linked: false }
    }

    /// Charges the stretch that follows the first `count` marks of `track`, and says where to go next. `is_linked`
    /// means that the walk came here by a link in the trace, and not by looking for the cause of a wait.
    #[inline]
    fn stretch(&mut self, track: u32, count: usize, is_linked: bool) -> Next {
        let graph = self.graph;
        let mark = count.checked_sub(1).map(|last| graph.marks[track as usize][last]);
        let (from, owner) = mark.map_or((self.floor, None), |it| (it.time(), it.owner()));
        let holder = match owner {
            Some(span) if graph.role(span).is_wait() => ChargedTo::Waiting(span),
            Some(span) => ChargedTo::Running(span),
            None if is_linked && self.has_just_ended_queued_work(track, count) => {
                ChargedTo::Gap(Gap::Scheduling)
            }
            None => ChargedTo::Gap(Gap::Untraced),
        };
        let may_guess = match holder {
            ChargedTo::Waiting(_) => may_guess_in_wait(mark, (from, self.now)),
            _ => !(is_linked && mark.is_some()) && self.now.abs_diff(from) > STRAIGHT_ON_NS,
        };
        if from < self.now
            && let Some(next) = self.follow_cause(track, holder, from, may_guess)
        {
            return next;
        }
        let Some(mark) = mark else { return self.before_track(track).unwrap_or(Next::Stop) };
        self.charge(holder, from);
        let opened = owner.filter(|&span| mark.opens() && self.is_inside(span));
        let is_linked = opened.is_some_and(|span| graph.shared_origin(span).is_some());
        let earlier = Next::Stretch { track, marks: count - 1, is_linked };
        opened.and_then(|span| self.before_opening(span, count - 1)).unwrap_or(earlier)
    }

    /// Whether the track ended queued work just before `now`. A worker marks other work as ready just after its own
    /// scope has closed, so such a gap counts as scheduling.
    fn has_just_ended_queued_work(&self, track: u32, count: usize) -> bool {
        let [.., running, end] = self.graph.marks[track as usize][..count] else { return false };
        let was_queued = running.owner().is_some_and(|it| self.graph.shared_origin(it).is_some());
        was_queued && self.now.abs_diff(end.time()) <= WAKING_NS
    }

    /// If a stretch was waiting for work on another track, moves the walk to that work.
    #[inline]
    fn follow_cause(
        &mut self,
        track: u32,
        holder: ChargedTo,
        from: i64,
        may_guess: bool,
    ) -> Option<Next> {
        let (causes, between) = (self.causes, (from, self.now));
        let cause = match holder {
            ChargedTo::Running(scope) => {
                let (cause, _) = causes.of_blocked_scope(scope, between)?;
                if cause.is_guess {
                    self.steps.note_unmarked_wait(scope, self.now.abs_diff(from.max(self.floor)));
                }
                cause
            }
            ChargedTo::Waiting(_) | ChargedTo::Gap(_) => {
                let is_marked = matches!(holder, ChargedTo::Waiting(_));
                let cause = causes.of_wait(track, between, is_marked, may_guess);
                if cause.is_some_and(|it| it.is_guess) {
                    self.steps.note_guess();
                }
                cause.or_else(|| {
                    let last = causes.endings.of_track(track, between, track);
                    last.filter(|_| is_marked).map(|it| causes.ended(it, false))
                })?
            }
        };
        self.move_to_cause(cause, holder, from)
    }

    /// Charges `holder`, which has waited since `from`, back to `cause`, and moves the walk there. If
    /// `cause` is outside the call that is being explained, the walk follows it only back to `from`, and `None` is
    /// returned.
    fn move_to_cause(&mut self, cause: Cause, holder: ChargedTo, from: i64) -> Option<Next> {
        self.may_move()?;
        self.charge(holder, cause.at);
        let span = self.graph.span(cause.span);
        let mut next =
            if cause.at < span.end { self.on(span.track) } else { Next::End(cause.span) };
        if self.is_inside(cause.span) {
            return Some(next);
        }
        let (subtree, floor) = (self.subtree.take(), self.floor);
        self.floor = floor.max(from);
        let left = &self.causes.endings.detours_left;
        while self.now > self.floor && !matches!(next, Next::Stop) {
            let Some(fewer) = left.load(Relaxed).checked_sub(1) else {
                self.charge(ChargedTo::Gap(Gap::BehindOtherWork), from);
                break;
            };
            left.store(fewer, Relaxed);
            next = self.step(next);
        }
        (self.subtree, self.floor) = (subtree, floor);
        None
    }

    /// Where the walk goes from the start of a track whose first span has no origin. The thread is assumed to have been
    /// spawned by the oldest thread that had a span open then, or else by the last work to end.
    fn before_track(&mut self, track: u32) -> Option<Next> {
        if self.subtree.is_some() {
            self.charge(ChargedTo::Gap(Gap::Untraced), self.floor);
            return None;
        }
        self.may_move()?;
        let graph = self.graph;
        let next = match self.causes.spawner(track, self.now) {
            Some(spawner) => self.on(spawner),
            None => {
                let last = self.causes.endings.of_any((i64::MIN, self.now), track)?;
                self.charge(ChargedTo::Gap(Gap::Untraced), graph.span(last).end);
                Next::End(last)
            }
        };
        self.steps.note_guess();
        Some(next)
    }

    /// Where the walk goes from the start of a span. `None` means that it continues along the same track. `count` is
    /// the number of the track's marks before the span's own.
    #[inline]
    fn before_opening(&mut self, span: u32, count: usize) -> Option<Next> {
        let graph = self.graph;
        if let Some(&origin) = graph.origin(span) {
            return self.before_queued(span, origin, count);
        }
        let &Poll { previous, outer, .. } =
            (graph.role(span) == Role::Poll).then(|| graph.poll(span))??;
        let future = graph.whole(span).filter(|_| outer.is_none_or(|it| !self.is_inside(it)))?;
        let suspended = previous.map_or(graph.span(future).start, |it| graph.span(it).end);
        if suspended >= self.now && previous.is_none() {
            return None;
        }
        let outermost = graph.outermost_poll(span);
        // If the executor came straight from other tasks, those are what delayed this poll.
        if let Some(Held { since, by, .. }) = self.causes.held(outermost) {
            self.subtree?;
            if let Some(next) = self.move_to_cause(
                self.causes.ended(by, false),
                ChargedTo::Gap(Gap::Scheduling),
                since.max(suspended),
            ) {
                return Some(next);
            }
        }
        self.may_move()?;
        Some(self.awaiting(future, previous, Some(span)))
    }

    /// Goes back over a time in which a future was suspended. It is charged to the innermost future
    /// that was awaited, or to work that one of them had spawned.
    fn awaiting(&mut self, future: u32, previous: Option<u32>, next_poll: Option<u32>) -> Next {
        let graph = self.graph;
        let from = previous.map_or(graph.span(future).start, |it| graph.span(it).end);
        if let Some(wake) = next_poll.and_then(|it| graph.wake(graph.outermost_poll(it))) {
            self.charge(ChargedTo::Gap(Gap::Scheduling), wake.ready.max(from));
        }
        let (awaited, cause) = self.causes.of_suspension(future, next_poll, (from, self.now));
        let holder = ChargedTo::Waiting(awaited);
        if cause.is_some_and(|it| it.is_guess) {
            self.steps.note_guess();
        }
        if let Some(next) = cause.and_then(|it| self.move_to_cause(it, holder, from)) {
            return next;
        }
        self.charge(holder, from);
        previous.map_or_else(|| self.on(graph.span(future).track), Next::End)
    }

    /// Where the walk goes from the start of queued work. The work could begin once it was ready and its worker was
    /// free, so the walk follows whichever happened later.
    fn before_queued(&mut self, span: u32, origin: Origin, count: usize) -> Option<Next> {
        let (graph, track) = (self.graph, self.graph.span(span).track);
        let (marks, ready) = (&graph.marks[track as usize][..count], origin.ready.min(self.now));
        let is_first = || {
            let streams =
                graph.tracks.iter().zip(&graph.marks).filter(|(track, _)| track.stream.is_some());
            streams.filter_map(|(_, marks)| marks.first()).all(|first| first.time() >= self.now)
        };
        let gap = match graph.role(span).is_on_gpu() {
            true if count == 0 && self.now.abs_diff(ready) > WAKING_NS && is_first() => {
                Gap::BeforeFirstGpuWork
            }
            true => Gap::Launching,
            false => Gap::Scheduling,
        };
        let (mut gap, free) = (ChargedTo::Gap(gap), marks.last().map(|mark| mark.time()));
        let since = free.unwrap_or(ready).max(ready);
        if let Some(cause) = self
            .causes
            .of_late_work(span, &origin, (since, self.now))
            .filter(|&it| self.is_inside(it))
        {
            self.steps.note_guess();
            if let Some(next) = self.move_to_cause(self.causes.ended(cause, true), gap, since) {
                return Some(next);
            }
        }
        let releaser = if origin.releaser == NONE { origin.pusher } else { origin.releaser };
        let round = marks.last().and_then(|mark| mark.owner());
        let is_in_scope = round.is_some_and(|it| !graph.role(it).is_wait());
        if let Some(free) = free.filter(|&free| free > ready || releaser == track) {
            // Work that runs directly inside a scope of the thread that pushed it is treated as an ordinary nested
            // call.
            if is_in_scope && (origin.pusher == track || self.subtree.is_none()) {
                return None;
            }
            let earlier = count.checked_sub(2).and_then(|it| marks[it].owner());
            if round.into_iter().chain(earlier).any(|it| self.is_inside(it))
                || self.subtree.is_none()
            {
                self.charge(gap, free.max(ready));
                return Some(Next::Stretch { track, marks: count, is_linked: true });
            }
            gap = ChargedTo::Gap(Gap::BehindOtherWork);
        }
        self.may_move()?;
        self.charge(gap, ready);
        if self.subtree.is_some() && origin.pushed < ready && !self.has_just_run_inside(releaser) {
            self.charge(ChargedTo::Gap(Gap::BehindOtherWork), origin.pushed);
            return Some(self.on(origin.pusher));
        }
        Some(self.on(releaser))
    }

    /// Whether the work that a track is running, or has last run, is under the call.
    fn has_just_run_inside(&self, track: u32) -> bool {
        let (before, marks) = self.marks_before(track);
        let mut owners = marks[..before].iter().rev().take(2).filter_map(|mark| mark.owner());
        owners.any(|span| self.is_inside(span))
    }
}
