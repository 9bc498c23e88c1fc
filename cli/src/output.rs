//! Where results go. A file appears whole or not at all, and is never one of the inputs.

use std::fs::{self, File};
use std::io::{self, BufWriter, IsTerminal, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use flate2::Compression;
use flate2::write::GzEncoder;
use opscope_format::extension;
use opscope_format::report::grid::{FILE_WIDTH, WHOLE_WIDTH};
use opscope_format::text::printable;
use same_file::Handle;

pub struct Output {
    /// None for standard output.
    path: Option<PathBuf>,
}

impl Output {
    /// `-` is standard output.
    pub fn new(path: Option<&Path>, inputs: &[PathBuf]) -> Result<Self> {
        let path = path.filter(|path| *path != Path::new("-"));
        if let Some(path) = path
            && extension::of(path).is_some_and(|it| extension::is_other_compression(&it))
        {
            bail!("{}: the only compression that opscope writes is .gz", path.display());
        }
        // Opening a pipe to identify it would block, and only regular files can be lost.
        let identify = |path: &Path| path.is_file().then(|| Handle::from_path(path).ok()).flatten();
        let regular = |handle: io::Result<Handle>| {
            handle
                .ok()
                .filter(|handle| handle.as_file().metadata().is_ok_and(|file| file.is_file()))
        };
        if let Some(output) = path.map_or_else(|| regular(Handle::stdout()), identify) {
            for input in inputs {
                let handle = if input.as_os_str() == "-" {
                    regular(Handle::stdin())
                } else {
                    identify(input)
                };
                if handle.is_some_and(|input| input == output) {
                    bail!(
                        "the output would overwrite the input {}: choose another",
                        input.display()
                    );
                }
            }
        }
        Ok(Self { path: path.map(Path::to_owned) })
    }

    pub fn is_file(&self) -> bool {
        self.path.is_some()
    }

    pub fn is_compressed(&self) -> bool {
        self.path.as_deref().is_some_and(is_gzip)
    }

    /// Whether a second write takes the place of the first, as it does not in a pipe or a device.
    pub fn can_be_rewritten(&self) -> bool {
        let is_regular = |path| fs::symlink_metadata(path).ok().is_none_or(|it| it.is_file());
        self.path.as_deref().is_some_and(is_regular)
    }

    /// The file's extension in lower case, not counting `.gz`.
    pub fn extension(&self) -> Option<String> {
        extension::of(self.path.as_ref()?)
    }

    /// The format that the file's extension names, among those in `extensions`. It is an error if the extension
    /// promises some other format.
    pub fn format<T: Copy>(&self, extensions: &[(&str, T)]) -> Result<Option<T>> {
        let Some((path, own)) = self.path.as_ref().zip(self.extension()) else { return Ok(None) };
        let found = extensions.iter().find(|(extension, _)| *extension == own);
        if found.is_none() && extension::is_known(&own) {
            let written = Vec::from_iter(extensions.iter().map(|(it, _)| format!(".{it}")));
            bail!(
                "{}: this command does not write .{own}, only {}. `opscope export` writes traces in other formats",
                path.display(),
                written.join(", ")
            );
        }
        Ok(found.map(|&(_, format)| format))
    }

    /// Writes text that has users' text in it as they gave it. Only a terminal gets that with its control codes escaped.
    pub fn write_verbatim(&self, text: &str) -> Result<()> {
        let is_terminal = match &self.path {
            None => io::stdout().is_terminal(),
            Some(path) => is_device(path) && File::create(path).is_ok_and(|it| it.is_terminal()),
        };
        self.write(|out| {
            if !is_terminal {
                return Ok(out.write_all(text.as_bytes())?);
            }
            text.lines().try_for_each(|line| Ok(writeln!(out, "{}", printable(line))?))
        })
    }

    /// Writes text that fits itself to a width.
    pub fn display(&self, text: impl std::fmt::Display, is_long: bool) -> Result<()> {
        self.write(|out| {
            Ok(match (self.is_file(), is_long) {
                (true, true) => write!(out, "{text:#WHOLE_WIDTH$}"),
                (true, false) => write!(out, "{text:FILE_WIDTH$}"),
                (false, true) => write!(out, "{text:#}"),
                (false, false) => write!(out, "{text}"),
            }?)
        })
    }

    /// A reader that has gone away is not an error: `| head` ends quietly.
    pub fn write(&self, content: impl FnOnce(&mut dyn Write) -> Result<()>) -> Result<()> {
        let written = match &self.path {
            None => buffered(io::stdout().lock(), "standard output", false, content),
            Some(path) => to_file(path, content),
        };
        written.or_else(|error| if error.is::<Closed>() { Ok(()) } else { Err(error) })
    }
}

fn is_gzip(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("gz"))
}

