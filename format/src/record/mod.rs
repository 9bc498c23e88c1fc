//! The typed records of a recording, and the sinks that take them.
//!
//! A stream of records explains itself. It begins with [`Record::Start`], and each name, path and
//! clock segment stands before its first use. No event needs another event, so any may be dropped.
//! Times are ticks of the recording's clock, unless a field's name ends in `_ns`.

mod args;
mod dictionary;
pub mod form;
#[cfg(feature = "samples")]
pub mod samples;
mod span;
mod to_file;
pub mod unfinished;

pub(crate) use args::Entry;
pub use args::{Args, ArgsWriter, number_as_word};
pub use dictionary::Dictionary;
pub use span::{Details, Kind, NO_CALL, Queued, Span, Work};
pub use to_file::ToFile;

use crate::clock::{Rate, Segment};
use crate::names::{Name, Path};
use crate::report::Process;
pub use crate::{MarkerScope, Value};
use crate::{Number, Report};

/// Takes the records of a recording, in order.
pub trait Sink {
    /// Takes one.
    fn record(&mut self, record: &Record<'_>);
}

/// A sink that turns records into the bytes of a file.
pub trait Encoder: Sink {
    /// Takes a span whose arguments are the values of the form with this text. `args` is only a buffer.
    fn formed_span(&mut self, span: &form::FormedSpan<'_>, form_text: &str, args: &mut ArgsWriter) {
        span.with_keys(form_text, args, |span| self.record(&Record::Span(span)));
    }

    /// Encodes any records that it has been holding back.
    fn flush(&mut self) {}

    /// What is ready to be written. The caller empties it.
    fn output(&mut self) -> &mut Encoded;
}

/// Bytes that end at a point where a reader can stop.
#[derive(Debug, Default)]
pub struct Encoded {
    /// The bytes.
    pub bytes: Vec<u8>,
    /// The program's events in them, which are lost if the bytes cannot be written.
    pub events: u64,
}

/// One record.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Record<'a> {
    /// The first record of a file.
    Start(&'a Start),
    /// A stretch of the map from ticks to nanoseconds.
    Clock(Segment),
    /// Says what a name's id stands for.
    Name {
        /// Never zero, which stands for no name.
        id: u32,
        /// Its text.
        name: Name<'a>,
        /// Whether another name differs from it only by its module.
        is_ambiguous: bool,
    },
    /// Says what a path's id stands for.
    Path(u32, Path),
    /// Anything that took time on the host.
    Span(Span<'a>),
    /// A moment that the program marked.
    Marker(Marker<'a>),
    /// A counter's new value.
    Counter(Counter),
    /// A change in a device's live memory.
    Memory(Memory<'a>),
    /// A kernel, a copy or a memset.
    Gpu(GpuWork),
    /// Stack samples and switches.
    #[cfg(feature = "samples")]
    Samples(&'a samples::Samples),
    /// The number of events that this file has lost so far. With this record, even a file that is never finished
    /// reports its loss.
    Loss {
        /// When they were counted.
        time: u64,
        /// How many.
        events: u64,
    },
    /// The last record of a finished file.
    End(End<'a>),
}

impl Record<'_> {
    /// Whether this is one of the program's events, which count as lost if they are dropped.
    #[inline]
    pub fn is_event(&self) -> bool {
        match self {
            Self::Span(_) | Self::Marker(_) | Self::Gpu(_) => true,
            Self::Counter(Counter { thread, .. }) | Self::Memory(Memory { thread, .. }) => {
                *thread != Thread::NONE
            }
            _ => false,
        }
    }
}

/// Identifies the process and the recording that a file comes from.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Start {
    /// The process, and the wall clock at the start of the recording.
    pub process: Process,
    /// The file name of its program.
    pub program: String,
    /// How long after the start this file begins. It is zero unless the trace was switched.
    pub from_ns: u64,
}

/// How a file ends.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct End<'a> {
    /// When.
    pub time: u64,
    /// The rate at which the report turned ticks into nanoseconds.
    pub rate: Rate,
    /// The exact figures for the time that this file covers. `None` if there are none, for example because of damage.
    pub report: Option<&'a Report>,
}

/// A thread, with the name that it had. The system may give its id to a later thread.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Thread {
    /// The system's id for it.
    pub id: u32,
    /// The id of its name, or zero.
    pub name: u32,
}

impl Thread {
    /// Stands for the whole process.
    pub const NONE: Self = Self { id: 0, name: 0 };

    /// Both fields in one number.
    #[inline]
    pub fn to_word(self) -> u64 {
        u64::from(self.name) << 32 | u64::from(self.id)
    }

    /// Undoes [`Self::to_word`].
    #[inline]
    pub fn from_word(word: u64) -> Self {
        Self { id: word as u32, name: (word >> 32) as u32 }
    }

    /// What tables and viewers call it.
    pub fn label(self, catalog: &impl crate::names::Catalog) -> String {
        match self.name {
            0 => format!("thread {}", self.id),
            name => catalog.name(name).name.to_owned(),
        }
    }
}

/// The scopes, by the numbers that stand for them in stored forms.
pub const MARKER_SCOPES: [MarkerScope; 3] =
    [MarkerScope::Thread, MarkerScope::Process, MarkerScope::Global];

/// A moment that the program marked.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Marker<'a> {
    /// Who set it.
    pub thread: Thread,
    /// The id of its name.
    pub name: u32,
    /// When.
    pub time: u64,
    /// Who it concerns.
    pub scope: MarkerScope,
    /// The program's arguments.
    pub args: Args<'a>,
}

/// A counter's new value.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Counter {
    /// The thread that changed it. [`Thread::NONE`] marks the value that the counter had when the file began.
    pub thread: Thread,
    /// The id of its name.
    pub name: u32,
    /// When.
    pub time: u64,
    /// The value.
    pub value: Number,
}

