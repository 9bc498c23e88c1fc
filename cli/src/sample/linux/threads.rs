//! Follows each process and thread through the kernel's events, which must come in order of time.

use std::collections::VecDeque;

use foldhash::HashMap;
use opscope_format::record::samples::{State, Stretch};

use super::clock::Clock;
use super::events::{Change, Event};
use super::mappings::Mappings;
use super::spool::{Identity, Spool};
use super::unwind::Unwinding;

#[derive(Clone, Default)]
struct Process {
    name: String,
    mappings: Mappings,
    /// Added to the kernel's times, it gives those of the trace.
    shift_ns: i64,
    threads: usize,
}

struct Thread {
    pid: u32,
    name: String,
    since: u64,
    /// Its latest event's time. A record can reach its ring late, and must not turn the thread's time back.
    now: u64,
    /// When it left its core and why, if it has none.
    off_core: Option<(u64, State)>,
    channel: String,
    /// Whether it is among those whose sleep is to be looked at.
    is_queued: bool,
}

pub struct Threads {
    pub clock: Clock,
    pub spool: Spool,
    pub unwinding: Unwinding,
    processes: HashMap<u32, Process>,
    threads: HashMap<u32, Thread>,
    /// The threads that have gone to sleep since they were last looked at, as pairs of a process and a thread.
    sleepers: VecDeque<(u32, u32)>,
}

impl Threads {
    pub fn new(clock: Clock, spool: Spool) -> Self {
        Self {
            clock,
            spool,
            unwinding: Unwinding::default(),
            processes: HashMap::default(),
            threads: HashMap::default(),
            sleepers: VecDeque::new(),
        }
    }

    pub fn knows(&self, tid: u32) -> bool {
        self.threads.contains_key(&tid)
    }

    pub fn knows_process(&self, pid: u32) -> bool {
        self.processes.contains_key(&pid)
    }

    pub fn next_sleeper(&mut self) -> Option<(u32, u32)> {
        let (pid, tid) = self.sleepers.pop_front()?;
        if let Some(thread) = self.threads.get_mut(&tid) {
            thread.is_queued = false;
        }
        Some((pid, tid))
    }

    pub fn take(&mut self, event: Event) {
        let Event { time, pid, tid, change } = event;
        let is_other_thread =
            |known: &Thread| known.pid != pid || matches!(change, Change::Started { .. });
        if self.threads.get(&tid).is_some_and(is_other_thread) {
            // The end of the thread that had this id was lost.
            self.end(tid, None);
        }
        // A thread that is being torn down has no id any more.
        let is_last_word = matches!(change, Change::Ended | Change::SleepsIn(_)) || tid == u32::MAX;
        if !self.knows(tid) && !is_last_word {
            self.begin(time, pid, tid, &change);
        }
        let Some((thread, process)) = self.threads.get_mut(&tid).zip(self.processes.get_mut(&pid))
        else {
            return;
        };
        thread.now = thread.now.max(time.saturating_add_signed(process.shift_ns));
        match change {
            Change::Sampled(copy) => {
                // It has a core, even if the record that said so was lost.
                thread.off_core = None;
                let (places, is_whole) = self.unwinding.places(pid, &process.mappings, &copy);
                let stack = self.spool.stack(&places, is_whole, copy.is_in_kernel);
                self.spool.add_sample(&thread.identity(tid, process), thread.now, stack);
            }
            Change::GotCore => thread.end_time_off_core(tid, process, &mut self.spool),
            Change::LeftCore { is_preempted } => {
                let state = if is_preempted { State::Preempted } else { State::Asleep };
                thread.off_core = Some((thread.now, state));
                thread.channel.clear();
                if !is_preempted && !std::mem::replace(&mut thread.is_queued, true) {
                    self.sleepers.push_back((pid, tid));
                }
            }
            Change::SleepsIn(channel) => thread.channel = channel,
            Change::Named(name) => {
                if process.name.is_empty() {
                    process.name.clone_from(&name);
                }
                thread.name = name;
            }
            Change::Executed(name) => {
                // What it did as the earlier program is kept apart, under that one's name.
                if thread.now > thread.since {
                    thread.end_life(tid, process, &mut self.spool);
                }
                process.mappings = Mappings::default();
                process.name.clone_from(&name);
                thread.name = name;
            }
            Change::Mapped(mapping) => {
                self.unwinding.binaries.forget_if_changed(&mapping);
                process.mappings.add(mapping);
            }
            Change::Started { .. } | Change::Found(_) => {}
            Change::Ended => self.end(tid, Some(time)),
        }
    }

    fn begin(&mut self, time: u64, pid: u32, tid: u32, change: &Change) {
        let (parent_pid, parent_tid) = match *change {
            Change::Started { parent_pid, parent_tid } => (parent_pid, parent_tid),
            _ => (pid, pid),
        };
        if !self.processes.contains_key(&pid) {
            let shift_ns = match *change {
                Change::Found(shift_ns) => shift_ns,
                _ => self.clock.shift_ns(),
            };
            let parent = self.processes.get(&parent_pid).cloned().unwrap_or_default();
            self.processes.insert(pid, Process { shift_ns, threads: 0, ..parent });
        }
        let process = self.processes.entry(pid).or_default();
        process.threads += 1;
        let now = time.saturating_add_signed(process.shift_ns);
        let thread = Thread {
            pid,
            name: self.threads.get(&parent_tid).map(|it| it.name.clone()).unwrap_or_default(),
            since: now,
            now,
            // A new thread waits for its first core.
            off_core: matches!(change, Change::Started { .. }).then_some((now, State::Preempted)),
            channel: String::new(),
            is_queued: false,
        };
        self.threads.insert(tid, thread);
    }

    /// Ends a thread at `time`, or else at its latest event.
    fn end(&mut self, tid: u32, time: Option<u64>) {
        let Some(mut thread) = self.threads.remove(&tid) else { return };
        let Some(process) = self.processes.get_mut(&thread.pid) else { return };
        thread.now =
            thread.now.max(time.map_or(0, |time| time.saturating_add_signed(process.shift_ns)));
        thread.end_life(tid, process, &mut self.spool);
        process.threads -= 1;
        if process.threads == 0 {
            self.processes.remove(&thread.pid);
        }
    }

    /// Stops watching the threads that are still alive.
    pub fn end_all(&mut self, time: u64) {
        for tid in Vec::from_iter(self.threads.keys().copied()) {
            self.end(tid, Some(time));
        }
    }
}

impl Thread {
    fn identity<'a>(&'a self, tid: u32, process: &'a Process) -> Identity<'a> {
        Identity { pid: self.pid, tid, process: &process.name, name: &self.name }
    }

    fn end_life(&mut self, tid: u32, process: &Process, spool: &mut Spool) {
        self.end_time_off_core(tid, process, spool);
        let start = std::mem::replace(&mut self.since, self.now);
        let life = Stretch { start, end: self.now, state: State::Watched, channel: 0 };
        spool.add_stretch(&self.identity(tid, process), life, "");
    }

    fn end_time_off_core(&mut self, tid: u32, process: &Process, spool: &mut Spool) {
        if let Some((start, state)) = self.off_core.take() {
            let channel = if state == State::Asleep { &self.channel } else { "" };
            let stretch = Stretch { start, end: self.now, state, channel: 0 };
            spool.add_stretch(&self.identity(tid, process), stretch, channel);
        }
    }
}
