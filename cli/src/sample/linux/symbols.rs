//! Gives the spooled frames their functions and source lines. It reads only files on this machine.

use std::fs::File;
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};

use addr2line::Loader;
use anyhow::Result;
use cpp_demangle::DemangleOptions;
use foldhash::{HashMap, HashSet};
use object::{Object, ReadCache};
use opscope_format::native::{NativeEncoder, Reader};
use opscope_format::record::samples::{Frame, MOST_FRAMES, Samples};
use opscope_format::record::{Record, Sink, ToFile};
use tempfile::{NamedTempFile, TempPath};

use super::session::Spooled;
use super::unwind::MOST_CALLS;
use crate::read::{StackSet, unnamed_function};

/// Of the functions that are inlined at one place, so many of the innermost are kept. That leaves room for every call.
const MOST_INLINED: usize = 64;

/// Writes the trace of the samples, beside the spool.
pub fn resolve(spooled: Spooled) -> Result<TempPath> {
    let mut file = NamedTempFile::new_in(spooled.file.parent().unwrap_or(Path::new(".")))?;
    let mut encoder = NativeEncoder::default();
    let mut resolver =
        Resolver { out: ToFile::new(&mut encoder, &mut file), symbols: Symbols::of(&spooled) };
    let mut reader = Reader::new(File::open(&spooled.file)?)?;
    while reader.next_block(&mut resolver)? {}
    resolver.out.finish()?;
    Ok(file.into_temp_path())
}

struct Resolver<'a> {
    out: ToFile<'a>,
    symbols: Symbols,
}

#[derive(Default)]
struct Symbols {
    /// The frames of each place, from the outermost, by the place's index. Their texts are in `names`.
    frames: Vec<Vec<Frame>>,
    names: StackSet,
}

impl Sink for Resolver<'_> {
    fn record(&mut self, record: &Record<'_>) {
        match record {
            Record::Samples(spooled) => {
                let resolved = self.symbols.added_to(spooled);
                self.out.record(&Record::Samples(&resolved));
            }
            other => self.out.record(other),
        }
    }
}

impl Symbols {
    /// Takes one binary at a time, so that only one's debug information is in memory.
    fn of(spooled: &Spooled) -> Self {
        let places = &spooled.places;
        let mut symbols = Self { frames: vec![Vec::new(); places.len()], ..Self::default() };
        let mut order = Vec::from_iter(0..places.len());
        order.sort_by_key(|&index| places[index].binary);
        for indices in order.chunk_by(|&a, &b| places[a].binary == places[b].binary) {
            let binary = &spooled.binaries.all[places[indices[0]].binary as usize];
            let loader = binary.unchanged_file().and_then(|file| load(&binary.path, file));
            let found =
                indices.iter().filter_map(|&it| symbol_at(loader.as_ref()?, places[it].address));
            let names = function_names(found);
            for &index in indices {
                let address = places[index].address;
                let name = loader.as_ref().and_then(|it| names.get(symbol_at(it, address)?));
                let path = binary.path.to_string_lossy();
                symbols.frames[index] = symbols.frames_at(loader.as_ref(), &path, address, name);
            }
        }
        symbols
    }

    fn added_to(&self, spooled: &Samples) -> Samples {
        let mut stacks = StackSet::default();
        // The texts keep their numbers, since they come first and are distinct.
        for text in &spooled.texts {
            stacks.add_text(text);
        }
        // By the number of a spooled frame: the stack that it has become, and that stack's depth.
        let mut resolved = vec![(0, 0)];
        for frame in &spooled.frames {
            let (mut caller, mut depth) = resolved[frame.caller as usize];
            if frame.function != 0 {
                resolved.push((stacks.add_frame(Frame { caller, ..*frame }), depth + 1));
                continue;
            }
            for found in &self.frames[frame.line as usize] {
                let mut text = |number| stacks.add_text(self.names.text(number));
                let (function, binary, file) =
                    (text(found.function), text(found.binary), text(found.file));
                // Calls within a binary that has no symbols all look the same, so one frame stands for them.
                let is_repeat = self.names.text(found.function).starts_with('[')
                    && stacks.frames(caller).next().is_some_and(|above| above.function == function);
                let has_room = !found.is_inlined || depth + MOST_CALLS + 2 < MOST_FRAMES;
                if has_room && !is_repeat {
                    caller = stacks.add_frame(Frame { caller, function, binary, file, ..*found });
                    depth += 1;
                }
            }
            resolved.push((caller, depth));
        }
        let mut record = spooled.clone();
        for (_, stack) in record.threads.iter_mut().flat_map(|thread| &mut thread.samples) {
            *stack = resolved[*stack as usize].0;
        }
        stacks.fill(&mut record);
        record
    }

