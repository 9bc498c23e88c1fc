//! What the benchmarks share: the floor, the process's own figures, and shuffled rounds.

use std::hint::black_box;
use std::io;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

/// The spans that each profiler records in one run of the comparison.
pub const COMPARED_SPANS: u64 = 2_000_000;

/// The least that a timed span can cost: two clock reads, and a store into a reused buffer.
#[inline(never)]
pub fn floor_span(buffer: &mut [(u64, u64); 1024], index: u64) -> u64 {
    let start = ticks();
    let value = black_box(index);
    buffer[index as usize % 1024] = (start, ticks());
    value
}

#[cfg(target_arch = "x86_64")]
#[inline(always)]
fn ticks() -> u64 {
    // SAFETY: every x86-64 processor has the instruction, and it touches no memory.
    unsafe { std::arch::x86_64::_rdtsc() }
}

#[cfg(not(target_arch = "x86_64"))]
fn ticks() -> u64 {
    static ORIGIN: std::sync::LazyLock<Instant> = std::sync::LazyLock::new(Instant::now);
    ORIGIN.elapsed().as_nanos() as u64
}

/// Nanoseconds for each of `calls` calls.
#[inline(always)]
pub fn per_call(calls: u64, mut call: impl FnMut(u64) -> u64) -> f64 {
    let start = Instant::now();
    for index in 0..calls {
        black_box(call(index));
    }
    start.elapsed().as_nanos() as f64 / calls as f64
}

/// About 30 ns of arithmetic.
#[inline(always)]
pub fn short_work(value: u64) -> u64 {
    (0..40).fold(value, |value, step| value.wrapping_mul(value | 1).rotate_left(step))
}

/// The floor, in nanoseconds.
pub fn floor(calls: u64) -> f64 {
    let mut buffer = [(0, 0); 1024];
    per_call(calls, |index| floor_span(black_box(&mut buffer), index))
}

/// The same with 200 additions, in eight chains that do not wait for each other. No instruction is
/// cheaper, so this shows the least that a recorder's own instructions can cost on the host just now.
pub fn floor_with_additions(calls: u64) -> f64 {
    let mut buffer = [(0, 0); 1024];
    per_call(calls, |index| {
        #[cfg(target_arch = "x86_64")]
        // SAFETY: it changes only the registers that it names, and the flags.
        unsafe {
            std::arch::asm!(
                ".rept 25", "add rax, rdi", "add rcx, rdi", "add rdx, rdi", "add rsi, rdi",
                "add r8, rdi", "add r9, rdi", "add r10, rdi", "add r11, rdi", ".endr",
                in("rdi") index, out("rax") _, out("rcx") _, out("rdx") _, out("rsi") _,
                out("r8") _, out("r9") _, out("r10") _, out("r11") _, options(nomem, nostack),
            );
        }
        floor_span(black_box(&mut buffer), index)
    })
}

fn usage(of: libc::c_int) -> libc::rusage {
    // SAFETY: the structure is plain data, which the call fills.
    unsafe {
        let mut usage = std::mem::zeroed();
        libc::getrusage(of, &mut usage);
        usage
    }
}

/// User and system time of all threads.
pub fn cpu_time() -> Duration {
    cpu_time_in(usage(libc::RUSAGE_SELF))
}

/// User and system time of the calling thread.
pub fn cpu_time_of_thread() -> Duration {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: the call only fills the structure.
    unsafe { libc::clock_gettime(libc::CLOCK_THREAD_CPUTIME_ID, &mut time) };
    Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
}

/// User and system time of the child processes that have ended.
pub fn cpu_time_of_children() -> Duration {
    cpu_time_in(usage(libc::RUSAGE_CHILDREN))
}

fn cpu_time_in(usage: libc::rusage) -> Duration {
    let time = |time: libc::timeval| Duration::new(time.tv_sec as u64, time.tv_usec as u32 * 1000);
    time(usage.ru_utime) + time(usage.ru_stime)
}

/// The most resident memory so far, in MiB.
pub fn peak_rss_mib() -> f64 {
    usage(libc::RUSAGE_SELF).ru_maxrss as f64 / 1024.0
}

/// Runs a command, and gives its seconds and its peak of resident bytes.
pub fn time_and_peak(command: &mut Command) -> io::Result<(f64, f64)> {
    let (start, mut status) = (Instant::now(), 0);
    let child = command.stdout(Stdio::null()).spawn()?.id();
    // SAFETY: the structure is plain data, which the call fills; the child is ours to wait for.
    let usage = unsafe {
        let mut usage: libc::rusage = std::mem::zeroed();
        libc::wait4(child as i32, &mut status, 0, &mut usage);
        usage
    };
    assert_eq!(status, 0, "the command failed");
    Ok((start.elapsed().as_secs_f64(), usage.ru_maxrss as f64 * 1024.0))
}

/// The middle value.
pub fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

/// Runs every case once a round, in an order shuffled for each, and gives each case's results.
pub fn shuffled_rounds<T>(
    rounds: usize,
    cases: usize,
    mut run: impl FnMut(usize) -> T,
) -> Vec<Vec<T>> {
    let (mut random, mut order) = (fastrand::Rng::with_seed(1), Vec::from_iter(0..cases));
    let mut results: Vec<Vec<T>> = (0..cases).map(|_| Vec::new()).collect();
    for _ in 0..rounds {
        random.shuffle(&mut order);
        order.iter().for_each(|&case| results[case].push(run(case)));
    }
    results
}
