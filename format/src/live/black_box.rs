//! Reads a black box. The file may be damaged, or still changing.

use std::collections::BTreeMap;
use std::io::{self, Read, Seek, SeekFrom};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use super::frames::{self, Open};
use super::layout::{self, Commit, Entry, Kind, TraceEntry, block, header};
use super::{arena, statistics};
use crate::clock::{Anchor, Rate, Segment};
use crate::names::{Catalog, IdMap, Name, Path};
use crate::record::{Dictionary, Record, Sink, Start, Thread};
use crate::totals::Totals;
use crate::{Report, limits};

/// No block is larger than 1 GiB, and no box has more blocks than this.
const MOST_BLOCK_WORDS: u64 = 1 << 27;
const MOST_BLOCKS: usize = 1 << 25;

/// Why a black box cannot be read.
#[derive(Debug, thiserror::Error)]
pub enum BoxError {
    /// The system could not read it.
    #[error(transparent)]
    Io(io::Error),
    /// It does not begin as a black box does.
    #[error("it does not begin as a black box does")]
    NoHeader,
    /// A later opscope wrote it.
    #[error("its format version is {0}, and this opscope reads up to {newest}", newest = layout::VERSION)]
    NewerVersion(u64),
    /// It ends before its last block does.
    #[error("it is cut short")]
    CutShort,
    /// This part of it makes no sense.
    #[error("it is damaged in {0}")]
    Damaged(&'static str),
    /// It has fewer calls than a report that was made earlier.
    #[error("it is damaged: it has fewer calls than the last report")]
    FewerCalls,
    /// The process ran out of room in the black box.
    #[error("there was no room for all of it")]
    Incomplete,
}

impl From<io::Error> for BoxError {
    fn from(error: io::Error) -> Self {
        if error.kind() == io::ErrorKind::UnexpectedEof { Self::CutShort } else { Self::Io(error) }
    }
}

/// A block's place in the file, in words, and its head.
#[derive(Clone, Copy)]
pub(super) struct Block {
    pub(super) at: u64,
    pub(super) head: [u64; block::HEAD_WORDS],
}

/// The last of `blocks` for each thread's storage. A later block replaces an earlier one.
fn latest(blocks: Vec<Block>) -> impl Iterator<Item = Block> {
    BTreeMap::from_iter(blocks.into_iter().map(|it| (it.head[block::STORAGE], it))).into_values()
}

/// Reads the file in 64-bit words.
pub(super) struct Words<R>(R);

impl<R: Read + Seek> Words<R> {
    pub(super) fn get<T: From<u64>>(&mut self, at: u64, count: u64) -> Result<Vec<T>, BoxError> {
        self.0.seek(SeekFrom::Start(at * 8))?;
        // The buffer grows as bytes arrive, whatever size the file claims.
        let mut bytes = Vec::with_capacity((count * 8).min(1 << 20) as usize);
        if self.0.by_ref().take(count * 8).read_to_end(&mut bytes)? as u64 != count * 8 {
            return Err(BoxError::CutShort);
        }
        Ok(bytes.as_chunks().0.iter().map(|&word| u64::from_le_bytes(word).into()).collect())
    }

    pub(super) fn array<const N: usize>(&mut self, at: u64) -> Result<[u64; N], BoxError> {
        self.get(at, N as u64)?.try_into().map_err(|_| BoxError::CutShort)
    }

    fn body<T: From<u64>>(&mut self, it: &Block) -> Result<Vec<T>, BoxError> {
        let head = block::HEAD_WORDS as u64;
        self.get(it.at + head, it.head[block::SIZE] - head)
    }

    pub(super) fn open_scopes(&mut self) -> Result<Vec<Open>, BoxError> {
        let ([stacks], mut open) = (self.blocks([Kind::Frames])?.map(latest), Vec::new());
        for it in stacks {
            open.extend(frames::read(
                &self.body::<AtomicU64>(&it)?,
                it.head[block::FRAME_WORDS],
                Thread::from_word(it.head[block::THREAD]),
            ));
        }
        Open::sort(&mut open);
        Ok(open)
    }