/// A change in a device's live memory.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Memory<'a> {
    /// The thread that changed it. [`Thread::NONE`] marks the memory that was live when the file began.
    pub thread: Thread,
    /// The id of the device's name.
    pub device: u32,
    /// When.
    pub time: u64,
    /// The bytes that are now live.
    pub total: u64,
    /// The live bytes of top-level tags. Those that have not changed may be left out.
    pub tags: &'a [(&'a str, u64)],
}

/// A kernel, a copy or a memset.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct GpuWork {
    /// The id of its name.
    pub name: u32,
    /// From the start of the recording.
    pub start_ns: u64,
    /// Its time on the device.
    pub duration_ns: u64,
    /// A CUDA device's ordinal, or [`Self::FIRST_OTHER_DEVICE`] plus the number of a device that the program has registered.
    pub device: u64,
    /// The stream's number.
    pub stream: u64,
    /// The path that launched it, or the root if that is not known.
    pub owner: u32,
    /// The call with an id that was running at the launch, or [`NO_CALL`].
    pub parent: u64,
    /// The thread and the tick of its launch, if that was seen.
    pub launch: Option<(Thread, u64)>,
    /// How large it was.
    pub size: GpuSize,
}

/// How large a piece of GPU work was.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum GpuSize {
    /// Only the work's times are known, as between two CUDA events.
    #[default]
    Unknown,
    /// The bytes of a copy or a memset.
    Bytes(u64),
    /// A kernel's dimensions.
    Kernel {
        /// Blocks in the grid.
        grid: [u32; 3],
        /// Threads in a block.
        block: [u32; 3],
    },
}

impl GpuWork {
    /// The `device` of `gpu:0`.
    pub const FIRST_OTHER_DEVICE: u64 = 1 << 16;

    /// The name in reports of a `device`: `cuda:N` or `gpu:N`.
    pub fn device_name(device: u64) -> String {
        match device.checked_sub(Self::FIRST_OTHER_DEVICE) {
            Some(number) => format!("gpu:{number}"),
            None => format!("cuda:{device}"),
        }
    }

    /// The bytes that it copied or set.
    pub fn bytes(&self) -> u64 {
        if let GpuSize::Bytes(bytes) = self.size { bytes } else { 0 }
    }

    /// Gives the record as a run of numbers.
    pub fn to_numbers(&self, mut put: impl FnMut(u64)) {
        let (thread, launched) = self.launch.unwrap_or_default();
        let (name, owner) = (self.name.into(), self.owner.into());
        let Self { start_ns, duration_ns, device, stream, parent, .. } = *self;
        [name, start_ns, duration_ns, device, stream, owner, parent, thread.to_word(), launched]
            .into_iter()
            .for_each(&mut put);
        match self.size {
            GpuSize::Unknown => put(0),
            GpuSize::Bytes(bytes) => [1, bytes].into_iter().for_each(put),
            GpuSize::Kernel { grid, block } => {
                [2].into_iter().chain(grid).chain(block).map(u64::from).for_each(put)
            }
        }
    }

    /// Undoes [`Self::to_numbers`].
    pub fn from_numbers(mut next: impl FnMut() -> Option<u64>) -> Option<Self> {
        let (name, start_ns, duration_ns) = (next()? as u32, next()?, next()?);
        let (device, stream, owner, parent) = (next()?, next()?, next()? as u32, next()?);
        let launch = Some((Thread::from_word(next()?), next()?)).filter(|it| it.0 != Thread::NONE);
        let size = match next()? {
            1 => GpuSize::Bytes(next()?),
            2 => {
                let mut three = || Some([next()? as u32, next()? as u32, next()? as u32]);
                GpuSize::Kernel { grid: three()?, block: three()? }
            }
            _ => GpuSize::Unknown,
        };
        Some(Self { name, start_ns, duration_ns, device, stream, owner, parent, launch, size })
    }
}
