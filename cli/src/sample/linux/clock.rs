//! From the kernel's times to those of the trace.
//!
//! The kernel's are on the monotonic clock. A program's recording counts on that clock too, but it says when it began
//! by the wall clock. So a process's samples are placed by the difference that the two clocks had when it began.

use std::time::Duration;

use nix::time::{ClockId, clock_gettime};
use opscope_format::clock::wall_lead_ns;
use opscope_format::folder::unix_ns;

/// The clocks cannot be read at one moment. A smaller change in their difference is taken to come from that.
pub const LEAST_STEP_NS: u64 = 200_000;

pub fn monotonic_ns() -> u64 {
    // Every Linux has this clock.
    clock_gettime(ClockId::CLOCK_MONOTONIC).map_or(0, |time| Duration::from(time).as_nanos() as u64)
}

pub struct Clock {
    pub origin_unix_ns: u64,
    wall_lead_ns: i64,
}

impl Clock {
    pub fn new(origin_unix_ns: Option<u64>) -> Self {
        Self {
            origin_unix_ns: origin_unix_ns.unwrap_or_else(unix_ns),
            wall_lead_ns: wall_lead_ns(monotonic_ns, unix_ns),
        }
    }

    /// Added to the kernel's times for a process that begins now, it gives those of the trace.
    pub fn shift_ns(&mut self) -> i64 {
        let lead_ns = wall_lead_ns(monotonic_ns, unix_ns);
        if lead_ns.abs_diff(self.wall_lead_ns) >= LEAST_STEP_NS {
            self.wall_lead_ns = lead_ns;
        }
        self.wall_lead_ns - self.origin_unix_ns as i64
    }

    pub fn now(&mut self) -> u64 {
        monotonic_ns().saturating_add_signed(self.shift_ns())
    }
}
