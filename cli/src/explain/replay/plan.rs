//! The moments at which tracks depend on each other.

use crate::explain::graph::{Graph, MOST_TIES};
use crate::read::{NONE, room};

/// A moment on a track. Stretch `n` lies between the track's marks `n - 1` and `n`, and tells apart equal times.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
#[repr(C, packed(4))]
pub struct Moment {
    pub stretch: u32,
    pub time: i64,
}

/// A moment whose lead is needed elsewhere.
#[derive(Clone, Copy)]
pub struct Source {
    pub track: u32,
    /// An index among the leads of a replay, or [`NONE`] for an arrival from outside, which has no lead.
    pub note: u32,
    /// When it is made, its recorded time. As a join's or a measure's source, how long before that it was.
    pub ns: i64,
}

impl Source {
    pub fn arrival(time: i64) -> Self {
        Self { track: NONE, note: NONE, ns: time }
    }
}

/// What a track did just before a join.
#[derive(Clone, Copy, PartialEq)]
pub enum Before {
    /// It had nothing to do from this time on, so it could have gone on at any time since.
    IdleSince(i64),
    /// As `IdleSince`, for a poll that other polls had held up.
    Polled(i64),
    /// What comes next did not wait for this track: a new thread's first span, or a poll on a free executor.
    Unrelated,
}

/// A moment that cannot come before its sources.
pub struct Join {
    pub at: Moment,
    pub before: Before,
    /// Where its sources begin and end in [`Plan::sources`].
    pub sources: [u32; 2],
    /// A future that awaited a timer or I/O from its source on, or [`NONE`]. It was woken `held_ns` before the join.
    pub awaited: u32,
    pub held_ns: u32,
    pub is_guess: bool,
    /// Whether a span begins there. Notes of the same moment then come before it.
    pub opens: bool,
}

#[derive(Default)]
pub struct TrackPlan {
    /// Both are in the order of their moments.
    pub notes: Vec<(Moment, u32)>,
    pub joins: Vec<Join>,
    /// Where the last search of its marks ended. The next is usually close by.
    last_found: usize,
}

/// A time that a replay measures: the run's length, or one call's from end to end.
pub struct Measure {
    pub start: Source,
    /// It ends when the last of these has.
    pub ends: Vec<Source>,
}

pub struct Plan<'a> {
    pub graph: &'a Graph,
    pub(super) tracks: Vec<TrackPlan>,
    pub(super) sources: Vec<Source>,
    pub(super) notes: u32,
    pub(super) measures: Vec<Measure>,
    /// The recorded sum of what is measured.
    pub before_ns: u64,
    pub has_guesses: bool,
}

impl<'a> Plan<'a> {
    pub(super) fn new(graph: &'a Graph) -> Self {
        let tracks = graph.tracks.iter().map(|_| TrackPlan::default()).collect();
        Self {
            graph,
            tracks,
            sources: Vec::new(),
            notes: 0,
            measures: Vec::new(),
            before_ns: 0,
            has_guesses: false,
        }
    }

    /// The first stretch of a track that touches a time, and all such stretches that belong to `owner`.
    fn stretches_at(
        &mut self,
        track: u32,
        time: i64,
        owner: Option<u32>,
    ) -> (usize, impl Iterator<Item = usize> + use<'a>) {
        let marks = &self.graph.marks[track as usize];
        let near = &mut self.tracks[track as usize].last_found;
        let (low, high) = (near.saturating_sub(64), marks.len().min(*near + 64));
        let is_near = low < high && marks[low].time() < time && time <= marks[high - 1].time();
        let (low, high) = if is_near { (low, high) } else { (0, marks.len()) };
        let first = low + marks[low..high].partition_point(|mark| mark.time() < time);
        *near = first;
        let ties =
            marks[first..].iter().take(MOST_TIES).take_while(|mark| mark.time() == time).count();
        (
            first,
            (first..=first + ties)
                .filter(move |&it| marks[..it].last().and_then(|mark| mark.owner()) == owner),
        )
    }

    fn note(&mut self, track: u32, stretch: usize, time: i64) -> Source {
        self.tracks[track as usize]
            .notes
            .push((Moment { stretch: stretch as u32, time }, self.notes));
        self.notes += 1;
        Source { track, note: self.notes - 1, ns: time }
    }

    /// A moment at which a track was directly in `owner`.
    pub(super) fn inside(&mut self, track: u32, time: i64, owner: Option<u32>) -> Source {
        if track == NONE {
            return Source::arrival(time);
        }
        let (first, mut owned) = self.stretches_at(track, time, owner);
        let stretch = owned.next().unwrap_or(first);
        self.note(track, stretch, time)
    }

    /// The end of a span on a track, or of a future's last poll.
    pub(super) fn end_of(&mut self, span: u32) -> Option<Source> {
        let graph = self.graph;
        let span = if graph.role(span).is_on_track() { span } else { graph.last_poll(span)? };
        let (track, end) = (graph.span(span).track, graph.span(span).end);
        let (first, owned) = self.stretches_at(track, end, Some(span));
        let stretch = owned.last().unwrap_or(first);
        Some(self.note(track, stretch, end))
    }

    /// `sources` have their recorded times. They are stored as times before `anchor`, or before the join if that is earlier.
    pub(super) fn join(&mut self, track: u32, mut join: Join, sources: &[Source], anchor: i64) {
        let anchor = anchor.min(join.at.time);
        let first = self.sources.len() as u32;
        self.sources.extend(
            sources.iter().map(|it| Source { ns: anchor.saturating_sub(it.ns).max(0), ..*it }),
        );
        join.sources = [first, self.sources.len() as u32];
        self.has_guesses |= join.is_guess;
        room::push(&mut self.tracks[track as usize].joins, join);
    }

    pub(super) fn measure(&mut self, start: Source, mut ends: Vec<Source>) {
        let Some(last) = ends.iter().map(|it| it.ns).max() else { return };
        for end in &mut ends {
            end.ns = last.saturating_sub(end.ns);
        }
        self.measures.push(Measure { start, ends });
    }
}
