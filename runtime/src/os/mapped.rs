//! Parts of files, mapped as shared memory.
#![allow(unsafe_code)]

use std::fs::File;
use std::io;
use std::ptr::NonNull;
use std::sync::Mutex;
use std::sync::atomic::AtomicU64;

/// Offsets and lengths of mappings are multiples of this, which is a whole number of pages anywhere.
pub(crate) const MAPPING_BYTES: usize = 64 << 10;

/// The address and the length of each mapping that still reaches its file.
static SHARED: Mutex<Vec<(usize, usize)>> = Mutex::new(Vec::new());

pub(crate) struct Mapping(NonNull<[AtomicU64]>);

// SAFETY: it owns its memory, which holds only atomics.
unsafe impl Send for Mapping {}
// SAFETY: as above.
unsafe impl Sync for Mapping {}

impl Mapping {
    /// Adds `length` bytes of zeros to a file at `offset`, and maps them. Their space is reserved
    /// first, because a store that found no room would raise SIGBUS.
    pub(crate) fn append(file: &File, offset: u64, length: usize) -> io::Result<Self> {
        super::without_write_signals(|| system::reserve(file, offset, length))?;
        // The mapping is made under the lock, so that a fork finds every mapping in the list.
        let mut shared = super::lock(&SHARED);
        let start = system::map(file, offset, length)?;
        shared.push((start.addr().get(), length));
        Ok(Self(NonNull::slice_from_raw_parts(start, length / 8)))
    }

    pub(crate) fn words(&self) -> &[AtomicU64] {
        // SAFETY: the range stays mapped until this is dropped, and any bits are an atomic's value.
        unsafe { self.0.as_ref() }
    }

    /// Lets go of the file. The memory stays usable, and now holds zeros.
    pub(crate) fn detach(&self) {
        let mut shared = super::lock(&SHARED);
        shared.extract_if(.., |it| it.0 == self.0.addr().get()).for_each(system::make_private);
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        let mut shared = super::lock(&SHARED);
        shared.retain(|it| it.0 != self.0.addr().get());
        // SAFETY: the range is this mapping's, and nothing borrows it any more.
        unsafe { system::unmap(self.0) };
    }
}

