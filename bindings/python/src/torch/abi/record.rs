//! Reads a record that is starting: its name, its autograd node and its inputs.

use std::ffi::CStr;
use std::marker::PhantomData;

use super::symbols::{RawRecord, Symbols};

/// Offsets in a record.
pub(super) const SEQUENCE_NUMBER: usize = 200;
pub(super) const INPUTS: usize = 208;
pub(super) const INPUT_COUNT: usize = 216;
pub(super) const FORWARD_THREAD: usize = 304;
/// The offset of the `std::vector` in a `c10::ListImpl`.
pub(super) const LIST_ITEMS: usize = 16;
/// The bit in a `c10::TensorImpl` that is set if reading its sizes runs code.
pub(super) const CUSTOM_SIZES: u8 = 8;

/// # Safety
/// There must be an initialised `T` at that offset.
#[inline]
pub(super) unsafe fn field<T: Copy>(object: *const u8, offset: usize) -> T {
    // SAFETY: the caller vouches for it.
    unsafe { object.add(offset).cast::<T>().read_unaligned() }
}

/// A `c10::IValue`. Only the first byte of a bool's payload is set.
#[repr(C)]
pub(super) struct RawValue {
    payload: std::mem::MaybeUninit<u64>,
    pub(super) tag: u32,
}

impl RawValue {
    /// # Safety
    /// The value must hold a `T`.
    #[inline]
    pub(super) unsafe fn payload<T: Copy>(&self) -> T {
        // SAFETY: the caller vouches for it.
        unsafe { field(self.payload.as_ptr().cast(), 0) }
    }

    /// # Safety
    /// The value must hold a list.
    #[inline]
    pub(super) unsafe fn items(&self) -> (*const Self, usize) {
        // SAFETY: a vector begins with the pointers to its first item and past its last.
        let [first, end] = unsafe { field::<[*const Self; 2]>(self.payload(), LIST_ITEMS) };
        (first, end.addr().wrapping_sub(first.addr()) / size_of::<Self>())
    }
}

/// What differs between releases in the inputs. Only a check on a known call makes one.
#[derive(Clone, Copy)]
pub(in crate::torch) struct ValueLayout {
    pub(super) tensor_tag: u32,
    pub(super) integer_tag: u32,
    pub(super) bool_tag: u32,
    pub(super) list_tag: u32,
    /// The offset of the byte that has [`CUSTOM_SIZES`].
    pub(super) size_flags: usize,
}

/// Shows that the offsets of a node's numbers have been checked.
#[derive(Clone, Copy)]
pub(in crate::torch) struct NodeLayout(pub(super) ());

pub(in crate::torch) struct Record<'a> {
    pub(super) raw: RawRecord,
    symbols: &'static Symbols,
    call: PhantomData<&'a ()>,
}

impl<'a> Record<'a> {
    /// # Safety
    /// `raw` must be a record whose start callback is running for as long as the result lives.
    pub(super) unsafe fn new(raw: RawRecord, symbols: &'static Symbols) -> Self {
        Self { raw, symbols, call: PhantomData }
    }

    /// No other record has it until this one has ended.
    pub(in crate::torch) fn id(&self) -> usize {
        self.raw.addr()
    }

    pub(in crate::torch) fn name(&self) -> &'a [u8] {
        // SAFETY: the record is live, and owns a C string or refers to one that outlives it.
        unsafe { CStr::from_ptr((self.symbols.name)(self.raw)) }.to_bytes()
    }

    /// Whether it may end on another thread.
    pub(in crate::torch) fn is_async(&self) -> bool {
        // SAFETY: the record is live.
        unsafe { (self.symbols.is_async)(self.raw) }
    }

    /// For an autograd node: the thread that made it, and its number there. A parameter's node has no number.
    pub(in crate::torch) fn node(&self, _: NodeLayout) -> Option<(u64, u64)> {
        // SAFETY: the offsets have been checked.
        let (thread, number): (_, i64) =
            unsafe { (field(self.raw, FORWARD_THREAD), field(self.raw, SEQUENCE_NUMBER)) };
        Some((thread, number.try_into().ok()?))
    }

    /// There are none unless some subscription needs them.
    pub(in crate::torch) fn inputs(&self, layout: &'a ValueLayout) -> Values<'a> {
        // SAFETY: the offsets have been checked, and the inputs are valid during the start callback.
        let raw = unsafe { slice((field(self.raw, INPUTS), field(self.raw, INPUT_COUNT))) };
        Values { raw, layout, symbols: self.symbols }
    }
}

/// # Safety
/// As for `from_raw_parts`, but that the pointer of an empty slice may be null.
unsafe fn slice<'a, T>((first, count): (*const T, usize)) -> &'a [T] {
    // SAFETY: the caller vouches for it.
    if count == 0 { &[] } else { unsafe { std::slice::from_raw_parts(first, count) } }
}

#[derive(Clone, Copy)]
pub(in crate::torch) struct Values<'a> {
    raw: &'a [RawValue],
    layout: &'a ValueLayout,
    symbols: &'static Symbols,
}

pub(in crate::torch) enum Value<'a> {
    /// Its sizes, and its `c10::ScalarType`.
    Tensor(&'a [i64], i32),
    /// A tensor whose sizes are symbolic or ragged. Reading symbolic ones would make `torch.compile` recompile.
    OpaqueTensor,
    Integer(i64),
    Bool(bool),
    List(Values<'a>),
    Other,
}

impl<'a> Values<'a> {
    pub(in crate::torch) fn get(self, index: usize) -> Value<'a> {
        self.raw.get(index).map_or(Value::Other, |raw| self.read(raw))
    }

    pub(in crate::torch) fn iter(self) -> impl Iterator<Item = Value<'a>> {
        self.raw.iter().map(move |raw| self.read(raw))
    }

    fn read(self, raw: &'a RawValue) -> Value<'a> {
        let layout = self.layout;
        // SAFETY: the tags have been checked, so each says what the payload is. What it points to outlives the value.
        unsafe {
            match raw.tag {
                tag if tag == layout.tensor_tag => self.tensor(raw),
                tag if tag == layout.integer_tag => Value::Integer(raw.payload()),
                tag if tag == layout.bool_tag => Value::Bool(raw.payload::<u8>() != 0),
                tag if tag == layout.list_tag => {
                    Value::List(Self { raw: slice(raw.items()), ..self })
                }
                _ => Value::Other,
            }
        }
    }

    /// # Safety
    /// The value must hold a tensor.
    unsafe fn tensor(self, raw: &'a RawValue) -> Value<'a> {
        let (symbols, handle) = (self.symbols, std::ptr::from_ref(raw).cast());
        let (mut count, mut sizes, mut element_type) = (0, std::ptr::null(), 0);
        // SAFETY: the payload is a live `TensorImpl`, whose offsets have been checked. Its sizes last as long as it does.
        unsafe {
            let tensor = raw.payload::<*const u8>();
            if tensor.addr() == symbols.undefined_tensor {
                return Value::Other;
            }
            let is_read = field::<u8>(tensor, self.layout.size_flags) & CUSTOM_SIZES == 0
                && (symbols.dimensions)(handle, &mut count) == 0
                && (symbols.sizes)(handle, &mut sizes) == 0
                && (symbols.element_type)(handle, &mut element_type) == 0;
            if is_read {
                Value::Tensor(slice((sizes, count as usize)), element_type)
            } else {
                Value::OpaqueTensor
            }
        }
    }
}
