//! The options of a recording.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use super::Profiler;
#[cfg(recording)]
use super::folder::Parent;
use super::schedule::Schedule;
use crate::settings::files::Layout;
use crate::settings::rules::ProbeMaker;
use crate::{Error, OnFull, TraceForm};

/// The options of a recording. Their values are checked by [`start`](Self::start).
///
/// ```no_run
/// let profiler = opscope::Config::new().trace("trace.json").start()?;
/// // ... the work ...
/// println!("{}", profiler.finish()?);
/// # Ok::<(), opscope::Error>(())
/// ```
#[derive(Clone, Debug)]
#[must_use = "nothing is recorded until `start` is called"]
pub struct Config {
    pub(super) trace: Option<PathBuf>,
    pub(super) layout: Layout,
    pub(super) report: Option<PathBuf>,
    pub(super) dir: Option<PathBuf>,
    /// Whether the trace goes into the live folder. A ring's trace goes there anyway, if it has no path of its own.
    pub(super) has_trace_in_dir: bool,
    /// The recording whose process has started this one, where that is known beforehand.
    #[cfg(recording)]
    pub(super) parent: Option<Parent>,
    /// Whether the program's reports add the calls of its workers, from the live folder.
    pub(super) counts_workers: bool,
    pub(super) filter: String,
    /// `splits`, `probes` and `time_limits` pair each value with the globs of the operators that it applies to.
    pub(super) splits: Vec<(String, String)>,
    pub(super) probes: Vec<(String, Arc<dyn ProbeMaker>)>,
    pub(super) time_limits: Vec<(String, Duration)>,
    pub(super) buffer_mb: usize,
    pub(super) on_full: OnFull,
    pub(super) min_duration: Duration,
    pub(super) overhead: Option<f64>,
    pub(super) flush_period: Duration,
    pub(super) schedule: Option<Schedule>,
    pub(super) gpu: Option<bool>,
    pub(super) gpu_kernels: bool,
    pub(super) gpu_memory: bool,
    #[cfg_attr(not(feature = "cuda"), allow(dead_code))]
    pub(super) gpu_record_limit: Option<u64>,
    #[cfg_attr(not(feature = "cuda"), allow(dead_code))]
    pub(super) gpu_teardown: bool,
    pub(super) clock: Option<fn() -> u64>,
}

impl Default for Config {
    fn default() -> Self {
        Self::new()
    }
}

impl Config {
    /// Aggregates only, and no file. No `OPSCOPE_*` variable changes its options.
    pub fn new() -> Self {
        Self {
            trace: None,
            layout: Layout::default(),
            report: None,
            dir: None,
            has_trace_in_dir: false,
            #[cfg(recording)]
            parent: None,
            counts_workers: false,
            filter: String::new(),
            splits: Vec::new(),
            probes: Vec::new(),
            time_limits: Vec::new(),
            buffer_mb: 64,
            on_full: OnFull::default(),
            min_duration: Duration::ZERO,
            overhead: None,
            flush_period: Duration::from_millis(100),
            schedule: None,
            gpu: None,
            gpu_kernels: true,
            gpu_memory: true,
            gpu_record_limit: None,
            gpu_teardown: false,
            clock: None,
        }
    }

    /// The defaults, with what the `OPSCOPE_*` variables change. An empty variable counts as
    /// unset, and a set-uid program ignores them all.
    ///
    /// # Errors
    /// If a variable is malformed. The error names it.
    pub fn from_env() -> Result<Self, Error> {
        if_recording!(
            super::environment::read(),
            super::options::read(|name| std::env::var_os(name).filter(|it| !it.is_empty()))
        )
    }

    /// Writes a trace. A path that ends in `.opscope` gets the compact native format, which the
    /// `opscope` command reads and exports. Any other gets Chrome's JSON, compressed if the path
    /// ends in `.gz`. `{pid}`, `{rank}` and `{host}` in the path are filled in.
    pub fn trace(self, path: impl Into<PathBuf>) -> Self {
        Self { trace: Some(path.into()), ..self }
    }

