//! Counts a trace's bad events and bad bytes, and finds where reading can resume after them.

use anyhow::Error;

use crate::chrome::Event;

/// How the warning on bad events begins.
pub const LEFT_OUT: &str = "bad events, which were left out";

/// The faults that were stepped over.
#[derive(Default)]
pub struct Damage {
    left_out: u64,
    pub first_left_out: Option<Error>,
    /// Stretches of bad text beside the list of events.
    places: u64,
    first_place: Option<Error>,
    /// Bytes that were not UTF-8, and control codes inside strings.
    replaced: u64,
    pub first_replaced: Option<Error>,
}

impl Damage {
    pub fn leave_out(&mut self, events: u64, cause: Error) {
        self.left_out += events;
        self.first_left_out.get_or_insert(cause);
    }

    pub fn pass_place(&mut self, cause: Error) {
        self.places += 1;
        self.first_place.get_or_insert(cause);
    }

    pub fn replace(&mut self, bytes: u64, cause: impl FnOnce() -> Error) {
        self.replaced += bytes;
        self.first_replaced.get_or_insert_with(cause);
    }

    pub fn warnings(&self) -> impl Iterator<Item = String> {
        let kinds = [
            (LEFT_OUT, self.left_out, &self.first_left_out),
            (
                "bad text beside the events, in places that were passed",
                self.places,
                &self.first_place,
            ),
            ("bad bytes, which were replaced", self.replaced, &self.first_replaced),
        ];
        kinds.into_iter().filter_map(|(what, count, first)| {
            Some(format!("{what}: {count}; the first is at {:#}", first.as_ref()?))
        })
    }
}

/// How many events bad text seems to hold.
pub fn events_in(text: &str) -> u64 {
    memchr::memmem::find_iter(text.as_bytes(), b"\"ph\"").count() as u64
}

pub fn begins_with_event(text: &str) -> bool {
    Event::scan(text).is_some_and(|(event, _)| event.ph.is_some())
}

/// The length of the bad text at the start of `text`. The bad text is one object, or else everything up to a good event
/// or to what looks like the end of the list. Returns `None` if that end is not in `text` yet.
///
/// The damage may be to a quote. So a good event is looked for everywhere, even inside what looks like a string.
pub fn length_of_bad(text: &str) -> Option<usize> {
    let (mut depth, mut in_string, mut is_escaped) = (0_usize, false, false);
    let next_mark = |after: usize| text[after..].trim_start().bytes().next();
    for (at, byte) in text.bytes().enumerate() {
        if byte == b'{' && at > 0 && begins_with_event(&text[at..]) {
            return Some(at);
        }
        match (byte, in_string) {
            _ if std::mem::take(&mut is_escaped) => {}
            (b'\\', true) => is_escaped = true,
            (b'"', _) => in_string = !in_string,
            (b'{' | b'[', false) => depth += 1,
            (b']', false) if depth == 0 && at > 0 => return Some(at),
            (b'}' | b']', false) => {
                depth = depth.saturating_sub(1);
                if depth == 0 && matches!(next_mark(at + 1), Some(b',' | b']' | b'{')) {
                    return Some(at + 1);
                }
            }
            _ => {}
        }
    }
    None
}

/// Replaces each control code inside a string with U+FFFD. Returns the new text, and the number of codes replaced.
pub fn without_control_codes(object: &str) -> (String, u64) {
    let (mut in_string, mut is_escaped, mut replaced) = (false, false, 0);
    let mend = |character: char| {
        let was_escaped = std::mem::take(&mut is_escaped);
        match character {
            '\\' => is_escaped = in_string && !was_escaped,
            '"' => in_string ^= !was_escaped,
            '\0'..' ' if in_string => {
                replaced += 1;
                return char::REPLACEMENT_CHARACTER;
            }
            _ => {}
        }
        character
    };
    (object.chars().map(mend).collect(), replaced)
}
