//! The warm-up and the repeats.

use std::hint::black_box;
use std::time::{Duration, Instant};

use super::WALL_TIME;
use super::collector_group::{CollectorGroup, ReadingWithSource};
use super::{Covers, Device, Measurement, MetricCollector, Options, Reading, Value};
use crate::Error;

/// The limit on calls in a repeat. No minimum time needs this many, unless the clock stands still.
const MOST_CALLS: u64 = 1 << 40;
/// A repeat that is shorter than this many readings of the clock gets a warning.
const CLOCK_READINGS: u32 = 20;

/// Calls `function` many times, and gives the wall time and the collectors' metrics per call.
///
/// ```
/// use opscope::measure::{Options, Usage};
/// use std::hint::black_box;
///
/// let x = [1.0_f32; 1024];
/// let sum = || black_box(&x).iter().sum::<f32>();
/// let result = opscope::profile_function(sum, &mut [Box::new(Usage::process())], &Options::new())?;
/// println!("{result}");
/// assert!(result.mean("wall_time") > Some(0.0));
/// # Ok::<(), opscope::Error>(())
/// ```
///
/// Each result passes through [`black_box`] and is dropped, within the measured time. Inputs that
/// the optimiser can see need a `black_box` of their own. A panic in the function stops the
/// collectors and then goes on to the caller.
///
/// # Errors
/// If an option is invalid. Then nothing has been called.
pub fn profile_function<R>(
    mut function: impl FnMut() -> R,
    collectors: &mut [Box<dyn MetricCollector + '_>],
    options: &Options,
) -> Result<Measurement, Error> {
    let mut calls = |count| call(count, &mut function);
    run(&mut |repeat| repeat(&mut calls), false, collectors, options)
}

/// As [`profile_function`], with a set-up step before the warm-up's calls and before each repeat.
/// The calls of that repeat borrow what it gives. Neither the step nor the drop is measured.
///
/// ```
/// use opscope::measure::{self, Options};
///
/// let reversed = || Vec::from_iter((0..10_000).rev());
/// let result = measure::profile_with_setup(reversed, |x| x.sort(), &mut [], &Options::new())?;
/// assert_eq!(result.calls, [1; 10]); // so each call had an input of its own
/// # Ok::<(), opscope::Error>(())
/// ```
///
/// # Errors
/// If an option is invalid. Then nothing has been called.
pub fn profile_with_setup<I, R>(
    mut setup: impl FnMut() -> I,
    mut function: impl FnMut(&mut I) -> R,
    collectors: &mut [Box<dyn MetricCollector + '_>],
    options: &Options,
) -> Result<Measurement, Error> {
    let mut prepared = |repeat: Repeat<'_>| {
        let mut input = setup();
        repeat(&mut |count| call(count, &mut || function(black_box(&mut input))));
    };
    run(&mut prepared, true, collectors, options)
}

/// Runs one repeat. Its argument calls the measured function a given number of times.
type Repeat<'a> = &'a mut dyn FnMut(&mut dyn FnMut(u64));

/// This loop is the only code that is compiled again for each measured function, so that the function can be
/// inlined into it.
#[inline(always)]
fn call<R>(count: u64, function: &mut impl FnMut() -> R) {
    for _ in 0..count {
        black_box(function());
    }
}

/// `prepared` runs the set-up step and then a repeat.
fn run(
    prepared: &mut dyn FnMut(Repeat<'_>),
    has_setup: bool,
    collectors: &mut [Box<dyn MetricCollector + '_>],
    options: &Options,
) -> Result<Measurement, Error> {
    let (mut calls, min_time) = options.pace(has_setup)?;
    let mut flusher = CacheFlusher::new(options.flush_bytes)?;
    let lent = collectors.iter_mut().map(|collector| Box::new(&mut **collector) as _);
    let mut group = CollectorGroup::new(lent.collect(), &options.devices);
    // With a set-up step, the warm-up goes in batches no larger than a repeat, so that no input gets more calls
    // than in a repeat.
    let mut warm_up = options.warm_up;
    while warm_up > 0 {
        let batch = if has_setup { calls.min(warm_up) } else { warm_up };
        prepared(&mut |make_calls| make_calls(batch));
        warm_up -= batch;
    }

    let (mut measurement, mut shortest) = (Measurement::named(&options.name), Duration::MAX);
    while measurement.calls.len() < options.repeats {
        let (mut elapsed, mut readings) = (Duration::ZERO, Vec::new());
        prepared(&mut |make_calls| {
            flusher.flush();
            group.start();
            let start = Instant::now();
            make_calls(calls);
            group.synchronize();
            elapsed = start.elapsed();
            group.stop();
            let reading = Reading::new(WALL_TIME, elapsed.into());
            readings.push(ReadingWithSource {
                reading,
                device: Device::Host,
                covers: Covers::Elapsed,
            });
            group.read(&mut readings);
        });
        if elapsed < min_time && calls < MOST_CALLS {
            calls = raised(calls, elapsed, min_time);
            continue;
        }
        let sourced = |it: ReadingWithSource| (it.reading, it.device.to_string(), it.covers);
        measurement.add_repeat(calls, readings.into_iter().map(sourced));
        shortest = shortest.min(elapsed);
        let done = measurement.calls.len();
        if done < options.repeats && done % options.repeats_per_cool_down == 0 {
            std::thread::sleep(options.cool_down);
        }
    }
    measurement.warnings.extend(group.idle());
    measurement.warnings.extend(too_short(shortest));
    measurement.derive();
    Ok(measurement)
}

/// The number of calls for the next try. It aims a fifth past the minimum time, so that few later repeats fall
/// short. A very short time is mostly the cost of reading the clock, so the number grows at most a hundredfold.
fn raised(calls: u64, elapsed: Duration, min_time: Duration) -> u64 {
    let factor = (1.2 * min_time.div_duration_f64(elapsed)).min(100.0);
    ((calls as f64 * factor).ceil() as u64).clamp(calls + 1, MOST_CALLS)
}

fn too_short(repeat: Duration) -> Option<String> {
    let clock = (0..16).map(|_| Instant::now().elapsed()).min()?;
    (repeat <= clock * CLOCK_READINGS).then(|| {
        let (repeat, clock) = (Value::from(repeat), Value::from(clock));
        format!(
            "a repeat took only {repeat}, and reading the clock takes {clock}: raise `calls` or `min_time`"
        )
    })
}

struct CacheFlusher(Vec<u8>);

impl CacheFlusher {
    const LINE: usize = 64;

    fn new(bytes: usize) -> Result<Self, Error> {
        let mut buffer = Vec::new();
        buffer.try_reserve_exact(bytes).map_err(|_| {
            Error::setting("flush_cache", bytes, "a number of bytes that can be allocated")
        })?;
        buffer.resize(bytes, 0);
        Ok(Self(buffer))
    }

    /// Reads and writes each line. A large `memset` or `memcpy` would go around the caches.
    fn flush(&mut self) {
        for byte in black_box(&mut self.0).iter_mut().step_by(Self::LINE) {
            *byte = byte.wrapping_add(1);
        }
        black_box(&mut self.0);
    }
}
