//! An execution with its spans linked: what each track was doing at any moment, and what stands under what.

use std::cmp::{Ordering, Reverse};
use std::ops::Deref;

use super::side_by_side;
use crate::analysis::execution::{Execution, Label, NONE, Operator, Origin, Role, Span, Track};

/// Spans that begin or end at one moment are looked at up to this many. Only a coarse or an injected
/// clock has more than a few.
pub const MOST_TIES: usize = 64;
/// In `Span::origin`, this bit marks an origin that is shared with the previous span under the same ticket. In a
/// `Mark`, it means that the owner begins there.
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
    /// The poll, inside this one, of the future that this poll's future had been waiting for. Of several such futures,
    /// the last to end is chosen.
    pub awaited: Option<u32>,
}

pub struct Graph {
    /// Its spans are in the order of their starts.
    execution: Execution,
    /// By track.
    pub marks: Vec<Vec<Mark>>,
    /// In the order of their spans.
    polls: Vec<Poll>,
    /// By the number of a call: its span, and its last poll.
    calls: Vec<(u32, Option<u32>)>,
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
    last_child: Option<u32>,
}

/// Sorting is the longest step, so two threads share it.
pub fn sort_in_halves<T: Send>(items: &mut [T], order: impl Fn(&T, &T) -> Ordering + Sync + Copy) {
    if items.len() < 1 << 16 {
        return items.sort_unstable_by(order);
    }
    let (low, _, high) = items.select_nth_unstable_by(items.len() / 2, order);
    let order = &order;
    side_by_side(|| low.sort_unstable_by(order), || high.sort_unstable_by(order));
}

impl Graph {
    pub fn new(mut execution: Execution) -> Self {
        let Execution { spans, labels, tracks, .. } = &mut execution;
        let is_on_track = |span: &Span| labels[span.label as usize].role.is_on_track();
        spans.retain(|span| span.track != NONE || !is_on_track(span));
        sort_in_halves(spans, |a, b| {
            let rank = |it: &Span| match labels[it.label as usize].is_written_last {
                true => !it.number,
                false => it.number,
            };
            let times = |it: &Span| (it.start, Reverse(it.end));
            times(a).cmp(&times(b)).then_with(|| rank(a).cmp(&rank(b)))
        });
        let mut counts = vec![0; tracks.len()];
        spans.iter().filter(|it| is_on_track(it)).for_each(|it| counts[it.track as usize] += 2);
        let marks = counts.into_iter().map(Vec::with_capacity).collect();
        let (polls, calls, is_dormant, top_down) = Default::default();
        let mut graph = Self { execution, marks, polls, calls, is_dormant, top_down };
        graph.find_calls();
        graph.sweep();
        graph.find_dormant_threads();
        graph.link_to_origins();
        graph.order_top_down();
        graph
    }

