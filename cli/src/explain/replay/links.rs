//! Finds where each track waited, and for what.

use opscope_format::names::IdMap;

use super::plan::{Before, Join, Moment, Plan, Source};
use crate::explain::calls::{Calls, can_end_path};
use crate::explain::causes::{
    Between, Cause, Causes, STRAIGHT_ON_NS, TASK_SWITCH_NS, WAKING_NS, may_guess_in_wait,
};
use crate::explain::graph::{Graph, MOST_TIES};
use crate::read::{NONE, Origin, Role};

/// The plan measures the calls from end to end, or else the run's length.
pub fn plan<'a>(causes: &Causes<'a>, calls: Option<&Calls>) -> Plan<'a> {
    let graph = causes.graph;
    let mut plan = Plan::new(graph);
    for track in 0..graph.tracks.len() as u32 {
        let mut linker =
            Linker { plan: &mut plan, causes, graph, track, stretch: 0, joined: [0; 2] };
        for stretch in 0..graph.marks[track as usize].len() {
            linker.stretch = stretch;
            linker.link();
        }
    }
    match calls {
        Some(calls) => measure_calls(&mut plan, calls),
        None => measure_run(&mut plan),
    }
    for track in &mut plan.tracks {
        track.notes.sort();
    }
    plan
}

struct Linker<'p, 'a> {
    plan: &'p mut Plan<'a>,
    causes: &'p Causes<'a>,
    graph: &'a Graph,
    track: u32,
    stretch: usize,
    /// How much of the work that the track started has been joined: by its marked waits, and by its other waits.
    joined: [usize; 2],
}

impl Linker<'_, '_> {
    /// Links one stretch, and the start of any span that ends it.
    #[inline]
    fn link(&mut self) {
        let (graph, marks) = (self.graph, &self.graph.marks[self.track as usize]);
        let (previous, next) = (marks[..self.stretch].last(), marks[self.stretch]);
        let between = (previous.map_or(i64::MIN, |it| it.time()), next.time());
        let owner = previous.and_then(|it| it.owner());
        if let Some(opened) = next.owner().filter(|_| next.opens()) {
            if let Some(origin) = graph.origin(opened) {
                return self.queued_work(opened, origin, between);
            }
            if graph.role(opened) == Role::Poll && self.poll(opened, owner, between) {
                return;
            }
            if previous.is_none() {
                return self.new_thread(between.1);
            }
            if owner.is_none() && graph.shared_origin(opened).is_some() {
                return;
            }
        }
        match owner {
            Some(wait) if graph.role(wait).is_wait() => {
                self.marked_wait(wait, between, may_guess_in_wait(previous.copied(), between));
            }
            Some(scope) => self.blocked_scope(scope, between),
            None if between.1.abs_diff(between.0) > STRAIGHT_ON_NS => {
                if let Some(cause) = self.causes.of_wait(self.track, between, false, true) {
                    // If switches were recorded, the wait is the sleep that the work ended in.
                    let thread = &graph.tracks[self.track as usize];
                    let sleep = thread
                        .pauses_in((cause.at, cause.at.saturating_add(1)))
                        .and_then(<[_]>::first);
                    let since = sleep.map_or(between.0, |sleep| sleep.start.max(between.0));
                    let is_guess = cause.is_guess || sleep.is_none();
                    self.wait_for(Cause { is_guess, ..cause }, since, false);
                }
            }
            None => {}
        }
    }

    fn join_at(&self, time: i64, before: Before) -> Join {
        let at = Moment { stretch: self.stretch as u32, time };
        Join {
            at,
            before,
            sources: [0; 2],
            awaited: NONE,
            held_ns: 0,
            is_guess: false,
            opens: false,
        }
    }

