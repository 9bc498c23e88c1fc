//! The bounded pool of timestamp queries.
//!
//! An encoder takes *slots* from it, each with room for a few passes. The slot's stamps are copied out at the end of the same
//! command buffer, and it comes back when they have been read. Slots share a few large query sets, because Metal allows a
//! process only 32.

use std::pin::pin;
use std::sync::{Arc, Mutex, RwLock};
use std::task::{Context, Poll, Waker};

use ::wgpu;

use crate::gpu::{Queue, Work};
use crate::os;

const PASSES_IN_A_SLOT: u32 = 32;
const QUERIES_IN_A_SLOT: u32 = 2 * PASSES_IN_A_SLOT;
const SLOTS_IN_A_SET: u32 = wgpu::QUERY_SET_MAX_QUERIES / QUERIES_IN_A_SLOT;
const MOST_SLOTS: u32 = 8 * SLOTS_IN_A_SET;
const BYTES_FOR_A_PASS: u64 = 2 * wgpu::QUERY_SIZE as u64;
const LABEL: Option<&str> = Some("opscope");

const NO_TIMESTAMPS: &str = "its device lacks wgpu's TIMESTAMP_QUERY: the adapter must have that, and `request_device` must ask for it";
const NO_SLOT: &str = "too many encoders had passes that were not yet submitted and read: put more passes in each, or submit and poll more often";
const REFUSED: &str = "the device could not make a query set or a buffer for its times";

#[derive(Debug)]
pub(super) struct Queries {
    device: wgpu::Device,
    has_timestamps: bool,
    queue: Queue,
    stamps: fn(u64) -> u64,
    slots: Mutex<Slots>,
    /// Shared while a buffer has a view, since wgpu panics if its device is destroyed then.
    views: RwLock<()>,
}

#[derive(Debug, Default)]
struct Slots {
    free: Vec<Slot>,
    made: u32,
    newest_set: Option<wgpu::QuerySet>,
    /// Whether the device has refused one, after which it is not asked again.
    was_refused: bool,
}

#[derive(Clone, Debug)]
struct Slot {
    set: wgpu::QuerySet,
    first_query: u32,
    /// A buffer that queries are resolved to cannot be mapped, so there are two.
    resolved: wgpu::Buffer,
    readable: wgpu::Buffer,
}

/// The passes that share a slot, which is given back when this is dropped.
#[derive(Debug)]
pub(super) struct Batch {
    queries: Arc<Queries>,
    slot: Slot,
    passes: Vec<Work>,
}

impl Queries {
    pub(super) fn new(device: &wgpu::Device, queue: Queue, stamps: fn(u64) -> u64) -> Self {
        let has_timestamps = device.features().contains(wgpu::Features::TIMESTAMP_QUERY);
        let (slots, views) = Default::default();
        Self { device: device.clone(), has_timestamps, queue, stamps, slots, views }
    }

    /// Waits for any stamps that are being read, and lets no others be read while the result lives.
    pub(super) fn exclude_views(&self) -> impl Sized {
        self.views.write()
    }

