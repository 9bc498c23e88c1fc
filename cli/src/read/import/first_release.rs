//! The adapter for opscope's spans that come to the importer: those of the first release, which stored neither paths nor
//! ids, and those of a process that another tool has traced too.
//!
//! Spans on a thread get their paths as any tool's do. Futures and custom operators are on no thread, so they take the
//! paths on which their polls and bodies ran.

use std::collections::VecDeque;

use anyhow::Result;
use foldhash::HashMap;
use opscope_format::names::{CUSTOM_DOMAIN, IdMap};
use opscope_format::record::{Details, Kind, NO_CALL};

use super::pending::{Class, Pending};
use crate::read::record::{Origin, Span};
use crate::read::tables::Recording;

/// The kind of a span from the first release, which did not name it. `is_pair` says that it has two events.
pub fn kind(details: &Details, domain: &str, is_pair: bool) -> Kind {
    let is_custom = domain == CUSTOM_DOMAIN;
    match details.kind {
        Kind::BodyPoll if !is_custom => Kind::Poll,
        Kind::Body if !is_custom => Kind::Scope,
        Kind::Scope if is_pair && !details.overlaps && is_custom => Kind::Operator,
        Kind::Scope if is_pair && !details.overlaps => Kind::Task,
        other => other,
    }
}

/// What a span has besides its times.
#[derive(Default)]
pub struct Extras {
    pub details: Details,
    pub origin: Option<Origin>,
    pub args: Box<[u8]>,
}

/// A poll or a body that has been given its path.
#[derive(Clone, Copy)]
struct Part {
    start: i64,
    path: u32,
    is_recursive: bool,
}

/// A custom operator's own code that ran in polls, of which the first release stored nothing else.
struct PolledBody {
    name: u32,
    path: u32,
    ns: u64,
}

#[derive(Default)]
pub struct OwnSpans {
    /// By the number of an event.
    pub extras: IdMap<u32, Extras>,
    /// The name of the custom operator, by that of its body.
    pub operators: IdMap<u32, u32>,
    /// By a name, in the order of their starts. A body is listed under its operator.
    parts: IdMap<u32, VecDeque<Part>>,
    /// By the name of an operator: its polled body, and the number of its calls whose bodies ran in one piece.
    polled_bodies: HashMap<u32, PolledBody>,
    whole_bodies: IdMap<u32, u64>,
}

impl OwnSpans {
    pub fn add(
        &mut self,
        recording: &mut Recording,
        name: u32,
        span: &Span<'_>,
    ) -> Result<Pending> {
        let details = span.details.copied().unwrap_or_default();
        if details != Details::default() || !span.args.is_empty() {
            self.extras.insert(
                span.event,
                Extras { details, origin: span.origin.copied(), args: span.args.0.into() },
            );
        }
        if matches!(details.kind, Kind::Body | Kind::BodyPoll)
            && !self.operators.contains_key(&name)
        {
            let operator = recording.derived_name(name, |it| {
                it.name.truncate(it.name.rfind("::").unwrap_or(usize::MAX))
            })?;
            self.operators.insert(name, operator);
            self.parts.entry(operator).or_default();
        }
        Ok(Pending::new(
            Class::Own(details.kind),
            name,
            span.track,
            (span.start, span.end),
            span.event,
        ))
    }

    /// Whether a span has to wait for the paths of its parts. A task under a custom operator looks like an operator,
    /// but has no body.
    pub fn is_placed_by_parts(&self, span: &Pending) -> bool {
        match span.class {
            Class::Own(Kind::Future | Kind::AsyncBody) => true,
            Class::Own(Kind::Operator) => self.parts.contains_key(&span.name),
            _ => false,
        }
    }

    pub fn note_poll(&mut self, poll: &Pending, path: u32) {
        self.parts.entry(poll.name).or_default().push_back(Part {
            start: poll.start,
            path,
            is_recursive: false,
        });
    }

    /// `paths` are those of the operator and of the body.
    pub fn note_body(&mut self, body: &Pending, paths: [u32; 2], is_recursive: bool) {
        let operator = self.operators[&body.name];
        self.parts.entry(operator).or_default().push_back(Part {
            start: body.start,
            path: paths[0],
            is_recursive,
        });
        let details = self.extras.get(&body.event).map(|it| it.details).unwrap_or_default();
        if details.kind == Kind::Body {
            *self.whole_bodies.entry(operator).or_default() += 1;
        } else if details.call == NO_CALL {
            let polled = self.polled_bodies.entry(operator).or_insert(PolledBody {
                name: body.name,
                path: paths[1],
                ns: 0,
            });
            polled.ns = polled.ns.saturating_add(details.stated_time.unwrap_or(0));
        } else {
            self.note_poll(body, paths[1]);
        }
    }

    /// The path of a span that has waited, unless it has no part. Operators must come in the order of their starts.
    /// Each takes the next body to begin, and a future stands where it was last polled.
    pub fn path(&mut self, span: &Pending) -> Option<u32> {
        let parts = self.parts.get_mut(&span.name)?;
        if span.class != Class::Own(Kind::Operator) {
            return Some(
                parts
                    .get(parts.partition_point(|part| part.start <= span.end).checked_sub(1)?)?
                    .path,
            );
        }
        parts.drain(..parts.partition_point(|part| part.start < span.start));
        let part = parts.pop_front()?;
        self.extras.entry(span.event).or_default().details.is_recursive |= part.is_recursive;
        Some(part.path)
    }

    /// Makes a span, with its path and its details, for each call whose body ran in polls. The trace does not say which
    /// polls belong to which call, so each gets the mean.
    pub fn polled_bodies(&self, waited: &[Pending]) -> Vec<(Pending, u32, Details)> {
        let mut calls = IdMap::<u32, Vec<&Pending>>::default();
        for span in waited.iter().filter(|span| self.polled_bodies.contains_key(&span.name)) {
            calls.entry(span.name).or_default().push(span);
        }
        let mut bodies = Vec::new();
        for (operator, calls) in calls {
            let body = &self.polled_bodies[&operator];
            let polled = calls
                .get(self.whole_bodies.get(&operator).map_or(0, |&it| it as usize)..)
                .unwrap_or_default();
            let stated_time = body.ns.checked_div(polled.len() as u64);
            for call in polled {
                let span =
                    Pending { name: body.name, class: Class::Own(Kind::AsyncBody), ..**call };
                bodies.push((
                    span,
                    body.path,
                    Details { stated_time, ..Details::of(Kind::AsyncBody) },
                ));
            }
        }
        bodies
    }
}