    /// Joins `sources` just before a span begins at `to`. The time from the last of them until then is kept.
    fn open_after(&mut self, sources: &[Source], (from, to): Between, is_guess: bool) -> i64 {
        let Some(last) = sources.iter().map(|it| it.ns.min(to)).max() else { return from };
        let before = if from == i64::MIN { Before::Unrelated } else { Before::IdleSince(from) };
        let join = Join { is_guess, opens: true, ..self.join_at(last.max(from), before) };
        self.plan.join(self.track, join, sources, i64::MAX);
        last.max(from)
    }

    fn queued_work(&mut self, span: u32, origin: &Origin, (from, to): Between) {
        let graph = self.graph;
        let mut sources = smallvec::SmallVec::<[Source; 2]>::new();
        if origin.pusher != self.track {
            sources.push(self.plan.inside(
                origin.pusher,
                origin.pushed,
                graph.parent(graph.whole(span).unwrap_or(span)),
            ));
        }
        let was_ready_at_push = origin.releaser == origin.pusher && origin.ready <= origin.pushed;
        if origin.releaser != NONE && origin.releaser != self.track && !was_ready_at_push {
            sources.push(self.plan.inside(origin.releaser, origin.ready, None));
        }
        let free = self.open_after(&sources, (from, to), false).max(origin.ready.min(to));
        if let Some(end) =
            self.causes.of_late_work(span, origin, (free, to)).and_then(|it| self.plan.end_of(it))
        {
            self.open_after(&[end], (free, to), true);
        }
    }

    /// Links a poll that runs in no other. Returns false if it simply follows what its thread did before.
    fn poll(&mut self, poll: u32, owner: Option<u32>, (from, to): Between) -> bool {
        let graph = self.graph;
        let Some((links, future)) =
            graph.poll(poll).filter(|it| it.outer.is_none()).zip(graph.whole(poll))
        else {
            return false;
        };
        let Some(previous) = links.previous else {
            let is_straight_on = owner.is_some() || to.abs_diff(from) <= self.most_gap_in_a_loop();
            let source = match first_poll_at_once(graph, future) {
                None => creation(self.plan, future),
                Some(_) if is_straight_on => return false,
                Some(_) => Source::arrival(to),
            };
            self.wake(poll, &[source], NONE, false, (from, to));
            return true;
        };
        let suspended = graph.span(previous).end;
        let (awaited, cause) = self.causes.of_suspension(future, Some(poll), (suspended, to));
        let woken = cause.and_then(|it| match graph.span(it.span) {
            span if it.at < span.end => Some(self.plan.inside(span.track, it.at, Some(it.span))),
            _ => self.plan.end_of(it.span),
        });
        let sources = smallvec::SmallVec::<[Source; 2]>::from_iter(
            self.plan.end_of(previous).into_iter().chain(woken),
        );
        let is_guess = woken.is_some() && cause.is_some_and(|it| it.is_guess);
        self.wake(
            poll,
            &sources,
            if woken.is_some() { NONE } else { awaited },
            is_guess,
            (from, to),
        );
        true
    }

    /// A loop that awaits one call after another leaves only a short gap after each, compared with that call.
    fn most_gap_in_a_loop(&self) -> u64 {
        let graph = self.graph;
        let previous =
            self.stretch.checked_sub(2).and_then(|it| graph.marks[self.track as usize][it].owner());
        let ended = previous
            .and_then(|poll| graph.whole(poll).filter(|&it| graph.last_poll(it) == Some(poll)));
        ended.map_or(0, |it| graph.span(it).duration() / 10).clamp(STRAIGHT_ON_NS, WAKING_NS)
    }

