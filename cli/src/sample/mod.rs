//! Takes stack samples and switches from the kernel, and writes them as a native trace.
//!
//! Nothing here runs in the program that is sampled. `trace/samples` joins the result to that program's spans.

#[cfg(all(target_os = "linux", any(target_arch = "x86_64", target_arch = "aarch64")))]
#[path = "linux/mod.rs"]
mod system;
#[cfg(not(all(target_os = "linux", any(target_arch = "x86_64", target_arch = "aarch64"))))]
#[path = "other.rs"]
mod system;

mod refusal;

pub use refusal::Refusal;
pub use system::{Sampler, is_process_of};

/// It is a prime, so that sampling does not keep step with work that repeats each millisecond. In a virtual machine a sample
/// can cost 25 µs, so twice this rate would slow a program by 3% or more.
pub const DEFAULT_RATE: u32 = 499;

/// The options of the commands that can sample.
#[derive(clap::Args)]
pub struct SampleOptions {
    /// Sample the stacks of all threads, and record when each had a core
    #[arg(long)]
    sample: bool,
    /// Samples for each second that a thread runs
    #[arg(long, value_name = "HZ", requires = "sample", default_value_t = DEFAULT_RATE,
        value_parser = clap::value_parser!(u32).range(1..=10_000))]
    sample_rate: u32,
}

impl SampleOptions {
    /// The rate, if samples are wanted.
    pub fn rate(&self) -> Option<u32> {
        self.sample.then_some(self.sample_rate)
    }
}
