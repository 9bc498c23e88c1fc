//! Progress bars, which are drawn only where standard error is a terminal.

use std::sync::LazyLock;

use indicatif::{MultiProgress, ProgressBar, ProgressFinish, ProgressStyle};

/// A bar for the files and one for the file in hand may show at once, each on its own line.
static BARS: LazyLock<MultiProgress> = LazyLock::new(MultiProgress::new);

/// A bar that is cleared when it is dropped.
pub fn show(length: Option<u64>, template: &str, message: String) -> ProgressBar {
    let style = ProgressStyle::with_template(template).unwrap_or(ProgressStyle::default_bar());
    let bar = length.map_or_else(ProgressBar::no_length, ProgressBar::new);
    BARS.add(bar.with_style(style).with_message(message).with_finish(ProgressFinish::AndClear))
}

/// A bar that counts files, or other things. One thing alone gets none.
pub fn count(things: &str, length: usize) -> ProgressBar {
    match length {
        0 | 1 => ProgressBar::hidden(),
        _ => show(Some(length as u64), "{msg} {wide_bar} {pos}/{len} {eta}", things.to_owned()),
    }
}
