//! What the kernel says of a thread.

use std::path::PathBuf;

use perf_event::data::{Record, SampleRegsAbi};
use perf_event_open_sys::bindings as sys;

use super::clock::monotonic_ns;
use super::mappings::Mapping;
use super::unwind::StackCopy;

pub struct Event {
    /// By the monotonic clock.
    pub time: u64,
    pub pid: u32,
    pub tid: u32,
    pub change: Change,
}

pub enum Change {
    Sampled(StackCopy),
    GotCore,
    LeftCore {
        is_preempted: bool,
    },
    /// It was seen asleep in this function of the kernel.
    SleepsIn(String),
    Started {
        parent_pid: u32,
        parent_tid: u32,
    },
    /// It was running before the sampler came to it. This is the `shift_ns` of its process.
    Found(i64),
    Named(String),
    /// Its process became another program, with this name.
    Executed(String),
    Mapped(Mapping),
    Ended,
}

impl Event {
    /// Gives nothing for a record that says nothing of a thread.
    pub fn of(record: &perf_event::Record<'_>) -> Option<Self> {
        let has_flag = |flag: u32| u32::from(record.misc()) & flag != 0;
        if record.ty() == sys::PERF_RECORD_SAMPLE {
            return Self::of_sample(record);
        }
        // Every other record ends in the ids and the time that a sample has.
        let bytes = record.to_contiguous();
        let (rest, time) = bytes.split_last_chunk()?;
        let (rest, tid) = rest.split_last_chunk()?;
        let time = u64::from_ne_bytes(*time);
        let mut ids = (u32::from_ne_bytes(*rest.last_chunk()?), u32::from_ne_bytes(*tid));
        if record.ty() == sys::PERF_RECORD_SWITCH {
            let is_preempted = has_flag(sys::PERF_RECORD_MISC_SWITCH_OUT_PREEMPT);
            let is_out = has_flag(sys::PERF_RECORD_MISC_SWITCH_OUT);
            let change = if is_out { Change::LeftCore { is_preempted } } else { Change::GotCore };
            return Some(Self { time, pid: ids.0, tid: ids.1, change });
        }
        let change = match record.parse_record().ok()? {
            Record::Fork(fork) => {
                ids = (fork.pid, fork.tid);
                Change::Started { parent_pid: fork.ppid, parent_tid: fork.ptid }
            }
            Record::Exit(exit) => {
                ids = (exit.pid, exit.tid);
                Change::Ended
            }
            Record::Comm(comm) => {
                ids = (comm.pid, comm.tid);
                let name = String::from_utf8_lossy(&comm.comm).into_owned();
                if has_flag(sys::PERF_RECORD_MISC_COMM_EXEC) {
                    Change::Executed(name)
                } else {
                    Change::Named(name)
                }
            }
            Record::Mmap2(map) => Change::Mapped(Mapping {
                start: map.addr,
                end: map.addr.saturating_add(map.len),
                offset: map.pgoff,
                path: PathBuf::from(map.filename_os()).into(),
                inode: map.ino().unwrap_or(0),
                made_unix_ns: opscope_format::folder::unix_ns()
                    .saturating_sub(monotonic_ns().saturating_sub(time)),
            }),
            _ => return None,
        };
        Some(Self { time, pid: ids.0, tid: ids.1, change })
    }

    fn of_sample(record: &perf_event::Record<'_>) -> Option<Self> {
        let Record::Sample(sample) = record.parse_record().ok()? else { return None };
        let mode = u32::from(record.misc()) & sys::PERF_RECORD_MISC_CPUMODE_MASK;
        let registers = sample.regs_user().filter(|it| it.abi == SampleRegsAbi::ABI_64);
        let copy = StackCopy {
            registers: registers.and_then(|it| (*it.regs).try_into().ok()),
            bytes: sample.stack_user().unwrap_or_default().to_vec(),
            is_in_kernel: mode == sys::PERF_RECORD_MISC_KERNEL,
        };
        let change = Change::Sampled(copy);
        Some(Self { time: sample.time()?, pid: sample.pid()?, tid: sample.tid()?, change })
    }
}
