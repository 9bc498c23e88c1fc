//! The programs and libraries that samples have been in.

use std::fs::File;
use std::io::Write;
use std::ops::Range;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use foldhash::HashMap;
use framehop::{ExplicitModuleSectionInfo, MayAllocateDuringUnwind, Module, Unwinder as _};
use object::{Object, ObjectSection, ObjectSegment, ReadCache};

use super::mappings::Mapping;
use super::procfs;

/// The code that the kernel maps into every process, for reading the clock.
const VDSO: &str = "[vdso]";
/// The code at an entry point makes its calls within this many bytes.
const ENTRY_BYTES: u64 = 64;

pub type Unwinder = framehop::UnwinderNative<Vec<u8>, MayAllocateDuringUnwind>;

#[derive(Default)]
pub struct Binary {
    pub path: PathBuf,
    /// It stays open, so that its symbols can be read even if it is deleted or built again meanwhile.
    file: Option<File>,
    /// Its length and its time of change when it was opened.
    version: Option<(u64, SystemTime)>,
    /// It works on the addresses that the file states, so one serves every process.
    pub unwinder: Unwinder,
    pub has_unwind_tables: bool,
    /// The first instructions of a program. Those of the dynamic loader have no entry in its tables.
    pub entry: Range<u64>,
    /// The bytes of each segment in the file, and the segment's address.
    segments: Vec<(Range<u64>, u64)>,
}

#[derive(Default)]
pub struct Binaries {
    pub all: Vec<Binary>,
    /// Indices in `all`, by path and inode.
    places: HashMap<(Arc<Path>, u64), u32>,
}

impl Binaries {
    /// The binary behind a mapping of this process, and its index. It is read on first use.
    pub fn of(&mut self, pid: u32, mapping: &Mapping) -> (u32, &Binary) {
        let index =
            *self.places.entry((Arc::clone(&mapping.path), mapping.inode)).or_insert_with(|| {
                let binary = open(pid, mapping).and_then(Binary::read).unwrap_or_default();
                self.all.push(Binary { path: mapping.path.to_path_buf(), ..binary });
                self.all.len() as u32 - 1
            });
        (index, &self.all[index as usize])
    }

    /// Takes a new mapping. If its file has been overwritten since it was read, it is read again when it is needed.
    pub fn forget_if_changed(&mut self, mapping: &Mapping) {
        let key = (Arc::clone(&mapping.path), mapping.inode);
        let has_changed =
            |binary: &Binary| binary.file.is_some() && binary.unchanged_file().is_none();
        if self.places.get(&key).is_some_and(|&index| has_changed(&self.all[index as usize])) {
            self.places.remove(&key);
        }
    }
}

fn version(file: &File) -> Option<(u64, SystemTime)> {
    let metadata = file.metadata().ok()?;
    Some((metadata.len(), metadata.modified().ok()?))
}

impl Binary {
    /// Its file, unless that has been overwritten in place, as by `cp`.
    pub fn unchanged_file(&self) -> Option<&File> {
        self.file.as_ref().filter(|file| version(file) == self.version)
    }

    fn read(file: File) -> Option<Self> {
        let cache = ReadCache::new(&file);
        let object = object::File::parse(&cache).ok()?;
        let range = |name| {
            let section = object.section_by_name(name)?;
            Some(section.address()..section.address().saturating_add(section.size()))
        };
        let data =
            |name| Some(object.section_by_name(name)?.uncompressed_data().ok()?.into_owned());
        let eh_frame = data(".eh_frame");
        let sections = ExplicitModuleSectionInfo {
            base_svma: object.segments().map(|segment| segment.address()).min()?,
            text_svma: range(".text"),
            got_svma: range(".got"),
            eh_frame_svma: range(".eh_frame"),
            eh_frame_hdr_svma: range(".eh_frame_hdr"),
            eh_frame_hdr: data(".eh_frame_hdr"),
            debug_frame: if eh_frame.is_none() { data(".debug_frame") } else { None },
            eh_frame,
            ..ExplicitModuleSectionInfo::default()
        };
        let has_unwind_tables = sections.eh_frame.is_some() || sections.debug_frame.is_some();
        let base = sections.base_svma;
        let mut unwinder = Unwinder::default();
        unwinder.add_module(Module::new(String::new(), base..u64::MAX, base, sections));
        let segments = Vec::from_iter(object.segments().map(|segment| {
            let (offset, length) = segment.file_range();
            (offset..offset.saturating_add(length), segment.address())
        }));
        let entry = object.entry()..object.entry().saturating_add(ENTRY_BYTES);
        drop(object);
        drop(cache);
        Some(Self {
            path: PathBuf::new(),
            version: version(&file),
            file: Some(file),
            unwinder,
            has_unwind_tables,
            entry,
            segments,
        })
    }

    /// The address that the file states for the code that a process has at `address`.
    pub fn stated_address(&self, mapping: &Mapping, address: u64) -> Option<u64> {
        let offset = (address - mapping.start).checked_add(mapping.offset)?;
        let (bytes, start) = self.segments.iter().find(|(bytes, _)| bytes.contains(&offset))?;
        start.checked_add(offset - bytes.start)
    }
}

/// Opens the very file that is mapped. Another build at the same path would give wrong names, which is worse than none.
fn open(pid: u32, mapping: &Mapping) -> Option<File> {
    if *mapping.path == *Path::new(VDSO) {
        return own_vdso();
    }
    let inside_root = mapping.path.strip_prefix("/").ok()?;
    let process = PathBuf::from(format!("/proc/{pid}"));
    let places = [
        (process.join("root").join(inside_root), true),
        (mapping.path.to_path_buf(), false),
        (process.join("exe"), false),
    ];
    places.into_iter().find_map(|(path, is_own_path)| {
        // Opening a device could have effects.
        let file = path.is_file().then(|| File::open(&path).ok())??;
        let metadata = file.metadata().ok()?;
        // An overlay may give a file two inode numbers. It is still the same file if it has not changed since.
        let changed_unix_ns =
            i128::from(metadata.ctime()) * 1_000_000_000 + i128::from(metadata.ctime_nsec());
        let is_unchanged = is_own_path && changed_unix_ns < mapping.made_unix_ns.into();
        (metadata.ino() == mapping.inode || is_unchanged).then_some(file)
    })
}

/// All processes of one kind have the same, so it is copied from this one.
fn own_vdso() -> Option<File> {
    let mut own = procfs::mappings(std::process::id()).into_iter();
    let mapping = own.find(|it| *it.path == *Path::new(VDSO))?;
    let mut bytes = vec![0; (mapping.end - mapping.start) as usize];
    File::open("/proc/self/mem").ok()?.read_exact_at(&mut bytes, mapping.start).ok()?;
    let mut file = File::from(
        nix::sys::memfd::memfd_create(VDSO, nix::sys::memfd::MFdFlags::MFD_CLOEXEC).ok()?,
    );
    file.write_all(&bytes).ok()?;
    Some(file)
}
