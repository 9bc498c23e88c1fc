//! Turns the events of one of opscope's Chrome traces back into records, for its replay.
//!
//! Their ticks are nanoseconds from the start of the recording. `docs/formats.md` describes the keys.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use opscope_format::chrome::keys;
use opscope_format::names::{DEFAULT_DOMAIN, Name, OWN_DOMAIN, Path};
use opscope_format::record::{
    ArgsWriter, Counter, Details, GpuSize, GpuWork, Kind, Queued, Record, Span, Thread,
};
use opscope_format::report::{Lost, Process, Report};
use opscope_format::text::with_module;

use super::Collector;
use super::counters::number;
use super::names::Names;
use crate::chrome::{Event, Json, Phase, for_each_member, text, whole};

#[derive(Default)]
pub struct OwnJson {
    names: Names,
    /// Async slices that wait for their ends, by process and id, each with its event's number.
    begun: BTreeMap<(u32, String), (OpenSlice, u32)>,
}

impl OwnJson {
    /// Slices that begin and never end, as the last one in a cut file may.
    pub fn unended(&self) -> usize {
        self.begun.len()
    }
}

/// A slice whose first event has been read, and whose end is not set yet.
enum OpenSlice {
    Span { thread: Thread, path: u32, start: u64, details: Box<Details>, args: ArgsWriter },
    Gpu(GpuWork),
}

