//! The objects as C and Python have them: in MXNet's categories, and started and stopped by hand.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use opscope::{Event, Frame, MarkerScope, Running, Task};

use crate::{Counter, Details, Error, Result};

/// The category of events that were given no domain.
pub const EVENTS: &str = "event";

/// A group of names.
#[derive(Clone, Debug)]
pub struct Domain(String);

impl Domain {
    /// An empty name is an error.
    pub fn new(name: &str) -> Result<Self> {
        if name.is_empty() {
            return Err(Error::invalid("domain", name, "a name that is not empty"));
        }
        Ok(Self(name.to_owned()))
    }

    /// Its name.
    pub fn name(&self) -> &str {
        &self.0
    }

    /// Work that may overlap other work.
    pub fn task(&self, name: &str) -> Timer {
        Timer::new(Timed::Task(opscope::Domain::new(&self.0).task(name)))
    }

    /// One turn of a loop, in the category `domain,frame`.
    pub fn frame(&self, name: &str) -> Timer {
        Timer::new(Timed::Frame(opscope::Domain::new(format!("{},frame", self.0)).frame(name)))
    }

    /// A value that changes over time.
    pub fn counter(&self, name: &str) -> Counter {
        opscope::Domain::new(&self.0).counter(name).into()
    }

    /// A name for moments, in the category `domain,instant_marker`.
    pub fn marker(&self, name: &str) -> Marker {
        const MOST_SECTIONS: usize = 1024;
        let category = format!("{},instant_marker", self.0);
        let marker = opscope::Domain::new(&category).marker(name);
        let known = MARKED.iter().find(|(_, section)| section.0 == category).map(|(at, _)| at);
        let add = || MARKED.push((category, AtomicBool::new(false)));
        let section = known.or_else(|| (MARKED.count() < MOST_SECTIONS).then(add));
        Marker { marker, is_used: section.map(|at| &MARKED[at].1) }
    }
}

/// The markers' categories, each with whether it has been marked. Markers are in no report, but MXNet's layouts show an
/// empty section for each such category.
static MARKED: boxcar::Vec<(String, AtomicBool)> = boxcar::Vec::new();

/// The categories that have been marked since the last call.
pub(crate) fn take_marked() -> impl Iterator<Item = &'static str> {
    MARKED.iter().filter(|(_, it)| it.1.swap(false, Relaxed)).map(|(_, it)| it.0.as_str())
}

/// A name for moments in the trace.
#[derive(Clone, Copy, Debug)]
pub struct Marker {
    marker: opscope::Marker,
    is_used: Option<&'static AtomicBool>,
}

impl Marker {
    /// Marks this moment.
    #[inline]
    pub fn mark(&self, scope: MarkerScope, details: &Details) {
        let mut is_recorded = false;
        self.marker.mark_with(scope, |moment| {
            is_recorded = true;
            details.describe(moment);
        });
        if let Some(is_used) = self.is_used.filter(|it| is_recorded && !it.load(Relaxed)) {
            is_used.store(true, Relaxed);
        }
    }
}

#[derive(Clone, Copy, Debug)]
enum Timed {
    Task(Task),
    Frame(Frame),
    Event(Event),
}

/// A task, frame or event with the runs that have started. It may be re-entered, and shared
/// between threads. Dropping it stops them.
#[derive(Debug)]
pub struct Timer {
    timed: Timed,
    /// Each with the thread that started it, oldest first.
    runs: Vec<(usize, Running)>,
}

impl From<Event> for Timer {
    fn from(event: Event) -> Self {
        Self::new(Timed::Event(event))
    }
}

/// Tells the live threads apart.
#[inline]
pub fn this_thread() -> usize {
    thread_local!(static PLACE: u8 = const { 0 });
    PLACE.with(|place| std::ptr::from_ref(place).addr())
}

impl Timer {
    const MOST_RUNS: usize = 65_536;

    fn new(timed: Timed) -> Self {
        Self { timed, runs: Vec::new() }
    }

    /// Starts a run.
    #[inline]
    pub fn start(&mut self) -> Result {
        if self.runs.len() == Self::MOST_RUNS {
            return Err(Error::State("it has been started 65,536 times more than stopped"));
        }
        let running = match &self.timed {
            Timed::Task(task) => task.start(),
            Timed::Frame(frame) => frame.start(),
            Timed::Event(event) => event.start(),
        };
        self.runs.push((this_thread(), running));
        Ok(())
    }

    /// Stops this thread's newest run, or else the oldest of another thread.
    #[inline]
    pub fn stop(&mut self) -> Result {
        match self.runs.len() {
            0 => return Err(opscope::Error::NotStarted.into()),
            1 => self.runs.clear(),
            _ => {
                let thread = this_thread();
                drop(
                    self.runs
                        .remove(self.runs.iter().rposition(|run| run.0 == thread).unwrap_or(0)),
                );
            }
        }
        Ok(())
    }
}