    pub fn span(&self, index: u32) -> &Span {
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

    /// The call that a span stands under, or is a part of.
    pub fn caller(&self, span: u32) -> Option<u32> {
        let above = std::iter::successors(self.parent(span), |&it| self.parent(it));
        above.take(MOST_TIES).find(|&it| self.role(it).is_call())
    }

    /// Where a span's work came from, if the span is the first of that work.
    pub fn origin(&self, span: u32) -> Option<&Origin> {
        self.origins.get(self.span(span).origin as usize).filter(|it| it.pusher != NONE)
    }

    /// As `origin`, but also for the later outermost spans under the same ticket.
    pub fn shared_origin(&self, span: u32) -> Option<&Origin> {
        self.origins.get((self.span(span).origin & !FLAG) as usize).filter(|it| it.pusher != NONE)
    }

    pub fn poll(&self, span: u32) -> Option<&Poll> {
        Some(&self.polls[self.polls.binary_search_by_key(&span, |poll| poll.span).ok()?])
    }

    /// The call that a poll or a body is part of.
    pub fn whole(&self, part: u32) -> Option<u32> {
        Some(self.calls.get(self.span(part).call as usize)?.0)
            .filter(|&it| it != NONE && it != part)
    }

    pub fn last_poll(&self, call: u32) -> Option<u32> {
        self.calls.get(self.span(call).call as usize)?.1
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
        self.is_dormant = lengths.zip(&self.marks).zip(&self.tracks).map(is_dormant).collect();
    }

    fn find_calls(&mut self) {
        for index in self.indices() {
            let call = self.span(index).call;
            if call != NONE {
                self.calls.resize(self.calls.len().max(call as usize + 1), (NONE, None));
                if !self.role(index).is_on_track() {
                    self.calls[call as usize].0 = index;
                }
            }
        }
    }

    /// Makes the marks, and sets each span's parent to the span that encloses it.
    fn sweep(&mut self) {
        let mut stacks = vec![vec![Level::default()]; self.tracks.len()];
        for index in self.indices() {
            let (&span, role) = (self.span(index), self.role(index));
            let Some(stack) = stacks.get_mut(span.track as usize).filter(|_| role.is_on_track())
            else {
                continue;
            };
            self.close_until(stack, span.track as usize, span.start);
            let Some(outer) = stack.last_mut() else { continue };
            let sibling = outer.last_child.replace(index);
            // Work on a stream may overlap a little, and is never inside other work.
            let parent = outer.span.filter(|_| !role.is_on_gpu());
            self.execution.spans[index as usize].parent =
                self.whole(index).or(parent).unwrap_or(NONE);
            if span.origin == NONE && parent.is_none_or(|it| self.role(it) == Role::Wait) {
                self.share_ticket(index, sibling);
            }
            let poll = match self.whole(index).filter(|_| role == Role::Poll) {
                Some(future) => Some(self.add_poll(index, future, outer.poll)),
                None => outer.poll,
            };
            stack.push(Level { span: Some(index), poll, last_child: None });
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

    /// Gives `span` the origin of its previous sibling, if both ran under one ticket. Only the first scope under a
    /// ticket has an arrow. A later one is recognised by having the same parent path.
    fn share_ticket(&mut self, span: u32, sibling: Option<u32>) {
        let Some(sibling) = sibling.filter(|&it| self.span(it).origin != NONE) else { return };
        let [path, siblings] = [span, sibling].map(|it| self.label(it).paths[1]);
        if path == siblings && path != NONE && self.role(span) == Role::Scope {
            self.execution.spans[span as usize].origin = self.span(sibling).origin | FLAG;
        }
    }

    fn add_poll(&mut self, span: u32, future: u32, outer: Option<usize>) -> usize {
        let call = self.span(span).call as usize;
        let previous = self.calls[call].1.replace(span);
        if let Some(Poll { span: outer_span, awaited, .. }) = outer.map(|it| self.polls[it]) {
            let end_of = |poll: u32| self.whole(poll).map(|it| self.span(it).end);
            let was_suspended =
                previous.is_some() || self.span(future).start < self.span(outer_span).start;
            if was_suspended && end_of(span) > awaited.and_then(end_of) {
                outer.into_iter().for_each(|it| self.polls[it].awaited = Some(span));
            }
        }
        let outer = outer.map(|it| self.polls[it].span);
        self.polls.push(Poll { span, previous, outer, awaited: None });
        self.polls.len() - 1
    }

    /// Puts queued work under its push, and a call on no stack under what was open where it began.
    fn link_to_origins(&mut self) {
        for index in self.indices().filter(|&it| !self.role(it).is_on_track()).collect::<Vec<_>>() {
            let Span { track, start, .. } = *self.span(index);
            self.execution.spans[index as usize].parent = self.open_at(track, start, index);
        }
        for index in self.indices() {
            if let Some(&Origin { pusher, pushed, .. }) = self.shared_origin(index) {
                let call = self.whole(index).unwrap_or(index);
                self.execution.spans[call as usize].parent = self.open_at(pusher, pushed, call);
            }
        }
    }

    /// The span that `child` was begun from, on this track at this time. Where spans begin or end
    /// at that very moment, the stored paths decide.
    fn open_at(&self, track: u32, time: i64, child: u32) -> u32 {
        let marks = self.marks.get(track as usize).map_or(&[][..], Vec::as_slice);
        let until = marks.partition_point(|mark| mark.time() <= time);
        let latest_first = marks[..until].iter().rev().take(MOST_TIES);
        let ties = latest_first.clone().take_while(|mark| mark.time() == time).count();
        let path = self.label(child).paths[1];
        let mut owners = latest_first.take(ties + 1).map(|mark| mark.owner());
        let is_apart = |span: &u32| *span != child && self.whole(*span) != Some(child);
        let found = match ties == 0 || path == NONE {
            true => owners.next().flatten().filter(is_apart),
            false => owners.flatten().filter(is_apart).find(|&it| self.label(it).paths[0] == path),
        };
        found.unwrap_or(NONE)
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
