//! An execution, indexed by time: what each track was doing at any moment.

use std::ops::Deref;

use opscope_format::names::IdMap;

use super::execution::{Execution, Label, Operator, Track};
use crate::read::{NONE, Origin, Role};
use crate::trace::{Call, SHARED_ORIGIN};

/// Spans that begin or end at one moment are looked at up to this many. Only a coarse or an injected
/// clock has more than a few.
pub const MOST_TIES: usize = 64;
/// In a `Mark`, this bit means that the owner begins there.
const FLAG: u32 = 1 << 31;

/// A moment at which the innermost open span of a track changes. That span is the mark's *owner*.
#[derive(Clone, Copy)]
#[repr(C, packed(4))]
pub struct Mark {
    time: i64,
    /// One more than the index of the owner, or zero for none. [`FLAG`] is set if the owner begins here.
    packed: u32,
}

impl Mark {
    fn new(time: i64, owner: Option<u32>, opens: bool) -> Self {
        Self { time, packed: owner.map_or(0, |it| it + 1) | if opens { FLAG } else { 0 } }
    }

    pub fn time(self) -> i64 {
        self.time
    }

    /// The span that began last among those open. An idle track has none.
    pub fn owner(self) -> Option<u32> {
        (self.packed & !FLAG).checked_sub(1)
    }

    pub fn opens(self) -> bool {
        self.packed & FLAG != 0
    }
}

/// One poll of a future.
#[derive(Clone, Copy)]
pub struct Poll {
    pub span: u32,
    /// The same future's previous poll. `outer` is the poll that this one runs inside.
    pub previous: Option<u32>,
    pub outer: Option<u32>,
    /// The span that it runs directly inside.
    pub container: Option<u32>,
    /// The poll, inside this one, of the future that this poll's future had been waiting for. Of several such futures,
    /// the last to end is chosen.
    pub awaited: Option<u32>,
}

pub struct Graph {
    execution: Execution,
    /// By track.
    pub marks: Vec<Vec<Mark>>,
    /// In the order of their spans.
    polls: Vec<Poll>,
    /// The last poll of each future.
    last_polls: IdMap<u32, u32>,
    /// For each track: whether it is dormant. A dormant track is a thread of another tool's trace that stays inside one
    /// set of nested spans while other threads work. Tracers of Python's stacks show each sleeping thread that way.
    is_dormant: Vec<bool>,
    /// Every span, each after its parent.
    pub top_down: Vec<u32>,
}

impl Deref for Graph {
    type Target = Execution;

    fn deref(&self) -> &Execution {
        &self.execution
    }
}

/// A span that is open on a track, or the track itself.
#[derive(Clone, Copy, Default)]
struct Level {
    span: Option<u32>,
    /// The innermost poll that it is or runs inside, as an index in the graph's polls.
    poll: Option<usize>,
}

impl Graph {
    pub fn new(execution: Execution) -> Self {
        let Execution { spans, labels, tracks, .. } = &execution;
        let is_on_track = |span: &Call| labels[span.label as usize].role.is_on_track();
        let mut counts = vec![0; tracks.len()];
        spans.iter().filter(|it| is_on_track(it)).for_each(|it| counts[it.track as usize] += 2);
        let marks = counts.into_iter().map(Vec::with_capacity).collect();
        let (polls, last_polls, is_dormant, top_down) = Default::default();
        let mut graph = Self { execution, marks, polls, last_polls, is_dormant, top_down };
        graph.sweep();
        graph.find_dormant_threads();
        graph.order_top_down();
        graph
    }

    pub fn span(&self, index: u32) -> &Call {
        &self.spans[index as usize]
    }

    pub fn label(&self, span: u32) -> &Label {
        &self.labels[self.span(span).label as usize]
    }

    pub fn role(&self, span: u32) -> Role {
        self.label(span).role
    }

    pub fn operator(&self, span: u32) -> &Operator {
        &self.operators[self.label(span).operator as usize]
    }

    pub fn indices(&self) -> std::ops::Range<u32> {
        0..self.spans.len() as u32
    }