    /// The function at a place, and then those that are inlined into it there.
    fn frames_at(
        &mut self,
        loader: Option<&Loader>,
        path: &str,
        address: u64,
        name: Option<&String>,
    ) -> Vec<Frame> {
        let binary = self.names.add_text(path);
        let mut frames = Vec::new();
        let mut found = loader.and_then(|loader| loader.find_frames(address).ok());
        while let Some(frame) = found.as_mut().and_then(|found| found.next().ok()?) {
            let name = frame.function.as_ref().and_then(|name| name.raw_name().ok());
            let location = frame.location.as_ref();
            frames.push(Frame {
                caller: 0,
                function: self.names.add_text(&demangled(&name.unwrap_or_default())),
                binary,
                file: self.names.add_text(location.and_then(|it| it.file).unwrap_or("")),
                line: location.and_then(|it| it.line).unwrap_or(0),
                is_inlined: true,
            });
        }
        let mut outermost = frames.pop().unwrap_or(Frame { binary, ..Frame::default() });
        outermost.is_inlined = false;
        // Debug information that has only line tables gives a function's name without its module.
        if let Some(name) = name {
            outermost.function = self.names.add_text(name);
        } else if outermost.function == 0 {
            outermost.function = self.names.add_text(&unnamed_function(path));
        }
        frames.retain(|frame| frame.function != 0);
        frames.truncate(MOST_INLINED);
        frames.push(outermost);
        frames.reverse();
        frames
    }
}

fn symbol_at(loader: &Loader, address: u64) -> Option<&str> {
    let section_has = |name: &str, address| {
        let range = loader.get_section_range(name.as_bytes());
        range.is_some_and(|range| (range.begin..range.end).contains(&address))
    };
    if [".plt", ".plt.sec", ".plt.got"].into_iter().any(|name| section_has(name, address)) {
        return Some("[call into a library]");
    }
    // A symbol with no size seems to reach to the next one, even in another section.
    let symbol = loader.find_symbol_info(address)?;
    (section_has(".text", address) == section_has(".text", symbol.address())).then(|| symbol.name())
}

/// Reads a binary's symbols from its file of debug information, if there is one, or else from itself.
fn load(path: &Path, file: &File) -> Option<Loader> {
    let own = PathBuf::from(format!("/proc/self/fd/{}", file.as_raw_fd()));
    debug_file(path, file).into_iter().chain([own]).find_map(|path| Loader::new(path).ok())
}

/// Looks where GDB does, and takes only a file that has the binary's build id.
fn debug_file(path: &Path, file: &File) -> Option<PathBuf> {
    let cache = ReadCache::new(file);
    let object = object::File::parse(&cache).ok()?;
    let id = object.build_id().ok()??;
    let hex = String::from_iter(id.iter().map(|byte| format!("{byte:02x}")));
    let (first, rest) = hex.split_at_checked(2)?;
    let mut places = vec![PathBuf::from(format!("/usr/lib/debug/.build-id/{first}/{rest}.debug"))];
    if let (Ok(Some((name, _))), Some(folder)) = (object.gnu_debuglink(), path.parent()) {
        let name = &*String::from_utf8_lossy(name);
        places.extend([folder.join(name), folder.join(".debug").join(name)]);
    }
    let has_id = |path: &Path| {
        let cache = ReadCache::new(path.is_file().then(|| File::open(path).ok())??);
        Some(object::File::parse(&cache).ok()?.build_id().ok()? == Some(id))
    };
    places.into_iter().find(|path| has_id(path) == Some(true))
}

/// The name of each symbol. C++ functions that would have the same name keep their parameters.
fn function_names<'a>(symbols: impl Iterator<Item = &'a str>) -> HashMap<&'a str, String> {
    let signature = |symbol: &str| {
        let is_cpp = symbol.starts_with("_Z") && rustc_demangle::try_demangle(symbol).is_err();
        // The compiler's copies of a function have a suffix, such as `.cold`.
        let original = symbol.split(['.', '@']).next().filter(|_| is_cpp)?;
        cpp_demangle::Symbol::new(original)
            .ok()?
            .demangle_with_options(&DemangleOptions::new().no_return_type())
            .ok()
    };
    let mut names =
        HashMap::from_iter(HashSet::from_iter(symbols).into_iter().map(|it| (it, demangled(it))));
    let mut overloads = HashMap::<String, HashSet<String>>::default();
    for (symbol, name) in &names {
        overloads.entry(name.clone()).or_default().extend(signature(symbol));
    }
    for (symbol, name) in names.iter_mut().filter(|(_, name)| overloads[&**name].len() > 1) {
        *name = signature(symbol).unwrap_or_else(|| name.clone());
    }
    names
}

/// The name as its source has it, without a hash or the types of parameters.
fn demangled(name: &str) -> String {
    // A library's symbol may end in its version, as in `memcpy@@GLIBC_2.14`.
    let name = name.split('@').next().unwrap_or(name);
    if let Ok(rust) = rustc_demangle::try_demangle(name) {
        return format!("{rust:#}");
    }
    // A short C name, such as `f`, would otherwise be read as a type.
    let symbol = name.starts_with("_Z").then(|| cpp_demangle::Symbol::new(name).ok()).flatten();
    let options = DemangleOptions::new().no_params().no_return_type();
    // Line tables give an inlined function's name unmangled, with all its generic arguments.
    let plain = || {
        name.split_once('<').filter(|(stem, _)| !stem.is_empty() && !stem.starts_with("operator"))
    };
    let plain = || plain().map_or(name, |(stem, _)| stem).to_owned();
    symbol.and_then(|it| it.demangle_with_options(&options).ok()).unwrap_or_else(plain)
}
