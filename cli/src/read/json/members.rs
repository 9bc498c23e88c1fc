//! Cuts an object into its keys and values.
//!
//! Most of them are short numbers and strings with no escapes. Those are found here, because a call into `jiter` for
//! each makes a report a third slower. `jiter` takes all the others, and finds every error.

use std::borrow::Cow;

use jiter::{Jiter, JiterError};

/// The text of one valid value, in which numbers may be `NaN` or `Infinity`, as Python writes them.
#[derive(Clone, Copy)]
pub struct Json<'a>(pub &'a str);

pub fn parser(text: &str) -> Jiter<'_> {
    Jiter::new(text.as_bytes()).with_allow_inf_nan()
}

/// Passes over the next value, and gives its text.
pub fn next_value<'a>(parser: &mut Jiter<'_>, text: &'a str) -> Result<Json<'a>, JiterError> {
    let kind = parser.peek()?;
    let start = parser.current_index();
    parser.known_skip(kind)?;
    Ok(Json(&text[start..parser.current_index()]))
}

/// Whether none of eight bytes is a quote, a backslash or a control code.
#[inline(always)]
fn is_plain(bytes: u64) -> bool {
    const ONES: u64 = u64::MAX / 0xff;
    // A subtraction sets the top bit of a byte that was less than what is subtracted.
    let less_than = |bytes: u64, limit: u8| bytes.wrapping_sub(ONES * u64::from(limit)) & !bytes;
    let equal_to = |wanted: u8| less_than(bytes ^ (ONES * u64::from(wanted)), 1);
    (less_than(bytes, b' ') | equal_to(b'"') | equal_to(b'\\')) & (ONES << 7) == 0
}

/// The length of the plain string or number that `bytes` begin with.
#[inline(always)]
fn plain_length(bytes: &[u8]) -> Option<usize> {
    let after_digits = |from: usize| {
        Some(from + bytes[from..].iter().position(|it| !it.is_ascii_digit())?)
            .filter(|&end| end > from)
    };
    match *bytes {
        [b'"', ref rest @ ..] => {
            let skipped = 8 * rest
                .as_chunks()
                .0
                .iter()
                .take_while(|&&it| is_plain(u64::from_le_bytes(it)))
                .count();
            let end = skipped
                + rest[skipped..].iter().position(|&it| matches!(it, b'"' | b'\\' | ..b' '))?;
            (rest[end] == b'"').then_some(end + 2)
        }
        [b'0', b'0'..=b'9', ..] => None,
        _ => {
            let whole = after_digits(0)?;
            let end = if bytes[whole] == b'.' { after_digits(whole + 1)? } else { whole };
            matches!(bytes[end], b',' | b'}').then_some(end)
        }
    }
}

struct Cursor<'a> {
    text: &'a str,
    at: usize,
}

impl<'a> Cursor<'a> {
    /// Moves to the next byte that is not white space.
    #[inline(always)]
    fn peek(&mut self) -> Option<u8> {
        loop {
            match *self.text.as_bytes().get(self.at)? {
                b' ' | b'\n' | b'\r' | b'\t' => self.at += 1,
                byte => return Some(byte),
            }
        }
    }

    #[inline(always)]
    fn skip(&mut self, byte: u8) -> Option<()> {
        (self.peek()? == byte).then(|| self.at += 1)
    }

    #[inline(always)]
    fn key(&mut self) -> Option<Cow<'a, str>> {
        self.peek().filter(|&byte| byte == b'"')?;
        let rest = &self.text[self.at..];
        if let Some(length) = plain_length(rest.as_bytes()) {
            self.at += length;
            return Some(rest[1..length - 1].into());
        }
        let mut parser = parser(rest);
        let key = parser.next_str().ok()?.to_owned();
        self.at += parser.current_index();
        Some(key.into())
    }

    #[inline(always)]
    fn value(&mut self, is_outermost: bool) -> Option<Json<'a>> {
        let is_object = self.peek()? == b'{';
        let rest = &self.text[self.at..];
        let length = match plain_length(rest.as_bytes()) {
            Some(length) => length,
            None if is_object && is_outermost => inner_length(rest)?,
            None => next_value(&mut parser(rest), rest).ok()?.0.len(),
        };
        self.at += length;
        Some(Json(&rest[..length]))
    }

    #[inline(always)]
    fn object(
        mut self,
        is_outermost: bool,
        mut visit: impl FnMut(&str, Json<'a>),
    ) -> Option<usize> {
        self.skip(b'{')?;
        let mut has_more = self.peek()? != b'}';
        while has_more {
            let key = self.key()?;
            self.skip(b':')?;
            visit(&key, self.value(is_outermost)?);
            has_more = self.skip(b',').is_some();
        }
        self.skip(b'}').map(|()| self.at)
    }
}

/// The length of an object directly inside the outermost, such as an event's `args`.
#[inline(never)]
fn inner_length(text: &str) -> Option<usize> {
    Cursor { text, at: 0 }.object(false, |_, _| {})
}

/// Calls `visit` with each key and value of the object that `text` begins with. Returns the object's length, unless it
/// is not a whole and valid object.
#[inline(always)]
pub fn members<'a>(text: &'a str, visit: impl FnMut(&str, Json<'a>)) -> Option<usize> {
    Cursor { text, at: 0 }.object(true, visit)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_accepts_what_the_parser_accepts() {
        let good =
            r#"{"a":1.50, "b\n" : [0,{}],"c":"é\"","d":-2e3,"e":NaN,"":{"a long key of é":"x"}}"#;
        let scraps = ["", "0", ".", ",", ":", "\"", "\\", "}", "{", " ", "\u{1}", "e"];
        let mut accepted = 0;
        for (at, replaced) in good.char_indices() {
            for (scrap, end) in
                scraps.iter().flat_map(|it| [(it, at), (it, at + replaced.len_utf8())])
            {
                let text = format!("{}{scrap}{}", &good[..at], &good[end..]);
                let parsed =
                    next_value(&mut parser(&text), &text).ok().filter(|it| it.0.starts_with('{'));
                let length = parsed.map(|it| it.0.len() + text.len() - text.trim_start().len());
                assert_eq!(members(&text, |_, _| {}), length, "{text}");
                accepted += usize::from(length.is_some());
            }
        }
        assert!(accepted > 200, "{accepted}");
    }
}
