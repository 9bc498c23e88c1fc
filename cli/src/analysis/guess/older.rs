//! The spans of traces that opscope wrote before it stored paths. A span's kind is inferred from its arguments, and the
//! parent of queued work from its arrow.

use std::collections::BTreeMap;

use anyhow::Result;
use foldhash::HashMap;
use opscope_format::names::{CUSTOM_DOMAIN, OWN_DOMAIN};
use opscope_format::record::{self, Details};
use opscope_format::report::Row;
use opscope_format::report::editing::{add_calls, add_latency};

use super::span::{Kind, Push, Span};
use super::{EventPosition, Guess};
use crate::analysis::split::Splitter;
use crate::analysis::{add, own_json};
use crate::chrome::{Event, Phase, text};

/// Events that wait for their other half, which opscope writes next.
#[derive(Default)]
pub struct UnmatchedEvents {
    /// By process and id.
    pub slices: BTreeMap<(u32, String), (Span, Details)>,
    arrows: HashMap<(u32, String), Arrow>,
}

/// An arrow, whose two events may come in either order.
#[derive(Default)]
struct Arrow {
    /// The time and the track of the push.
    tail: Option<(i64, u32)>,
    /// Set once the arrow's end has been seen. It holds the number of the span that the arrow points to, or `None` if
    /// that is GPU work or a span with a stored path.
    head: Option<Option<u32>>,
}

#[inline]
fn kind(details: &Details, row: &Row, is_async: bool) -> Kind {
    let is_custom = row.domain == CUSTOM_DOMAIN;
    match details.kind {
        _ if details.is_unfinished => Kind::Unfinished,
        _ if row.domain == OWN_DOMAIN && row.name == "wait" => Kind::Wait,
        record::Kind::BodyPoll if is_custom => Kind::BodyPoll,
        record::Kind::Body if is_custom => Kind::Body,
        record::Kind::Poll | record::Kind::BodyPoll => Kind::Poll,
        _ if !is_async || details.overlaps => Kind::Call,
        record::Kind::Future => Kind::Completion,
        _ if is_custom => Kind::Operator,
        _ => Kind::Task,
    }
}

#[inline]
fn add_work_and_waits(details: &Details, row: &mut Row) {
    for (sum, amount) in
        [(&mut row.flops, details.work.flops), (&mut row.bytes, details.work.bytes)]
    {
        if amount > 0 {
            *sum = Some(sum.unwrap_or(0).saturating_add(amount));
        }
    }
    if let Some(queued) = details.queued {
        let queue = row.queue.get_or_insert_default();
        queue.count += 1;
        add(&mut queue.dependency_wait_ns, queued.dependency_wait());
        add(&mut queue.worker_wait_ns, queued.worker_wait());
    }
}

impl Guess {
    pub(super) fn older_begin(
        &mut self,
        event: &Event<'_>,
        position: EventPosition,
        split: &mut Splitter,
    ) -> Result<(i64, i64)> {
        let times = (event.time()?, event.time()?);
        let span = Span::new(
            Kind::Call,
            self.row(event, position, split)?,
            position.track,
            times,
            position.number,
        );
        let key = (position.process, event.async_id()?.0.into_owned());
        if let Some((earlier, _)) =
            self.halves.slices.insert(key, (span, own_json::details(event, 0)))
        {
            self.abandon(earlier, i64::MAX);
        }
        Ok(times)
    }

    /// Takes the end of an async slice. Returns false if its begin has not been seen.
    pub(super) fn older_end(&mut self, event: &Event<'_>, position: EventPosition) -> Result<bool> {
        let key = (position.process, event.async_id()?.0.into_owned());
        let Some((span, details)) = self.halves.slices.remove(&key) else { return Ok(false) };
        self.older_span(Span { end: event.time()?.max(span.start), ..span }, &details, true);
        Ok(true)
    }

    pub(super) fn older_arrow(
        &mut self,
        event: &Event<'_>,
        phase: Phase,
        position: EventPosition,
    ) -> Result<()> {
        let (time, key) = (event.time()?, (position.process, text(event.id)?.into_owned()));
        let mut arrow = self.halves.arrows.remove(&key).unwrap_or_default();
        if phase == Phase::FlowStart {
            arrow.tail = Some((time, position.track));
        } else {
            let span =
                self.spans.last_mut().filter(|it| (it.track, it.start) == (position.track, time));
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
        Ok(())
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

    /// Keeps a span of an older trace. Bodies and futures are counted here, because their time is not their span's
    /// duration. `sweep` counts the other calls.
    #[inline]
    pub(super) fn older_span(&mut self, mut span: Span, details: &Details, is_async: bool) {
        if details.is_unfinished && is_async {
            return self.abandon(span, span.end);
        }
        let (row, stated_ns) = (self.rows.get(span.row), details.stated_time.unwrap_or(0));
        (span.kind, span.is_written_last) = (kind(details, row, is_async), true);
        add_work_and_waits(details, row);
        if matches!(span.kind, Kind::Body | Kind::Completion) {
            add_calls(row, stated_ns, 1);
        }
        if span.kind == Kind::Completion {
            add_latency(row, span.duration());
        }
        self.spans.push(span);
    }
}