/// Keeps mappings from being made or dropped during a fork.
pub(crate) struct MappingsForFork(super::Guard<'static, Vec<(usize, usize)>>);

impl MappingsForFork {
    pub(crate) fn lock() -> Self {
        Self(super::lock(&SHARED))
    }

    pub(crate) fn try_lock() -> Option<Self> {
        super::try_lock(&SHARED).map(Self)
    }

    /// Replaces every mapping with private memory, so that the child can neither write to its parent's files nor
    /// keep their locks.
    pub(crate) fn detach_in_child(mut self) {
        self.0.drain(..).for_each(system::make_private);
    }
}

pub(crate) use system::{check_file_system, free_and_all_bytes, is_local};

#[cfg(all(target_os = "linux", target_endian = "little", target_pointer_width = "64"))]
mod system {
    use std::os::fd::AsRawFd;
    use std::os::unix::fs::MetadataExt;

    use super::*;

    const TMPFS: u32 = 0x0102_1994;
    const EXT4: u32 = 0xef53;
    const XFS: u32 = 0x5846_5342;
    const OVERLAY: u32 = 0x794c_7630;
    /// NFS, SMB, SMB 2, CIFS, Lustre, GPFS, BeeGFS, Ceph and 9P.
    const NETWORK: [u32; 9] = [
        0x6969,
        0x517b,
        0xfe53_4d42,
        0xff53_4d42,
        0x0bd0_0bd0,
        0x4750_4653,
        0x1983_0326,
        0x00c3_6400,
        0x0102_1997,
    ];
    const FUSE: u32 = 0x6573_5546;
    /// Btrfs's flag for a file that is rewritten in place.
    const NO_COPY_ON_WRITE: libc::c_int = 0x0080_0000;

    fn status(file: &File) -> io::Result<libc::statfs> {
        // SAFETY: `status` is plain data, which the call fills.
        unsafe {
            let mut status = std::mem::zeroed();
            (libc::fstatfs(file.as_raw_fd(), &mut status) == 0)
                .then_some(status)
                .ok_or_else(io::Error::last_os_error)
        }
    }

    /// The free and the total bytes of a file's file system. One that has no limit gives zeros.
    pub(crate) fn free_and_all_bytes(file: &File) -> io::Result<(u64, u64)> {
        status(file).map(|it| (it.f_bavail * it.f_bsize as u64, it.f_blocks * it.f_bsize as u64))
    }

    /// Whether a file is on this machine alone, so that all who can open it see each other's locks.
    pub(crate) fn is_local(file: &File) -> bool {
        let is_remote = |kind: u32| kind == FUSE || NETWORK.contains(&kind);
        status(file).is_ok_and(|it| !is_remote(it.f_type as u32))
    }

    /// Refuses a new, empty file unless its file system guarantees that stores to reserved space succeed.
    pub(crate) fn check_file_system(file: &File) -> io::Result<()> {
        let refusal = match status(file)?.f_type as u32 {
            TMPFS | EXT4 | XFS => return Ok(()),
            OVERLAY => {
                // The file system under a container's overlay cannot be seen. If it is Btrfs, it needs this flag.
                // If it only pretends to reserve space, `reserve` notices.
                // SAFETY: the request reads one integer.
                unsafe { libc::ioctl(file.as_raw_fd(), libc::FS_IOC_SETFLAGS, &NO_COPY_ON_WRITE) };
                return Ok(());
            }
            kind if NETWORK.contains(&kind) => "it is on a network file system",
            FUSE => "it is on a FUSE file system, which may be remote",
            _ => "its file system is not known to keep the space that it reserves",
        };
        Err(io::Error::other(format!("{refusal}; use tmpfs, ext4 or XFS")))
    }

    pub(super) fn reserve(file: &File, offset: u64, length: usize) -> io::Result<()> {
        // SAFETY: the call takes no pointer.
        while unsafe { libc::fallocate(file.as_raw_fd(), 0, offset as i64, length as i64) } != 0 {
            let error = io::Error::last_os_error();
            if error.kind() != io::ErrorKind::Interrupted {
                // The failed call may have taken all the space that was left, so the file is cut back.
                let _ = file.set_len(offset);
                return Err(error);
            }
        }
        let is_reserved = file.metadata()?.blocks() * 512 >= offset + length as u64;
        is_reserved
            .then_some(())
            .ok_or_else(|| io::Error::other("its file system reserves no space"))
    }

    const READ_WRITE: libc::c_int = libc::PROT_READ | libc::PROT_WRITE;

    pub(super) fn map(file: &File, offset: u64, length: usize) -> io::Result<NonNull<AtomicU64>> {
        let (anywhere, descriptor) = (std::ptr::null_mut(), file.as_raw_fd());
        // SAFETY: the system chooses the address, so no memory that is in use changes.
        let start = unsafe {
            libc::mmap(anywhere, length, READ_WRITE, libc::MAP_SHARED, descriptor, offset as i64)
        };
        NonNull::new(start.cast())
            .filter(|_| start != libc::MAP_FAILED)
            .ok_or_else(io::Error::last_os_error)
    }

    pub(super) fn make_private((address, length): (usize, usize)) {
        let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_FIXED | libc::MAP_NORESERVE;
        // SAFETY: the range is a live `Mapping`'s, and stays readable and writable. To its users, who
        // see only atomics, it is as if another thread had stored zeros.
        unsafe {
            libc::mmap(std::ptr::without_provenance_mut(address), length, READ_WRITE, flags, -1, 0)
        };
    }

    /// # Safety
    /// The words are a whole mapping that is never used again.
    pub(super) unsafe fn unmap(words: NonNull<[AtomicU64]>) {
        // SAFETY: as the caller promises.
        unsafe { libc::munmap(words.as_ptr().cast(), words.len() * 8) };
    }
}

#[cfg(not(all(target_os = "linux", target_endian = "little", target_pointer_width = "64")))]
mod system {
    use super::*;

    pub(crate) fn check_file_system(_: &File) -> io::Result<()> {
        Err(io::Error::other("only 64-bit Linux has one"))
    }

    pub(crate) fn free_and_all_bytes(_: &File) -> io::Result<(u64, u64)> {
        Ok((0, 0))
    }

    pub(crate) fn is_local(_: &File) -> bool {
        false
    }

    pub(super) fn reserve(file: &File, _: u64, _: usize) -> io::Result<()> {
        check_file_system(file)
    }

    pub(super) fn map(_: &File, _: u64, _: usize) -> io::Result<NonNull<AtomicU64>> {
        Err(io::ErrorKind::Unsupported.into())
    }

    pub(super) fn make_private(_: (usize, usize)) {}

    pub(super) unsafe fn unmap(_: NonNull<[AtomicU64]>) {}
}
