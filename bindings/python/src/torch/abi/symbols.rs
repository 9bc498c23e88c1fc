//! The functions that PyTorch's libraries export.

use std::ffi::{CStr, CString, c_char, c_void};
use std::mem::transmute_copy;
use std::sync::OnceLock;

/// An `at::RecordFunction`, which PyTorch makes for each call that is observed.
pub(super) type RawRecord = *const u8;
/// The address of a `c10::IValue` that holds a tensor. It is also a handle of that tensor.
pub(super) type TensorHandle = *const c_void;

/// An `at::RecordFunctionCallback`.
#[repr(C)]
pub(super) struct RawCallback {
    pub(super) start: *const (),
    pub(super) end: extern "C" fn(RawRecord, *mut c_void),
    pub(super) probability: f64,
    pub(super) scopes: [bool; 10],
    pub(super) needs_inputs: bool,
    pub(super) needs_outputs: bool,
    pub(super) needs_ids: bool,
}

pub(in crate::torch) struct Symbols {
    pub(super) add_callback: unsafe extern "C" fn(RawCallback) -> u64,
    pub(super) remove_callback: extern "C" fn(u64),
    pub(super) name: unsafe extern "C" fn(RawRecord) -> *const c_char,
    pub(super) is_async: unsafe extern "C" fn(RawRecord) -> bool,
    /// PyTorch's number for the calling thread, and the number that its next autograd node will get.
    pub(in crate::torch) this_thread: extern "C" fn() -> u64,
    pub(in crate::torch) next_node: extern "C" fn() -> u64,
    /// These three are stable, and give zero on success.
    pub(super) dimensions: unsafe extern "C" fn(TensorHandle, *mut i64) -> i32,
    pub(super) sizes: unsafe extern "C" fn(TensorHandle, *mut *const i64) -> i32,
    pub(super) element_type: unsafe extern "C" fn(TensorHandle, *mut i32) -> i32,
    pub(super) undefined_tensor: usize,
    /// `c10::alloc_cpu` and `c10::free_cpu`. The first throws when there is no memory.
    pub(super) allocate: extern "C-unwind" fn(usize) -> *mut c_void,
    pub(super) free: unsafe extern "C" fn(*mut c_void),
    /// `c10::reportMemoryUsageToProfiler`. Its name spells out its parameters, so another signature is not found.
    pub(super) report_memory: Option<extern "C-unwind" fn(*mut c_void, i64, usize, usize, u64)>,
}

static SYMBOLS: OnceLock<Symbols> = OnceLock::new();

impl Symbols {
    /// Gives nothing until [`Self::load`] has succeeded.
    #[inline]
    pub(in crate::torch) fn get() -> Option<&'static Self> {
        SYMBOLS.get()
    }

    /// `module` is the file of `torch._C`, whose libraries are searched too.
    pub(in crate::torch) fn load(module: &CString) -> Result<&'static Self, String> {
        // SAFETY: the path is a C string, and with this flag no library is loaded, so none of its code runs.
        let library = unsafe { libc::dlopen(module.as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD) };
        if library.is_null() {
            return Err("its library is not loaded".to_owned());
        }
        // SAFETY: the library is open, and stays so. Each field has the type that PyTorch's headers give its symbol.
        let symbols = unsafe {
            Self {
                add_callback: find(
                    library,
                    c"_ZN2at17addGlobalCallbackENS_22RecordFunctionCallbackE",
                )?,
                remove_callback: find(library, c"_ZN2at14removeCallbackEm")?,
                name: find(library, c"_ZNK2at14RecordFunction4nameEv")?,
                is_async: find(library, c"_ZNK2at14RecordFunction7isAsyncEv")?,
                this_thread: find(library, c"_ZN2at14RecordFunction15currentThreadIdEv")?,
                next_node: find(library, c"_ZN2at15sequence_number4peekEv")?,
                dimensions: find(library, c"aoti_torch_get_dim")?,
                sizes: find(library, c"aoti_torch_get_sizes")?,
                element_type: find(library, c"aoti_torch_get_dtype")?,
                undefined_tensor: find(library, c"_ZN3c1019UndefinedTensorImpl10_singletonE")?,
                allocate: find(library, c"_ZN3c109alloc_cpuEm")?,
                free: find(library, c"_ZN3c108free_cpuEPv")?,
                report_memory: find(
                    library,
                    c"_ZN3c1027reportMemoryUsageToProfilerEPvlmmNS_6DeviceE",
                )
                .ok(),
            }
        };
        Ok(SYMBOLS.get_or_init(|| symbols))
    }
}

/// # Safety
/// The library must be open, and `T` must be the type of a pointer to the symbol.
unsafe fn find<T>(library: *mut c_void, name: &CStr) -> Result<T, String> {
    const { assert!(size_of::<T>() == size_of::<*mut c_void>()) };
    // SAFETY: the caller vouches for the library and for the type.
    unsafe {
        let address = libc::dlsym(library, name.as_ptr());
        let found = (!address.is_null()).then(|| transmute_copy(&address));
        found.ok_or_else(|| format!("it lacks the symbol {}", name.to_string_lossy()))
    }
}
