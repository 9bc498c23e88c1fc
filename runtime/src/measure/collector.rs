//! The interface of a source of metrics.

use super::{Covers, Device, Reading};

/// A source of metrics.
///
/// ```
/// use opscope::measure::{Device, MetricCollector, Options, Reading, Value};
/// use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
///
/// static RETRIES: AtomicU64 = AtomicU64::new(0);
///
/// #[derive(Default)]
/// struct Retries {
///     first: u64,
///     last: u64,
/// }
///
/// impl MetricCollector for Retries {
///     fn start(&mut self, device: Device) -> bool {
///         self.first = RETRIES.load(Relaxed);
///         device == Device::Host
///     }
///
///     fn stop(&mut self, _: Device) {
///         self.last = RETRIES.load(Relaxed);
///     }
///
///     fn read(&mut self, _: Device) -> Vec<Reading> {
///         vec![Reading::new("retries", Value::Count((self.last - self.first) as f64))]
///     }
/// }
///
/// let work = || RETRIES.fetch_add(2, Relaxed);
/// let result = opscope::profile_function(work, &mut [Box::new(Retries::default())], &Options::new())?;
/// assert_eq!(result.mean("retries"), Some(2.0));
/// # Ok::<(), opscope::Error>(())
/// ```
///
/// A measurement calls `init` once, before the warm-up. In each repeat it starts every collector on
/// every device, makes the calls, stops them all in the reverse order, and only then reads any.
/// Last comes `finish`. A panic still leads to `stop` and `finish`, but to no `read`.
pub trait MetricCollector {
    /// Prepares for these devices. What is slow belongs here.
    fn init(&mut self, _devices: &[Device]) {}

    /// Begins to count. With `false` it declines the device, and is neither stopped nor read.
    fn start(&mut self, device: Device) -> bool;

    /// Ends the count. Other collectors are still running, so it should do nothing else.
    fn stop(&mut self, device: Device);

    /// What was counted between the start and the stop.
    fn read(&mut self, device: Device) -> Vec<Reading>;

    /// Gives up what `init` took. Another measurement may call `init` again.
    fn finish(&mut self) {}

    /// Waits until the device has done its work. It is called before any collector starts, and
    /// again after the last call, within the wall time.
    fn synchronize(&mut self, _device: Device) {}

    /// The device that is measured beside the host when the options name none.
    fn default_device(&self) -> Device {
        Device::Host
    }

    /// Whose work its metrics include.
    fn covers(&self) -> Covers {
        Covers::Unstated
    }

    /// What warnings call it.
    fn name(&self) -> &str {
        std::any::type_name::<Self>()
    }
}

/// Lends a collector, so that its owner can look at it afterwards.
impl<C: MetricCollector + ?Sized> MetricCollector for &mut C {
    fn init(&mut self, devices: &[Device]) {
        C::init(self, devices);
    }

    fn start(&mut self, device: Device) -> bool {
        C::start(self, device)
    }

    fn stop(&mut self, device: Device) {
        C::stop(self, device);
    }

    fn read(&mut self, device: Device) -> Vec<Reading> {
        C::read(self, device)
    }

    fn finish(&mut self) {
        C::finish(self);
    }

    fn synchronize(&mut self, device: Device) {
        C::synchronize(self, device);
    }

    fn default_device(&self) -> Device {
        C::default_device(self)
    }

    fn covers(&self) -> Covers {
        C::covers(self)
    }

    fn name(&self) -> &str {
        C::name(self)
    }
}
