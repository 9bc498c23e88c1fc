//! Walks the spans in order of time, and charges rows and paths.
//!
//! Each moment on a thread is self time of the span that began last among those open. A row's
//! total is the time for which it was open on each thread, so recursion counts once. Both rules
//! also hold for spans that partly overlap.

use std::cmp::Reverse;
use std::collections::VecDeque;

use anyhow::{Error, Result, anyhow};
use foldhash::HashMap;
use opscope_format::limits::STACK_DEPTH;
use opscope_format::names::CUSTOM_DOMAIN;
use opscope_format::report::Row;
use opscope_format::report::editing::add_calls;

use super::span::{Kind, Push, Rows, Span};
use super::tree::{ROOT, Tree};
use crate::analysis::add;
use crate::analysis::calls::{CallKind, CallTable, NONE};
use crate::chrome::Micros;

pub fn too_deep(row: &Row, time: i64) -> Error {
    anyhow!("`{:.80}` at ts {}: spans nest past the limit of {STACK_DEPTH}", row.name, Micros(time))
}

struct Frame {
    number: u32,
    end: i64,
    kind: Kind,
    /// The span's row and path. A wait has those of the span that waits.
    row: Option<u32>,
    path: u32,
    inside: Place,
}

/// A position in the call tree, under which a span begins.
#[derive(Clone, Copy, Default)]
struct Place {
    parent: u32,
    /// The custom operators whose calls are open above the span, as a node of `Sweep::owners`. The path alone does not
    /// tell, because recursion in it is folded.
    owners: u32,
}

#[derive(Default)]
struct TrackStack {
    stack: Vec<Frame>,
    /// The time up to which self time has been charged on this thread or async id.
    cursor: i64,
    /// How far each row's total, and each path's, has been charged.
    rows_until: HashMap<u32, i64>,
    paths_until: HashMap<u32, i64>,
}

/// The part of `span` that has not been charged to `key` yet. Marks that part as charged.
#[inline]
fn uncharged(until: &mut HashMap<u32, i64>, key: u32, span: &Span) -> u64 {
    let until = until.entry(key).or_insert(i64::MIN);
    let from = span.start.max(*until);
    *until = span.end.max(from);
    until.abs_diff(from)
}

/// A custom operator, and its body.
#[derive(Default)]
struct Operator {
    /// The durations and event numbers of the calls whose bodies have not begun. A call's path is known only once its
    /// body begins, because only the body is on a thread.
    waiting: VecDeque<(u64, u32)>,
    polled_body: Option<(u32, u32)>,
}

pub struct Sweep<'a> {
    rows: &'a mut Rows,
    tree: &'a mut Tree,
    /// Indexed by a span's number: the path that owns its GPU work. Until a queued span begins, this holds the path
    /// from which it was pushed.
    paths: Vec<u32>,
    /// The `Place::owners` of each span that was pushed under a custom operator, kept until the span begins.
    pushed: HashMap<u32, u32>,
    /// A tree of the paths of custom operators that are open inside each other. See `Place::owners`.
    owners: Tree,
    /// The path on which each row last ran.
    last_paths: Vec<u32>,
    operators: HashMap<u32, Operator>,
    calls: Option<&'a mut CallTable>,
}

fn call_kind(kind: Kind) -> Option<CallKind> {
    match kind {
        Kind::Call | Kind::Body | Kind::Launch => Some(CallKind::Scope),
        Kind::Poll | Kind::BodyPoll => Some(CallKind::Poll),
        Kind::Operator => Some(CallKind::Operator),
        Kind::Task => Some(CallKind::Task),
        Kind::Completion => Some(CallKind::Future),
        Kind::Wait | Kind::Unfinished => None,
    }
}

