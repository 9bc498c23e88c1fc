//! The samples on their way to a temporary file, so that the command's memory does not grow with the run.
//!
//! That file is a native trace whose frames have no symbols yet. A frame with no function has, as its line, the index of
//! its place.

use std::io::{self, Write};
use std::mem::take;
use std::path::Path;

use foldhash::HashMap;
use foldhash::fast::RandomState;
use indexmap::IndexSet;
use opscope_format::clock::Rate;
use opscope_format::native::NativeEncoder;
use opscope_format::record::samples::{
    CUT_STACK, Frame, KERNEL, Samples, State, Stretch, ThreadSamples,
};
use opscope_format::record::{Encoder, End, Record, Sink, Start};
use tempfile::{NamedTempFile, TempPath};

use super::unwind::Place;
use crate::read::StackSet;

/// A record is written when it has this many samples and stretches, or this many frames.
const RECORD_EVENTS: usize = 8192;
const RECORD_FRAMES: usize = 16_384;

/// Which thread something is of.
pub struct Identity<'a> {
    pub pid: u32,
    pub tid: u32,
    pub process: &'a str,
    pub name: &'a str,
}

pub struct Spool {
    file: NamedTempFile,
    encoder: NativeEncoder,
    /// The first failure to write. Nothing is written after it.
    pub outcome: io::Result<()>,
    places: IndexSet<Place, RandomState>,
    /// What every record says of the sampling.
    header: Samples,
    /// The record that is being filled.
    stacks: StackSet,
    threads: Vec<ThreadSamples>,
    /// The index in `threads` of each that has not ended, by its id.
    living: HashMap<u32, usize>,
    events: usize,
}

impl Spool {
    pub fn create(folder: &Path, start: &Start, header: Samples) -> io::Result<Self> {
        let mut encoder = NativeEncoder::default();
        encoder.record(&Record::Start(start));
        Ok(Self {
            file: NamedTempFile::new_in(folder)?,
            encoder,
            outcome: Ok(()),
            places: IndexSet::default(),
            header,
            stacks: StackSet::default(),
            threads: Vec::new(),
            living: HashMap::default(),
            events: 0,
        })
    }

    /// The number of a stack, which holds until the next sample or stretch has been added.
    pub fn stack(&mut self, places: &[Place], is_whole: bool, is_in_kernel: bool) -> u32 {
        let mut stack = if is_whole { 0 } else { self.named_frame(0, CUT_STACK) };
        for &place in places.iter().rev() {
            let line = self.places.insert_full(place).0 as u32;
            stack = self.stacks.add_frame(Frame { caller: stack, line, ..Frame::default() });
        }
        if is_in_kernel { self.named_frame(stack, KERNEL) } else { stack }
    }

    fn named_frame(&mut self, caller: u32, name: &str) -> u32 {
        let function = self.stacks.add_text(name);
        self.stacks.add_frame(Frame { caller, function, ..Frame::default() })
    }

    pub fn add_sample(&mut self, identity: &Identity<'_>, time: u64, stack: u32) {
        self.thread(identity).samples.push((time, stack));
        self.count_event();
    }

    pub fn add_stretch(&mut self, identity: &Identity<'_>, stretch: Stretch, channel: &str) {
        let channel = self.stacks.add_text(channel);
        self.thread(identity).stretches.push(Stretch { channel, ..stretch });
        if stretch.state == State::Watched {
            self.living.remove(&identity.tid);
        }
        self.count_event();
    }

    fn thread(
        &mut self,
        &Identity { pid, tid, process, name }: &Identity<'_>,
    ) -> &mut ThreadSamples {
        let place = *self.living.entry(tid).or_insert(self.threads.len());
        if place == self.threads.len() {
            self.threads.push(ThreadSamples { pid, tid, ..ThreadSamples::default() });
        }
        let thread = &mut self.threads[place];
        thread.process = self.stacks.add_text(process);
        thread.name = self.stacks.add_text(name);
        thread
    }

    fn count_event(&mut self) {
        self.events += 1;
        if self.events >= RECORD_EVENTS || self.stacks.frame_count() >= RECORD_FRAMES {
            self.write_record();
        }
    }

    fn write_record(&mut self) {
        self.living.clear();
        let threads = take(&mut self.threads);
        let mut record = Samples { threads, ..self.header.clone() };
        take(&mut self.stacks).fill(&mut record);
        self.events = 0;
        self.write(&Record::Samples(&record));
    }

    fn write(&mut self, record: &Record<'_>) {
        self.encoder.record(record);
        let bytes = take(&mut self.encoder.output().bytes);
        if self.outcome.is_ok() {
            self.outcome = self.file.write_all(&bytes);
        }
    }

    /// `losses` are the lost samples and switches. Gives the file, and the places that its frames refer to.
    pub fn finish(mut self, time: u64, losses: (u64, u64)) -> io::Result<(TempPath, Vec<Place>)> {
        (self.header.lost_samples, self.header.lost_switches) = losses;
        self.write_record();
        self.write(&Record::End(End { time, rate: Rate::ONE, report: None }));
        self.outcome?;
        Ok((self.file.into_temp_path(), self.places.into_iter().collect()))
    }
}