fn is_device(path: &Path) -> bool {
    #[cfg(unix)]
    return path
        .metadata()
        .is_ok_and(|it| std::os::unix::fs::FileTypeExt::is_char_device(&it.file_type()));
    #[cfg(not(unix))]
    path.metadata().is_ok_and(|it| !it.is_file() && !it.is_dir())
}

pub fn write_json(output: &Output, value: &impl serde::Serialize) -> Result<()> {
    output.write(|out| {
        serde_json::to_writer(&mut *out, value)?;
        Ok(writeln!(out)?)
    })
}

fn to_file(path: &Path, content: impl FnOnce(&mut dyn Write) -> Result<()>) -> Result<()> {
    let name = path.display().to_string();
    let is_gzip = is_gzip(path);
    let failed = || format!("cannot write {name}");
    if path.exists() && !path.is_file() {
        return buffered(File::create(path).with_context(failed)?, &name, is_gzip, content);
    }
    let target =
        fs::canonicalize(path).or_else(|_| std::path::absolute(path)).with_context(failed)?;
    let folder = target.parent().with_context(failed)?;
    fs::create_dir_all(folder).with_context(failed)?;
    // Made as any new file is, so that it gets the usual permissions.
    let draft =
        tempfile::Builder::new().prefix(".opscope").make_in(folder, |path| File::create_new(path));
    let draft = draft.with_context(failed)?;
    if let Ok(earlier) = target.metadata() {
        draft.as_file().set_permissions(earlier.permissions()).with_context(failed)?;
    }
    buffered(draft.as_file(), &name, is_gzip, content)?;
    draft.persist(&target).map(drop).with_context(failed)
}

#[derive(Debug)]
struct Closed;

impl std::fmt::Display for Closed {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("the pipe is closed")
    }
}

/// A writer that remembers its first error. The code that is writing might otherwise report that error as a fault of an
/// input.
struct FirstErrorWriter<W> {
    out: W,
    failure: Option<io::Error>,
}

impl<W> FirstErrorWriter<W> {
    fn note<T>(&mut self, result: io::Result<T>) -> io::Result<T> {
        result.map_err(|error| match error.kind() {
            io::ErrorKind::Interrupted => error,
            _ => self.failure.get_or_insert(error).kind().into(),
        })
    }
}

impl<W: Write> Write for FirstErrorWriter<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let result = self.out.write(bytes);
        self.note(result)
    }

    fn flush(&mut self) -> io::Result<()> {
        let result = self.out.flush();
        self.note(result)
    }
}

fn buffered(
    out: impl Write,
    name: &str,
    is_gzip: bool,
    content: impl FnOnce(&mut dyn Write) -> Result<()>,
) -> Result<()> {
    let mut watched = FirstErrorWriter { out, failure: None };
    let fill = |out: &mut dyn Write| {
        let mut buffer = BufWriter::with_capacity(1 << 16, out);
        content(&mut buffer)?;
        anyhow::Ok(buffer.flush()?)
    };
    let outcome = if is_gzip {
        let mut encoder = GzEncoder::new(&mut watched, Compression::new(2));
        fill(&mut encoder).and_then(|()| Ok(encoder.try_finish()?))
    } else {
        fill(&mut watched)
    };
    match watched.failure {
        Some(error) if error.kind() == io::ErrorKind::BrokenPipe => bail!(Closed),
        Some(error) => Err(error).context(format!("cannot write {name}")),
        None => outcome,
    }
}

/// One line on standard error, which may be closed too.
pub fn tell(kind: &str, message: &str) {
    let _ = writeln!(io::stderr(), "{kind}: {}", printable(message));
}
