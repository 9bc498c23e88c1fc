//! Tells a program's own frames from those of the libraries that every program has.

use opscope_format::record::samples::Frame;

use crate::read::{StackSet, file_name};

const SOURCE_FOLDERS: [&str; 5] =
    ["/rustc/", "/rustlib/src/", "/rust/deps/", "/usr/include/", "/include/c++/"];
const MODULES: &[&str] = &[
    "__kmp",
    "kmp_",
    "pybind11::",
    "std::",
    "core::",
    "alloc::",
    "hashbrown::",
    "__rust",
    "__gnu_cxx::",
    "opscope::",
    "opscope_engine::",
    "opscope_format::",
    "rayon::",
    "rayon_core::",
    "tokio::",
    "crossbeam_",
    "_start",
];
const BINARIES: &[&str] = &[
    "libomp",
    "libiomp",
    "libtbb",
    "libmkl",
    "libopenblas",
    "libscipy_openblas",
    "libblas",
    "libc.",
    "libc-",
    "libm.",
    "libm-",
    "ld-",
    "libpthread",
    "libstdc++",
    "libgcc",
    "libgomp",
    "libpython",
    "python",
];

/// Whether a frame is in a standard library, a thread pool, a BLAS, Python's interpreter or opscope, or stands for no function.
pub fn is_library(stacks: &StackSet, frame: &Frame) -> bool {
    let name = stacks.text(frame.function);
    let file = stacks.text(frame.file);
    let binary = file_name(stacks.text(frame.binary));
    // A trait's method is named `<Type as Trait>::method`, and the type may be a reference.
    let owner = name.trim_start_matches(['<', '&']).trim_start_matches("mut ");
    name.starts_with('[')
        || binary.starts_with('[')
        || MODULES.iter().any(|module| owner.starts_with(module))
        || SOURCE_FOLDERS.iter().any(|folder| file.contains(folder))
        || BINARIES.iter().any(|start| binary.starts_with(start))
}

/// A frame as a report shows it.
#[derive(Clone, Copy)]
pub struct Shown<'a> {
    pub frame: &'a Frame,
    pub is_library: bool,
}

impl Shown<'_> {
    /// The texts of its name and of its binary.
    pub fn function(&self) -> (u32, u32) {
        (self.frame.function, self.frame.binary)
    }
}

/// A stack's frames from the outermost, without the libraries' inlined ones. Those are mostly iterators and pointers'
/// methods, which the reader thinks of as lines of the function that uses them.
pub fn shown(stacks: &StackSet, stack: u32) -> Vec<Shown<'_>> {
    let all =
        stacks.frames(stack).map(|frame| Shown { frame, is_library: is_library(stacks, frame) });
    let mut frames = Vec::from_iter(all.filter(|it| !(it.is_library && it.frame.is_inlined)));
    frames.reverse();
    // A Rust program's `main` has its crate's name. The plain one only starts the standard library.
    for index in 1..frames.len() {
        let name = |index: usize| stacks.text(frames[index].frame.function);
        if name(index - 1) == "main" && name(index).starts_with("std::rt::") {
            frames[index - 1].is_library = true;
        }
    }
    frames
}