    pub fn parent(&self, span: u32) -> Option<u32> {
        Some(self.span(span).parent).filter(|&parent| parent != NONE)
    }

    /// The call that a span stands under, or is a part of. A poll of no future stands for its call.
    pub fn caller(&self, span: u32) -> Option<u32> {
        let above = std::iter::successors(self.parent(span), |&it| self.parent(it));
        let is_lone_poll = |span| self.role(span) == Role::Poll && self.whole(span).is_none();
        above.take(MOST_TIES).find(|&it| self.role(it).is_call() || is_lone_poll(it))
    }

    /// Where a span's work came from, if the span is the first of that work.
    pub fn origin(&self, span: u32) -> Option<&Origin> {
        self.origins.get(self.span(span).origin as usize).filter(|it| it.pusher != NONE)
    }

    /// As `origin`, but also for the later outermost spans under the same ticket.
    pub fn shared_origin(&self, span: u32) -> Option<&Origin> {
        self.origins
            .get((self.span(span).origin & !SHARED_ORIGIN) as usize)
            .filter(|it| it.pusher != NONE)
    }

    /// When and on which track a poll's future was woken, if the trace says. The track is the `releaser`.
    pub fn wake(&self, poll: u32) -> Option<&Origin> {
        self.origins.get(self.span(poll).origin as usize).filter(|it| it.pusher == NONE)
    }

    pub fn poll(&self, span: u32) -> Option<&Poll> {
        Some(&self.polls[self.polls.binary_search_by_key(&span, |poll| poll.span).ok()?])
    }

    /// The call that a poll or a body is part of.
    pub fn whole(&self, part: u32) -> Option<u32> {
        let is_part = matches!(self.role(part), Role::Poll | Role::Body);
        self.parent(part).filter(|&it| is_part && !self.role(it).is_on_track())
    }

    /// Each poll that runs in no other, with its future and the time since which that had been suspended.
    pub fn outermost_polls(&self) -> impl Iterator<Item = (u32, u32, i64)> {
        self.polls.iter().filter(|poll| poll.outer.is_none()).filter_map(|poll| {
            let future = self.whole(poll.span)?;
            Some((
                poll.span,
                future,
                poll.previous.map_or(self.span(future).start, |it| self.span(it).end),
            ))
        })
    }

    /// The poll that a poll runs inside and that runs in no other. It may be that poll itself.
    pub fn outermost_poll(&self, poll: u32) -> u32 {
        let above = std::iter::successors(Some(poll), |&it| self.poll(it)?.outer);
        above.take(MOST_TIES).last().unwrap_or(poll)
    }

    pub fn last_poll(&self, call: u32) -> Option<u32> {
        self.last_polls.get(&call).copied()
    }

    /// Each stretch of a track between two marks: its start, its end and its owner.
    pub fn stretches(&self, track: usize) -> impl Iterator<Item = (i64, i64, Option<u32>)> {
        self.marks[track].windows(2).map(|it| (it[0].time(), it[1].time(), it[0].owner()))
    }

    pub fn is_on_dormant_thread(&self, span: u32) -> bool {
        self.is_dormant.get(self.span(span).track as usize) == Some(&true)
    }

    /// The span that a track is in at this moment.
    pub fn owner_at(&self, track: u32, time: i64) -> Option<u32> {
        let marks = self.marks.get(track as usize)?;
        marks[..marks.partition_point(|mark| mark.time() <= time)].last()?.owner()
    }

    /// A span's time without that of the spans inside it on its track.
    pub fn own_ns(&self, index: u32) -> u64 {
        let (span, marks) = (self.span(index), &self.marks[self.span(index).track as usize]);
        let marks = &marks[marks.partition_point(|mark| mark.time() < span.start)..];
        let stretches = marks.windows(2).take_while(|it| it[0].time() < span.end);
        stretches
            .filter(|it| it[0].owner() == Some(index))
            .map(|it| it[1].time().abs_diff(it[0].time()))
            .sum()
    }

