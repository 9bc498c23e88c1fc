//! Keeps other tools' spans, and those of opscope's older traces, for `opscope explain`.

use anyhow::Result;
use foldhash::HashMap;
use opscope_format::text::with_variant;

use super::gpu::Gpu;
use super::span::{FIRST_ASYNC_TRACK, Kind};
use super::{Gaps, Guess, tools};
use crate::analysis::execution::{Builder, Label, NONE, Operator, Origin, Role, Span, TrackKey};

impl Guess {
    /// Moves the spans into `builder`. `last` is the latest time in the trace, and `process_of` gives a thread's
    /// process.
    pub(in crate::analysis) fn fill_execution(
        &mut self,
        builder: &mut Builder,
        last: i64,
        process_of: impl Fn(u32) -> u32,
    ) -> Result<Gaps> {
        let gaps = self.join_pairs()?;
        let (first, mut labels) = (builder.all.spans.len(), HashMap::default());
        let pushes = HashMap::from_iter(self.pushes.iter().map(|push| (push.number, push)));
        // Some tools give every span an async id. In such a trace the ids serve as tracks, in place of threads.
        let has_threads = self.spans.iter().any(|span| !span.is_async());
        // Spans are popped from the back, so that their memory can be freed as the execution grows.
        while let Some(span) = self.spans.pop() {
            let is_on_id = span.is_async();
            let key = (span.row, span.kind as u8, is_on_id);
            let label = match labels.get(&key) {
                Some(&label) => label,
                None => {
                    let row = &self.rows.all[span.row as usize];
                    let name = with_variant(row.name.clone(), row.variant.as_deref());
                    let role = match span.kind {
                        _ if is_on_id && has_threads => Role::Task,
                        Kind::Operator | Kind::Task | Kind::Completion => Role::Task,
                        Kind::Wait => Role::Wait,
                        Kind::Launch if tools::is_synchronising(&row.name) => Role::Sync,
                        _ => Role::Scope,
                    };
                    let label = Label {
                        is_unfinished: span.kind == Kind::Unfinished,
                        is_written_last: span.is_written_last,
                        blocks_origin: tools::is_backward_step(&row.name),
                        ..Label::new(builder.operator(&row.domain, &name)?, role)
                    };
                    *labels.entry(key).or_insert(builder.label(label))
                }
            };
            let track = match (is_on_id, has_threads) {
                (true, true) => NONE,
                (true, false) => builder.track(TrackKey::Async(span.track - FIRST_ASYNC_TRACK)),
                (false, _) => builder.track(TrackKey::Listed(span.track)),
            };
            if !is_on_id {
                builder.all.tracks[track as usize].process = process_of(span.track);
            }
            let times = (span.start, span.end.min(last).max(span.start));
            let mut kept = Span::new(times, label, track, span.number);
            if let Some(push) = pushes.get(&span.number) {
                let origin = Origin::at(builder.track(TrackKey::Listed(push.track)), push.time);
                kept.origin = builder.origin(origin);
            }
            builder.all.spans.push(kept);
            if self.spans.len().is_multiple_of(1 << 16) {
                self.spans.shrink_to_fit();
            }
        }
        link_backward_pass(builder, first);
        add_gpu_work(&mut self.gpu, builder, first)?;
        Ok(gaps)
    }
}

/// Adds the GPU work, and links each piece to its launch. The host's spans are those in `builder` from the index
/// `first` on.
fn add_gpu_work(gpu: &mut Gpu, builder: &mut Builder, first: usize) -> Result<()> {
    let mut work = gpu.kept_work().peekable();
    let host = builder.all.spans.iter().zip(0..).skip(first).filter(|_| work.peek().is_some());
    let mut places: Vec<(u32, usize)> = host.map(|(span, place)| (span.number, place)).collect();
    places.sort_unstable();
    for (work, domain, name, caller) in work {
        let label = Label::new(builder.operator(domain, name)?, tools::gpu_role(domain, name));
        let track =
            builder.track(TrackKey::Stream(work.position.process, work.device, work.stream));
        let mut kept = Span::new(work.times, builder.label(label), track, work.position.number);
        if let Some(found) = caller.and_then(|it| places.binary_search_by_key(&it, |it| it.0).ok())
        {
            let launch = builder.all.spans[places[found].1];
            kept.origin = builder.origin(Origin::at(launch.track, launch.start));
            let label = builder.all.labels[launch.label as usize];
            let Operator { name, domain } = &builder.all.operators[label.operator as usize];
            let role = match tools::is_driver_call(domain) {
                true if tools::is_copy(name) && kept.end <= launch.end => Role::Sync,
                true => Role::Launch,
                false => label.role,
            };
            builder.all.spans[places[found].1].label = builder.label(Label { role, ..label });
        }
        builder.all.spans.push(kept);
    }
    Ok(())
}

/// Links PyTorch's backward pass to its caller. PyTorch runs a GPU's backward pass on a thread of its own, while the
/// caller blocks. The trace does not name the caller, so it is assumed to be the thread with the most spans among the
/// process's other threads.
fn link_backward_pass(builder: &mut Builder, first: usize) {
    let all = &mut builder.all;
    let is_step = |span: &Span| all.labels[span.label as usize].blocks_origin;
    let mut counts = vec![(0u64, false); all.tracks.len()];
    for span in &all.spans[first..] {
        if let Some((spans, has_steps)) = counts.get_mut(span.track as usize) {
            (*spans, *has_steps) = (*spans + 1, *has_steps || is_step(span));
        }
    }
    let mut callers = HashMap::default();
    for (track, _) in counts.iter().enumerate().filter(|(_, (_, has_steps))| !has_steps) {
        let caller = callers.entry(all.tracks[track].process).or_insert(track);
        *caller = if counts[track].0 > counts[*caller].0 { track } else { *caller };
    }
    for index in first..all.spans.len() {
        let span = all.spans[index];
        let Some(track) = all.tracks.get(span.track as usize).filter(|_| is_step(&span)) else {
            continue;
        };
        // On a CPU, the caller runs the steps itself, and is then the thread with the most spans.
        let caller = callers
            .get(&track.process)
            .filter(|&&it| 10 * counts[it].0 > counts[span.track as usize].0);
        if let Some(&caller) = caller {
            all.spans[index].origin = all.origins.len() as u32;
            all.origins.push(Origin::at(caller as u32, span.start));
        }
    }
}
