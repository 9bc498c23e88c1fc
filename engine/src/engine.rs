//! The trait, and its two implementations.

use std::fmt;
use std::num::NonZero;
use std::sync::Arc;
use std::thread::available_parallelism;

use rayon_core::ThreadPoolBuilder;

use crate::access::{Access, Mode};
use crate::route::{Route, Routed};
use crate::scheduler::Scheduler;
use crate::{AnyVar, Error, Operator, running};

/// A main thread's usual stack, so that what nests on the naive engine fits on a worker too.
const WORKER_STACK_BYTES: usize = 8 << 20;

/// Runs operators in the order that their variables demand: on each variable, push order holds,
/// consecutive readers may overlap, and a writer is alone.
///
/// A call made by an operator's code belongs to that operator, whether it goes through the
/// [`Context`](crate::Context) or the engine: a push makes a sub-operator, and a wait covers
/// only the operator's descendants. The trait is sealed.
pub trait Engine: Routed + Send + Sync {
    /// Queues an operator. If it fails or panics, the variables that it writes are poisoned,
    /// and later operators that use them are skipped and poison theirs. A wait gives the error.
    fn push(&self, operator: Operator) {
        self.route().push(operator);
    }

    /// Waits for the operators pushed so far that write `var`. If it is poisoned, this gives
    /// the error, once, and the variable can be used again.
    fn wait_for(&self, var: &dyn AnyVar) -> Result<(), Error> {
        self.route().take_turn(Access { var: var.key(), mode: Mode::Read }).map(drop)
    }

    /// Waits for all operators pushed so far, and clears all poison. It gives the first error,
    /// in push order, that no wait has given yet.
    fn wait_all(&self) -> Result<(), Error> {
        self.route().wait_all()
    }
}

/// The engine that runs each operator inside its push, on the pushing thread.
///
/// A push blocks only while a deferred operator, or another thread's, has its variables.
pub struct Naive(Arc<Scheduler>);

impl Naive {
    /// Makes an engine. It starts no thread.
    pub fn new() -> Self {
        Self(Scheduler::new(None))
    }
}

impl Default for Naive {
    fn default() -> Self {
        Self::new()
    }
}

/// The engine that runs operators on a pool of workers, oldest ready operator first.
///
/// Dropping it waits until the workers have run all that they can. Errors that no wait has
/// taken are dropped with it.
pub struct Threaded(Arc<Scheduler>);

impl Threaded {
    /// Starts one worker for each core that the process may use.
    pub fn new() -> Result<Self, Error> {
        Self::with_workers(available_parallelism().map_or(1, NonZero::get))
    }

    /// Starts `workers` threads, named `engine-worker-0` and so on. One is enough for any graph.
    pub fn with_workers(workers: usize) -> Result<Self, Error> {
        if workers == 0 {
            let (value, expected) = (workers.to_string(), "at least 1");
            return Err(Error::InvalidSetting {
                setting: "number of workers".into(),
                value,
                expected: expected.into(),
            });
        }
        let pool = ThreadPoolBuilder::new()
            .num_threads(workers)
            .stack_size(WORKER_STACK_BYTES)
            .thread_name(|index| format!("engine-worker-{index}"))
            .build()
            .map_err(|cause| Error::Workers { cause: cause.to_string() })?;
        Ok(Self(Scheduler::new(Some(pool))))
    }
}

impl Drop for Threaded {
    fn drop(&mut self) {
        // If this thread is inside one of the engine's operators, the workers may be waiting for it, so waiting for
        // them could deadlock.
        if running::innermost_of(&self.0).is_none() {
            self.0.close();
        }
    }
}

impl Engine for Naive {}
impl Engine for Threaded {}
impl<E: Engine + ?Sized> Engine for Box<E> {}
impl<E: Engine + ?Sized> Engine for Arc<E> {}

impl Routed for Naive {
    fn route(&self) -> Route<'_> {
        Route::here(&self.0)
    }
}

impl Routed for Threaded {
    fn route(&self) -> Route<'_> {
        Route::here(&self.0)
    }
}

impl<E: Routed + ?Sized> Routed for Box<E> {
    fn route(&self) -> Route<'_> {
        E::route(self)
    }
}

impl<E: Routed + ?Sized> Routed for Arc<E> {
    fn route(&self) -> Route<'_> {
        E::route(self)
    }
}

impl fmt::Debug for Naive {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Naive")
    }
}

impl fmt::Debug for Threaded {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Threaded").field("workers", &self.0.workers()).finish()
    }
}
