//! One event's counters, through `perf_event_open`.

use std::io;
use std::time::Duration;

use perf_event::Builder;
use perf_event::events::Software;

use super::{Count, Covers, Event, MIGRATIONS, SOFTWARE, Unavailable};

/// How often the threads are listed at most. A thread that starts while the counters are being opened may be missed
/// or counted twice, so they are opened again until no new thread appears.
const ATTEMPTS: usize = 8;

#[derive(Debug)]
pub(super) struct Counter {
    event: Event,
    /// One for each thread, the calling thread's last.
    threads: Vec<perf_event::Counter>,
    /// The kernel's sums at the last reading. They are subtracted from the next, since the kernel cannot reset a
    /// counter's times.
    taken: Count,
    failure: Option<io::Error>,
}

impl Counter {
    pub(super) fn open(event: Event, covers: Covers) -> Result<Self, Unavailable> {
        let mut builder = Builder::new(Software::DUMMY);
        (builder.attrs_mut().type_, builder.attrs_mut().config) = (event.0, event.1);
        // Migrations happen in the kernel, and would read as zero if kernel events were excluded.
        builder.exclude_kernel(event != MIGRATIONS).inherit(covers == Covers::AllThreads);
        let others = || if covers == Covers::AllThreads { other_threads() } else { Ok(Vec::new()) };
        let why = |error| explain(event, &error);
        for _ in 0..ATTEMPTS {
            let (listed, mut threads) = (others()?, Vec::new());
            for &thread in &listed {
                match builder.observe_pid(thread).build() {
                    Err(error) if error.raw_os_error() == Some(libc::ESRCH) => {}
                    counter => threads.push(counter.map_err(why)?),
                }
            }
            threads.push(builder.observe_self().build().map_err(why)?);
            if others()?.iter().all(|thread| listed.contains(thread)) {
                return Ok(Self { event, threads, taken: Count::default(), failure: None });
            }
        }
        Err(Unavailable::new("the process keeps starting threads", ONE_THREAD))
    }

    pub(super) fn start(&mut self) {
        self.failure = self.threads.iter_mut().filter_map(|it| it.enable().err()).last();
    }

    pub(super) fn stop(&mut self) {
        for error in self.threads.iter_mut().rev().filter_map(|it| it.disable().err()) {
            self.failure = Some(error);
        }
    }

    /// What was counted since the last call.
    pub(super) fn take(&mut self) -> Result<Count, Unavailable> {
        let mut sum = Count::default();
        let ns = |time: Option<Duration>| time.unwrap_or_default().as_nanos() as u64;
        for thread in &mut self.threads {
            let data = thread.read_full().map_err(|error| explain(self.event, &error))?;
            sum.events += data.count();
            sum.enabled_ns += ns(data.time_enabled());
            sum.running_ns += ns(data.time_running());
        }
        let before = std::mem::replace(&mut self.taken, sum);
        if let Some(error) = self.failure.take() {
            return Err(explain(self.event, &error));
        }
        let backwards = || Unavailable::new("the counter ran backwards", "measure again");
        Ok(Count {
            events: sum.events.checked_sub(before.events).ok_or_else(backwards)?,
            enabled_ns: sum.enabled_ns.saturating_sub(before.enabled_ns),
            running_ns: sum.running_ns.saturating_sub(before.running_ns),
        })
    }
}

const ONE_THREAD: &str = "count one thread, with `PerfCounters::calling_thread`";

fn other_threads() -> Result<Vec<i32>, Unavailable> {
    let unlisted =
        |error| Unavailable::new(format!("/proc lists no threads ({error})"), ONE_THREAD);
    let own = std::fs::read_link("/proc/thread-self").map_err(unlisted)?;
    let tasks = std::fs::read_dir("/proc/self/task").map_err(unlisted)?;
    let others = tasks.flatten().map(|task| task.file_name()).filter(|id| !own.ends_with(id));
    Ok(others.filter_map(|id| id.to_str()?.parse().ok()).collect())
}

fn explain(event: Event, error: &io::Error) -> Unavailable {
    let level = std::fs::read_to_string("/proc/sys/kernel/perf_event_paranoid").unwrap_or_default();
    let (level, needed) = (level.trim().parse::<i32>(), if event == MIGRATIONS { 1 } else { 2 });
    match (error.raw_os_error().unwrap_or(0), level) {
        (libc::EACCES | libc::EPERM, Ok(level)) if level > needed => Unavailable::new(
            format!("kernel.perf_event_paranoid is {level}, which forbids it"),
            format!("run `sysctl kernel.perf_event_paranoid={needed}`, or grant CAP_PERFMON"),
        ),
        (libc::EACCES | libc::EPERM, _) => Unavailable::new(
            "a security policy forbids `perf_event_open`",
            "in a container, grant CAP_PERFMON",
        ),
        (libc::ENOSYS, _) => Unavailable::new(
            "this kernel or sandbox has no `perf_event_open`",
            "use a kernel with CONFIG_PERF_EVENTS",
        ),
        (libc::ENOENT | libc::ENODEV | libc::EOPNOTSUPP | libc::EINVAL, _)
            if event.0 != SOFTWARE =>
        {
            Unavailable::new(
                "this machine has no such hardware counter, and most virtual machines have none",
                "use bare metal or a VM with a virtual PMU, and an event that `perf list` shows",
            )
        }
        (libc::EMFILE | libc::ENFILE, _) => Unavailable::new(
            "each event needs a file descriptor for each thread, and there are too few",
            format!("raise `ulimit -n`, or {ONE_THREAD}"),
        ),
        _ => {
            Unavailable::new(format!("the kernel refused it ({error})"), "try it with `perf stat`")
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_refusal_has_its_remedy() {
        for (errno, remedy) in [
            (libc::EACCES, "CAP_PERFMON"),
            (libc::EPERM, "CAP_PERFMON"),
            (libc::ENOSYS, "CONFIG_PERF_EVENTS"),
            (libc::ENOENT, "virtual PMU"),
            (libc::EMFILE, "ulimit -n"),
            (libc::EBUSY, "perf stat"),
        ] {
            let why = explain(super::super::CYCLES, &io::Error::from_raw_os_error(errno));
            assert!(why.remedy.contains(remedy), "{errno}: {why}");
        }
    }
}
