//! Collectors that are started, stopped and read together.

use std::panic::{self, AssertUnwindSafe};

use super::{Covers, Device, MetricCollector, Reading};

/// Dropping it stops and finishes the collectors, so a panic leaves none running.
pub(super) struct CollectorGroup<'a> {
    collectors: Vec<Box<dyn MetricCollector + 'a>>,
    devices: Vec<Device>,
    initialised: usize,
    /// The collectors, by index, and the devices that took part in the last start, in its order. The first
    /// `running` of them have not been stopped yet.
    started: Vec<(usize, Device)>,
    running: usize,
}

/// A reading, and where it came from.
pub(super) struct ReadingWithSource {
    pub(super) reading: Reading,
    pub(super) device: Device,
    pub(super) covers: Covers,
}

impl<'a> CollectorGroup<'a> {
    pub(super) fn new(collectors: Vec<Box<dyn MetricCollector + 'a>>, named: &[Device]) -> Self {
        let mut wanted = named.to_vec();
        if named.is_empty() {
            wanted.push(Device::Host);
            wanted.extend(collectors.iter().map(|collector| collector.default_device()));
        }
        let mut devices = Vec::new();
        for device in wanted {
            if !devices.contains(&device) {
                devices.push(device);
            }
        }
        // The full capacity is reserved now, so that `start` allocates nothing that a collector could count.
        let started = Vec::with_capacity(collectors.len() * devices.len());
        let mut group = Self { collectors, devices, initialised: 0, started, running: 0 };
        for index in 0..group.collectors.len() {
            group.collectors[index].init(&group.devices);
            group.initialised += 1;
        }
        group
    }

    pub(super) fn start(&mut self) {
        self.started.clear();
        for collector in &mut self.collectors {
            self.devices.iter().for_each(|&device| collector.synchronize(device));
        }
        for (index, collector) in self.collectors.iter_mut().enumerate() {
            for &device in &self.devices {
                if collector.start(device) {
                    self.started.push((index, device));
                    self.running += 1;
                }
            }
        }
    }

    /// Waits for the work that the running collectors are measuring.
    #[inline]
    pub(super) fn synchronize(&mut self) {
        for &(index, device) in self.started.iter().rev() {
            self.collectors[index].synchronize(device);
        }
    }

    pub(super) fn stop(&mut self) {
        while self.running > 0 {
            self.running -= 1;
            let (index, device) = self.started[self.running];
            self.collectors[index].stop(device);
        }
    }

    /// Adds to `all`. A name that is there already for its device gets a number: `cpu_time#2`.
    pub(super) fn read(&mut self, all: &mut Vec<ReadingWithSource>) {
        for &(index, device) in &self.started {
            let collector = &mut self.collectors[index];
            for mut reading in collector.read(device) {
                let (name, mut number) = (reading.name.clone(), 1);
                while all.iter().any(|it| it.device == device && it.reading.name == reading.name) {
                    number += 1;
                    reading.name = format!("{name}#{number}");
                }
                all.push(ReadingWithSource { reading, device, covers: collector.covers() });
            }
        }
    }

    /// A warning for each collector that took no device at the last start.
    pub(super) fn idle(&self) -> impl Iterator<Item = String> {
        let is_idle = |&index: &usize| self.started.iter().all(|started| started.0 != index);
        (0..self.collectors.len()).filter(is_idle).map(|index| {
            let devices: Vec<_> = self.devices.iter().map(Device::to_string).collect();
            let name = self.collectors[index].name();
            format!("the collector `{name}` declined every device ({})", devices.join(", "))
        })
    }
}

impl Drop for CollectorGroup<'_> {
    /// One collector's panic neither keeps the others running nor aborts an unwinding thread.
    fn drop(&mut self) {
        let mut first_panic = None;
        while self.running > 0 {
            let _ = panic::catch_unwind(AssertUnwindSafe(|| self.stop()));
        }
        for collector in self.collectors[..self.initialised].iter_mut().rev() {
            let outcome = panic::catch_unwind(AssertUnwindSafe(|| collector.finish()));
            first_panic = first_panic.or(outcome.err());
        }
        if let Some(payload) = first_panic.filter(|_| !std::thread::panicking()) {
            panic::resume_unwind(payload);
        }
    }
}
