//! One replay of a plan.

use super::executor::Executor;
use super::plan::{Before, Join, Moment, Plan, Source};
use crate::read::NONE;

/// How far a track has been replayed.
#[derive(Clone, Copy)]
struct Cursor {
    at: Moment,
    lead: f64,
    /// The next of its notes and of its joins, and how many of that join's sources are known to be ready.
    note: usize,
    join: usize,
    ready_sources: usize,
    /// Whether it has stopped to let another track catch up.
    is_waiting: bool,
}

struct Replay<'p, F> {
    plan: &'p Plan<'p>,
    gain: F,
    uses_guesses: bool,
    /// These two are by track.
    cursors: Vec<Cursor>,
    executors: Vec<Executor>,
    /// By note. One that has not been reached is NaN.
    leads: Vec<f64>,
}

impl Plan<'_> {
    /// The time saved if each span loses the share `gain` of its own time. A negative share makes it slower.
    pub fn saved_ns(&self, gain: impl Fn(u32) -> f64, uses_guesses: bool) -> i64 {
        let at = Moment { stretch: 0, time: i64::MIN };
        let cursor =
            Cursor { at, lead: 0.0, note: 0, join: 0, ready_sources: 0, is_waiting: false };
        let (cursors, leads) =
            (vec![cursor; self.tracks.len()], vec![f64::NAN; self.notes as usize]);
        let executors = vec![Executor::default(); self.tracks.len()];
        let mut replay = Replay { plan: self, gain, uses_guesses, cursors, executors, leads };
        // Each entry is a track, and the note up to which another track needs it.
        let mut wanted = Vec::new();
        for track in 0..self.tracks.len() as u32 {
            wanted.push((track, NONE));
            while let Some(&(track, note)) = wanted.last() {
                let missing = replay.advance(track as usize, note);
                replay.cursors[track as usize].is_waiting = missing.is_some();
                match missing {
                    Some(source) => wanted.push((source.track, source.note)),
                    None => _ = wanted.pop(),
                }
            }
        }
        let saved =
            self.measures.iter().map(|it| replay.most_lead(&it.ends) - replay.lead(&it.start));
        saved.sum::<f64>().round() as i64
    }
}

impl<F: Fn(u32) -> f64> Replay<'_, F> {
    fn lead(&self, source: &Source) -> f64 {
        if source.note == NONE { 0.0 } else { self.leads[source.note as usize] }
    }

    /// The most lead that a moment can have and still come after all its sources. It is NaN if one is not known.
    fn most_lead(&self, sources: &[Source]) -> f64 {
        let leads = sources.iter().map(|it| self.lead(it) + it.ns as f64);
        leads.fold(
            f64::INFINITY,
            |most, lead| if lead < most || lead.is_nan() { lead } else { most },
        )
    }

    /// Replays a track up to a note or to its end. Stops early with a source that another track must reach first.
    fn advance(&mut self, track: usize, until: u32) -> Option<Source> {
        let (plan, mut cursor) = (self.plan, self.cursors[track]);
        let own = &plan.tracks[track];
        let missing = loop {
            let join = own.joins.get(cursor.join);
            let is_first = |&&(at, _): &&(Moment, u32)| {
                join.is_none_or(|it| at < it.at || at == it.at && it.opens)
            };
            if let Some(&(at, note)) = own.notes.get(cursor.note).filter(is_first) {
                self.work_until(track, &mut cursor, at);
                self.leads[note as usize] = cursor.lead;
                cursor.note += 1;
                if note == until {
                    break None;
                }
                continue;
            }
            let Some(join) = join else { break None };
            let sources = &plan.sources[join.sources[0] as usize..join.sources[1] as usize];
            // Skewed clocks can make two tracks wait for each other. Such a source stays unknown.
            let can_come = |it: &Source| {
                self.lead(it).is_nan()
                    && it.track as usize != track
                    && !self.cursors[it.track as usize].is_waiting
            };
            if let Some(next) = sources[cursor.ready_sources..].iter().position(can_come) {
                cursor.ready_sources += next + 1;
                break Some(sources[cursor.ready_sources - 1]);
            }
            self.join(track, &mut cursor, join, sources);
            (cursor.join, cursor.ready_sources) = (cursor.join + 1, 0);
        };
        self.cursors[track] = cursor;
        missing
    }

    fn join(&mut self, track: usize, cursor: &mut Cursor, join: &Join, sources: &[Source]) {
        let is_left_out = join.is_guess && !self.uses_guesses;
        let most = match sources {
            // Without the guess at what woke it, a future's wait keeps its length.
            [suspended, _] if is_left_out && join.opens && join.before == Before::Unrelated => {
                self.lead(suspended)
            }
            _ if is_left_out => return,
            [suspended] if join.awaited != NONE => {
                self.lead(suspended)
                    + (self.gain)(join.awaited) * suspended.ns as f64
                    + f64::from(join.held_ns)
            }
            _ => self.most_lead(sources),
        };
        if most.is_nan() {
            return;
        }
        if join.before == Before::Unrelated {
            self.executors[track].forget_overtaking();
        }
        cursor.lead = match join.before {
            Before::Unrelated => most,
            Before::Polled(since) => {
                self.work_until(track, cursor, Moment { time: since, ..join.at });
                let (at, slack) =
                    (join.at.time, join.at.time.saturating_sub(cursor.at.time).max(0));
                let earlier = |time: i64, lead: f64| time.saturating_sub(lead.round() as i64);
                let previous_end = earlier(at.saturating_sub(slack), cursor.lead);
                let start = self.executors[track].start(previous_end, earlier(at, most), slack);
                at.saturating_sub(start) as f64
            }
            Before::IdleSince(since) => {
                self.work_until(track, cursor, Moment { time: since, ..join.at });
                most.min(cursor.lead + join.at.time.saturating_sub(cursor.at.time).max(0) as f64)
            }
        };
        cursor.at = cursor.at.max(join.at);
    }

    /// Adds what the spans on a track gain until a moment.
    #[inline]
    fn work_until(&self, track: usize, cursor: &mut Cursor, until: Moment) {
        let marks = &self.plan.graph.marks[track];
        while cursor.at < until {
            let Moment { stretch, time } = cursor.at;
            cursor.at = if stretch < until.stretch {
                Moment { stretch: stretch + 1, time: marks[stretch as usize].time() }
            } else {
                until
            };
            if let Some(owner) = marks[..stretch as usize].last().and_then(|mark| mark.owner()) {
                cursor.lead += (self.gain)(owner) * cursor.at.time.saturating_sub(time) as f64;
            }
        }
    }
}
