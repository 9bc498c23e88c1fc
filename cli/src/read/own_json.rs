//! Turns the events of one of opscope's Chrome traces back into records. `docs/formats.md` describes the keys.

use anyhow::{Context as _, Result, ensure};
use foldhash::HashMap;
use opscope_format::chrome::{VERSION, keys};
use opscope_format::names::{DEFAULT_DOMAIN, Name, OWN_DOMAIN, Path};
use opscope_format::record::{self as stored, ArgsWriter, Details, GpuSize, GpuWork, Kind, Queued};
use opscope_format::report::{Lost, Process, Report};
use opscope_format::text::with_module;

use super::context::{Context, Start};
use super::import::{Importer, Place, first_release};
use super::json::{Event, Json, Phase, for_each_member, number, text, whole};
use super::own::{self, OwnGpuWork};
use super::record::{Drawn, NONE, Origin, Record, Span};
use super::split::pack_wanted;
use super::warning::{Counted, Warning};

const GPU_DOMAINS: [&str; 3] = ["gpu_kernel", "gpu_copy", "gpu_memset"];

/// What an `opscope` event says. Its `zero` is on the file's own timeline.
pub fn start(event: &Event<'_>) -> Result<Start> {
    check_version(event)?;
    let mut identity = Process::default();
    identity.pid = text(event.pid).parse().unwrap_or(0);
    identity.host = text(event.arg("host")).into_owned();
    identity.rank = event.count("rank").and_then(|rank| rank.try_into().ok());
    identity.start_unix_ns = event.count("start_unix_ns").unwrap_or(0);
    let from_ns = event.count("from_ns").unwrap_or(0);
    Ok(Start { identity, zero: event.time, from_ns, is_native: false })
}

pub fn check_version(event: &Event<'_>) -> Result<()> {
    let version = event.count("version").unwrap_or(0);
    ensure!(
        version <= VERSION.into(),
        "the trace's format version is {version}, and this opscope reads up to {VERSION}"
    );
    Ok(())
}

/// Tells opscope's events from another tool's, in a process that has both.
pub fn is_from_opscope(event: &Event<'_>) -> bool {
    let category = text(event.cat);
    event.path.is_some()
        || event.phase == Phase::Counter
        || category == OWN_DOMAIN
        || GPU_DOMAINS.contains(&&*category)
}

/// A span or GPU work whose first event has been read.
struct Slice {
    recording: u32,
    track: u32,
    times: (i64, i64),
    event: u32,
    origin: Option<Origin>,
    content: Content,
}

enum Content {
    /// A trace from the first release has a name in the importer's dictionary in place of a path.
    Span {
        path_or_name: Result<u32, u32>,
        details: Details,
        args: ArgsWriter,
    },
    Gpu(GpuWork, Drawn),
}

#[derive(Default)]
pub struct OwnJson {
    /// Async slices that wait for their ends, by process and id.
    begun: HashMap<(u32, String), Slice>,
    /// The latest slice, if the tail of an arrow may still come to say where it was pushed or launched.
    awaits_arrow: Option<Slice>,
}