    /// Chooses between a bare array, the default, and `{"traceEvents": …}`.
    pub fn trace_form(self, form: TraceForm) -> Self {
        Self { layout: Layout { form, ..self.layout }, ..self }
    }

    /// Extends the trace of an earlier recording, finished or killed, in place of replacing it.
    /// Only plain JSON can be extended.
    pub fn append(self, append: bool) -> Self {
        Self { layout: Layout { append, ..self.layout }, ..self }
    }

    /// Writes the report, as `.json`, `.csv` or `.txt`, about once a second and at the finish. With `-`,
    /// prints the table on stderr at the finish. The path is filled in as a trace's is.
    pub fn report(self, path: impl Into<PathBuf>) -> Self {
        Self { report: Some(path.into()), ..self }
    }

    /// Keeps the recording in a live folder, where it outlives any end of the process, and where the
    /// `opscope` command can watch it. Processes may share a folder, and forked children record into
    /// it by themselves. It is made if it is missing, and its path is filled in as a trace's is.
    ///
    /// ```no_run
    /// // Then, in another terminal: opscope top /dev/shm/my-service
    /// let profiler = opscope::Config::new().dir("/dev/shm/my-service").start()?;
    /// # Ok::<(), opscope::Error>(())
    /// ```
    pub fn dir(self, folder: impl Into<PathBuf>) -> Self {
        Self { dir: Some(folder.into()), ..self }
    }

    /// Records only what matches: globs on `name` or `domain:name`, with commas between them and
    /// `-` before one that excludes. What is left out counts as its caller's own time.
    ///
    /// ```
    /// let config = opscope::Config::new().filter("blas:*, Linear::*, -*:axpy");
    /// ```
    pub fn filter(self, globs: impl Into<String>) -> Self {
        Self { filter: globs.into(), ..self }
    }

    /// Gives the operators that match `globs` a row for each value of `arguments`, which are keys
    /// of their `args`, with commas between. Their arguments are then evaluated even with no trace.
    ///
    /// ```
    /// // Rows such as `gemm [m=64, n=256]`.
    /// let config = opscope::Config::new().split_by("gemm", "m, n").split_by("nn:*", "shape");
    /// ```
    pub fn split_by(mut self, globs: impl Into<String>, arguments: &str) -> Self {
        let globs = globs.into();
        self.splits.extend(arguments.split(',').map(|key| (globs.clone(), key.trim().to_owned())));
        self
    }

    pub(crate) fn probe(mut self, globs: String, maker: Arc<dyn ProbeMaker>) -> Self {
        self.probes.push((globs, maker));
        self
    }

    /// The most MiB of trace events to hold. The default is 64.
    pub fn buffer_mb(self, buffer_mb: usize) -> Self {
        Self { buffer_mb, ..self }
    }

    /// What happens when that buffer is full.
    pub fn on_full(self, on_full: OnFull) -> Self {
        Self { on_full, ..self }
    }

    /// Writes the [ring](OnFull::Ring) out when a call that matches `globs` has taken longer than
    /// `limit`, at most once in ten seconds. For a future, that is the time from its start to its end.
    ///
    /// ```no_run
    /// use std::time::Duration;
    ///
    /// let ring = opscope::Config::new().trace("slow.opscope").on_full(opscope::OnFull::Ring);
    /// let profiler = ring.dump_on("request", Duration::from_millis(200)).start()?;
    /// # Ok::<(), opscope::Error>(())
    /// ```
    pub fn dump_on(mut self, globs: impl Into<String>, limit: Duration) -> Self {
        self.time_limits.push((globs.into(), limit));
        self
    }

    /// Leaves shorter spans out of the trace. The report still counts them.
    pub fn min_duration(self, min_duration: Duration) -> Self {
        Self { min_duration, ..self }
    }

