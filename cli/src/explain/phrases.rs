//! How names and shares are written in sentences.

use opscope_format::report::units::percent;

/// Kernels' names run to hundreds of characters. The tables have more of them, and JSON has all.
const NAME_CHARS: usize = 60;

/// A sentence, and the time that it concerns.
pub type Statement = (String, u64);

pub fn cut(text: &str, most: usize) -> String {
    match text.char_indices().nth(most) {
        Some((end, _)) => format!("{}…", &text[..end]),
        None => text.to_owned(),
    }
}

pub fn quoted(name: &str) -> String {
    format!("`{}`", cut(name, NAME_CHARS))
}

pub fn share(part: u64, whole: u64) -> String {
    percent(part as f64 / whole.max(1) as f64)
}
