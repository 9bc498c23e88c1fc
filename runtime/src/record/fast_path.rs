//! The fast path: scopes that have run on their path before, and that close in order.
//!
//! The fast path takes no lock and has no read-modify-write instruction, except to get a new chunk or a new batch
//! of call ids, or to count arguments that were cut short. When it cannot handle a scope, it changes nothing and
//! leaves the scope to the general path in `scopes`.
//!
//! It handles three kinds of scope. A *plain* scope has a name and nothing else. A scope *with work* keeps its
//! flops, bytes and short arguments in its frame. A *described* scope has a `FrameDetails` beside its frame, which
//! may also hold long arguments, a ticket's waits, a call id and a parent.
//!
//! Offsets into the statistics arena are not checked here. They are sound because the cache of children and the
//! stack get them only from the same recorder's arena, and are never used with another arena.
#![allow(unsafe_code)]

use opscope_format::live::frames::MOST_ARG_BYTES;
use opscope_format::record::form::MOST_VALUES;
use opscope_format::record::{ArgsWriter, Details, Kind, NO_CALL, Work};

use super::event::{self, Times};
use super::mode::Mode;
use super::place::Place;
use super::scopes::Opening;
use super::stack::{Frame, Timing};
use super::statistics::ShortWork;
use super::{Form, Recorder, Token};
use crate::catalog::NameId;

/// What the fast path leaves undone when it closes a plain scope.
pub(super) enum LeftToGeneralPath {
    Everything,
    /// The scope is counted. Its event needs a new chunk, and its frame is still on top.
    Event,
}

/// Stores a scope's work and arguments in its frame. `args` is empty if there is a form.
#[inline(always)]
fn fill_frame(
    (frame, token): (&Frame, Token),
    work: ShortWork,
    (form, values): (Form, &[u64; MOST_VALUES]),
    args: &ArgsWriter,
) {
    frame.set_work(work);
    if args.args().0.is_empty() {
        frame.describe_values(token, form, values);
    } else {
        frame.describe(token, 0, args.args().0);
    }
}

impl Recorder {
    /// Opens a plain scope whose path is cached. `name` is the site's state: any state that is not a name's id
    /// misses the cache.
    #[inline(always)]
    pub(super) fn try_open_plain(&mut self, name: u32, now: impl FnOnce() -> u64) -> Option<Token> {
        let lines = self.children.get(self.stack.top().place.key(), name)?;
        // SAFETY: the lines are from this recorder's cache.
        let (node, before) = unsafe { self.statistics.enter(lines) };
        self.stack.push_shallow(Place::Timed(node), before, |_, _| now())
    }

    /// Closes the top frame if `token` is its plain token. A token with flags matches no frame.
    #[inline(always)]
    pub(super) fn try_close_plain(
        &mut self,
        token: Token,
        end: u64,
    ) -> Result<(), LeftToGeneralPath> {
        let frame = Some(self.stack.top())
            .filter(|frame| frame.is(token))
            .ok_or(LeftToGeneralPath::Everything)?;
        let timing = self.stack.plain_timing(frame, end).ok_or(LeftToGeneralPath::Everything)?;
        self.try_count_top(timing).ok_or(LeftToGeneralPath::Everything)?;
        if timing.duration >= self.statistics.min_ticks().get() {
            // `try_count_top` accepts only durations of 32 bits, so the cast loses nothing.
            let words =
                event::short_span(frame.place.path().0, frame.start.get(), timing.duration as u32);
            self.producer.try_push(words).ok_or(LeftToGeneralPath::Event)?;
        }
        self.stack.pop(timing.own);
        Ok(())
    }

    #[inline(always)]
    pub(super) fn try_count_top(&self, timing: Timing) -> Option<()> {
        let frame = self.stack.top();
        // SAFETY: the lines are those of a frame on this recorder's stack.
        unsafe { self.statistics.try_close(frame.place.lines(), || frame.before(), timing) }
    }

    /// Writes the event and pops the frame, after [`LeftToGeneralPath::Event`].
    pub(super) fn emit_and_pop(&mut self, end: u64) {
        let frame = self.stack.top();
        let (start, own) = (frame.start.get(), self.stack.timing(frame, end).own);
        let path = frame.place.path();
        self.follow_beginning_of_trace();
        self.emit(&event::Event::span(path.0, start, end));
        self.stack.pop(own);
    }

    /// Whether a site's arguments can go straight into `self.payload`, with no further checks. That holds when the
    /// recording is timing and splits no rows.
    #[inline(always)]
    pub(crate) fn is_ready_for_details(&self) -> bool {
        Mode::now() == self.details_mode
    }

