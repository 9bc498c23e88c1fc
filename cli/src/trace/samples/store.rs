//! The samples and the pauses of each thread.

use anyhow::{Result, ensure};
use opscope_format::names::IdMap;
use opscope_format::record::samples::State;
use opscope_format::report::sampled::Sampling;

use super::claims::{Claimant, Claims, Moment, Owner};
use crate::read::{NONE, SampleRecord, StackSet, Tables, Warning, Window, limits, room, spanning};

pub struct Sample {
    pub time: i64,
    /// Its number in [`Samples::stacks`].
    pub stack: u32,
    pub owner: Owner,
}

/// A time in which a thread had no core.
#[derive(Clone)]
pub struct Pause {
    pub start: i64,
    pub end: i64,
    /// For a sleep, the text of the kernel's function that it was in, or zero. A preemption has [`PREEMPTED`].
    channel: u32,
    pub owner: Owner,
}

const PREEMPTED: u32 = u32::MAX;
/// How far back the threads that have had one id are followed.
const MOST_WITH_ONE_ID: usize = 256;

impl Pause {
    pub fn ns(&self) -> u64 {
        self.end.abs_diff(self.start)
    }

    pub fn is_sleep(&self) -> bool {
        self.channel != PREEMPTED
    }

    /// The kernel's function that it slept in, if that was seen.
    pub fn channel<'a>(&self, stacks: &'a StackSet) -> Option<&'a str> {
        (self.is_sleep() && self.channel != 0).then(|| stacks.text(self.channel))
    }
}

impl Moment for Sample {
    fn time(&self) -> i64 {
        self.time
    }

    fn owner(&mut self) -> &mut Owner {
        &mut self.owner
    }
}

impl Moment for Pause {
    fn time(&self) -> i64 {
        self.start.midpoint(self.end)
    }

    fn owner(&mut self) -> &mut Owner {
        &mut self.owner
    }
}

#[derive(Default)]
pub struct SampledThread {
    /// Which of the input's recordings of samples it is from, and its process's id there.
    pub process: (u32, u32),
    tid: u32,
    /// The texts of its process's name and of its own.
    pub process_name: u32,
    pub name: u32,
    pub period_ns: u64,
    /// Its track, once the trace is linked.
    pub track: u32,
    pub has_spans: bool,
    /// These two are in order of time.
    pub samples: Vec<Sample>,
    pub pauses: Vec<Pause>,
    /// When it was watched. That is stored at its end, so any later record with its id is of another thread.
    life: Option<(i64, i64)>,
    /// The index of the thread that had its id before it, as a process has before `exec`.
    earlier: Option<u32>,
    sample_claims: Claims,
    pause_claims: Claims,
}

impl SampledThread {
    pub fn watched_ns(&self) -> u64 {
        self.life.map_or(0, |(start, end)| end.abs_diff(start))
    }

    fn keep_within(&mut self, window: Window) {
        self.samples.retain(|sample| window.overlaps(sample.time, sample.time));
        for pause in &mut self.pauses {
            (pause.start, pause.end) = window.clip(pause.start, pause.end);
        }
        self.pauses.retain(|pause| pause.ns() > 0);
        self.life = self
            .life
            .map(|(start, end)| window.clip(start, end))
            .filter(|(start, end)| start < end);
    }
}

#[derive(Default)]
pub struct Samples {
    pub stacks: StackSet,
    pub threads: Vec<SampledThread>,
    /// The rate and the losses, if the trace has samples.
    pub sampling: Option<Sampling>,
    /// The latest thread with each process id and thread id, as an index.
    places: IdMap<(u32, u32), u32>,
    /// By track, once it has had a span: the index of its thread, or [`NONE`].
    by_track: Vec<Option<u32>>,
    /// The times outside which nothing counts.
    window: Option<Window>,
}