    /// The blocks of each kind, in the file's order.
    pub(super) fn blocks<const N: usize>(
        &mut self,
        kinds: [Kind; N],
    ) -> Result<[Vec<Block>; N], BoxError> {
        let [end] = self.array(header::END as u64)?;
        let (mut at, mut found) = (header::WORDS as u64, [const { Vec::new() }; N]);
        for _ in 0..MOST_BLOCKS {
            if at == end {
                return Ok(found);
            }
            let head: [u64; block::HEAD_WORDS] = self.array(at)?;
            let size = head[block::SIZE];
            let is_sound = (block::HEAD_WORDS as u64..=MOST_BLOCK_WORDS).contains(&size)
                && at + size <= end
                && head[block::KIND] < Kind::ALL.len() as u64;
            if !is_sound {
                break;
            }
            if let Some(index) = kinds.iter().position(|&kind| kind as u64 == head[block::KIND]) {
                found[index].push(Block { at, head });
            }
            at += size;
        }
        Err(BoxError::Damaged("its list of blocks"))
    }
}

/// What a black box's journal says.
#[derive(Default)]
pub(super) struct Journal {
    pub(super) start: Start,
    pub(super) min_duration_ns: u64,
    pub(super) dictionary: Dictionary,
    /// The ids in the dictionary.
    names: Vec<u32>,
    paths: Vec<u32>,
    pub(super) segments: Vec<Segment>,
    pub(super) traces: Vec<TraceEntry>,
}

impl Journal {
    pub(super) fn read<R: Read + Seek>(file: &mut Words<R>) -> Result<Self, BoxError> {
        let (damaged, mut text) = (|| BoxError::Damaged("its names"), Vec::new());
        let [blocks] = file.blocks([Kind::Journal])?;
        for it in blocks {
            let (length, room) =
                (it.head[block::LENGTH], it.head[block::SIZE] - block::HEAD_WORDS as u64);
            if length > room || text.len() > limits::REPORT_BYTES {
                return Err(damaged());
            }
            let words = file.get::<u64>(it.at + block::HEAD_WORDS as u64, length)?;
            text.extend(words.into_iter().flat_map(u64::to_le_bytes));
            // This block was not full when its head was read. It may have filled up since, so reading a later block
            // could leave a gap in the text.
            if length < room {
                break;
            }
        }
        // A last line with no newline was still being written, and is ignored.
        let lines =
            text.split_inclusive(|&byte| byte == b'\n').filter(|line| line.ends_with(b"\n"));
        let entries = lines.map(serde_json::from_slice).collect::<Result<Vec<Entry>, _>>();
        entries.ok().and_then(Self::of).ok_or_else(damaged)
    }

    fn of(entries: Vec<Entry>) -> Option<Self> {
        let mut modules = IdMap::<(&str, &str), (&Option<String>, bool)>::default();
        for entry in &entries {
            if let Entry::Name { domain, name, module, .. } = entry {
                let (first, differs) = modules.entry((domain, name)).or_insert((module, false));
                *differs |= *first != module;
            }
        }
        let (mut journal, mut name_bytes) = (Self::default(), 0);
        for entry in &entries {
            match *entry {
                Entry::Start { ref process, ref program, min_duration_ns } => {
                    journal.start =
                        Start { process: process.clone(), program: program.clone(), from_ns: 0 };
                    journal.min_duration_ns = min_duration_ns;
                }
                Entry::Name { id, ref domain, ref name, ref module, ref variant } => {
                    let is_ambiguous = module.is_some() && modules[&(&**domain, &**name)].1;
                    let name = Name {
                        domain,
                        name,
                        module: module.as_deref(),
                        variant: variant.as_deref(),
                    };
                    journal.dictionary.learn(&Record::Name { id, name, is_ambiguous });
                    journal.names.extend(Some(id).filter(|&id| id != 0));
                }
                Entry::Path { id, parent, name } => {
                    journal.dictionary.learn(&Record::Path(id, Path { parent, name }));
                    journal.paths.extend(Some(id).filter(|&id| id != 0));
                    name_bytes += journal.name_bytes(name);
                }
                Entry::Clock { ticks, ns, rate } => {
                    journal.segments.push(Segment { from: Anchor { ticks, ns }, rate: Rate(rate) });
                }
                Entry::Trace(ref trace) => journal.traces.push(trace.clone()),
            }
        }
        let is_sound = matches!(entries.first()?, Entry::Start { .. });
        // A report repeats a name for each of its paths, so the limit counts the name once for each path.
        (is_sound && name_bytes <= limits::READ_NAME_BYTES).then_some(journal)
    }