    /// Opens a scope that has no details, on any clock, or under a ticket.
    #[inline(always)]
    pub(crate) fn try_open_on_any_clock(&mut self, name: u32) -> Option<Token> {
        let clock = self.clock();
        if Mode::now() != self.fast_mode {
            None
        } else if self.stack.top().place.hides_children() {
            self.payload.clear();
            self.try_open_described(name)
        } else if self.budget.is_some() {
            self.try_open_budgeted(name, |_, _, _, _| {})
        } else {
            Some(self.try_open_plain(name, || clock.now())?.on(clock))
        }
    }

    /// Opens a scope with this work. Its arguments are `self.values` if they have a form, and else in `self.payload`.
    /// `is_ready_for_details` must be true.
    #[inline(always)]
    pub(crate) fn open_with_work(
        &mut self,
        name: NameId,
        work: &Work,
        form: Form,
    ) -> Option<Token> {
        let token = match self.budget {
            None => self.try_open_with_work(name, work, form),
            Some(_) => self.try_open_budgeted_with_work(name, work, form),
        };
        token.or_else(|| self.open_with_any_work(name, work, form))
    }

    /// Gives nothing if the work or the arguments do not fit in a frame.
    #[inline(always)]
    fn work_for_frame(&self, work: &Work) -> Option<ShortWork> {
        ShortWork::of(work).filter(|_| self.payload.args.args().0.len() <= MOST_ARG_BYTES)
    }

    #[inline(always)]
    fn try_open_with_work(&mut self, name: NameId, work: &Work, form: Form) -> Option<Token> {
        let (work, clock) = (self.work_for_frame(work)?, self.clock());
        let lines = self.children.get(self.stack.top().place.key(), name.0)?;
        // SAFETY: the lines are from this recorder's cache.
        let (node, before) = unsafe { self.statistics.enter(lines) };
        let token = self.stack.push_shallow(
            Place::Timed(node),
            before,
            #[inline(always)]
            |frame, token| {
                fill_frame((frame, token), work, (form, &self.values), &self.payload.args);
                clock.now()
            },
        );
        Some(token?.with_work())
    }

    #[inline(never)]
    pub(super) fn try_open_budgeted_with_work(
        &mut self,
        name: NameId,
        work: &Work,
        form: Form,
    ) -> Option<Token> {
        let work = self.work_for_frame(work)?;
        let token = self.try_open_budgeted(
            name.0,
            #[inline(always)]
            |frame, token, values, args| {
                fill_frame((frame, token), work, (form, values), args);
            },
        );
        Some(token?.with_work())
    }

    #[inline(never)]
    fn open_with_any_work(&mut self, name: NameId, work: &Work, form: Form) -> Option<Token> {
        self.payload.work = *work;
        if form != Form::default() {
            form.pack(self.values.into_iter(), &mut self.payload.args);
        }
        // Only the general path gives a scope its sampler.
        if self.budget.is_some() && !self.stack.top().place.hides_children() {
            return self.open(name);
        }
        self.try_open_described(name.0).or_else(|| self.open(name))
    }

    /// Closes a frame whose token has the `WITH_WORK` flag.
    #[inline(always)]
    pub(super) fn close_with_work(&mut self, token: Token) {
        let (end, frame) = (self.read_clock(), self.stack.top());
        let timing = frame.is_flagged(token).then(|| self.stack.plain_timing(frame, end)).flatten();
        let close = |&timing: &_| self.try_count_top(timing).is_some();
        let Some(timing) = timing.filter(close) else {
            crate::backports::cold_path();
            self.close_in_general(token, Some(end));
            return;
        };
        // SAFETY: the lines are those of a frame on this recorder's stack.
        unsafe { self.statistics.add_work_unchecked(frame.place.lines(), frame.work()) };
        if timing.duration >= self.statistics.min_ticks().get() {
            self.draw_with_work(timing.duration);
        }
        self.stack.pop(timing.own);
    }

    #[inline(always)]
    pub(super) fn draw_with_work(&mut self, duration: u64) {
        if self.try_draw_formed(duration).is_none() {
            self.draw_with_any_work(duration);
        }
    }

    #[inline(always)]
    fn try_draw_formed(&mut self, duration: u64) -> Option<()> {
        let frame = self.stack.top();
        let form = frame.form()?;
        let (values, work) = (frame.values(form), frame.work());
        let (path, start) = (frame.place.path().0, frame.start.get());
        let [header, start, end] =
            event::formed_span(path, start, duration.try_into().ok()?, form.id(), values.len());
        self.producer.try_push_long([header, start, end, work.flops, work.bytes], values)
    }

