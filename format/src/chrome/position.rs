//! Writes an event's `,"pid":…,"tid":…,"ts":…`. The text is cached, because consecutive events usually differ only in
//! its last digits.

use super::json::Json;
use super::snippet::Snippet;

const MILLISECOND: u64 = 1_000_000;

#[derive(Default)]
pub(super) struct Position {
    /// The text up to and including `"ts":`.
    thread: Vec<u8>,
    /// `thread` followed by the digits of `millisecond`. It is valid only while `millisecond` is set.
    text: Snippet,
    millisecond: Option<u64>,
}

impl Position {
    pub(super) fn move_to(&mut self, pid: u32, tid: u32) {
        self.thread.clear();
        self.thread.raw(",\"pid\":").integer(pid).raw(",\"tid\":").integer(tid).raw(",\"ts\":");
        self.millisecond = None;
    }

    #[inline(always)]
    pub(super) fn write<'a>(&mut self, out: &'a mut Vec<u8>, ns: u64) -> &'a mut Vec<u8> {
        if self.millisecond != Some(ns / MILLISECOND) {
            return self.write_anew(out, ns);
        }
        self.text.append_to(out);
        let rest = (ns % MILLISECOND) as u32;
        let ([a, b, c], [d, e, f]) = (three_digits(rest / 1000), three_digits(rest % 1000));
        out.extend_from_slice(&[a, b, c, b'.', d, e, f]);
        out
    }

    fn write_anew<'a>(&mut self, out: &'a mut Vec<u8>, ns: u64) -> &'a mut Vec<u8> {
        let start = out.len();
        out.extend_from_slice(&self.thread);
        out.micros(ns);
        // Times in the first millisecond have no leading zeros, so their text cannot be reused.
        self.millisecond = Some(ns / MILLISECOND).filter(|&millisecond| millisecond > 0);
        if self.millisecond.is_some() {
            self.text.set(&out[start..out.len() - "000.000".len()]);
        }
        out
    }
}

#[inline(always)]
fn three_digits(value: u32) -> [u8; 3] {
    [value / 100, value / 10 % 10, value % 10].map(|digit| b'0' + digit as u8)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn remembered_digits_give_the_same_text() {
        let mut position = Position::default();
        for tid in [7, 12_345] {
            position.move_to(1, tid);
            for ns in [
                1_000_001,
                5,
                999_999,
                1_000_000,
                1_020_304,
                1_999_999,
                u64::MAX,
                u64::MAX - 1,
                1_000_002,
            ] {
                let expected =
                    format!(",\"pid\":1,\"tid\":{tid},\"ts\":{}.{:03}", ns / 1000, ns % 1000);
                assert_eq!(position.write(&mut Vec::new(), ns), expected.as_bytes());
            }
        }
    }
}
