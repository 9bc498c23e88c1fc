//! Where other tools depart from plain JSON: Python writes bare `NaN` and `Infinity`, and Perfetto misreads a string
//! that ends in `\\`.

use std::io::{self, Write};
use std::ops::Range;

pub const NON_FINITE: [&str; 3] = ["NaN", "Infinity", "-Infinity"];
const BACKSLASH: &str = r"\\";

/// The range of each escaped backslash and of each bare `NaN` or `Infinity`, even one that is cut off by the end of the
/// text. The text must begin outside a string.
fn oddities(text: &str) -> impl Iterator<Item = Range<usize>> {
    let (bytes, mut at, mut in_string) = (text.as_bytes(), 0, false);
    std::iter::from_fn(move || {
        loop {
            let (start, rest) = (at, bytes.get(at..)?);
            at += 1;
            match (rest, in_string) {
                ([b'"', ..], _) => in_string = !in_string,
                ([b'\\', escaped, ..], true) => {
                    at += 1;
                    if *escaped == b'\\' {
                        return Some(start..at);
                    }
                }
                ([b'N' | b'I', ..] | [b'-', b'I', ..], false) => {
                    let mut words = NON_FINITE.into_iter().map(str::as_bytes);
                    if let Some(word) =
                        words.find(|word| rest.starts_with(word) || word.starts_with(rest))
                    {
                        at = start + word.len().min(rest.len());
                        return Some(start..at);
                    }
                }
                _ => {}
            }
        }
    })
}

/// Replaces each bare `NaN` or `Infinity` with an empty array of the same length. A strict parser then accepts the
/// text, and reports positions that are right for `text`.
pub fn masked(text: &str) -> String {
    let (mut masked, mut copied) = (String::with_capacity(text.len()), 0);
    for range in oddities(text).filter(|range| &text[range.clone()] != BACKSLASH) {
        let is_whole = NON_FINITE.contains(&&text[range.clone()]);
        masked.push_str(&text[copied..range.start]);
        masked.push('[');
        masked.extend(std::iter::repeat_n(' ', range.len() - 1 - usize::from(is_whole)));
        masked.extend(is_whole.then_some(']'));
        copied = range.end;
    }
    masked + &text[copied..]
}

/// Writes JSON as the runtime does: numbers that are not finite in quotes, backslashes as `\u005c`.
/// The text begins outside a string.
pub fn write_portable(out: &mut dyn Write, text: &str) -> io::Result<()> {
    let mut copied = 0;
    if memchr::memchr3(b'\\', b'N', b'I', text.as_bytes()).is_some() {
        for range in oddities(text) {
            out.write_all(&text.as_bytes()[copied..range.start])?;
            copied = range.end;
            match &text[range] {
                BACKSLASH => out.write_all(br"\u005c")?,
                word => write!(out, "\"{word}\"")?,
            }
        }
    }
    out.write_all(&text.as_bytes()[copied..])
}
