//! Replaces entries in a loaded library's table of imported addresses. They are never put back.

use std::ffi::{CStr, c_int, c_void};
use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use libc::{Elf64_Phdr, PT_DYNAMIC, PT_GNU_RELRO, dl_phdr_info};

/// The dynamic section's tags for the address and the size of each table of relocations.
const RELOCATION_TABLES: [(usize, usize); 2] = [(7, 8), (23, 2)];
/// The types `GLOB_DAT` and `JUMP_SLOT`.
const IMPORTS: [u32; 2] = if cfg!(target_arch = "x86_64") { [6, 7] } else { [1025, 1026] };

/// A library that stays loaded.
pub(super) struct Library {
    base: usize,
    headers: &'static [Elf64_Phdr],
}

impl Library {
    /// Finds one of PyTorch's by its name, such as `libc10`. Repackaged wheels add a hash to that.
    pub(super) fn named(name: &str) -> Option<Self> {
        type Search<'a> = (&'a str, Option<Library>);
        unsafe extern "C" fn visit(
            info: *mut dl_phdr_info,
            _: usize,
            search: *mut c_void,
        ) -> c_int {
            // SAFETY: the loader describes a loaded library, and passes on our pointer.
            let (info, (name, found)) = unsafe { (&*info, &mut *search.cast::<Search<'_>>()) };
            // SAFETY: the path is a C string, which is empty for the program itself.
            let path = unsafe { CStr::from_ptr(info.dlpi_name) }.to_string_lossy();
            let file = path.rsplit('/').next().unwrap_or_default();
            if file.split(['.', '-']).next() == Some(name) {
                // SAFETY: these are its headers, and Python never unloads PyTorch's libraries.
                let headers =
                    unsafe { std::slice::from_raw_parts(info.dlpi_phdr, info.dlpi_phnum.into()) };
                *found = Some(Library { base: info.dlpi_addr as usize, headers });
            }
            found.is_some().into()
        }
        let mut search: Search<'_> = (name, None);
        // SAFETY: `visit` takes a pointer to a `Search`.
        unsafe { libc::dl_iterate_phdr(Some(visit), (&raw mut search).cast()) };
        search.1
    }

    fn segments(&self, kind: u32) -> impl Iterator<Item = Range<usize>> {
        self.headers.iter().filter(move |header| header.p_type == kind).map(|header| {
            let start = self.base + header.p_vaddr as usize;
            start..start + header.p_memsz as usize
        })
    }

    /// The addresses of its entries for imported symbols.
    fn imports(&self) -> Vec<usize> {
        /// # Safety
        /// The bytes must be mapped for good, and hold values of that type.
        unsafe fn table<T>(bytes: Range<usize>) -> &'static [T] {
            let first = std::ptr::with_exposed_provenance(bytes.start);
            // SAFETY: the caller vouches for it.
            unsafe { std::slice::from_raw_parts(first, bytes.len() / size_of::<T>()) }
        }
        // SAFETY: this segment is a table of tags and values.
        let dynamic = self
            .segments(PT_DYNAMIC)
            .next()
            .map_or(&[][..], |it| unsafe { table::<[usize; 2]>(it) });
        let value = |tag| dynamic.iter().find(|entry| entry[0] == tag).map(|entry| entry[1]);
        let relocations = RELOCATION_TABLES.into_iter().filter_map(|(address, size)| {
            // glibc has added the base to the address, and musl has not.
            let start =
                value(address).map(|it| if it < self.base { it + self.base } else { it })?;
            // SAFETY: the dynamic section says that relocations lie there, each an offset, a type and an addend.
            Some(unsafe { table::<[usize; 3]>(start..start + value(size)?) })
        });
        let imports =
            relocations.flatten().filter(|[_, kind, _]| IMPORTS.contains(&(*kind as u32)));
        imports.map(|[offset, ..]| self.base + offset).collect()
    }

    /// Gives whether any entry had `original`, and all of those now have `ours`.
    ///
    /// # Safety
    /// `ours` must be a function with the signature of `original`.
    pub(super) unsafe fn redirect(&self, original: usize, ours: *const ()) -> bool {
        // SAFETY: it has no preconditions.
        let page_size = unsafe { libc::sysconf(libc::_SC_PAGESIZE) } as usize;
        let page = |address: usize| address & !(page_size - 1);
        let mut has_any = false;
        for address in self.imports() {
            // SAFETY: the entry is an aligned word of the library's, which other threads only load whole.
            let entry = unsafe { &*std::ptr::with_exposed_provenance::<AtomicUsize>(address) };
            if entry.load(Relaxed) != original {
                continue;
            }
            // The loader has made the whole pages of this segment read-only.
            let is_protected = self
                .segments(PT_GNU_RELRO)
                .any(|it| (page(it.start)..page(it.end)).contains(&address));
            let protect = |access| {
                let start = std::ptr::with_exposed_provenance_mut(page(address));
                // SAFETY: the page is the library's data, and stays readable.
                !is_protected || unsafe { libc::mprotect(start, page_size, access) } == 0
            };
            if !protect(libc::PROT_READ | libc::PROT_WRITE) {
                return false;
            }
            entry.store(ours.expose_provenance(), Relaxed);
            protect(libc::PROT_READ);
            has_any = true;
        }
        has_any
    }
}
