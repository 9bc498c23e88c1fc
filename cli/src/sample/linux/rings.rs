//! The kernel's perf events, and the rings that they write to.
//!
//! An event that children inherit must be for one core, so each core has its own. It has one for samples and one for all
//! other records. A flood of either kind then cannot push out the other, and each loss is counted for its kind.
//!
//! The events that own the rings watch the sampler's own thread, and stay off there. A program that this thread starts
//! inherits them, and its `exec` switches its copies on. So it needs no hook before `exec`, and misses nothing.
#![allow(unsafe_code)]

use std::collections::BTreeSet;
use std::io;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::time::Duration;

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, poll};
use nix::sched::{CpuSet, sched_getaffinity};
use nix::unistd::Pid;
use perf_event::data::Record;
use perf_event::events::Software;
use perf_event::{Builder, Clock, Counter, ReadFormat, SampleFlag};
use perf_event_open_sys::{bindings, ioctls};

use super::events::Event;
use super::unwind::REGISTER_MASK;
use crate::sample::refusal::Refusal;

/// The bounds on the bytes in one ring of samples, and the most in all of them together.
const LARGEST_RING: usize = 4 << 20;
const SMALLEST_RING: usize = 64 << 10;
const ALL_RINGS: usize = 64 << 20;
/// The bounds on how much of a stack is copied. Between them, a ring has room for 16 copies.
const LARGEST_COPY: usize = 48 << 10;
const SMALLEST_COPY: usize = 8 << 10;

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Samples,
    Switches,
}

#[derive(Clone, Copy)]
pub struct Settings {
    pub period_ns: u64,
    pub has_kernel: bool,
    ring_bytes: usize,
    /// Before Linux 6.0, a loss shows only when its ring has room for a record again.
    counts_losses: bool,
    /// At a switch between related threads, the kernel may swap their events and not stop them. A short thread then
    /// ends with the period that a long one had begun, which can cost that one all its samples. From Linux 6.12, asking
    /// for the event's count in each sample rules the swap out.
    keeps_own_periods: bool,
}

struct Ring {
    kind: Kind,
    core: usize,
    owner: perf_event::Sampler,
    /// The events of attached threads, which write here too.
    attached: Vec<Counter>,
    lost: u64,
}

pub struct Rings {
    pub settings: Settings,
    all: Vec<Ring>,
}

impl Settings {
    fn ring_bytes(&self, kind: Kind) -> usize {
        if kind == Kind::Samples { self.ring_bytes } else { self.ring_bytes / 4 }
    }

    fn builder(&self, kind: Kind, core: usize) -> Builder<'static> {
        let is_for_samples = kind == Kind::Samples;
        let mut builder =
            Builder::new(if is_for_samples { Software::CPU_CLOCK } else { Software::DUMMY });
        builder.one_cpu(core).inherit(true).clockid(Clock::MONOTONIC);
        builder.sample(SampleFlag::TID | SampleFlag::TIME).sample_id_all(true);
        builder.wakeup_watermark(self.ring_bytes(kind) / 4);
        builder.read_format(if self.counts_losses {
            ReadFormat::LOST
        } else {
            ReadFormat::empty()
        });
        if is_for_samples {
            let copied = (self.ring_bytes / 16).clamp(SMALLEST_COPY, LARGEST_COPY);
            builder.sample_period(self.period_ns).exclude_kernel(!self.has_kernel);
            builder.sample(SampleFlag::REGS_USER | SampleFlag::STACK_USER);
            if self.keeps_own_periods {
                builder.sample(SampleFlag::READ);
            }
            builder.sample_regs_user(REGISTER_MASK).sample_stack_user(copied as u32);
        } else {
            builder
                .context_switch(true)
                .task(true)
                .comm(true)
                .comm_exec(true)
                .mmap(true)
                .mmap2(true);
        }
        builder
    }
}

impl Rings {
    /// Asks for less and less, until the kernel agrees.
    pub fn open(period_ns: u64) -> Result<Self, Refusal> {
        let cores = cores();
        let fitting = 1 << (ALL_RINGS / cores.len()).max(SMALLEST_RING).ilog2();
        let mut settings = Settings {
            period_ns,
            has_kernel: true,
            ring_bytes: LARGEST_RING.min(fitting),
            counts_losses: true,
            keeps_own_periods: true,
        };
        while let Err(error) = settings.builder(Kind::Samples, cores[0]).build() {
            match errno(&error) {
                Errno::EINVAL if settings.keeps_own_periods => settings.keeps_own_periods = false,
                Errno::EINVAL if settings.counts_losses => settings.counts_losses = false,
                Errno::EACCES | Errno::EPERM if settings.has_kernel => settings.has_kernel = false,
                _ => return Err(refusal(&error)),
            }
        }
        loop {
            match Self::map(settings, &cores)? {
                Ok(all) => return Ok(Self { settings, all }),
                Err(_) if settings.ring_bytes > SMALLEST_RING => settings.ring_bytes /= 2,
                Err(error) => {
                    return Err(Refusal::new(
                        format!("the kernel gives no memory for its buffers ({error})"),
                        "end this user's other profilers, or raise `ulimit -l` or kernel.perf_event_mlock_kb",
                    ));
                }
            }
        }
    }

