//! Spans as slices, with their `args`: the program's, and then those that opscope adds.

use super::json::Json;
use super::snippet::Snippet;
use super::{ChromeEncoder, keys};
use crate::clock::Rate;
use crate::names::Catalog;
use crate::record::{Args, Details, Kind, NO_CALL, Span, Value};

/// Deeper scopes are drawn as async slices, because Perfetto cannot nest them on a thread.
const NESTED_DEPTH: u32 = 250;
const _: () = assert!(NESTED_DEPTH as usize >= crate::limits::PLAIN_DEPTH);

/// Whether a viewer can draw the span inside the others of its thread.
fn nests(details: &Details) -> bool {
    details.kind.is_on_stack() && !details.overlaps && details.depth <= NESTED_DEPTH
}

impl ChromeEncoder {
    #[inline]
    pub(super) fn span(&mut self, span: &Span<'_>) {
        let start = self.ns(span.start);
        let end = self.ns(span.end).max(start);
        self.switch_to(span.thread);
        if span.details.is_none() && span.args.is_empty() {
            let out = self.open_span(span, ",\"ph\":\"X\"", start);
            out.raw(",\"dur\":").micros(end - start).push(b'}');
        } else {
            self.detailed_span(span, start, end);
        }
    }

    fn detailed_span(&mut self, span: &Span<'_>, start: u64, end: u64) {
        let details = span.details.copied().unwrap_or_default();
        let pair_id = (!nests(&details)).then(|| self.new_pair_id());
        let out = match &pair_id {
            None => {
                self.open_span(span, ",\"ph\":\"X\"", start).raw(",\"dur\":").micros(end - start)
            }
            Some(id) => self.open_span(span, ",\"ph\":\"b\"", start).raw(id),
        };
        let released_on = details.queued.map_or(0, |queued| queued.released_on);
        for (key, tid) in
            [(",\"begin_tid\":", details.began_on), (",\"release_tid\":", released_on)]
        {
            if tid != 0 {
                out.raw(key).integer(tid);
            }
        }
        self.close_with(self.dictionary.path(span.path).name, span.args, span.details);
        if let Some(id) = &pair_id {
            // At equal times viewers keep the file's order, so an empty slice stays whole.
            self.open_span(span, ",\"ph\":\"e\"", end).raw(id).raw("}");
        }
        if let Some(queued) = details.queued.filter(|_| details.kind != Kind::Bound) {
            self.arrow((queued.pusher, queued.pushed), "push", pair_id.is_none(), start);
        }
    }

    /// Writes the start of a span's event, up to and including its timestamp.
    #[inline(always)]
    fn open_span(&mut self, span: &Span<'_>, phase: &str, ns: u64) -> &mut Vec<u8> {
        let (out, dictionary) = (&mut self.out.bytes, &self.dictionary);
        if let Some(name) = span.details.and_then(|details| details.kind.own_name()) {
            out.raw(",\n{\"name\":").text(name);
            out.raw(",\"cat\":\"opscope\",\"path\":").integer(span.path);
        } else {
            let make = || {
                let mut label = Self::label(dictionary, dictionary.path(span.path).name);
                Snippet::of(label.raw(",\"path\":").integer(span.path))
            };
            self.path_labels.entry(span.path).or_insert_with(make).append_to(out);
        }
        self.position.write(out.raw(phase), ns)
    }

    /// Ends an event with its `args`, if it has any.
    pub(super) fn close_with(&mut self, name: u32, args: Args<'_>, details: Option<&Details>) {
        let mut members = Members { out: &mut self.out.bytes, is_open: false };
        for (key, value) in args {
            // Readers recognise GPU work by a `gpu_` category together with a `stream` key, so a program's own `stream`
            // key in such a domain must be escaped.
            let passes_for_gpu_work =
                key == "stream" && self.dictionary.name(name).domain.starts_with("gpu_");
            let out = match keys::ALL.contains(&key) || passes_for_gpu_work {
                true => members.next().text(&format!("{}{key}", keys::ESCAPE)).raw(":"),
                false => members.next().text(key).raw(":"),
            };
            match value {
                Value::Bool(value) => out.raw(if value { "true" } else { "false" }),
                Value::Signed(value) => out.integer(value),
                Value::Unsigned(value) => out.integer(value),
                Value::Float(value) => out.float(value),
                Value::Text(text) => out.text(text),
            };
        }
        if let Some(details) = details {
            members.details(details, self.dictionary.timeline.last().rate);
        }
        members.out.raw(if members.is_open { "}}" } else { "}" });
    }
}

/// Writes the members of `args`. The object is opened only when its first member is written.
struct Members<'a> {
    out: &'a mut Vec<u8>,
    is_open: bool,
}

impl Members<'_> {
    fn next(&mut self) -> &mut Vec<u8> {
        self.out.raw(if std::mem::replace(&mut self.is_open, true) { "," } else { ",\"args\":{" })
    }

    /// Writes the key of the next member. The key must need no escapes.
    fn key(&mut self, key: &str) -> &mut Vec<u8> {
        self.next().raw("\"").raw(key).raw("\":")
    }

    fn details(&mut self, details: &Details, rate: Rate) {
        for (key, amount) in [(keys::FLOPS, details.work.flops), (keys::BYTES, details.work.bytes)]
        {
            match u64::try_from(amount) {
                Ok(0) => {}
                Ok(amount) => _ = self.key(key).integer(amount),
                Err(_) => _ = self.key(key).float(amount as f64),
            }
        }
        let flags = [
            (keys::POLL, matches!(details.kind, Kind::Poll | Kind::BodyPoll)),
            (keys::UNFINISHED, details.is_unfinished),
            (keys::RECURSIVE, details.is_recursive),
        ];
        for (key, _) in flags.into_iter().filter(|&(_, is_set)| is_set) {
            self.key(key).raw("true");
        }
        if let Some(ticks) = details.stated_time {
            let key = match details.kind {
                Kind::Future | Kind::AsyncBody => keys::BUSY,
                Kind::Body | Kind::BodyPoll => keys::BODY_TIME,
                _ => keys::SELF_TIME,
            };
            self.key(key).integer(rate.ns(ticks));
        }
        if let Some(queued) = &details.queued {
            self.key(keys::DEPENDENCY_WAIT).integer(rate.ns(queued.dependency_wait()));
            self.key(keys::WORKER_WAIT).integer(rate.ns(queued.worker_wait()));
        }
        if let Some((_, word)) = keys::KINDS.iter().find(|(kind, _)| *kind == details.kind) {
            self.key(keys::KIND).text(word);
        }
        let released_by = details.queued.map_or(NO_CALL, |queued| queued.released_by);
        let ids = [
            (keys::CALL, details.call),
            (keys::PARENT, details.parent),
            (keys::RELEASED_BY, released_by),
        ];
        for (key, id) in ids.into_iter().filter(|&(_, id)| id != NO_CALL) {
            self.key(key).integer(id);
        }
    }
}