    fn name_bytes(&self, id: u32) -> usize {
        let Name { domain, name, module, variant } = self.dictionary.name(id);
        [Some(domain), Some(name), module, variant].into_iter().flatten().map(str::len).sum()
    }

    /// Gives the sink every name and path.
    pub(super) fn define_all(&self, sink: &mut dyn Sink) {
        self.names.iter().for_each(|&id| sink.record(&self.dictionary.name_record(id)));
        self.paths.iter().for_each(|&id| sink.record(&Record::Path(id, self.dictionary.path(id))));
    }
}

/// A black box, with the statistics and the open scopes that it held when it was read.
pub struct BlackBox<R> {
    pub(super) file: Words<R>,
    pub(super) header: [u64; header::WORDS],
    pub(super) journal: Journal,
    pub(super) open: Vec<Open>,
    /// The events that threads have dropped.
    pub(super) dropped: u64,
    /// The latest tick at which the process is known to have existed.
    pub(super) now: u64,
    /// The most ticks of self time that one thread has had.
    busiest_thread: u64,
    totals: Totals,
}

impl<R: Read + Seek> BlackBox<R> {
    /// Reads all but the events. `alive_at_unix_ns` is the present time, if the process still exists.
    ///
    /// # Errors
    /// If it is no black box, is of a newer version, or is damaged.
    pub fn read(file: R, alive_at_unix_ns: Option<u64>) -> Result<Self, BoxError> {
        let mut file = Words(file);
        match file.array(0)? {
            [layout::MAGIC, 1..=layout::VERSION] => {}
            [layout::MAGIC, version] if version > 0 => return Err(BoxError::NewerVersion(version)),
            _ => return Err(BoxError::NoHeader),
        }
        let [arenas] = file.blocks([Kind::Statistics])?.map(latest);
        let (mut totals, mut dropped) = (Totals::default(), 0u64);
        let (mut self_ticks, mut busiest_thread) = (0, 0);
        for it in arenas {
            let words: Vec<AtomicU64> = file.body(&it)?;
            statistics::read_whole(&words, &mut totals)
                .ok_or(BoxError::Damaged("its statistics"))?;
            dropped = dropped.wrapping_add(words[arena::head::DROPPED_EVENTS].load(Relaxed));
            let so_far = totals.paths.values().map(|it| it.own).fold(0, u64::saturating_add);
            busiest_thread = busiest_thread.max(so_far.saturating_sub(self_ticks));
            self_ticks = so_far;
        }
        let mut open = file.open_scopes()?;
        // The journal and the header are read last, so that they define every name and path that the statistics and the
        // open scopes refer to.
        let (journal, header) = (Journal::read(&mut file), file.array::<{ header::WORDS }>(0)?);
        if header[header::MISSING_KINDS] & 1 << Kind::Journal as u64 != 0 {
            return Err(BoxError::Incomplete);
        }
        let journal = journal?;
        Open::add_keys(&mut open, &journal.dictionary);
        let is_known = |&path: &u32| journal.dictionary.path(path).name != 0;
        let names = totals.rows.keys().copied();
        let open_names = open.iter().flat_map(|it| {
            [journal.dictionary.path(it.path).name, it.thread.map_or(0, |thread| thread.name)]
        });
        let name_bytes: usize = names.chain(open_names).map(|id| journal.name_bytes(id)).sum();
        if !totals.paths.keys().all(is_known) || name_bytes > limits::READ_NAME_BYTES {
            return Err(BoxError::Damaged("its statistics"));
        }
        let silent_ns =
            alive_at_unix_ns.unwrap_or(0).saturating_sub(header[header::HEARTBEAT_UNIX_NS]);
        let beat =
            header[header::HEARTBEAT].saturating_add(Rate(header[header::RATE]).ticks(silent_ns));
        let now = open.iter().map(|it| it.start).fold(beat, u64::max);
        Ok(Self { file, header, journal, open, dropped, now, busiest_thread, totals })
    }

