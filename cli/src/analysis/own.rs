//! What opscope's traces say beyond Chrome's format. `docs/formats.md` describes it.

use std::collections::BTreeMap;

use anyhow::Result;
use foldhash::HashMap;
use opscope::__command::{CUSTOM_DOMAIN, OWN_DOMAIN, add_calls};
use opscope::report::Row;

use super::Collector;
use super::gpu::Work;
use super::span::{Kind, Push, Span, add};
use crate::chrome::{Event, Json, Phase, for_each_member, text, whole};

/// Events that wait for their other half, which opscope writes next.
#[derive(Default)]
pub struct Halves {
    /// By process and id.
    pub slices: BTreeMap<(u32, String), (Span, Facts, Option<Work>)>,
    arrows: HashMap<(u32, String), Arrow>,
}

/// Its ends may come in either order.
#[derive(Default)]
struct Arrow {
    /// The time and the track of the push.
    tail: Option<(i64, u32)>,
    /// The number of the span there. GPU work has none.
    head: Option<Option<u32>>,
}

/// The arguments that opscope adds to a span.
#[derive(Clone, Copy, Default)]
pub struct Facts {
    is_poll: bool,
    is_unfinished: bool,
    is_on_stack: bool,
    own_ns: Option<u64>,
    busy_ns: Option<u64>,
    work: [Option<u128>; 2],
    waits: [Option<u64>; 2],
}

impl Facts {
    #[inline]
    fn of(event: &Event<'_>) -> Self {
        let mut facts = Self::default();
        let amount = |value: Json<'_>| {
            value
                .get()
                .parse()
                .ok()
                .or_else(|| value.get().parse::<f64>().ok().map(|amount| amount as u128))
        };
        for_each_member(event.args, |key, value| match key {
            "poll" => facts.is_poll = value.get() == "true",
            "unfinished" => facts.is_unfinished = value.get() == "true",
            "self_ns" => facts.is_on_stack = true,
            "own_ns" => facts.own_ns = whole(value),
            "busy_ns" => facts.busy_ns = whole(value),
            "op.flops" => facts.work[0] = amount(value),
            "op.bytes" => facts.work[1] = amount(value),
            "dependency_wait_ns" => facts.waits[0] = whole(value),
            "worker_wait_ns" => facts.waits[1] = whole(value),
            _ => {}
        });
        facts
    }

    #[inline]
    fn kind(&self, row: &Row, is_async: bool) -> Kind {
        let is_body = self.own_ns.is_some() && row.domain == CUSTOM_DOMAIN;
        match (is_body, self.is_poll) {
            _ if self.is_unfinished && !is_async => Kind::Unfinished,
            _ if row.domain == OWN_DOMAIN && row.name == "wait" => Kind::Wait,
            (true, true) => Kind::BodyPoll,
            (true, false) => Kind::Body,
            (false, true) => Kind::Poll,
            _ if !is_async || self.is_on_stack => Kind::Call,
            _ if self.busy_ns.is_some() => Kind::Completion,
            _ if row.domain == CUSTOM_DOMAIN => Kind::Operator,
            _ => Kind::Task,
        }
    }

    #[inline]
    fn add_to(&self, row: &mut Row) {
        for (sum, amount) in [&mut row.flops, &mut row.bytes].into_iter().zip(self.work) {
            if let Some(amount) = amount {
                *sum = Some(sum.unwrap_or(0).saturating_add(amount));
            }
        }
        if let [Some(dependency_wait_ns), Some(worker_wait_ns)] = self.waits {
            let queue = row.queue.get_or_insert_default();
            queue.count += 1;
            add(&mut queue.dependency_wait_ns, dependency_wait_ns);
            add(&mut queue.worker_wait_ns, worker_wait_ns);
        }
    }
}

