//! Users' text, made safe for where it is going.

use std::fmt::Write;

/// Writes control codes and direction overrides as escapes, so that a terminal shows them and
/// does not obey them.
pub fn printable(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for c in text.chars() {
        let reorders = matches!(c, '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
        if c.is_control() || reorders {
            let _ = write!(shown, "{}", c.escape_default());
        } else {
            shown.push(c);
        }
    }
    shown
}

/// Puts quotes round a name that is empty or all spaces, which would otherwise show as nothing.
pub fn visible(name: String) -> String {
    if name.trim().is_empty() { format!("\"{name}\"") } else { name }
}

/// Puts an apostrophe before text that a spreadsheet would run as a formula.
pub fn spreadsheet_safe(text: &str) -> String {
    let formula =
        text.starts_with(['\t', '\r']) || text.trim_start().starts_with(['=', '+', '-', '@']);
    if formula { format!("'{text}") } else { text.to_owned() }
}

/// How a row is called where it is split by arguments.
pub fn with_variant(name: String, variant: Option<&str>) -> String {
    variant.map(|variant| format!("{name} [{variant}]")).unwrap_or(name)
}

/// How a row is called where another row has the same domain and name.
pub fn with_module(name: &str, module: &str) -> String {
    format!("{name} ({module})")
}
