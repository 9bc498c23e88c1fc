//! Spans as slices, with their `args`: the program's, and then those that opscope adds.

use super::json::Json;
use super::snippet::Snippet;
use super::{ChromeEncoder, keys};
use crate::names::Catalog;
use crate::record::{Args, Details, Kind, Span};

/// Deeper scopes are drawn as async slices, because Perfetto cannot nest them on a thread.
const NESTED_DEPTH: u32 = 250;
const _: () = assert!(NESTED_DEPTH as usize >= crate::limits::PLAIN_DEPTH);

/// Whether a viewer can draw the span inside the others of its thread.
pub fn nests(details: &Details) -> bool {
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
        if let Some(queued) =
            details.queued.filter(|it| details.kind != Kind::Bound && !it.is_wake(details.kind))
        {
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
        let (out, mut is_open) = (&mut self.out.bytes, false);
        let mut separator =
            || if std::mem::replace(&mut is_open, true) { "," } else { ",\"args\":{" };
        for (key, value) in args {
            let key = keys::escaped(key, || self.dictionary.name(name).domain);
            out.raw(separator()).text(&key).raw(":").value(value);
        }
        if let Some(details) = details {
            keys::for_each_added(details, self.dictionary.timeline.last().rate, |key, value| {
                // These keys need no escapes.
                out.raw(separator()).raw("\"").raw(key).raw("\":").value(value);
            });
        }
        out.raw(if is_open { "}}" } else { "}" });
    }
}