    fn find_dormant_threads(&mut self) {
        let is_one_nest =
            |marks: &[Mark]| marks.iter().skip_while(|it| it.opens()).all(|it| !it.opens());
        let lengths =
            self.marks.iter().map(|it| Some(it.last()?.time().abs_diff(it.first()?.time())));
        let working = lengths.clone().zip(&self.marks).filter(|(_, marks)| !is_one_nest(marks));
        let Some(Some(working_ns)) = working.map(|(ns, _)| ns).max().filter(|_| !self.is_own)
        else {
            return;
        };
        let is_dormant = |((ns, marks), track): ((Option<u64>, &Vec<Mark>), &Track)| {
            track.stream.is_none() && is_one_nest(marks) && ns >= Some(working_ns / 10 * 9)
        };
        self.is_dormant =
            lengths.zip(&self.marks).zip(self.tracks.iter()).map(is_dormant).collect();
    }

    /// Makes the marks, and lists the polls.
    fn sweep(&mut self) {
        let mut stacks = vec![vec![Level::default()]; self.tracks.len()];
        for index in self.indices() {
            let (&span, role) = (self.span(index), self.role(index));
            let Some(stack) = stacks.get_mut(span.track as usize).filter(|_| role.is_on_track())
            else {
                continue;
            };
            self.close_until(stack, span.track as usize, span.start);
            let outer = stack.last().copied().unwrap_or_default();
            let poll = match self.whole(index).filter(|_| role == Role::Poll) {
                Some(future) => Some(self.add_poll(index, future, outer)),
                None => outer.poll,
            };
            stack.push(Level { span: Some(index), poll });
            self.marks[span.track as usize].push(Mark::new(span.start, Some(index), true));
        }
        for (track, stack) in stacks.iter_mut().enumerate() {
            self.close_until(stack, track, i64::MAX);
        }
    }

    /// Pops the spans that have ended by `time`. A span that ended while a later one was on top of it needs no mark.
    fn close_until(&mut self, stack: &mut Vec<Level>, track: usize, time: i64) {
        let spans = &self.execution.spans;
        let end = |level: &Level| level.span.map(|it| spans[it as usize].end);
        while let Some(closed) = stack.last().and_then(end).filter(|&end| end <= time) {
            stack.pop();
            while stack.pop_if(|level| end(level).is_some_and(|end| end < closed)).is_some() {}
            self.marks[track].push(Mark::new(closed, stack.last().and_then(|it| it.span), false));
        }
    }

    fn add_poll(&mut self, span: u32, future: u32, level: Level) -> usize {
        let outer = level.poll;
        let previous = self.last_polls.insert(future, span);
        if let Some(Poll { span: outer_span, awaited, .. }) = outer.map(|it| self.polls[it]) {
            let end_of = |poll: u32| self.whole(poll).map(|it| self.span(it).end);
            let was_suspended =
                previous.is_some() || self.span(future).start < self.span(outer_span).start;
            if was_suspended && end_of(span) > awaited.and_then(end_of) {
                outer.into_iter().for_each(|it| self.polls[it].awaited = Some(span));
            }
        }
        let outer = outer.map(|it| self.polls[it].span);
        self.polls.push(Poll { span, previous, outer, container: level.span, awaited: None });
        self.polls.len() - 1
    }

    /// Fills `top_down`. It also breaks any cycle of parents, which only a made-up file can have.
    fn order_top_down(&mut self) {
        #[derive(Clone, Copy, PartialEq)]
        enum State {
            New,
            Pending,
            Placed,
        }
        let (mut states, mut pending) = (vec![State::New; self.spans.len()], Vec::new());
        self.top_down.reserve_exact(states.len());
        for first in self.indices() {
            let mut next = Some(first);
            while let Some(span) = next.filter(|&it| states[it as usize] == State::New) {
                states[span as usize] = State::Pending;
                pending.push(span);
                next = self.parent(span);
                if next.is_some_and(|parent| states[parent as usize] == State::Pending) {
                    self.execution.spans[span as usize].parent = NONE;
                }
            }
            pending.iter().for_each(|&span| states[span as usize] = State::Placed);
            self.top_down.extend(pending.drain(..).rev());
        }
    }
}