    /// The inner error is from mapping a ring, which a smaller ring may avoid.
    fn map(settings: Settings, cores: &[usize]) -> Result<io::Result<Vec<Ring>>, Refusal> {
        let mut all = Vec::new();
        for &core in cores {
            for kind in [Kind::Samples, Kind::Switches] {
                let event = settings.builder(kind, core).enable_on_exec(true).build();
                match event.map_err(|error| refusal(&error))?.sampled(settings.ring_bytes(kind)) {
                    Ok(owner) => {
                        all.push(Ring { kind, core, owner, attached: Vec::new(), lost: 0 })
                    }
                    Err(error) => return Ok(Err(error)),
                }
            }
        }
        Ok(Ok(all))
    }

    /// Opens the events of a running thread, one for each ring. They are off until they are given to [`Self::enable`].
    pub fn open_for(&self, tid: u32) -> io::Result<Vec<Counter>> {
        let open = |ring: &Ring| {
            let event =
                self.settings.builder(ring.kind, ring.core).observe_pid(tid as i32).build()?;
            // SAFETY: both descriptors are open perf events, and the call takes no pointer.
            Errno::result(unsafe {
                ioctls::SET_OUTPUT(event.as_raw_fd(), ring.owner.as_raw_fd())
            })?;
            Ok(event)
        };
        self.all.iter().map(open).collect()
    }

    pub fn enable(&mut self, events: Vec<Counter>) -> io::Result<()> {
        for (ring, mut event) in self.all.iter_mut().zip(events) {
            event.enable()?;
            ring.attached.push(event);
        }
        Ok(())
    }

    /// Waits until a ring is a quarter full, or at most this long.
    pub fn wait(&self, limit: Duration) {
        let watch = |ring: &Ring| {
            // SAFETY: the ring keeps its descriptor open for longer than this function lasts.
            PollFd::new(
                unsafe { BorrowedFd::borrow_raw(ring.owner.as_raw_fd()) },
                PollFlags::POLLIN,
            )
        };
        // A signal ends the wait early, which does no harm.
        let _ = poll(&mut Vec::from_iter(self.all.iter().map(watch)), limit.as_millis() as u16);
    }

    /// Empties the rings. Each ring's events are in order of time.
    pub fn drain(&mut self, events: &mut Vec<Event>) {
        for ring in &mut self.all {
            // A ring that fills as fast as it is read must not keep the others waiting.
            let mut bytes_left = self.settings.ring_bytes(ring.kind);
            while bytes_left > 0
                && let Some(record) = ring.owner.next_record()
            {
                bytes_left = bytes_left.saturating_sub(record.len());
                if record.ty() != bindings::PERF_RECORD_LOST {
                    events.extend(Event::of(&record));
                } else if let Ok(Record::Lost(loss)) = record.parse_record() {
                    ring.lost += loss.lost;
                }
            }
        }
    }

    /// Stops all events, so that nothing more is written or lost.
    pub fn disable(&mut self) {
        for ring in &mut self.all {
            for event in ring.attached.iter_mut().chain([ring.owner.as_counter_mut()]) {
                let _ = event.disable();
            }
        }
    }

    /// The samples that the kernel has dropped, and its other records.
    pub fn losses(&mut self) -> (u64, u64) {
        let mut losses = (0, 0);
        for ring in &mut self.all {
            let events = ring.attached.iter_mut().chain([ring.owner.as_counter_mut()]);
            let counted = events.filter_map(|event| event.read_full().ok()?.lost()).sum();
            let sum = if ring.kind == Kind::Samples { &mut losses.0 } else { &mut losses.1 };
            *sum += ring.lost.max(counted);
        }
        losses
    }
}

/// The cores that are online. A container may list fewer than it runs on, so those of this thread are added.
fn cores() -> Vec<usize> {
    let online = std::fs::read_to_string("/sys/devices/system/cpu/online").unwrap_or_default();
    let range = |text: &str| {
        let (first, last) = text.split_once('-').unwrap_or((text, text));
        Some(first.parse::<usize>().ok()?..=last.parse().ok()?)
    };
    let mut cores = BTreeSet::from_iter(online.trim().split(',').filter_map(range).flatten());
    if let Ok(own) = sched_getaffinity(Pid::from_raw(0)) {
        cores.extend((0..CpuSet::count()).filter(|&core| own.is_set(core) == Ok(true)));
    }
    if cores.is_empty() { vec![0] } else { cores.into_iter().collect() }
}

pub fn errno(error: &io::Error) -> Errno {
    Errno::from_raw(error.raw_os_error().unwrap_or(0))
}

fn refusal(error: &io::Error) -> Refusal {
    let level = std::fs::read_to_string("/proc/sys/kernel/perf_event_paranoid").unwrap_or_default();
    match (errno(error), level.trim().parse::<i32>()) {
        (Errno::EACCES | Errno::EPERM, Ok(level @ 3..)) => Refusal::new(
            format!("kernel.perf_event_paranoid is {level}, which forbids perf events"),
            "run `sudo sysctl kernel.perf_event_paranoid=2` on the host, or grant CAP_PERFMON",
        ),
        (Errno::EACCES | Errno::EPERM, _) => Refusal::new(
            "a security policy, such as a container's seccomp filter, forbids `perf_event_open`",
            "grant CAP_PERFMON, as with `docker run --cap-add PERFMON`, or allow that call in the filter",
        ),
        (Errno::EMFILE, _) => Refusal::new("too many files are open", "raise `ulimit -n`"),
        _ => Refusal::new(
            format!("this kernel or sandbox does not give the perf events that it needs ({error})"),
            "run it on Linux 4.17 or later with CONFIG_PERF_EVENTS, outside any sandbox that hides `perf_event_open`",
        ),
    }
}