    /// An executor runs whichever task is ready. So a poll keeps its place on the thread only if it had to wait for it.
    fn wake(
        &mut self,
        poll: u32,
        sources: &[Source],
        awaited: u32,
        is_guess: bool,
        (from, to): Between,
    ) {
        match (self.causes.held(poll).filter(|it| it.is_long), sources) {
            (Some(held), [suspended]) if awaited != NONE && suspended.ns <= from => {
                let woken = self.causes.earliest_wake(awaited, suspended.ns, held).min(from);
                let held_ns = from.abs_diff(woken).try_into().unwrap_or(u32::MAX);
                let join = Join {
                    awaited,
                    held_ns,
                    opens: true,
                    ..self.join_at(from, Before::Polled(from))
                };
                return self.plan.join(self.track, join, sources, woken);
            }
            (Some(_), _) => {
                let last = sources.iter().map(|it| it.ns.min(to)).fold(from, i64::max);
                let join =
                    Join { is_guess, opens: true, ..self.join_at(last, Before::Polled(from)) };
                return self.plan.join(self.track, join, sources, i64::MAX);
            }
            (None, _) => {}
        }
        let last = sources.iter().map(|it| it.ns).max().unwrap_or(to);
        let join = Join { awaited, is_guess, opens: true, ..self.join_at(to, Before::Unrelated) };
        self.plan.join(self.track, join, sources, if awaited == NONE { last } else { to });
    }

    fn new_thread(&mut self, start: i64) {
        if self.graph.tracks[self.track as usize].stream.is_some() {
            return;
        }
        let source = match self.causes.spawner(self.track, start) {
            Some(spawner) => Some(self.plan.inside(
                spawner,
                start,
                self.graph.owner_at(spawner, start.saturating_sub(1)),
            )),
            None => self
                .causes
                .endings
                .of_any((i64::MIN, start), self.track)
                .and_then(|it| self.plan.end_of(it)),
        };
        self.open_after(source.as_slice(), (i64::MIN, start), true);
    }

    fn marked_wait(&mut self, wait: u32, (from, to): Between, may_guess: bool) {
        if let Some(cause) = self.causes.of_wait(self.track, (from, to), true, may_guess) {
            return self.wait_for(cause, from, true);
        }
        // It waited for something that the trace does not show. Outside all scopes, that is taken to be an arrival.
        let is_arrival = self.graph.role(wait) == Role::Wait && self.graph.parent(wait).is_none();
        let mut sources = self.ended_work(to, true);
        sources.extend(is_arrival.then(|| Source::arrival(to)));
        if !sources.is_empty() {
            let join = self.join_at(to, Before::IdleSince(if is_arrival { from } else { to }));
            self.plan.join(self.track, join, &sources, to);
        }
    }

    /// A scope may block several times in one stretch, as for two parallel loops.
    #[inline]
    fn blocked_scope(&mut self, scope: u32, (from, mut to): Between) {
        let mut waits = Vec::new();
        while let Some((cause, sleep)) = self.causes.of_blocked_scope(scope, (from, to)) {
            let pushed = self
                .graph
                .shared_origin(cause.span)
                .map_or(self.graph.span(cause.span).start, |it| it.pushed);
            let since = sleep
                .map_or(pushed, |(start, _)| start)
                .max(from)
                .min(self.graph.span(cause.span).end);
            waits.push((cause, since));
            if since >= to {
                break;
            }
            to = since;
        }
        for (cause, since) in waits.into_iter().rev() {
            self.wait_for(cause, since, false);
        }
    }

    fn wait_for(&mut self, cause: Cause, since: i64, is_marked: bool) {
        let Some(end) = self.plan.end_of(cause.span).filter(|it| it.ns >= since) else { return };
        let mut sources = self.ended_work(end.ns, is_marked);
        sources.push(end);
        let join =
            Join { is_guess: cause.is_guess, ..self.join_at(end.ns, Before::IdleSince(since)) };
        self.plan.join(self.track, join, &sources, end.ns);
    }

    /// A wait is taken to be for all the work that its thread had started and that had ended by then, since any of that
    /// may become the last. This gives the latest on each other track, leaving out what an earlier wait has joined.
    fn ended_work(&mut self, until: i64, is_marked: bool) -> Vec<Source> {
        let (graph, joined) = (self.graph, &mut self.joined[usize::from(!is_marked)]);
        let started = &self.causes.endings.started_by(self.track)[*joined..];
        let ended =
            &started[..started.iter().take_while(|&&it| graph.span(it).end <= until).count()];
        *joined += ended.len();
        let mut latest = IdMap::default();
        for &work in ended.iter().filter(|&&it| is_marked || !graph.role(it).is_on_gpu()) {
            latest.insert(graph.span(graph.last_poll(work).unwrap_or(work)).track, work);
        }
        latest.remove(&self.track);
        latest.into_values().filter_map(|work| self.plan.end_of(work)).collect()
    }
}

