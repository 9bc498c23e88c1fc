//! Has PyTorch call us at the start and the end of its records, on every thread.

use std::ffi::c_void;

use super::record::Record;
use super::symbols::{RawCallback, RawRecord, Symbols};

/// The values of `at::RecordScope`.
#[derive(Clone, Copy)]
pub(in crate::torch) enum RecordKind {
    Operator = 0,
    AutogradNode = 1,
    /// A `record_function`, or a collective.
    Label = 7,
}

/// PyTorch may hold any of its locks during these calls, so they must never ask for the GIL.
pub(in crate::torch) trait Observer {
    const KIND: RecordKind;

    fn start(record: &Record<'_>);

    /// Takes the [id](Record::id) of a record that has started, perhaps on another thread.
    fn end(id: usize);
}

/// The observer is called until this is dropped, and after that for the ends of the records that have started.
pub(in crate::torch) struct Subscription {
    symbols: &'static Symbols,
    handle: u64,
}

impl Subscription {
    pub(in crate::torch) fn new<O: Observer>(
        symbols: &'static Symbols,
        needs_inputs: bool,
    ) -> Self {
        let callback = RawCallback {
            start: start_with_no_context::<O> as *const (),
            end: end::<O>,
            probability: 1.0,
            scopes: std::array::from_fn(|scope| scope == O::KIND as usize),
            needs_inputs,
            needs_outputs: false,
            needs_ids: false,
        };
        // SAFETY: the two functions have the signatures that PyTorch calls, and an extension is never unloaded.
        Self { symbols, handle: unsafe { (symbols.add_callback)(callback) } }
    }
}

impl Drop for Subscription {
    fn drop(&mut self) {
        (self.symbols.remove_callback)(self.handle);
    }
}

extern "C" fn start<O: Observer>(raw: RawRecord) {
    if let Some(symbols) = Symbols::get() {
        // SAFETY: PyTorch passes a record that is starting, and the borrow ends with this call.
        O::start(&unsafe { Record::new(raw, symbols) });
    }
}

extern "C" fn end<O: Observer>(raw: RawRecord, _context: *mut c_void) {
    O::end(raw.addr());
}

/// The callback returns a `std::unique_ptr`, which C++ does through a hidden first argument.
#[cfg(target_arch = "x86_64")]
extern "C" fn start_with_no_context<O: Observer>(
    context: &mut std::mem::MaybeUninit<usize>,
    raw: RawRecord,
) -> &mut usize {
    start::<O>(raw);
    context.write(0)
}

/// On Arm the hidden argument is in `x8`, which no signature in Rust can name.
// SAFETY: the code keeps C's convention. It marks a target of indirect calls, clears the result, and goes on in `start`.
#[cfg(target_arch = "aarch64")]
#[unsafe(naked)]
extern "C" fn start_with_no_context<O: Observer>(raw: RawRecord) {
    std::arch::naked_asm!("hint 34", "str xzr, [x8]", "b {}", sym start::<O>)
}
