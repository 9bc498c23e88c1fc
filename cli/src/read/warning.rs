//! What a reader has to say about its input. A warning becomes a sentence only when it is printed or stored.

use std::fmt;

use opscope_format::limits::{PATH_DEPTH, PATHS};
use opscope_format::native::ReadWarning;
use serde::{Deserialize, Serialize};

/// A way in which a run's figures lack calls, so that it may look faster than it was. This is a stored format.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Incomplete {
    Unfinished,
    LostData,
}

#[derive(Clone, PartialEq)]
pub enum Warning {
    Count(Counted, u64),
    /// `first` has the position and the cause of the first fault.
    Damage {
        what: Damaged,
        count: u64,
        first: String,
    },
    CutShort {
        position: String,
    },
    Native(ReadWarning),
    UnreadKey(String),
    BadStoredReport(String),
    YearApart,
    PathsOverflow,
    MissingCalls {
        found: u64,
        counted: u64,
    },
    UntimedCalls(u64),
    /// The process with this id has spans, and no samples.
    NotSampled(String),
    /// The trace lacks this many calls that samples may have fallen in.
    UnjoinedCalls(u64),
    SamplesNotInJson,
    MemoryFromEvents,
    NothingSplit(String),
    NoAnchor,
    MergedWindow,
    /// All times were made later by this many nanoseconds.
    NegativeTimes(u64),
    /// A file was left out, because this other one has the same calls.
    Duplicate(String),
    NamedTwice,
    /// A sentence that an earlier command stored in the trace, or that a report has too.
    Stored(String, Option<Incomplete>),
    InFile(String, Box<Warning>),
}

#[derive(Clone, Copy, PartialEq)]
pub enum Damaged {
    Events,
    Places,
    Bytes,
}

/// Things of which a warning gives the number, in the order in which they are listed.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Counted {
    UnfinishedRecordings,
    UnendedSpans,
    CutCalls,
    StrayEnds,
    GpuOverruns,
    BadCounterValues,
    Samples,
    UndrawnEvents,
    LoneArrowEnds,
    ReversedArrows,
    LostEvents,
    LostGpuRecords,
}

impl Counted {
    fn words(self) -> &'static str {
        match self {
            Self::UnfinishedRecordings => {
                "recordings that were not finished, whose latest events may be missing"
            }
            Self::UnendedSpans => "spans that begin and never end, which are in no row",
            Self::CutCalls => {
                "calls that reach outside the time covered, whose start and length here are those of the part inside"
            }
            Self::StrayEnds => "ends that match no begin, which are in no row",
            Self::GpuOverruns => {
                "GPU work that outlasts later work on its stream, so that its time cannot be right"
            }
            Self::BadCounterValues => "counter values that are not numbers, which were left out",
            Self::Samples => "stack samples, which have no duration and are in no row",
            Self::UndrawnEvents => "objects and other events with no slice, which were left out",
            Self::LoneArrowEnds => "arrow ends with no slice or no other end, which were left out",
            Self::ReversedArrows => "arrows that point back in time, which were turned round",
            Self::LostEvents => "events that the trace lacks, and so these figures lack too",
            Self::LostGpuRecords => {
                "records of GPU work that were dropped or invalid, which are in no figure"
            }
        }
    }
}

impl Warning {
    pub fn in_file(self, name: &str) -> Self {
        Self::InFile(name.to_owned(), Box::new(self))
    }

    pub fn incomplete(&self) -> Option<Incomplete> {
        match self {
            Self::Count(Counted::UnfinishedRecordings, _)
            | Self::CutShort { .. }
            | Self::Native(ReadWarning::CutShort { .. }) => Some(Incomplete::Unfinished),
            Self::Count(Counted::LostEvents | Counted::LostGpuRecords, _)
            | Self::Damage { what: Damaged::Events, .. }
            | Self::Native(ReadWarning::Damaged { .. }) => Some(Incomplete::LostData),
            Self::Stored(_, incomplete) => *incomplete,
            Self::InFile(_, warning) => warning.incomplete(),
            _ => None,
        }
    }
}

impl Incomplete {
    /// The migration for files from the release 0abb651, whose command stored these warnings only as sentences. The
    /// words are those of that release, and must not follow later changes.
    pub fn of_released_sentence(sentence: &str) -> Option<Self> {
        let openings = [
            ("recordings that were not finished, whose ", Self::Unfinished),
            ("the file is cut short ", Self::Unfinished),
            ("bad events, which were left out: ", Self::LostData),
            ("events that the trace lacks, and so ", Self::LostData),
            ("records of GPU work that were dropped or invalid, ", Self::LostData),
        ];
        // A file's name may stand before the sentence.
        let opens =
            |words: &str| sentence.starts_with(words) || sentence.contains(&format!(": {words}"));
        openings.into_iter().find(|(words, _)| opens(words)).map(|(_, incomplete)| incomplete)
    }
}

impl fmt::Display for Warning {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Count(what, count) => write!(f, "{}: {count}", what.words()),
            Self::Damage { what, count, first } => {
                let what = match what {
                    Damaged::Events => "bad events, which were left out",
                    Damaged::Places => "bad text beside the events, in places that were passed",
                    Damaged::Bytes => "bad bytes, which were replaced",
                };
                write!(f, "{what}: {count}; the first is at {first}")
            }
            Self::CutShort { position } => write!(f, "the file is cut short at {position}; what came before was read"),
            Self::Native(warning) => warning.fmt(f),
            Self::UnreadKey(key) => write!(f, "`{key}` holds no trace events, and was not read"),
            Self::BadStoredReport(why) => write!(f, "the stored report cannot be used: {why}"),
            Self::YearApart => f.write_str("its events lie over a year apart, so some of their times, and the wall time, cannot be right"),
            Self::PathsOverflow => write!(f, "paths past the limit of {PATHS}, or of {PATH_DEPTH} steps, stand in the tree as `[overflow: paths]`"),
            Self::MissingCalls { found, counted } => write!(f, "the events hold {found} of the {counted} calls that the stored report counts, as when `min_duration` leaves out short ones"),
            Self::UntimedCalls(calls) => write!(f, "the recording's events lack {calls} short calls that its budget for overhead left untimed, and their time counts here as their callers'; only its stored report has them"),
            Self::NotSampled(pid) => write!(f, "pid {pid} has no samples, as when it runs in a container with process ids of its own: sample it from inside that"),
            Self::UnjoinedCalls(calls) => write!(f, "the trace lacks {calls} calls, so their samples and switches count for their callers, or for no scope"),
            Self::SamplesNotInJson => f.write_str("its stack samples and switches were left out, since Chrome's JSON has no place for them: choose .opscope, .pftrace, .pprof or .parquet"),
            Self::MemoryFromEvents => f.write_str("changes of memory after the last stored report come from the events, which give no call paths, block counts or pooled bytes"),
            Self::NothingSplit(key) => write!(f, "no row is split by `{key}`: no call has that argument"),
            Self::NoAnchor => f.write_str("it has no clock anchor, so its first event is put at the start of the timeline"),
            Self::MergedWindow => f.write_str("it is a window of a longer trace, and in a merged file the calls that reach outside it count whole"),
            Self::NegativeTimes(ns) => write!(f, "Perfetto has no negative times, so all are {ns} ns later"),
            Self::NamedTwice => f.write_str("it is named twice, and was read once"),
            Self::Duplicate(other) => write!(f, "it was left out, because {other} has the same calls"),
            Self::Stored(sentence, _) => f.write_str(sentence),
            Self::InFile(name, warning) => write!(f, "{name}: {warning}"),
        }
    }
}
