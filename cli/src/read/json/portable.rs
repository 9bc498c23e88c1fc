//! Writes JSON that every viewer reads. Python writes bare `NaN` and `Infinity`, and Perfetto misreads a string that
//! ends in `\\`.

use std::io::{self, Write};

use super::event::{for_each_element, for_each_member};
use super::members::Json;

/// Writes one value as the runtime would: numbers that are not finite in quotes, and backslashes as `\u005c`.
pub fn write_portable(out: &mut dyn Write, value: &str) -> io::Result<()> {
    if memchr::memchr3(b'\\', b'N', b'I', value.as_bytes()).is_none() {
        return out.write_all(value.as_bytes());
    }
    let mut words = Vec::new();
    if value.contains("NaN") || value.contains("Infinity") {
        find_non_finite(Json(value), &mut words);
    }
    // In valid JSON a backslash is always in a string, and a search from the left never lands inside an escape.
    let escaped = |part: &str| part.replace(r"\\", r"\u005c");
    let mut copied = 0;
    for word in words {
        let start = word.as_ptr().addr() - value.as_ptr().addr();
        write!(out, "{}\"{word}\"", escaped(&value[copied..start]))?;
        copied = start + word.len();
    }
    out.write_all(escaped(&value[copied..]).as_bytes())
}

fn find_non_finite<'a>(value: Json<'a>, words: &mut Vec<&'a str>) {
    if matches!(value.0, "NaN" | "Infinity" | "-Infinity") {
        words.push(value.0);
    } else if value.0.starts_with('[') {
        for_each_element(value, |element| find_non_finite(element, words));
    } else {
        for_each_member(Some(value), |_, member| find_non_finite(member, words));
    }
}