    /// Times short calls only at random, so that timing adds about this share to an operator's time. It must be above
    /// 0 and below 1. By default every call is timed.
    ///
    /// Every call is still counted, with its work. The report marks each time that is an
    /// [estimate](crate::report::Estimate), and gives its error. A trace lacks the calls that were not timed.
    ///
    /// ```
    /// let config = opscope::Config::new().overhead(0.01); // as OPSCOPE_OVERHEAD=1%
    /// ```
    pub fn overhead(self, share: f64) -> Self {
        Self { overhead: Some(share), ..self }
    }

    /// How often the trace on disk is brought up to date. The default is 100 ms.
    pub fn flush_period(self, flush_period: Duration) -> Self {
        Self { flush_period, ..self }
    }

    /// Skips `skip` steps and records `record`, and does so `repeat` times, or without end if
    /// that is 0. Call [`step`](crate::step) at the end of each step.
    ///
    /// ```
    /// // Steps 100, 101 and 102, counting from 0.
    /// let profiler = opscope::Config::new().schedule(100, 3, 1).start()?;
    /// for _ in 0..10_000 {
    ///     // ... one step ...
    ///     opscope::step();
    /// }
    /// # Ok::<(), opscope::Error>(())
    /// ```
    pub fn schedule(self, skip: u64, record: u64, repeat: u64) -> Self {
        Self { schedule: Some(Schedule { skip, record, repeat }), ..self }
    }

    /// Whether to watch the GPUs. The default is yes.
    pub fn gpu(self, on: bool) -> Self {
        Self { gpu: Some(on), ..self }
    }

    /// Whether watching them includes the times of kernels, copies and memsets. The default is yes.
    pub fn gpu_kernels(self, on: bool) -> Self {
        Self { gpu_kernels: on, ..self }
    }

    /// Whether watching them includes the driver's allocations. The default is yes.
    pub fn gpu_memory(self, on: bool) -> Self {
        Self { gpu_memory: on, ..self }
    }

    /// After how many kernels, copies and memsets this process stops CUPTI's tracing, or zero for never. The default is five
    /// million with a CUPTI before 13.4 Update 1, which harms a long run, and otherwise zero.
    pub fn gpu_record_limit(self, records: u64) -> Self {
        Self { gpu_record_limit: Some(records), ..self }
    }

    /// Whether the finish detaches CUPTI from the driver, so that later launches are as fast as before.
    /// That can crash inside CUPTI, though only after the outputs are written. The default is no.
    pub fn gpu_teardown(self, on: bool) -> Self {
        Self { gpu_teardown: on, ..self }
    }

    /// For tests: a clock in nanoseconds.
    #[doc(hidden)]
    pub fn clock(self, now: fn() -> u64) -> Self {
        Self { clock: Some(now), ..self }
    }

    pub(super) fn min_duration_ns(&self) -> u64 {
        self.min_duration.as_nanos().try_into().unwrap_or(u64::MAX)
    }

    /// The options for a worker of `parent`. A worker has files of its own, and calls no `step`.
    #[cfg(recording)]
    pub(super) fn for_worker(self, parent: Parent) -> Self {
        Self {
            dir: Some(parent.folder.clone()),
            has_trace_in_dir: self.has_trace_in_dir || self.trace.is_some(),
            parent: Some(parent),
            counts_workers: false,
            layout: Layout::default(),
            trace: None,
            report: None,
            schedule: None,
            ..self
        }
    }

    /// Starts recording, unpaused. It first finishes a recording that the variables started.
    ///
    /// In a build without the `enable` feature it records nothing, and says so on stderr.
    ///
    /// # Errors
    /// If an option is invalid, an output cannot be opened, or the program's own recording is
    /// running already.
    pub fn start(self) -> Result<Profiler, Error> {
        Profiler::start(&self)
    }
}

/// Makes `report` and `finish` add the calls of the workers that record into the configuration's live folder.
pub fn counting_workers(config: Config) -> Config {
    Config { counts_workers: true, ..config }
}