/// Gives the path of each span, by its number.
pub fn run(
    mut spans: Vec<Span>,
    mut pushes: Vec<Push>,
    (numbers, threads): (usize, usize),
    rows: &mut Rows,
    tree: &mut Tree,
    mut calls: Option<&mut CallTable>,
) -> Result<Vec<u32>> {
    for span in &mut spans {
        if let Some((calls, kind)) = calls.as_mut().zip(call_kind(span.kind)) {
            calls.add(span.number, kind, span.duration());
        }
        // A future is counted on the path where it was last polled, so it is sorted by its end.
        if span.kind == Kind::Completion {
            span.start = span.end;
        }
    }
    // All threads are swept together, since pushes link them. Then each async id is swept on its own.
    spans.sort_unstable_by_key(|span| {
        let group = if span.is_async() { span.track } else { 0 };
        (group, span.start, span.kind != Kind::Operator, Reverse(span.end), span.rank())
    });
    pushes.sort_unstable_by_key(|push| push.time);
    let (paths, last_paths) = (vec![ROOT; numbers], vec![ROOT; rows.all.len()]);
    let bodies = rows.all.iter().zip(0..).filter(|(row, _)| row.domain == CUSTOM_DOMAIN);
    let bodies: Vec<_> = bodies
        .filter(|(row, _)| row.name.ends_with("::body") || row.name.ends_with("::pure_python"))
        .map(|(_, id)| id)
        .collect();
    let operators = bodies
        .into_iter()
        .filter_map(|body| Some((rows.operator_of(body)?, Operator::default())))
        .collect();
    let (pushed, owners) = (HashMap::default(), Tree::new(u32::MAX));
    let mut sweep = Sweep { rows, tree, paths, pushed, owners, last_paths, operators, calls };
    let (on_threads, on_ids) = spans.split_at(spans.partition_point(|span| !span.is_async()));
    let mut lanes: Vec<_> = (0..threads).map(|_| TrackStack::default()).collect();
    let mut pushes = pushes.into_iter().peekable();
    for span in on_threads {
        let is_due =
            |push: &Push| push.time < span.start || (push.time == span.start && span.was_pushed);
        while let Some(push) = pushes.next_if(is_due) {
            let pusher =
                lanes[push.track as usize].stack.iter().rfind(|frame| frame.end >= push.time);
            let Place { parent, owners } = pusher.map(|frame| frame.inside).unwrap_or_default();
            sweep.paths[push.number as usize] = parent;
            sweep.note_parent(push.number, pusher);
            sweep.pushed.extend((owners != ROOT).then_some((push.number, owners)));
        }
        sweep.take(&mut lanes[span.track as usize], span)?;
    }
    lanes.iter_mut().for_each(|lane| sweep.advance(lane, i64::MAX));
    for group in on_ids.chunk_by(|left, right| left.track == right.track) {
        let mut lane = TrackStack::default();
        group.iter().try_for_each(|span| sweep.take(&mut lane, span))?;
        sweep.advance(&mut lane, i64::MAX);
    }
    sweep.end_operators();
    Ok(sweep.paths)
}