    /// The process and the program that made the recording.
    pub fn start(&self) -> &Start {
        &self.journal.start
    }

    /// When the process last showed that it runs, by the wall clock.
    pub fn heartbeat_unix_ns(&self) -> u64 {
        self.header[header::HEARTBEAT_UNIX_NS]
    }

    /// How far the wall clock had been set forward between the start of the recording and that heartbeat.
    pub fn clock_step_ns(&self) -> i64 {
        let ticks = self.header[header::HEARTBEAT].saturating_sub(self.header[header::START]);
        let counted_ns = Rate(self.header[header::RATE]).ns(ticks);
        let expected_unix_ns = self.start().process.start_unix_ns.saturating_add(counted_ns);
        self.heartbeat_unix_ns().wrapping_sub(expected_unix_ns) as i64
    }

    /// The trace that the process was writing, or `None` if it had ended its last trace.
    pub fn open_trace(&self) -> Option<&TraceEntry> {
        self.latest_trace().filter(|_| self.commit().length != Commit::COMPLETE)
    }

    /// The last trace that it began.
    pub fn latest_trace(&self) -> Option<&TraceEntry> {
        self.journal.traces.get(usize::try_from(self.commit().trace).ok()?.checked_sub(1)?)
    }

    pub(super) fn commit(&self) -> Commit {
        let words = self.header[header::commit_at(self.header[header::COMMIT])..].first_chunk();
        words.copied().map(Commit::from_words).unwrap_or_default()
    }

    /// The number of events that the open trace lacks.
    pub(super) fn lost_events(&self) -> u64 {
        let lost = self.dropped.wrapping_add(self.header[header::OVERWRITTEN]);
        // The count of dropped events was read before the commit. The commit's offset may allow for later drops, so the
        // sum can be negative.
        (lost.wrapping_add(self.commit().loss_offset) as i64).max(0) as u64
    }

    /// The host's calls, and the scopes that are open on its threads.
    ///
    /// # Errors
    /// If some of those had to be kept on the heap.
    pub fn report(&self) -> Result<Report, BoxError> {
        if self.header[header::MISSING_KINDS] & !(1 << Kind::Chunk as u64) != 0 {
            return Err(BoxError::Incomplete);
        }
        let (catalog, rate) = (&self.journal.dictionary, Rate(self.header[header::RATE]));
        let mut report = self.totals.to_report(&self.totals.gpu.times(catalog), catalog, rate);
        let since = |ticks: u64| rate.ns(self.now.saturating_sub(ticks));
        (report.process, report.unfinished) = (Some(self.start().process.clone()), true);
        // A process that died before its next heartbeat has still run for as long as its calls took.
        let until_beat_ns = since(self.header[header::START]);
        let latest_ns = until_beat_ns.saturating_add(layout::HEARTBEAT_PERIOD.as_nanos() as u64);
        report.wall_ns = rate.ns(self.busiest_thread).clamp(until_beat_ns, latest_ns);
        let unfinished = self.open.iter().map(|it| it.describe(catalog, since(it.start)));
        report.open = crate::record::unfinished::nested(unfinished);
        report.lost.events = self.dropped.saturating_add(self.header[header::OVERWRITTEN]);
        Ok(report)
    }
}