impl OwnJson {
    /// Takes an event of a process that opscope has recorded. Returns false if it is left to the code for any trace.
    #[inline]
    pub fn event(
        &mut self,
        context: &mut Context<'_>,
        importer: &mut Importer,
        event: &Event<'_>,
        recording: u32,
        place: Place,
    ) -> Result<bool> {
        let id = || (place.process, event.id().unwrap_or_default().0.into_owned());
        match (event.phase, event.end) {
            (Phase::Complete, Some(end)) => {
                self.flush(context, importer)?;
                let times = (place.time, end.saturating_add(place.shift));
                let path = event.path.and_then(whole).filter(|_| event.args.is_none());
                if let Some(path) = path.filter(|_| own_kind(event).is_none()) {
                    let span = Span::plain(NONE, place.track, times, place.event);
                    own::span(context, importer, (recording, path as u32), span)?;
                } else {
                    let slice =
                        Slice { times, ..slice(context, importer, event, recording, place)? };
                    self.end(context, importer, slice)?;
                }
            }
            (Phase::AsyncBegin, _) => {
                let slice = slice(context, importer, event, recording, place)?;
                let replaced = self.begun.insert(id(), slice);
                context.tables.count(Counted::UnendedSpans, replaced.is_some().into());
            }
            (Phase::AsyncEnd, _) => {
                let Some(mut slice) = self.begun.remove(&id()) else { return Ok(false) };
                self.flush(context, importer)?;
                slice.times.1 = place.time.max(slice.times.0);
                if context.draws() {
                    context.tables.end_events.insert(slice.event, place.event);
                }
                self.end(context, importer, slice)?;
            }
            (Phase::FlowStart, _) => {
                if let Some(slice) = &mut self.awaits_arrow {
                    let known = slice.origin.unwrap_or(Origin::at(NONE, 0));
                    let ready =
                        place.time.saturating_add_unsigned(known.ready.abs_diff(known.pushed));
                    slice.origin =
                        Some(Origin { pushed: place.time, ready, pusher: place.track, ..known });
                }
                self.flush(context, importer)?;
                return Ok(false);
            }
            (Phase::Counter, _) if !context.draws() => {
                return counter(context, event, recording, place.time);
            }
            (Phase::Instant, _)
                if text(event.cat) == OWN_DOMAIN && text(event.name) == "events lost" =>
            {
                let lost = &mut context.recording(recording).lost_in_part;
                *lost = event.count("events").unwrap_or(0).max(*lost);
                return Ok(false);
            }
            _ => return Ok(false),
        }
        Ok(true)
    }

    fn end(
        &mut self,
        context: &mut Context<'_>,
        importer: &mut Importer,
        slice: Slice,
    ) -> Result<()> {
        let has_arrow = match &slice.content {
            Content::Span { details, .. } => {
                details.queued.is_some() && details.kind != Kind::Bound
            }
            Content::Gpu(..) => true,
        };
        self.awaits_arrow = Some(slice);
        if has_arrow { Ok(()) } else { self.flush(context, importer) }
    }

    #[inline]
    pub fn flush(&mut self, context: &mut Context<'_>, importer: &mut Importer) -> Result<()> {
        if self.awaits_arrow.is_none() {
            return Ok(());
        }
        let Some(Slice { recording, track, times, event, origin, content }) =
            self.awaits_arrow.take()
        else {
            return Ok(());
        };
        match content {
            Content::Gpu(work, drawn) => own::gpu_work(
                context,
                &work,
                &OwnGpuWork { recording, track, times, event, drawn, launch: origin },
            ),
            Content::Span { path_or_name, details, args } => {
                let plain = Span::plain(NONE, track, times, event);
                let span = Span {
                    details: Some(&details),
                    origin: origin.as_ref(),
                    args: args.args(),
                    ..plain
                };
                match path_or_name {
                    Ok(path) => own::span(context, importer, (recording, path), span),
                    Err(name) => importer.own_span(context, name, &span),
                }
            }
        }
    }

    /// Counts the slices that begin and never end, as the last one in a cut file may.
    pub fn finish(&mut self, context: &mut Context<'_>, importer: &mut Importer) -> Result<()> {
        context.tables.count(Counted::UnendedSpans, self.begun.len() as u64);
        self.flush(context, importer)
    }
}

