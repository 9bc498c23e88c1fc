//! A stream's time, from a pair of CUDA events.

use std::sync::Arc;

use cudarc::driver::sys::{CUevent_flags, CUstreamCaptureStatus};
use cudarc::driver::{CudaEvent, CudaStream, DriverError};

use crate::measure::{Covers, Device, MetricCollector, Reading, Unavailable, Value};

/// Collects `stream_time`: from a CUDA event before a repeat's calls to one after them.
///
/// ```no_run
/// use opscope::measure::{CudaEvents, Options};
///
/// let stream = cudarc::driver::CudaContext::new(0)?.default_stream();
/// let launch = || { /* launches on `stream` */ };
/// let events = Box::new(CudaEvents::new(&stream));
/// println!("{}", opscope::profile_function(launch, &mut [events], &Options::new())?);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
///
/// It needs neither CUPTI nor the `enable` feature. The time includes the gaps between kernels, so
/// for short kernels it is that of the launches. It waits for the stream at both ends of a repeat.
#[derive(Debug)]
pub struct CudaEvents {
    stream: Arc<CudaStream>,
    is_running: bool,
    /// The two events, or the first thing that went wrong in this repeat.
    events: Result<[CudaEvent; 2], Unavailable>,
}

impl CudaEvents {
    /// Times one stream, and declines every device but that stream's.
    pub fn new(stream: &Arc<CudaStream>) -> Self {
        let events =
            Err(Unavailable::new("it was not started", "call `synchronize`, then `start`"));
        Self { stream: Arc::clone(stream), is_running: false, events }
    }

    /// Waits for the stream, and makes the events of the next repeat.
    fn prepare(&self) -> Result<[CudaEvent; 2], Unavailable> {
        self.check_live()?;
        self.stream.synchronize().map_err(failed)?;
        let event = || self.stream.context().new_event(Some(CUevent_flags::CU_EVENT_DEFAULT));
        Ok([event().map_err(failed)?, event().map_err(failed)?])
    }

    /// Fails if the stream is being captured. An event would become part of the graph, and a wait would invalidate
    /// the capture.
    fn check_live(&self) -> Result<(), Unavailable> {
        match self.stream.capture_status().map_err(failed)? {
            CUstreamCaptureStatus::CU_STREAM_CAPTURE_STATUS_NONE => Ok(()),
            _ => {
                Err(Unavailable::new("the stream is being captured", "measure the graph's launch"))
            }
        }
    }

    fn try_with(&mut self, step: impl FnOnce(&Self, &[CudaEvent; 2]) -> Result<(), Unavailable>) {
        if let Ok(events) = &self.events
            && let Err(why) = step(self, events)
        {
            self.events = Err(why);
        }
    }
}

fn failed(error: DriverError) -> Unavailable {
    let reason = format!("the CUDA driver gave {:?}", error.0);
    Unavailable::new(reason, "check the results of the function's own launches")
}

impl MetricCollector for CudaEvents {
    fn synchronize(&mut self, device: Device) {
        if self.is_running {
            // The second event is recorded before the wait, so that the stream's time does not include the wait.
            self.try_with(|this, [_, end]| {
                this.check_live()?;
                end.record(&this.stream).and_then(|()| end.synchronize()).map_err(failed)
            });
        } else if device == self.default_device() {
            self.events = self.prepare();
        }
    }

    fn start(&mut self, device: Device) -> bool {
        if device != self.default_device() {
            return false;
        }
        self.is_running = true;
        self.try_with(|this, [start, _]| start.record(&this.stream).map_err(failed));
        true
    }

    fn stop(&mut self, _: Device) {
        self.is_running = false;
    }

    fn read(&mut self, _: Device) -> Vec<Reading> {
        let events = self.events.as_ref().map_err(Unavailable::clone);
        let milliseconds = events.and_then(|[start, end]| start.elapsed_ms(end).map_err(failed));
        vec![Reading::of(
            "stream_time",
            milliseconds.map(|ms| Value::Duration(f64::from(ms) * 1e6)),
        )]
    }

    fn default_device(&self) -> Device {
        Device::Cuda(self.stream.context().ordinal() as u16)
    }

    fn covers(&self) -> Covers {
        Covers::Stream
    }

    fn name(&self) -> &str {
        "CudaEvents"
    }
}
