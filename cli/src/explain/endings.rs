//! Finds the work that a wait was probably waiting for. A trace does not say what ended a wait, so this looks for the
//! work that ended last before the wait did.

use std::sync::OnceLock;
use std::sync::atomic::AtomicUsize;

use super::graph::{Graph, MOST_TIES};
use crate::parallel::{side_by_side, sort_in_halves};
use crate::read::{NONE, Role};

pub struct Endings<'a> {
    graph: &'a Graph,
    /// For each track: the work that it started, directly or through other work, sorted by end.
    by_track: Vec<Vec<u32>>,
    /// Pairs of a span and work that it started, sorted by that span and then by the work's end. Work is also listed
    /// under the future that the starting span runs in.
    by_span: Vec<(u32, u32)>,
    has_started_work: Vec<bool>,
    /// All finished work on any track, sorted by end. It is built on first use, because only a guess needs it.
    all: OnceLock<Vec<u32>>,
    /// How many more stretches the walks of `--within` may follow outside their own calls. Without a limit, each of
    /// many calls that wait at once would go over the same work again. Only one thread walks.
    pub detours_left: AtomicUsize,
}

impl<'a> Endings<'a> {
    pub fn new(graph: &'a Graph) -> Self {
        let (mut by_track, mut by_span) = (vec![Vec::new(); graph.tracks.len()], Vec::new());
        // For each span: the track that its work first came from, and the future that it is in.
        let mut sources = vec![(NONE, NONE); graph.spans.len()];
        for &index in &graph.top_down {
            let (span, role) = (graph.span(index), graph.role(index));
            let parent = graph.parent(index);
            let (first_track, future) = parent.map_or((NONE, NONE), |it| sources[it as usize]);
            // A future that runs inside another's polls is no work of its own.
            let is_spawned = role == Role::Future
                && graph.last_poll(index).and_then(|it| graph.poll(it)?.outer).is_none();
            let pusher = graph.shared_origin(index).map(|origin| origin.pusher);
            let pusher = pusher.or(Some(span.track).filter(|_| is_spawned && span.track != NONE));
            let first_track =
                if first_track == NONE { pusher.unwrap_or(NONE) } else { first_track };
            sources[index as usize] =
                (first_track, if role == Role::Future { index } else { future });
            let Some(pusher) = pusher.filter(|_| !graph.label(index).is_unfinished) else {
                continue;
            };
            by_track[pusher as usize].push(index);
            if first_track != pusher {
                by_track[first_track as usize].push(index);
            }
            let starters = parent
                .into_iter()
                .chain(Some(future).filter(|&it| it != NONE && Some(it) != parent));
            by_span.extend(starters.map(|starter| (starter, index)));
        }
        drop(sources);
        let detours_left = AtomicUsize::new(8 * graph.spans.len() + 1_000_000);
        let by_end = |&it: &u32| (graph.span(it).end, it);
        // These lists are long runs that are in order already, which the stable sort only has to merge.
        side_by_side(
            || by_track.iter_mut().for_each(|work| work.sort_by_key(by_end)),
            || by_span.sort_by_key(|(starter, it)| (*starter, by_end(it))),
        );
        let mut has_started_work = vec![false; graph.spans.len()];
        by_span.iter().for_each(|&(starter, _)| has_started_work[starter as usize] = true);
        Self { graph, by_track, by_span, has_started_work, all: OnceLock::new(), detours_left }
    }

    /// The last of `work` to end after `from` and no later than `to`, ignoring work on the track `but`.
    fn latest<T>(
        &self,
        work: &[T],
        span: fn(&T) -> u32,
        (from, to): (i64, i64),
        but: u32,
    ) -> Option<u32> {
        let end = |it: u32| self.graph.span(it).end;
        let until = work.partition_point(|it| end(span(it)) <= to);
        let latest_first = work[..until].iter().rev().take(MOST_TIES).map(span);
        let is_elsewhere =
            |&it: &u32| self.graph.span(it).track != but || !self.graph.role(it).is_on_track();
        latest_first.take_while(|&it| end(it) > from).find(is_elsewhere)
    }

    /// The work that a track started, directly or through other work, in the order of its ends.
    pub fn started_by(&self, track: u32) -> &[u32] {
        &self.by_track[track as usize]
    }

    /// As `latest`, among the work that the track `pusher` started.
    pub fn of_track(&self, pusher: u32, between: (i64, i64), but: u32) -> Option<u32> {
        self.latest(self.by_track.get(pusher as usize)?, |&it| it, between, but)
    }

    /// As `latest`, among the work that the span `starter` started. Also returns whether all of that work had ended by
    /// the end of `between`.
    #[inline]
    pub fn of_span(&self, starter: u32, between: (i64, i64), but: u32) -> Option<(u32, bool)> {
        self.has_started_work[starter as usize].then_some(())?;
        let work = &self.by_span[self.by_span.partition_point(|it| it.0 < starter)..];
        let work = &work[..work.partition_point(|it| it.0 == starter)];
        let latest = self.latest(work, |it| it.1, between, but)?;
        Some((latest, self.graph.span(work.last()?.1).end <= between.1))
    }

    /// As `latest`, among all work, wherever it came from.
    pub fn of_any(&self, between: (i64, i64), but: u32) -> Option<u32> {
        let graph = self.graph;
        let is_work = |&it: &u32| {
            let label = graph.label(it);
            label.role.is_on_track()
                && !label.role.is_wait()
                && !label.is_unfinished
                && !graph.is_on_dormant_thread(it)
        };
        (graph.tracks.len() > 1).then_some(())?;
        let all = self.all.get_or_init(|| {
            let mut all = Vec::from_iter(graph.indices().filter(is_work));
            sort_in_halves(&mut all, |&a, &b| (graph.span(a).end, a).cmp(&(graph.span(b).end, b)));
            all
        });
        self.latest(all, |&it| it, between, but)
    }
}