/// Reads the first event of a span or of GPU work.
fn slice(
    context: &mut Context<'_>,
    importer: &mut Importer,
    event: &Event<'_>,
    recording: u32,
    place: Place,
) -> Result<Slice> {
    let is_pair = event.phase == Phase::AsyncBegin;
    let times = (place.time, place.time);
    let slice = |track, origin, content| Slice {
        recording,
        track,
        times,
        event: place.event,
        origin,
        content,
    };
    if event.path.is_none()
        && GPU_DOMAINS.contains(&&*text(event.cat))
        && event.arg("stream").is_some()
    {
        let drawn = if is_pair { Drawn::Apart } else { Drawn::OnTrack };
        return Ok(slice(
            place.track,
            None,
            Content::Gpu(gpu_work(context, event, recording)?, drawn),
        ));
    }
    let mut details = details(event);
    details.kind = own_kind(event).unwrap_or(details.kind);
    let args = if details.is_unfinished {
        pack_wanted(event.args, true, |_| true)
    } else {
        context.splitter.pack(event.args, true)
    };
    let path_or_name = match event.path.and_then(whole) {
        Some(path) => Ok(path as u32),
        None => {
            details.kind = first_release::kind(&details, &text(event.cat), is_pair);
            Err(importer.name(context, event, true)?)
        }
    };
    details.overlaps |= is_pair && details.kind.is_on_stack();
    let mut other_track = |tid: Option<Json<'_>>| {
        tid.map(|_| context.tables.thread(place.process, &text(tid))).transpose()
    };
    let began_on = other_track(event.begin_tid)?.filter(|_| !details.kind.is_on_stack());
    let releaser = other_track(event.release_tid)?.unwrap_or(NONE);
    // The event has only the lengths of the waits. An arrow says where the push was, and bound work has no arrow.
    let origin = details.queued.map(|queued| {
        let ready = place.time.saturating_sub_unsigned(queued.worker_wait());
        let pusher = if details.kind == Kind::Bound { releaser } else { NONE };
        Origin {
            pushed: ready.saturating_sub_unsigned(queued.dependency_wait()),
            ready,
            pusher,
            releaser,
        }
    });
    Ok(slice(
        began_on.unwrap_or(place.track),
        origin,
        Content::Span { path_or_name, details, args },
    ))
}

/// Reads a span's details from the keys that opscope adds to its `args`.
fn details(event: &Event<'_>) -> Details {
    let mut details = Details::default();
    let (mut is_poll, mut is_body, mut off_stack) = (false, false, None);
    let (mut waits, mut released_by) = ([None; 2], 0);
    let amount = |value: Json<'_>| {
        let float = || value.0.parse::<f64>().map_or(0, |amount| amount as u128);
        value.0.parse().unwrap_or_else(|_| float())
    };
    for_each_member(event.args, |key, value| match key {
        keys::POLL => is_poll = value.0 == "true",
        keys::UNFINISHED => details.is_unfinished = value.0 == "true",
        keys::RECURSIVE => details.is_recursive = value.0 == "true",
        keys::BODY_TIME => (is_body, details.stated_time) = (true, whole(value)),
        keys::SELF_TIME => (details.overlaps, details.stated_time) = (true, whole(value)),
        keys::BUSY => {
            (off_stack, details.stated_time) = (off_stack.or(Some(Kind::Future)), whole(value))
        }
        keys::KIND => {
            let word = value.0.trim_matches('"');
            off_stack = keys::KINDS.iter().find(|kind| kind.1 == word).map(|kind| kind.0);
        }
        keys::FLOPS => details.work.flops = amount(value),
        keys::BYTES => details.work.bytes = amount(value),
        keys::CALL => details.call = whole(value).unwrap_or(0),
        keys::PARENT => details.parent = whole(value).unwrap_or(0),
        keys::RELEASED_BY => released_by = whole(value).unwrap_or(0),
        keys::DEPENDENCY_WAIT => waits[0] = whole(value),
        keys::WORKER_WAIT => waits[1] = whole(value),
        _ => {}
    });
    details.kind = off_stack.unwrap_or(match (is_body, is_poll) {
        (true, true) => Kind::BodyPoll,
        (true, false) => Kind::Body,
        (false, true) => Kind::Poll,
        (false, false) => Kind::Scope,
    });
    if let [Some(ready), Some(for_worker)] = waits {
        let began = ready.saturating_add(for_worker);
        details.queued = Some(Queued { ready, began, released_by, ..Queued::default() });
    }
    details
}