/// A future's first poll, if its thread went straight from beginning the future to that.
fn first_poll_at_once(graph: &Graph, future: u32) -> Option<u32> {
    let span = graph.span(future);
    let marks = graph.marks.get(span.track as usize)?;
    let later =
        marks[marks.partition_point(|mark| mark.time() < span.start)..].iter().take(MOST_TIES);
    let soon = later.take_while(|mark| mark.time().abs_diff(span.start) <= TASK_SWITCH_NS);
    soon.filter_map(|mark| mark.owner()).find(|&it| graph.whole(it) == Some(future))
}

/// Where a call that holds no thread was begun. One that was begun outside all spans has arrived from outside.
fn creation(plan: &mut Plan<'_>, call: u32) -> Source {
    let (span, parent) = (plan.graph.span(call), plan.graph.parent(call));
    plan.inside(if parent.is_some() { span.track } else { NONE }, span.start, parent)
}

fn measure_run(plan: &mut Plan<'_>) {
    let graph = plan.graph;
    let mut last_on_track = vec![NONE; graph.tracks.len()];
    for span in
        graph.indices().filter(|&it| can_end_path(graph, it) && graph.role(it).is_on_track())
    {
        let last = &mut last_on_track[graph.span(span).track as usize];
        if *last == NONE || graph.span(*last).end < graph.span(span).end {
            *last = span;
        }
    }
    // Polls may change their order, so any future may become the last to end.
    let futures = graph.outermost_polls().filter(|&(poll, future, _)| {
        graph.last_poll(future) == Some(poll) && can_end_path(graph, poll)
    });
    let spans = last_on_track.into_iter().filter(|&it| it != NONE).chain(futures.map(|it| it.0));
    let ends = spans.filter_map(|span| plan.end_of(span)).collect();
    plan.measure(Source::arrival(graph.start), ends);
    plan.before_ns = graph.wall_ns();
}

fn measure_calls(plan: &mut Plan<'_>, calls: &Calls) {
    let graph = plan.graph;
    // For each call and each track, the span under the call that ended last there.
    let mut latest = IdMap::<(u32, u32), u32>::default();
    for span in graph.indices().filter(|&it| calls.of_span[it as usize] != NONE) {
        let (call, &own) = (calls.of_span[span as usize], graph.span(span));
        let is_in_parent = |it: u32| {
            graph.role(it).is_on_track()
                && graph.span(it).track == own.track
                && graph.span(it).end >= own.end
        };
        if graph.role(span).is_on_track()
            && can_end_path(graph, span)
            && (span == call || !graph.parent(span).is_some_and(is_in_parent))
        {
            let last = latest.entry((call, own.track)).or_insert(span);
            *last = if graph.span(*last).end < own.end { span } else { *last };
        }
    }
    let mut latest = Vec::from_iter(latest.into_iter().map(|((call, _), span)| (call, span)));
    latest.sort_unstable();
    for spans in latest.chunk_by(|a, b| a.0 == b.0) {
        let (call, own) = (spans[0].0, graph.span(spans[0].0));
        let first = if graph.role(call).is_on_track() {
            Some(call)
        } else {
            first_poll_at_once(graph, call)
        };
        let start = match first {
            Some(first) => plan.inside(own.track, graph.span(first).start, Some(first)),
            None => creation(plan, call),
        };
        let ends = spans.iter().filter_map(|&(_, span)| plan.end_of(span)).collect();
        plan.measure(start, ends);
    }
    plan.before_ns = calls
        .all
        .iter()
        .map(|it| it.end.abs_diff(graph.span(it.call).start))
        .fold(0, u64::saturating_add);
}