impl Sweep<'_> {
    #[inline]
    fn note_parent(&mut self, number: u32, parent: Option<&Frame>) {
        if let Some(calls) = &mut self.calls {
            calls.get(number).parent = parent.map_or(NONE, |frame| frame.number);
        }
    }

    #[inline]
    fn note_path(&mut self, number: u32, path: u32) {
        if let Some(calls) = &mut self.calls {
            calls.get(number).path = Tree::table_index(path);
        }
    }

    /// Charges self time up to `time`, and closes what has ended by then.
    #[inline]
    fn advance(&mut self, lane: &mut TrackStack, time: i64) {
        while let Some(top) = lane.stack.last() {
            let until = top.end.min(time).max(lane.cursor);
            self.charge_self(top, until.abs_diff(lane.cursor));
            lane.cursor = until;
            if top.end > time {
                break;
            }
            lane.stack.pop();
        }
        lane.cursor = time;
    }

    #[inline]
    fn charge_self(&mut self, frame: &Frame, ns: u64) {
        let Some(row) = frame.row.filter(|_| frame.kind != Kind::Unfinished) else { return };
        let (row, path) = (self.rows.get(row), &mut self.tree.get(frame.path).figures);
        if frame.kind == Kind::Wait {
            return add(&mut row.waited_ns, ns);
        }
        add(&mut row.self_ns, ns);
        add(&mut path.self_ns, ns);
        if let Some(calls) = &mut self.calls {
            add(&mut calls.get(frame.number).self_ns, ns);
        }
        if matches!(frame.kind, Kind::Body | Kind::BodyPoll) {
            add(&mut row.total_ns, ns);
            add(&mut path.total_ns, ns);
        }
    }

    #[inline]
    fn take(&mut self, lane: &mut TrackStack, span: &Span) -> Result<()> {
        match span.kind {
            Kind::Operator if self.operators.contains_key(&span.row) => {
                add_calls(self.rows.get(span.row), span.duration(), 1);
                self.operators
                    .entry(span.row)
                    .or_default()
                    .waiting
                    .push_back((span.duration(), span.number));
            }
            // A task under a custom operator has the kind `Operator` too. It is told apart by having no body.
            Kind::Task | Kind::Operator => {
                add_calls(self.rows.get(span.row), span.duration(), 1);
                let round = lane.stack.iter().rfind(|frame| frame.end >= span.end);
                let path = self.tree.child(
                    round.map_or(ROOT, |frame| frame.inside.parent),
                    span.row,
                    false,
                );
                self.note_parent(span.number, round);
                self.charge_detached(span.row, path, (span.duration(), span.number));
            }
            Kind::Completion => {
                let path = match self.last_paths[span.row as usize] {
                    ROOT => self.tree.child(ROOT, span.row, false),
                    polled => polled,
                };
                self.tree.get(path).figures.count += 1;
                self.note_path(span.number, path);
            }
            _ => {
                self.advance(lane, span.start);
                if lane.stack.last().is_some_and(|top| top.end < span.end) {
                    // Where spans overlap, some below the top of the stack may have ended already.
                    lane.stack.retain(|frame| frame.end > span.start);
                }
                if lane.stack.len() >= STACK_DEPTH {
                    return Err(too_deep(self.rows.get(span.row), span.start));
                }
                let frame = self.open(lane, span);
                lane.stack.push(frame);
            }
        }
        Ok(())
    }

    #[inline]
    fn open(&mut self, lane: &mut TrackStack, span: &Span) -> Frame {
        let (&Span { end, kind, row, .. }, top) = (span, lane.stack.last());
        let place = match span.was_pushed {
            true => Some(Place {
                parent: self.paths[span.number as usize],
                owners: self.pushed.remove(&span.number).unwrap_or(ROOT),
            }),
            false => top.map(|top| top.inside),
        };
        let place @ Place { parent, .. } = place.unwrap_or_default();
        if kind == Kind::Wait {
            return Frame {
                number: span.number,
                end,
                kind,
                row: top.and_then(|top| top.row),
                path: parent,
                inside: place,
            };
        }
        let (path, inside) = if matches!(kind, Kind::Body | Kind::BodyPoll) {
            self.open_body(span, place)
        } else {
            let path = self.tree.child(parent, row, false);
            (path, Place { parent: path, ..place })
        };
        self.paths[span.number as usize] = if kind == Kind::Launch { parent } else { path };
        self.last_paths[row as usize] = path;
        self.note_path(span.number, path);
        if !span.was_pushed {
            self.note_parent(span.number, top);
        }
        let (whole, on_path) = (self.rows.get(row), &mut self.tree.get(path).figures);
        if matches!(kind, Kind::Call | Kind::Launch) {
            add_calls(whole, span.duration(), 1);
        }
        on_path.count += u64::from(matches!(kind, Kind::Call | Kind::Launch | Kind::Body));
        if matches!(kind, Kind::Call | Kind::Launch | Kind::Poll) {
            add(&mut whole.total_ns, uncharged(&mut lane.rows_until, row, span));
            add(&mut on_path.total_ns, uncharged(&mut lane.paths_until, path, span));
        }
        Frame { number: span.number, end, kind, row: Some(row), path, inside }
    }

    /// Returns the body's path, and the place for its sub-operators. They are children of the operator, as the body is.
    fn open_body(&mut self, body: &Span, Place { parent, owners }: Place) -> (u32, Place) {
        let Some(row) = self.rows.operator_of(body.row) else {
            let path = self.tree.child(parent, body.row, false);
            return (path, Place { parent: path, owners });
        };
        let path = self.tree.child(parent, row, true);
        let body_path = self.tree.child(path, body.row, false);
        let is_recursive = self.owners.rows_above(owners).any(|above| above == path);
        let owners = if is_recursive { owners } else { self.owners.child(owners, path, false) };
        let operator = self.operators.entry(row).or_default();
        if body.kind == Kind::BodyPoll {
            operator.polled_body = Some((body.row, body_path));
        }
        if let Some((ns, number)) = operator.waiting.pop_front() {
            self.charge_detached(row, path, (if is_recursive { 0 } else { ns }, number));
        }
        (body_path, Place { parent: path, owners })
    }

    fn charge_detached(&mut self, row: u32, path: u32, (ns, number): (u64, u32)) {
        self.note_path(number, path);
        let figures = &mut self.tree.get(path).figures;
        figures.count += 1;
        add(&mut figures.total_ns, ns);
        add(&mut self.rows.get(row).total_ns, ns);
    }

    fn end_operators(&mut self) {
        let mut operators: Vec<_> = self.operators.drain().collect();
        operators.sort_unstable_by_key(|&(row, _)| row);
        for (row, operator) in operators {
            for call in operator.waiting {
                let path = self.tree.child(ROOT, row, true);
                self.charge_detached(row, path, call);
            }
            // A body runs once for each call. The trace does not say which polls belong to which call, so each call
            // gets the mean.
            if let Some((body, path)) = operator.polled_body {
                let calls = self.rows.get(row).count;
                let body = self.rows.get(body);
                let polled = calls.saturating_sub(body.count);
                if polled > 0 {
                    add_calls(body, body.total_ns / calls, polled);
                    self.tree.get(path).figures.count += polled;
                }
            }
        }
    }
}