/// The kind of a span that opscope has named itself.
#[inline]
fn own_kind(event: &Event<'_>) -> Option<Kind> {
    let name = event.name.filter(|_| event.cat.is_some_and(|cat| cat.0 == "\"opscope\""))?;
    Kind::ALL.into_iter().find(|kind| kind.own_name() == Some(name.0.trim_matches('"')))
}

fn gpu_work(context: &mut Context<'_>, event: &Event<'_>, recording: u32) -> Result<GpuWork> {
    let name = context
        .recording(recording)
        .name_id(Name::plain(&text(event.cat), &text(event.name)), false)?;
    let mut work = GpuWork { name, ..GpuWork::default() };
    for_each_member(event.args, |key, value| match (key, whole(value).unwrap_or(0)) {
        ("device", device) => work.device = device,
        ("stream", stream) => work.stream = stream,
        ("bytes", bytes) => work.size = GpuSize::Bytes(bytes),
        ("owner", owner) => work.owner = owner as u32,
        (keys::PARENT, parent) => work.parent = parent,
        _ => {}
    });
    Ok(work)
}

fn counter(
    context: &mut Context<'_>,
    event: &Event<'_>,
    recording: u32,
    time: i64,
) -> Result<bool> {
    let mut value = None;
    for_each_member(event.args, |_, given| value = number(given));
    let Some(value) = value else { return Ok(false) };
    let (domain, name) = (text(event.cat), text(event.name));
    let name = Name::plain(if domain.is_empty() { DEFAULT_DOMAIN } else { &domain }, &name);
    // A file begins with the values that the counters already had. Those events are on thread 0.
    let is_update = text(event.tid) != "0";
    let process = context.tables.recordings[recording as usize].process;
    context
        .emit(&Record::Counter { recording, process, name, time, value, is_update })
        .map(|()| true)
}

/// Takes the metadata of a recording that has begun.
pub fn metadata(
    context: &mut Context<'_>,
    event: &Event<'_>,
    recording: u32,
    time: i64,
) -> Result<()> {
    let args = event.args.map_or("{}", |args| args.0);
    match &*text(event.name) {
        "opscope_path" => define_path(context, event, recording)?,
        "opscope_memory" => {
            let section = serde_json::from_str(args).context("in `opscope_memory`")?;
            context.recording(recording).memory = Some((time, section));
        }
        "opscope_report" => match Report::from_json(args) {
            Ok(report) => context.store_report(recording, time, report),
            Err(why) => context.tables.warnings.push(Warning::BadStoredReport(why.to_string())),
        },
        "opscope_end" => {
            let lost = event.arg("lost").and_then(|it| serde_json::from_str::<Lost>(it.0).ok());
            context.end_part(recording, time, lost.as_ref());
        }
        _ => {}
    }
    Ok(())
}

fn define_path(context: &mut Context<'_>, event: &Event<'_>, recording: u32) -> Result<()> {
    let [domain, shown] = ["domain", "name"].map(|key| text(event.arg(key)));
    let [module, variant] =
        ["module", "variant"].map(|key| event.arg(key).map(|it| text(Some(it))));
    let bare = module.as_ref().and_then(|module| shown.strip_suffix(&with_module("", module)));
    let (module, variant) = (module.as_deref(), variant.as_deref());
    let name = Name { module, variant, ..Name::plain(&domain, bare.unwrap_or(&shown)) };
    let recording = context.recording(recording);
    let name = recording.name_id(name, bare.is_some())?;
    let id = |key| event.count(key).and_then(|id| id.try_into().ok()).unwrap_or(0);
    recording
        .dictionary
        .learn(&stored::Record::Path(id("id"), Path { parent: id("parent"), name }));
    Ok(())
}