impl Samples {
    pub fn add(&mut self, record: &SampleRecord<'_>) -> Result<()> {
        let &SampleRecord { recording, zero, window, samples } = record;
        self.window = Some(window);
        let sampling =
            self.sampling.get_or_insert(Sampling { has_kernel: true, ..Sampling::default() });
        sampling.period_ns = sampling.period_ns.max(samples.period_ns);
        sampling.has_kernel &= samples.has_kernel;
        sampling.lost_samples = sampling.lost_samples.saturating_add(samples.lost_samples);
        sampling.lost_switches = sampling.lost_switches.saturating_add(samples.lost_switches);
        let (texts, frames) = self.stacks.add_all(samples);
        ensure!(
            self.stacks.text_count().max(self.threads.len()) <= limits::NAMES,
            "the sampled functions or threads are over the limit of {}",
            limits::NAMES
        );
        let time = |ns| zero.saturating_add_unsigned(ns);
        for part in &samples.threads {
            let thread = self.thread((recording, part.pid), part.tid);
            thread.process_name = texts[part.process as usize];
            thread.name = texts[part.name as usize];
            thread.period_ns = samples.period_ns;
            // Only a damaged or made-up file has times that go back. They are moved up, since claims need them in order.
            for &(ns, stack) in &part.samples {
                let time = time(ns).max(thread.samples.last().map_or(i64::MIN, |last| last.time));
                if window.overlaps(time, time) {
                    let stack = frames[stack as usize];
                    room::push(&mut thread.samples, Sample { time, stack, owner: Owner::NOBODY });
                }
            }
            for stretch in &part.stretches {
                let (start, end) = window.clip(time(stretch.start), time(stretch.end));
                let channel = match stretch.state {
                    State::Watched => {
                        thread.life = Some((time(stretch.start), time(stretch.end)));
                        continue;
                    }
                    State::Asleep => texts[stretch.channel as usize],
                    State::Preempted => PREEMPTED,
                };
                let start = start.max(thread.pauses.last().map_or(i64::MIN, |last| last.end));
                if start < end {
                    room::push(
                        &mut thread.pauses,
                        Pause { start, end, channel, owner: Owner::NOBODY },
                    );
                }
            }
        }
        Ok(())
    }

    fn thread(&mut self, process: (u32, u32), tid: u32) -> &mut SampledThread {
        let place = self.places.entry((process.1, tid)).or_insert(NONE);
        let known = self.threads.get(*place as usize).filter(|known| known.process == process);
        if known.is_none_or(|known| known.life.is_some()) {
            let earlier = known.map(|_| *place);
            *place = self.threads.len() as u32;
            self.threads.push(SampledThread {
                process,
                tid,
                earlier,
                track: NONE,
                ..SampledThread::default()
            });
        }
        &mut self.threads[*place as usize]
    }

    fn find(&self, tables: &Tables, track: u32) -> Option<u32> {
        let pid = tables.process_of(track).id.parse().ok()?;
        let track = &tables.tracks[track as usize];
        self.places.get(&(pid, track.id.parse().ok()?)).copied().filter(|_| !track.is_lane)
    }

    /// The index of a thread, and those of the earlier ones with its id.
    fn with_same_id(&self, place: u32) -> impl Iterator<Item = u32> {
        let first = Some(place).filter(|&it| it != NONE);
        std::iter::successors(first, |&it| self.threads[it as usize].earlier).take(MOST_WITH_ONE_ID)
    }

    /// Gives a span all that its track did meanwhile, and that no span inside it has taken.
    #[inline]
    pub fn claim(&mut self, tables: &Tables, track: u32, span: &Claimant) {
        if self.by_track.len() <= track as usize {
            self.by_track.resize(track as usize + 1, None);
        }
        let known = self.by_track[track as usize];
        let place = known.unwrap_or_else(|| self.find(tables, track).unwrap_or(NONE));
        self.by_track[track as usize] = Some(place);
        let had_not_ended =
            |&it: &u32| self.threads[it as usize].life.is_some_and(|(_, end)| span.start < end);
        let place =
            self.with_same_id(place).skip(1).take_while(had_not_ended).last().unwrap_or(place);
        if let Some(thread) = self.threads.get_mut(place as usize) {
            thread.has_spans = true;
            thread.sample_claims.claim(&mut thread.samples, span);
            thread.pause_claims.claim(&mut thread.pauses, span);
        }
    }

    /// Takes pairs of the indices of bound work and of the call that bound it, whose self time that work is.
    pub fn move_to_binders(&mut self, bound_work: &[(u32, u32)]) {
        if self.sampling.is_none() {
            return;
        }
        let binders = IdMap::from_iter(bound_work.iter().copied());
        for thread in &mut self.threads {
            let of_samples = thread.samples.iter_mut().map(Moment::owner);
            for owner in of_samples.chain(thread.pauses.iter_mut().map(Moment::owner)) {
                *owner = binders.get(&owner.0).map_or(*owner, |&binder| Owner(binder));
            }
        }
    }