impl Collector {
    /// Gives false for an event that means what it does in any trace.
    #[inline]
    pub(super) fn own_event(
        &mut self,
        event: &Event<'_>,
        phase: Phase,
        track: u32,
    ) -> Result<bool> {
        let process = self.threads[track as usize].process;
        match phase {
            Phase::Complete => {
                let (start, Some(end)) = event.interval()? else { return Ok(false) };
                self.reach(process, start, end);
                let (domain, name) = (text(event.cat)?, text(event.name)?);
                if let Some(work) = Work::of_own(event, &domain) {
                    self.gpu.own_work(
                        (&domain, &name),
                        self.recordings.number(process),
                        work,
                        (start, end),
                    )?;
                } else {
                    let row = self.rows.split_id(&domain, &name, event.variant)?;
                    let number = self.next_number()?;
                    let span = Span::new(Kind::Call, row, track, (start, end), number);
                    self.recordings.note_start(process, start);
                    self.own_span(span, Facts::of(event), false);
                }
            }
            Phase::AsyncBegin => {
                let (time, number) = (self.time(event)?, self.next_number()?);
                let domain = text(event.cat)?;
                let row = self.rows.split_id(&domain, &text(event.name)?, event.variant)?;
                let span = Span::new(Kind::Call, row, track, (time, time), number);
                let half = (span, Facts::of(event), Work::of_own(event, &domain));
                let key = (process, event.async_id()?.0.into_owned());
                if let Some((earlier, ..)) = self.halves.slices.insert(key, half) {
                    self.abandon(earlier, i64::MAX);
                }
            }
            Phase::AsyncEnd => {
                let key = (process, event.async_id()?.0.into_owned());
                let Some((span, facts, work)) = self.halves.slices.remove(&key) else {
                    return Ok(false);
                };
                let end = event.time()?.max(span.start);
                self.reach(process, span.start, end);
                if let Some(work) = work {
                    let (row, recording) =
                        (self.rows.get(span.row), self.recordings.number(process));
                    self.gpu.own_work(
                        (&row.domain, &row.name),
                        recording,
                        work,
                        (span.start, end),
                    )?;
                } else {
                    self.own_span(Span { end, ..span }, facts, true);
                }
            }
            Phase::FlowStart | Phase::FlowEnd => {
                let (time, key) = (event.time()?, (process, text(event.id)?.into_owned()));
                let mut arrow = self.halves.arrows.remove(&key).unwrap_or_default();
                if phase == Phase::FlowStart {
                    arrow.tail = Some((time, track));
                } else {
                    let span = self
                        .spans
                        .last_mut()
                        .filter(|span| (span.track, span.start) == (track, time));
                    arrow.head = Some(span.map(|span| {
                        span.was_pushed = true;
                        span.number
                    }));
                }
                match (arrow.tail, arrow.head) {
                    (Some((time, track)), Some(number)) => {
                        self.pushes.extend(number.map(|number| Push { time, track, number }));
                    }
                    _ => _ = self.halves.arrows.insert(key, arrow),
                }
            }
            Phase::Instant
                if text(event.cat)? == OWN_DOMAIN && text(event.name)? == "events lost" =>
            {
                self.recordings.note_loss(process, event.count("events").unwrap_or(0));
            }
            _ => return Ok(false),
        }
        Ok(true)
    }

    #[inline]
    fn reach(&mut self, process: u32, start: i64, end: i64) {
        self.cover(start, end);
        self.recordings.reach(process, end);
    }

    /// Keeps an async slice that had not ended, on a track of its own.
    pub(super) fn abandon(&mut self, span: Span, end: i64) {
        self.spans.push(Span {
            kind: Kind::Unfinished,
            track: u32::MAX - span.number,
            end,
            ..span
        });
    }

    /// Counts the calls whose time is not their span's. The sweep counts the rest.
    #[inline]
    fn own_span(&mut self, mut span: Span, facts: Facts, is_async: bool) {
        if facts.is_unfinished && is_async {
            return self.abandon(span, span.end);
        }
        let row = self.rows.get(span.row);
        (span.kind, span.is_written_last) = (facts.kind(row, is_async), true);
        facts.add_to(row);
        match span.kind {
            Kind::Body => add_calls(row, facts.own_ns.unwrap_or(0), 1),
            Kind::Completion => {
                add_calls(row, facts.busy_ns.unwrap_or(0), 1);
                add(row.elapsed_ns.get_or_insert(0), span.duration());
                span.start = span.end;
            }
            _ => {}
        }
        self.spans.push(span);
    }
}
