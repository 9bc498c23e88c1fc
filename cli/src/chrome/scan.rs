//! The hot path: finds the members of a JSON object, and checks its syntax, without decoding.
//!
//! The scanner gives no error messages. Text that it rejects goes to `serde_json`, which says what is wrong.

use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;

use super::NON_FINITE;
use crate::limits::JSON_DEPTH;

/// The text of one valid value, in which numbers may be [`NON_FINITE`].
#[derive(Clone, Copy)]
pub struct Json<'a>(&'a str);

impl<'a> Json<'a> {
    #[inline]
    pub fn get(self) -> &'a str {
        self.0
    }
}

impl<'de: 'a, 'a> Deserialize<'de> for Json<'a> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        <&RawValue>::deserialize(deserializer).map(|value| Self(value.get()))
    }
}

/// Visits each key and value of the object that `text` begins with, and gives its length.
#[inline(always)]
pub fn members<'a>(text: &'a str, mut visit: impl FnMut(Json<'a>, Json<'a>)) -> Option<usize> {
    let part = |start, end| Json(text.get(start..end).unwrap_or_default());
    object(text.as_bytes(), 0, 1, |[a, b, c, d]| visit(part(a, b), part(c, d)))
}

// Each function takes the index of a first byte, and gives the one after the last.

#[inline(always)]
fn space(bytes: &[u8], mut at: usize) -> usize {
    while matches!(bytes.get(at), Some(b' ' | b'\n' | b'\r' | b'\t')) {
        at += 1;
    }
    at
}

#[inline(always)]
fn mark(bytes: &[u8], at: usize, wanted: u8) -> Option<usize> {
    (*bytes.get(at)? == wanted).then_some(at + 1)
}

/// `visit` gets the start and the end of each key, and then those of its value.
#[inline(always)]
fn object(
    bytes: &[u8],
    at: usize,
    depth: usize,
    mut visit: impl FnMut([usize; 4]),
) -> Option<usize> {
    let mut at = space(bytes, mark(bytes, at, b'{')?);
    if let Some(end) = mark(bytes, at, b'}') {
        return Some(end);
    }
    loop {
        let key_end = string(bytes, at)?;
        let start = space(bytes, mark(bytes, space(bytes, key_end), b':')?);
        let end = value(bytes, start, depth)?;
        visit([at, key_end, start, end]);
        at = space(bytes, end);
        match mark(bytes, at, b',') {
            Some(next) => at = space(bytes, next),
            None => return mark(bytes, at, b'}'),
        }
    }
}

#[inline(always)]
fn value(bytes: &[u8], at: usize, depth: usize) -> Option<usize> {
    match bytes.get(at)? {
        b'"' => string(bytes, at),
        b'-' | b'0'..=b'9' => number(bytes, at).or_else(|| other_value(bytes, at, depth)),
        _ => other_value(bytes, at, depth + 1),
    }
}

fn other_value(bytes: &[u8], at: usize, depth: usize) -> Option<usize> {
    match bytes.get(at..)? {
        [b'{' | b'[', ..] if depth > JSON_DEPTH => None,
        [b'{', ..] => object(bytes, at, depth, |_| {}),
        [b'[', ..] => {
            let mut at = space(bytes, at + 1);
            if let Some(end) = mark(bytes, at, b']') {
                return Some(end);
            }
            loop {
                at = space(bytes, value(bytes, at, depth)?);
                match mark(bytes, at, b',') {
                    Some(next) => at = space(bytes, next),
                    None => return mark(bytes, at, b']'),
                }
            }
        }
        rest => ["true", "false", "null"]
            .iter()
            .chain(&NON_FINITE)
            .find(|word| rest.starts_with(word.as_bytes()))
            .map(|word| at + word.len()),
    }
}

#[inline(always)]
fn string(bytes: &[u8], at: usize) -> Option<usize> {
    const ONES: u64 = u64::MAX / 255;
    let mut at = mark(bytes, at, b'"')?;
    loop {
        // Eight bytes at a time: the lowest high bit marks a quote, a backslash or a control code.
        while let Some(&word) = bytes.get(at..)?.first_chunk() {
            let word = u64::from_le_bytes(word);
            let below = |word: u64, least: u64| word.wrapping_sub(ONES * least) & !word & ONES << 7;
            let special =
                below(word ^ (ONES * 0x22), 1) | below(word ^ (ONES * 0x5c), 1) | below(word, 0x20);
            at += special.trailing_zeros() as usize / 8;
            if special != 0 {
                break;
            }
        }
        at += match bytes.get(at..)? {
            [b'"', ..] => return Some(at + 1),
            [b'\\', b'"' | b'\\' | b'/' | b'b' | b'f' | b'n' | b'r' | b't', ..] => 2,
            [b'\\', b'u', hex @ ..] if hex.get(..4)?.iter().all(u8::is_ascii_hexdigit) => 6,
            [] | [b'\\' | ..0x20, ..] => return None,
            _ => 1,
        };
    }
}

#[inline(always)]
fn number(bytes: &[u8], at: usize) -> Option<usize> {
    let digits = |start: usize| {
        let mut at = start;
        while bytes.get(at).is_some_and(u8::is_ascii_digit) {
            at += 1;
        }
        (at > start).then_some(at)
    };
    let at = mark(bytes, at, b'-').unwrap_or(at);
    let mut at = mark(bytes, at, b'0').or_else(|| digits(at))?;
    if let Some(fraction) = mark(bytes, at, b'.') {
        at = digits(fraction)?;
    }
    if matches!(bytes.get(at), Some(b'e' | b'E')) {
        at = digits(at + 1 + usize::from(matches!(bytes.get(at + 1), Some(b'+' | b'-'))))?;
    }
    Some(at)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn with_finite_numbers_it_accepts_exactly_what_serde_json_does() {
        let sound = r#"{"a long key, é": [0, -1.5e+3, true, null, {}, []], "s": "\"\u00e9\\ 😀 text", "o": {"f": false}}"#;
        let (mut random, mut accepted) = (fastrand::Rng::with_seed(1), 0);
        for _ in 0..20_000 {
            let mut text: Vec<_> = sound.chars().collect();
            let at = random.usize(1..text.len());
            let scrap =
                random.choice("{}[]\",:\\ \n\u{1}\u{7f}01.eE+-ué".chars().collect::<Vec<_>>());
            let is_inserted = random.bool();
            text.splice(at..at + random.usize(..2), scrap.filter(|_| is_inserted));
            let text: String = text.into_iter().collect();
            let mut values = serde_json::Deserializer::from_str(&text).into_iter::<&RawValue>();
            let expected = values.next().unwrap().ok().map(|value| value.get().len());
            assert_eq!(members(&text, |_, _| {}), expected, "{text}");
            accepted += u32::from(expected.is_some());
        }
        assert!((5000..18_000).contains(&accepted));
    }
}