/// Reads a span's details from the keys that opscope adds to its `args`.
pub fn details(event: &Event<'_>, start: u64) -> Details {
    let mut details = Details::default();
    let (mut is_poll, mut is_body, mut off_stack) = (false, false, None);
    let (mut waits, mut released_by) = ([None; 2], 0);
    let amount = |value: Json<'_>| {
        let float = || value.get().parse::<f64>().map_or(0, |amount| amount as u128);
        value.get().parse().unwrap_or_else(|_| float())
    };
    for_each_member(event.args, |key, value| match key {
        keys::POLL => is_poll = value.get() == "true",
        keys::UNFINISHED => details.is_unfinished = value.get() == "true",
        keys::RECURSIVE => details.is_recursive = value.get() == "true",
        keys::BODY_TIME => (is_body, details.stated_time) = (true, whole(value)),
        keys::SELF_TIME => (details.overlaps, details.stated_time) = (true, whole(value)),
        keys::BUSY => {
            (off_stack, details.stated_time) = (off_stack.or(Some(Kind::Future)), whole(value))
        }
        keys::KIND => {
            let word = value.get().trim_matches('"');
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
    if let [Some(for_dependencies), Some(for_worker)] = waits {
        // The span has only the lengths of its waits. Its arrow says where the push was.
        let began = start.max(for_dependencies.saturating_add(for_worker));
        let ready = began - for_worker;
        let pushed = ready.saturating_sub(for_dependencies);
        details.queued = Some(Queued { pushed, ready, began, released_by, ..Queued::default() });
    }
    details
}

impl Collector {
    /// Takes an event of a process that opscope has recorded. Gives false for one that is left to
    /// the code for any trace, such as an older trace's span, which has no path.
    #[inline]
    pub(super) fn own_event(
        &mut self,
        event: &Event<'_>,
        phase: Phase,
        track: u32,
    ) -> Result<bool> {
        let process = self.process;
        match phase {
            Phase::Complete => {
                let (start, Some(end)) = event.interval()? else { return Ok(false) };
                let path = event.path.and_then(whole);
                if let Some(path) =
                    path.filter(|_| event.args.is_none() && own_kind(event).is_none())
                {
                    self.reach(start, end, true);
                    let (start, end) = (self.ticks(start), self.ticks(end));
                    let (thread, path, args) = (thread(track), path as u32, Default::default());
                    let span = Span { thread, path, start, end, details: None, args };
                    self.give(&Record::Span(span), self.number)?;
                    return Ok(true);
                }
                let Some(begun) = self.begun(event, track, start)? else { return Ok(false) };
                self.end_slice(begun, self.number, end)?;
            }
            Phase::AsyncBegin => {
                let start = self.time(event)?;
                let Some(begun) = self.begun(event, track, start)? else { return Ok(false) };
                let key = (process, event.async_id()?.0.into_owned());
                self.own_json.begun.insert(key, (begun, self.number));
            }
            Phase::AsyncEnd => {
                let key = (process, event.async_id()?.0.into_owned());
                let Some((begun, number)) = self.own_json.begun.remove(&key) else {
                    return Ok(false);
                };
                self.end_slice(begun, number, event.time()?)?;
            }
            Phase::FlowStart => {
                let (time, replay) = (self.ticks(event.time()?), self.recordings.replay(process));
                match &mut self.execution {
                    Some(builder) => builder.note_arrow(track, event.time()?),
                    None => self.replays[replay].note_origin(thread(track).id, time),
                }
                return Ok(false);
            }
            Phase::Counter => return self.own_counter(event, track),
            Phase::Instant
                if text(event.cat)? == OWN_DOMAIN && text(event.name)? == "events lost" =>
            {
                self.recordings.note_loss(process, event.count("events").unwrap_or(0));
            }
            _ => return Ok(false),
        }
        Ok(true)
    }

    pub(super) fn own_metadata(&mut self, event: &Event<'_>, name: &str) -> Result<()> {
        let (process, args) = (self.process, event.args.map_or("{}", Json::get));
        let is_own = self.recordings.is_own(process);
        match name {
            "opscope" => self.own_start(event)?,
            "opscope_warning" => self.warnings.push(text(event.arg("text"))?.into_owned()),
            "opscope_memory" => {
                let section = serde_json::from_str(args).context("in `opscope_memory`")?;
                self.memory.section(section, self.memory_owner(), event.time().unwrap_or(0));
            }
            "opscope_path" if is_own => self.define_path(event)?,
            "opscope_report" if is_own => match Report::from_json(args) {
                Ok(report) => {
                    self.note_stored_report(&report, event.time().unwrap_or(0));
                    // In a process that has another tool's spans too, the report lacks those, so it is not shown.
                    if !self.shared_processes.contains(&process) || self.execution.is_some() {
                        self.replays[self.recordings.replay(process)].add_stored_report(report);
                    }
                }
                Err(why) => self.warnings.push(format!("the stored report cannot be used: {why}")),
            },
            "opscope_end" if is_own => {
                let lost =
                    event.arg("lost").and_then(|it| serde_json::from_str::<Lost>(it.get()).ok());
                self.recordings.end(process, event.time()?, lost);
            }
            _ => {}
        }
        Ok(())
    }

    fn own_start(&mut self, event: &Event<'_>) -> Result<()> {
        event.anchor_unix_ns()?;
        let mut identity = Process::default();
        identity.pid = text(event.pid)?.parse().unwrap_or(0);
        identity.host = text(event.arg("host"))?.into_owned();
        identity.rank = event.count("rank").and_then(|rank| rank.try_into().ok());
        identity.start_unix_ns = event.count("start_unix_ns").unwrap_or(0);
        let zero = event.time().unwrap_or(0);
        let start = zero.saturating_add_unsigned(event.count("from_ns").unwrap_or(0));
        self.begin_recording(identity, zero, start);
        Ok(())
    }

    fn define_path(&mut self, event: &Event<'_>) -> Result<()> {
        let [domain, shown, module, variant] =
            ["domain", "name", "module", "variant"].map(|key| event.arg(key));
        let (domain, shown) = (text(domain)?, text(shown)?);
        let [module, variant] = [module, variant].map(|it| it.map(|it| text(Some(it))).transpose());
        let (module, variant) = (module?, variant?);
        let bare = module.as_ref().and_then(|module| shown.strip_suffix(&with_module("", module)));
        let (module, variant) = (module.as_deref(), variant.as_deref());
        let name = Name { module, variant, ..Name::plain(&domain, bare.unwrap_or(&shown)) };
        let name = self.name_id(name, bare.is_some())?;
        let id = |key| event.count(key).and_then(|id| id.try_into().ok()).unwrap_or(0);
        self.give(&Record::Path(id("id"), Path { parent: id("parent"), name }), self.number)
    }

    /// Reads the first event of a span or of GPU work. Returns `None` for an older trace's span.
    fn begun(&mut self, event: &Event<'_>, track: u32, start: i64) -> Result<Option<OpenSlice>> {
        let start = self.ticks(start);
        let Some(path) = event.path.and_then(whole) else {
            return Ok(self.gpu_work(event, start)?.map(OpenSlice::Gpu));
        };
        let (mut details, mut thread) = (details(event, start), thread(track));
        details.kind = own_kind(event).unwrap_or(details.kind);
        if let Some((queued, tid)) = details.queued.as_mut().zip(event.release_tid) {
            queued.released_on =
                self::thread(self.enter_thread(&text(event.pid)?, &text(Some(tid))?)?).id;
        }
        if let Some(tid) = event.begin_tid {
            details.began_on =
                self::thread(self.enter_thread(&text(event.pid)?, &text(Some(tid))?)?).id;
        }
        if details.is_unfinished {
            let label = self.threads[track as usize].label().to_owned();
            thread.name = self.name_id(Name::plain(DEFAULT_DOMAIN, &label), false)?;
            let system_id = self.threads[track as usize].system_id();
            self.replays[self.recordings.replay(self.process)]
                .system_ids
                .insert(thread.id, system_id);
        }
        let args = match details.is_unfinished {
            true => super::split::pack_wanted(event.args, true, |_| true),
            false => self.splitter.pack(event.args, true),
        };
        let details = Box::new(details);
        Ok(Some(OpenSlice::Span { thread, path: path as u32, start, details, args }))
    }

    fn gpu_work(&mut self, event: &Event<'_>, start_ns: u64) -> Result<Option<GpuWork>> {
        let domain = text(event.cat)?;
        if !matches!(&*domain, "gpu_kernel" | "gpu_copy" | "gpu_memset")
            || event.arg("stream").is_none()
        {
            return Ok(None);
        }
        let name = self.name_id(Name::plain(&domain, &text(event.name)?), false)?;
        let mut work = GpuWork { name, start_ns, ..GpuWork::default() };
        for_each_member(event.args, |key, value| match (key, whole(value).unwrap_or(0)) {
            ("device", device) => work.device = device,
            ("stream", stream) => work.stream = stream,
            ("bytes", bytes) => work.size = GpuSize::Bytes(bytes),
            ("owner", owner) => work.owner = owner as u32,
            (keys::PARENT, parent) => work.parent = parent,
            _ => {}
        });
        Ok(Some(work))
    }

    fn end_slice(&mut self, begun: OpenSlice, number: u32, end: i64) -> Result<()> {
        let (zero, end_ticks) = (self.recordings.zero(self.process), self.ticks(end));
        match begun {
            OpenSlice::Span { thread, path, start, details, args } => {
                self.reach(zero.saturating_add_unsigned(start), end, details.kind.is_on_stack());
                let (end, details, args) = (end_ticks.max(start), Some(&*details), args.args());
                self.give(&Record::Span(Span { thread, path, start, end, details, args }), number)
            }
            OpenSlice::Gpu(work) => {
                self.reach(zero.saturating_add_unsigned(work.start_ns), end, false);
                let duration_ns = end_ticks.saturating_sub(work.start_ns);
                self.give(&Record::Gpu(GpuWork { duration_ns, ..work }), number)
            }
        }
    }

    fn own_counter(&mut self, event: &Event<'_>, track: u32) -> Result<bool> {
        let time = self.time(event)?;
        if self.memory.counter(event, self.memory_owner(), time)? {
            return Ok(true);
        }
        let mut value = None;
        for_each_member(event.args, |_, given| value = number(given));
        let Some(value) = value else { return Ok(false) };
        let domain = text(event.cat)?;
        let domain = if domain.is_empty() { DEFAULT_DOMAIN } else { &domain };
        let name = self.name_id(Name::plain(domain, &text(event.name)?), false)?;
        // A file begins with the values that the counters already had. Those events are on thread 0.
        let thread = if text(event.tid)? == "0" { Thread::NONE } else { thread(track) };
        let counter = Counter { thread, name, time: self.ticks(time), value };
        self.give(&Record::Counter(counter), self.number).map(|()| true)
    }

    /// Gives a name an id, and makes sure that the current recording knows it.
    fn name_id(&mut self, name: Name<'_>, is_ambiguous: bool) -> Result<u32> {
        let names = &mut self.own_json.names;
        let id = 1 + match (name.module, name.variant) {
            (None, None) => names.id(name.domain, name.name)?,
            // The empty domain cannot collide with a plain name, whose domain is never empty.
            _ => names.id("", &format!("{name:?}"))?,
        };
        self.give(&Record::Name { id, name, is_ambiguous }, self.number).map(|()| id)
    }

    #[inline]
    fn give(&mut self, record: &Record<'_>, number: u32) -> Result<()> {
        self.take_record(record, number, false)
    }

    #[inline]
    fn ticks(&self, time: i64) -> u64 {
        time.saturating_sub(self.recordings.zero(self.process)).max(0) as u64
    }
}

/// The thread for a track. Its id is one more than the track, because zero means no thread.
fn thread(track: u32) -> Thread {
    Thread { id: track + 1, name: 0 }
}

/// The kind of a span that opscope has named itself.
#[inline]
fn own_kind(event: &Event<'_>) -> Option<Kind> {
    let name = event.name.filter(|_| event.cat.map(Json::get) == Some("\"opscope\""))?;
    Kind::ALL.into_iter().find(|kind| kind.own_name() == Some(name.get().trim_matches('"')))
}
