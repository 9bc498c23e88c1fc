//! How names and shares are written in sentences.

use opscope_format::report::units::percent;
use opscope_format::text::visible;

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
    code(&visible(cut(name, NAME_CHARS)))
}

/// Puts text between backticks, as Markdown does: more of them than it has in a row, and with a space where they would touch
/// its own. The page reads that back.
pub fn code(text: &str) -> String {
    let longest = text.split(|it| it != '`').map(str::len).max().unwrap_or(0);
    let fence = "`".repeat(longest + 1);
    let space = if longest > 0 { " " } else { "" };
    format!("{fence}{space}{text}{space}{fence}")
}

pub fn share(part: u64, whole: u64) -> String {
    percent(part as f64 / whole.max(1) as f64)
}
