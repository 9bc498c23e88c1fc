//! Tells the processes of a trace apart, once every event is in.

use std::collections::BTreeMap;

use anyhow::Result;

use super::{Builder, Execution, NONE, Origin, Span, TrackKey};
use crate::analysis::replay::missing_calls;
use crate::analysis::{Collector, Options};

impl Collector {
    /// A collector that keeps every span, for [`Self::into_executions`].
    pub fn for_executions(takes_native_as_json: bool, keeps_exact_names: bool) -> Self {
        let mut collector =
            Self::new(&Options { from_events: true, keeps_exact_names, ..Options::default() });
        collector.guess.keep_gpu_work();
        collector.execution = Some(Builder::default());
        collector.takes_native_as_json = takes_native_as_json;
        collector
    }

    /// Returns an execution for each process that has spans, and the warnings. `warnings` are those from reading the
    /// file.
    pub fn into_executions(
        mut self,
        mut warnings: Vec<String>,
    ) -> Result<(Vec<Execution>, Vec<String>)> {
        let mut builder = self.execution.take().unwrap_or_default();
        let (_, last) = self.extent(|_| true).unwrap_or_default();
        let process_of = |thread: u32| self.threads[thread as usize].process;
        let gaps = self.guess.fill_execution(&mut builder, last, process_of)?;
        warnings.extend(self.warnings_on_events(gaps, |_| true));
        let counted = self.replays.iter().filter_map(|replay| replay.calls_in_stored_report());
        let (found, counted) = (builder.own.ended_calls, counted.fold(0, u64::saturating_add));
        warnings
            .extend(missing_calls(found, counted).filter(|_| self.recordings.lost_events() == 0));

        let members = self.assign_tracks(&mut builder);
        let mut executions = split(builder.all, &members);
        let is_alone = executions.len() == 1;
        for (&member, execution) in &mut executions {
            self.describe(member, execution);
            execution.process.take_if(|_| is_alone);
        }
        Ok((executions.into_values().collect(), warnings))
    }

    /// Names the `Listed` threads, and returns each track's member, which is the process whose execution the track
    /// belongs to.
    ///
    /// Other tools give each device a process id of its own. So all of their processes are one member,
    /// [`NONE`], unless the file was merged from several.
    fn assign_tracks(&self, builder: &mut Builder) -> Vec<u32> {
        let Builder { all, track_ids, .. } = builder;
        for (key, &track) in &*track_ids {
            if let &TrackKey::Listed(thread) = key {
                let (thread, track) =
                    (&self.threads[thread as usize], &mut all.tracks[track as usize]);
                (track.name, track.process) = (thread.title(), thread.process);
            }
        }
        let mut launchers = BTreeMap::new();
        for span in all.spans.iter().filter(|span| all.labels[span.label as usize].role.is_on_gpu())
        {
            let launcher = all.origins.get(span.origin as usize).map(|origin| origin.pusher);
            if let Some(launcher) = launcher.and_then(|it| all.tracks.get(it as usize)) {
                launchers
                    .entry(all.tracks[span.track as usize].process)
                    .or_insert(launcher.process);
            }
        }
        let member = |track: &super::Track| {
            let launcher = launchers.get(&track.process).filter(|_| track.stream.is_some());
            let process = launcher.copied().unwrap_or(track.process);
            if self.is_merged || self.recordings.is_own(process) { process } else { NONE }
        };
        all.tracks.iter().map(member).collect()
    }

    fn describe(&self, member: u32, execution: &mut Execution) {
        let recorded = self.recordings.extent(member);
        let is_wanted =
            |it| if member == NONE { !self.recordings.is_own(it) } else { it == member };
        let seen = recorded.or_else(|| self.extent(is_wanted));
        let spans = execution.spans.iter().map(|span| (span.start, span.end));
        (execution.start, execution.end) =
            spans.chain(seen).reduce(|a, b| (a.0.min(b.0), a.1.max(b.1))).unwrap_or_default();
        execution.is_own = recorded.is_some();
        execution.rank = self.recordings.rank(member).or(self.rank);
        execution.process = self.process_title(member);
        execution.zero_unix_ns = self.recordings.zero_unix_ns(member);
    }
}

/// Splits `all` into an execution for each member. `members` is indexed by track. A span on no track goes to the first
/// member.
fn split(all: Execution, members: &[u32]) -> BTreeMap<u32, Execution> {
    let first = members.first().copied().unwrap_or(NONE);
    if members.iter().all(|&member| member == first) {
        return BTreeMap::from_iter(Some((first, all)).filter(|(_, all)| !all.spans.is_empty()));
    }
    let (mut executions, mut places) = (BTreeMap::<u32, Execution>::new(), Vec::new());
    for (track, &member) in all.tracks.into_iter().zip(members) {
        let tracks = &mut executions.entry(member).or_default().tracks;
        places.push(tracks.len() as u32);
        tracks.push(track);
    }
    for span in all.spans {
        let member = members.get(span.track as usize).copied().unwrap_or(first);
        let moved = |track: u32| match members.get(track as usize) == Some(&member) {
            true => places[track as usize],
            false => NONE,
        };
        let Execution { spans, origins, .. } = executions.entry(member).or_default();
        let origin = all.origins.get(span.origin as usize).map_or(NONE, |&origin| {
            let (pusher, releaser) = (moved(origin.pusher), moved(origin.releaser));
            origins.push(Origin { pusher, releaser, ..origin });
            origins.len() as u32 - 1
        });
        spans.push(Span { track: moved(span.track), origin, ..span });
    }
    executions.retain(|_, execution| !execution.spans.is_empty());
    for execution in executions.values_mut() {
        (execution.operators, execution.labels) = (all.operators.clone(), all.labels.clone());
    }
    executions
}
