//! Counts a trace's bad events and bad bytes, mends what can be mended, and finds where reading can resume.

use anyhow::Error;
use jiter::{JiterError, JiterErrorType, JsonErrorType};

use super::event::Event;
use super::members::parser;
use crate::read::warning::{Damaged, Warning};

/// The most characters that are replaced in one event, and the most brackets that are tried as the end of the list. Each
/// try parses the text again, so without a limit the time would be quadratic.
const MOST_TRIES: usize = 64;

/// The faults of one kind that were stepped over.
#[derive(Default)]
pub struct Faults {
    count: u64,
    pub first: Option<Error>,
}

impl Faults {
    pub fn add(&mut self, count: u64, cause: impl FnOnce() -> Error) {
        self.count += count;
        self.first.get_or_insert_with(cause);
    }
}

#[derive(Default)]
pub struct Damage {
    pub events: Faults,
    /// Stretches of bad text beside the list of events.
    pub places: Faults,
    /// Bytes that were not text, and characters that a string may not hold.
    pub bytes: Faults,
}

impl Damage {
    pub fn warnings(&self) -> impl Iterator<Item = Warning> {
        let kinds = [
            (Damaged::Events, &self.events),
            (Damaged::Places, &self.places),
            (Damaged::Bytes, &self.bytes),
        ];
        kinds.into_iter().filter_map(|(what, faults)| {
            let first = format!("{:#}", faults.first.as_ref()?);
            Some(Warning::Damage { what, count: faults.count, first })
        })
    }
}

/// Whether more text might make the error go away.
pub fn is_end_of_text(error: &JiterError, text: &str) -> bool {
    use JsonErrorType::*;
    let is_named = matches!(
        error.error_type,
        JiterErrorType::JsonError(
            EofWhileParsingList
                | EofWhileParsingObject
                | EofWhileParsingString
                | EofWhileParsingValue
        )
    );
    is_named || error.index >= text.len()
}

/// A copy of an event, in whose strings each control code and each half of a surrogate pair has become U+FFFD.
pub struct Mended {
    pub text: String,
    pub replaced: u64,
    /// The length of the original.
    pub length: usize,
}

/// Mends the event that `text` begins with. Gives an error if `text` ends first, and `None` if it has other faults.
pub fn mend(text: &str) -> Result<Option<Mended>, JiterError> {
    use JsonErrorType::*;
    let mut copy = String::new();
    let mut copied = 0;
    let mut replaced = 0;
    while replaced <= MOST_TRIES as u64 {
        let error = match Event::parse(&copy) {
            Ok(event) => {
                let length = copied - (copy.len() - event.text.len());
                return Ok(Some(Mended { text: event.text.to_owned(), replaced, length }));
            }
            Err(error) => error,
        };
        if is_end_of_text(&error, &copy) {
            if copied == text.len() {
                return Err(JiterError { index: text.len(), ..error });
            }
            let until = text.ceil_char_boundary(2 * copied + 256);
            copy.push_str(&text[copied..until]);
            copied = until;
            continue;
        }
        let bad = match error.error_type {
            JiterErrorType::JsonError(ControlCharacterWhileParsingString) => {
                Some(error.index..error.index + 1)
            }
            JiterErrorType::JsonError(
                LoneLeadingSurrogateInHexEscape | UnexpectedEndOfHexEscape,
            ) => {
                let before = &copy.as_bytes()[..=error.index];
                let is_half = |it: &[u8]| matches!(it, [b'\\', b'u', b'd' | b'D', b'8'..=b'f', ..]);
                before.windows(6).rposition(is_half).map(|at| at..at + 6)
            }
            _ => None,
        };
        let Some(bad) = bad.filter(|bad| copy.get(bad.clone()).is_some()) else { break };
        copy.replace_range(bad, "\u{fffd}");
        replaced += 1;
    }
    Ok(None)
}

/// How many events bad text seems to hold.
pub fn events_in(text: &str) -> u64 {
    memchr::memmem::find_iter(text.as_bytes(), b"\"ph\"").count() as u64
}

/// Where the first good event begins. The damage may be to a quote, so this looks even inside what seems a string.
pub fn next_event(text: &str) -> Option<usize> {
    let mut braces = memchr::memchr_iter(b'{', text.as_bytes());
    braces.find(|&at| Event::parse(&text[at..]).is_ok_and(|event| event.ph.is_some()))
}

/// Where the list of events ends, in text that reaches to the end of the file.
pub fn end_of_list(text: &str) -> Option<usize> {
    let ends_the_file = |rest: &str| {
        let mut parser = parser(rest);
        while !rest.trim().is_empty() && parser.next_key()?.is_some() {
            parser.next_skip()?;
        }
        parser.finish()
    };
    let mut brackets = memchr::memchr_iter(b']', text.as_bytes()).take(MOST_TRIES);
    brackets.find(|&at| ends_the_file(&text[at + 1..]).is_ok())
}