    /// Gives where a pass is to write its stamps, unless it is not timed.
    pub(super) fn begin_pass<'a>(
        self: &Arc<Self>,
        batches: &'a mut Vec<Batch>,
        descriptor: &wgpu::ComputePassDescriptor<'_>,
    ) -> Option<wgpu::ComputePassTimestampWrites<'a>> {
        let work = self.queue.begin(descriptor.label.unwrap_or_default())?;
        if descriptor.timestamp_writes.is_some() {
            work.lose("its pass has timestamp writes of its own");
            return None;
        }
        if batches.last().is_none_or(|batch| batch.passes.len() as u32 == PASSES_IN_A_SLOT) {
            match self.take_slot() {
                Ok(slot) => {
                    batches.push(Batch { queries: Arc::clone(self), slot, passes: Vec::new() })
                }
                Err(reason) => {
                    work.lose(reason);
                    return None;
                }
            }
        }
        let Batch { slot, passes, .. } = batches.last_mut()?;
        let start = slot.first_query + 2 * passes.len() as u32;
        passes.push(work);
        Some(wgpu::ComputePassTimestampWrites {
            query_set: &slot.set,
            beginning_of_pass_write_index: Some(start),
            end_of_pass_write_index: Some(start + 1),
        })
    }

    fn take_slot(&self) -> Result<Slot, &'static str> {
        let slots = &mut *os::lock(&self.slots);
        if let Some(slot) = slots.free.pop() {
            Ok(slot)
        } else if !self.has_timestamps {
            Err(NO_TIMESTAMPS)
        } else if slots.was_refused {
            Err(REFUSED)
        } else if slots.made == MOST_SLOTS {
            Err(NO_SLOT)
        } else {
            let slot = without_errors(&self.device, || self.make_slot(slots));
            slots.was_refused = slot.is_none();
            slot.ok_or(REFUSED)
        }
    }

    fn make_slot(&self, slots: &mut Slots) -> Slot {
        let place = slots.made % SLOTS_IN_A_SET;
        slots.made += 1;
        let set = slots.newest_set.take().filter(|_| place > 0).unwrap_or_else(|| {
            self.device.create_query_set(&wgpu::QuerySetDescriptor {
                label: LABEL,
                ty: wgpu::QueryType::Timestamp,
                count: wgpu::QUERY_SET_MAX_QUERIES,
            })
        });
        let buffer = |usage| {
            let size = u64::from(PASSES_IN_A_SLOT) * BYTES_FOR_A_PASS;
            let descriptor =
                wgpu::BufferDescriptor { label: LABEL, size, usage, mapped_at_creation: false };
            self.device.create_buffer(&descriptor)
        };
        Slot {
            set: slots.newest_set.insert(set).clone(),
            first_query: place * QUERIES_IN_A_SLOT,
            resolved: buffer(wgpu::BufferUsages::QUERY_RESOLVE | wgpu::BufferUsages::COPY_SRC),
            readable: buffer(wgpu::BufferUsages::MAP_READ | wgpu::BufferUsages::COPY_DST),
        }
    }
}

/// Keeps the errors of our own calls from the program's handler, which by default panics.
fn without_errors<T>(device: &wgpu::Device, make: impl FnOnce() -> T) -> Option<T> {
    use wgpu::ErrorFilter::{Internal, OutOfMemory, Validation};
    let scopes = [Internal, OutOfMemory, Validation].map(|filter| device.push_error_scope(filter));
    let made = make();
    let mut has_failed = false;
    for scope in scopes.into_iter().rev() {
        // Outside a browser the answer is ready at once.
        let answer = pin!(scope.pop()).poll(&mut Context::from_waker(Waker::noop()));
        has_failed |= matches!(answer, Poll::Ready(Some(_)));
    }
    (!has_failed).then_some(made)
}

impl Batch {
    pub(super) fn resolve(&self, encoder: &mut wgpu::CommandEncoder) {
        let Slot { set, first_query, resolved, readable } = &self.slot;
        let passes = self.passes.len() as u32;
        encoder.resolve_query_set(set, *first_query..first_query + 2 * passes, resolved, 0);
        encoder.copy_buffer_to_buffer(
            resolved,
            0,
            readable,
            0,
            u64::from(passes) * BYTES_FOR_A_PASS,
        );
    }

    pub(super) fn submit(&mut self) {
        for pass in &mut self.passes {
            pass.submit();
        }
    }

    pub(super) fn lose(mut self, reason: &'static str) {
        for pass in self.passes.drain(..) {
            pass.lose(reason);
        }
    }

    pub(super) fn read_when_done(self) {
        self.slot.readable.clone().map_async(wgpu::MapMode::Read, .., move |mapped| {
            if mapped.is_ok() {
                self.read();
            }
        });
    }

    fn read(mut self) {
        let queries = Arc::clone(&self.queries);
        let Ok(shared) = queries.views.try_read() else { return };
        let Ok(view) = self.slot.readable.get_mapped_range(..) else { return };
        let (words, _) = view.as_chunks();
        let stamp = |word: [u8; 8]| (self.queries.stamps)(u64::from_le_bytes(word));
        let ticks =
            Vec::from_iter(words.chunks_exact(2).map(|pair| stamp(pair[0])..stamp(pair[1])));
        drop(view);
        self.slot.readable.unmap();
        drop(shared);
        self.queries.queue.report(self.passes.drain(..).zip(ticks));
    }
}

impl Drop for Batch {
    fn drop(&mut self) {
        os::lock(&self.queries.slots).free.push(self.slot.clone());
    }
}