    /// The thread that a track's spans were joined to.
    fn of_track(&self, track: u32) -> Option<u32> {
        (*self.by_track.get(track as usize)?).filter(|&place| place != NONE)
    }

    /// A track's pauses in order, if it has spans and was sampled.
    pub fn pauses_of(&self, track: u32) -> Option<Vec<Pause>> {
        let mut pauses = Vec::<Pause>::new();
        for place in Vec::from_iter(self.with_same_id(self.of_track(track)?)).into_iter().rev() {
            let since = pauses.last().map_or(i64::MIN, |last| last.end);
            pauses.extend(
                self.threads[place as usize].pauses.iter().filter(|it| it.start >= since).cloned(),
            );
        }
        Some(pauses)
    }

    /// Whether any span of a process was joined to samples.
    pub fn has_process(&self, tables: &Tables, process: u32) -> bool {
        let mut tracks = tables.tracks.iter().zip(0..);
        tracks.any(|(it, track)| it.process == process && self.of_track(track).is_some())
    }

    /// The first and the last moment at which any thread was watched.
    pub fn extent(&self) -> Option<(i64, i64)> {
        self.threads.iter().filter_map(|thread| thread.life).reduce(spanning)
    }

    /// Once all spans are in: gives each thread its track, and drops what lies outside its process's trace.
    pub fn finish(&mut self, tables: &mut Tables) -> Result<()> {
        if self.sampling.is_none() {
            return Ok(());
        }
        let mut processes = IdMap::default();
        for track in 0..tables.tracks.len() as u32 {
            let claimed = self.by_track.get(track as usize).copied().flatten();
            let place = claimed.or_else(|| self.find(tables, track)).unwrap_or(NONE);
            if let Some(thread) = self.threads.get_mut(place as usize) {
                thread.track = track;
                processes.insert(thread.process, tables.tracks[track as usize].process);
            }
        }
        let traced = traced_parts(tables);
        // A process is named after the last program that it ran.
        for thread in self.threads.iter_mut().rev() {
            // What is in a damaged block is lost, and a thread's life is stored only once, at its end.
            if thread.life.is_none() {
                let samples = thread.samples.iter().map(|sample| (sample.time, sample.time));
                let pauses = thread.pauses.iter().map(|pause| (pause.start, pause.end));
                thread.life = samples.chain(pauses).reduce(spanning);
            }
            let (recording, pid) = thread.process;
            let new = || tables.add_process(&pid.to_string(), u32::MAX - recording);
            let process = *processes.entry(thread.process).or_insert_with(new);
            let window = traced.get(&process).copied().or(self.window);
            thread.keep_within(window.unwrap_or(Window::ALL));
            if thread.track == NONE {
                thread.track = tables.thread(process, &thread.tid.to_string())?;
            }
            let name = |text| self.stacks.text(text).to_owned();
            tables.processes[process as usize]
                .name
                .get_or_insert_with(|| name(thread.process_name));
            tables.tracks[thread.track as usize]
                .name
                .get_or_insert_with(|| name(thread.name).into());
        }
        let with_spans =
            tables.tracks.iter().zip(&self.by_track).filter(|(_, place)| place.is_some());
        let unsampled = with_spans.map(|(track, _)| track.process);
        let sampled = foldhash::HashSet::from_iter(processes.into_values());
        for process in std::collections::BTreeSet::from_iter(unsampled) {
            if !sampled.contains(&process) {
                tables
                    .warnings
                    .push(Warning::NotSampled(tables.processes[process as usize].id.clone()));
            }
        }
        Ok(())
    }
}

/// By process, where its trace is only a part of its recording, as a capture is: the time which that part covers. The
/// sampler runs for a little longer, and what it sees then would seem to be in no scope.
fn traced_parts(tables: &Tables) -> IdMap<u32, Window> {
    let mut extents = IdMap::<u32, (bool, (i64, i64))>::default();
    for recording in tables.recordings.iter().filter(|it| it.identity.is_some()) {
        let (is_part, extent) =
            extents.entry(recording.process).or_insert((true, recording.extent()));
        *is_part &= recording.from > recording.zero;
        *extent = spanning(*extent, recording.extent());
    }
    let parts = extents.into_iter().filter(|(_, (is_part, _))| *is_part);
    parts.map(|(process, (_, (from, to)))| (process, Window { from, to })).collect()
}
