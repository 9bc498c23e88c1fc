//! The extensions that promise a format. An output whose name promises one that it would not get is refused.

use std::path::Path;

/// What opscope writes in one place or another.
const FORMATS: [&str; 13] = [
    "csv",
    "folded",
    "htm",
    "html",
    "json",
    "markdown",
    "md",
    "opscope",
    "parquet",
    "perfetto-trace",
    "pftrace",
    "pprof",
    "prom",
];
/// Compression that opscope never writes.
const COMPRESSIONS: [&str; 8] = ["7z", "br", "bz2", "lz4", "xz", "zip", "zst", "zstd"];

/// A file's extension in lower case, not counting `.gz`.
pub fn of(path: &Path) -> Option<String> {
    let name = path.file_name()?.to_string_lossy().to_lowercase();
    Some(name.trim_end_matches(".gz").rsplit_once('.')?.1.to_owned())
}

/// Whether an extension names a kind of compression other than gzip.
pub fn is_other_compression(extension: &str) -> bool {
    COMPRESSIONS.contains(&extension)
}

/// Whether an extension names a format or a compression. Any other, such as `.txt` or `.trace`, promises nothing.
pub fn is_known(extension: &str) -> bool {
    FORMATS.contains(&extension) || is_other_compression(extension)
}