    #[inline(never)]
    fn draw_with_any_work(&mut self, duration: u64) {
        if self.stack.top().form().is_some() {
            if u32::try_from(duration).is_err() {
                let (depth, span) = (self.stack.depth(), self.top_span(duration));
                self.give_details(depth);
                let work = self.frame_details[depth].payload.work;
                self.emit_frame(depth, span, &Details { work, ..Details::default() });
            } else if self.renew_chunk(5 + MOST_VALUES) {
                self.try_draw_formed(duration);
            }
            return;
        }
        let (frame, span) = (self.stack.top(), self.top_span(duration));
        let details = Details { work: frame.work().widen(), ..Details::default() };
        self.emit_top(span, &details);
    }

    /// Opens a described scope, with the work and arguments in `self.payload`. Directly under a ticket, the scope
    /// takes the ticket's waits, and its parent is the call that made the ticket.
    #[inline(never)]
    fn try_open_described(&mut self, name: u32) -> Option<Token> {
        let (depth, clock) = (self.stack.depth() + 1, self.clock());
        let lines = self.children.get(self.stack.path().key(), name)?;
        if !self.stack.has_shallow_room() || depth >= self.frame_details.len() {
            return None;
        }
        let (queued, parent, call) = match self.stack.top().place.hides_children() {
            true => self.take_from_ticket(),
            false => (None, NO_CALL, NO_CALL),
        };
        let kept = &mut self.frame_details[depth];
        kept.opening = Opening { kind: Kind::Scope, call, is_hidden: false };
        (kept.parent, kept.queued, kept.is_fast) = (parent, queued, true);
        kept.payload.take_from(&mut self.payload);
        // SAFETY: the lines are from this recorder's cache.
        let (node, before) = unsafe { self.statistics.enter(lines) };
        let token = self.stack.push_shallow(Place::Timed(node), before, |frame, token| {
            kept.frame = Some(token);
            frame.describe(token, 0, kept.payload.args.args().0);
            clock.now()
        });
        let token = token?.described();
        self.note_time(self.stack.top().start.get());
        if call != NO_CALL {
            self.run_call(Some(token), call);
        }
        Some(token)
    }

    /// Closes a frame whose token has flags.
    #[inline(always)]
    pub(super) fn close(&mut self, token: Token) {
        let (frame, clock) = (self.stack.top(), self.clock());
        if !frame.is(token.of_frame()) || token.has_work() {
            return self.close_in_general(token, None);
        } else if !token.is_described() {
            return self.close_plain_on_any_clock(token);
        }
        let kept = match (frame.place(), self.frame_details.get(self.stack.depth())) {
            (Place::Timed(_), Some(kept)) if kept.is_fast => kept,
            (Place::Untimed(_), _) => return self.close_untimed(token),
            _ => return self.close_in_general(token, None),
        };
        let end = clock.now();
        let Some(timing) = self.stack.plain_timing(frame, end) else {
            return self.close_in_general(token, Some(end));
        };
        if self.try_count_top(timing).is_none() {
            return self.close_in_general(token, Some(end));
        }
        if kept.payload.work != Work::default() {
            self.statistics.add_work(frame.place.lines(), &kept.payload.work);
        }
        self.note_time(end);
        self.finish_described(token, timing.duration);
        self.stack.pop(timing.own);
    }

    /// The span of the top frame.
    #[inline(always)]
    fn top_span(&self, duration: u64) -> Times {
        let start = self.stack.top().start.get();
        Times { path: self.stack.path(), start, end: start + duration }
    }

    #[inline(always)]
    fn close_untimed(&mut self, token: Token) {
        self.stack.pop(0);
        self.leave_frame(token);
    }

    /// Records a closing described scope's queue waits and its span, and ends its call id.
    #[inline(always)]
    fn finish_described(&mut self, token: Token, duration: u64) {
        let depth = self.stack.depth();
        let kept = &self.frame_details[depth];
        let (call, parent, queued, work) =
            (kept.opening.call, kept.parent, kept.queued, kept.payload.work);
        if let Some(queued) = &kept.queued {
            self.statistics.add_queue_waits(self.stack.top().place.timed(), queued);
        }
        if duration >= self.statistics.min_ticks().get() {
            let span = self.top_span(duration);
            self.emit_frame(
                depth,
                span,
                &Details { call, parent, queued, work, ..Details::default() },
            );
        }
        if call != NO_CALL {
            self.note_end_of(call);
            self.frame_values.remove_call(token);
        }
    }

    #[inline(never)]
    fn close_plain_on_any_clock(&mut self, token: Token) {
        let end = self.read_clock();
        match self.try_close_plain(token.of_frame(), end) {
            Ok(()) => {}
            Err(LeftToGeneralPath::Everything) => self.close_in_general(token, Some(end)),
            Err(LeftToGeneralPath::Event) => self.emit_and_pop(end),
        }
    }
}
