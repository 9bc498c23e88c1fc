//! Stack samples and switches, which the command takes from the kernel.
//!
//! They form a recording of their own, which covers all the processes that were sampled. Its ticks are nanoseconds.

use super::Start;
use crate::report::Process;

/// The program that the start record of such a recording names. Its process id is 0.
const PROGRAM: &str = "[samples]";

/// The outermost frame of a stack whose start is missing.
pub const CUT_STACK: &str = "[cut stack]";
/// The innermost frame of a sample that was taken in the kernel.
pub const KERNEL: &str = "[kernel]";

/// The sampler looks about this often at what sleeping threads wait for.
pub const LOOKS_EVERY_NS: u64 = 20_000_000;

/// The most frames in a stack, with those that are inlined.
pub const MOST_FRAMES: usize = 2048;
/// The most bytes in a text. C++ has longer names, which are cut.
pub const MOST_TEXT_BYTES: usize = 1024;

/// Some of a recording's samples and switches, with all the symbols that they need.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Samples {
    /// A thread is sampled each time that it has run for this long.
    pub period_ns: u64,
    /// Whether threads were also sampled while they ran in the kernel.
    pub has_kernel: bool,
    /// The samples that the kernel has dropped since the previous record.
    pub lost_samples: u64,
    /// The same for its records of switches, threads and mappings.
    pub lost_switches: u64,
    /// The other fields refer to these by position, from 1. Zero stands for the empty text.
    pub texts: Vec<String>,
    /// These too are numbered from 1. A stack is the number of its innermost frame.
    pub frames: Vec<Frame>,
    /// What each thread did.
    pub threads: Vec<ThreadSamples>,
}

/// One function on a stack.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Frame {
    /// The frame above, which has a smaller number. The outermost has zero.
    pub caller: u32,
    /// The text of its name.
    pub function: u32,
    /// The text of the path of its program or library.
    pub binary: u32,
    /// The text of the path of its source file.
    pub file: u32,
    /// The line that it was at, or zero.
    pub line: u32,
    /// Whether the compiler has put its code into its caller.
    pub is_inlined: bool,
}

/// One thread's part of a record.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ThreadSamples {
    /// The id of its process.
    pub pid: u32,
    /// The system's id for it.
    pub tid: u32,
    /// The text of its process's name.
    pub process: u32,
    /// The text of its own name.
    pub name: u32,
    /// The time and the stack of each sample, in order.
    pub samples: Vec<(u64, u32)>,
    /// In the order of their ends.
    pub stretches: Vec<Stretch>,
}

/// A time for which a thread was in one state.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Stretch {
    /// When it began.
    pub start: u64,
    /// When it ended.
    pub end: u64,
    /// What the thread did.
    pub state: State,
    /// For a sleep: the text of the kernel's function that it slept in, if that was seen.
    pub channel: u32,
}

/// What a thread was doing. It was on a core whenever it was watched, and neither asleep nor preempted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum State {
    /// It existed, and its switches were recorded.
    Watched,
    /// It gave up its core to wait for something. That lasts until it has a core again.
    Asleep,
    /// It was ready to run, and had no core.
    Preempted,
}

impl State {
    /// By the numbers that stand for them in a file.
    pub(crate) const ALL: [Self; 3] = [Self::Watched, Self::Asleep, Self::Preempted];
}

impl Samples {
    /// How many samples and stretches it has. Each counts as an event.
    pub fn events(&self) -> usize {
        self.threads.iter().map(|thread| thread.samples.len() + thread.stretches.len()).sum()
    }

    /// The text with this number.
    pub fn text(&self, number: u32) -> &str {
        let index = (number as usize).checked_sub(1);
        index.and_then(|index| self.texts.get(index)).map_or("", String::as_str)
    }
}

impl Start {
    /// The start of a recording of samples.
    pub fn of_samples(host: String, start_unix_ns: u64, from_ns: u64) -> Self {
        let process = Process { pid: 0, host, rank: None, start_unix_ns };
        Self { process, program: PROGRAM.to_owned(), from_ns }
    }

    /// Whether it begins a recording of samples.
    pub fn is_of_samples(&self) -> bool {
        self.process.pid == 0 && self.program == PROGRAM
    }
}
