//! The details and the arguments of spans, stored by form.
//!
//! A span's form is its flags, and the keys and types of its arguments. All the calls of a site
//! usually have one form. So a block states each form once, and then the numbers of its spans in
//! columns.

use super::packed::{self, Unpacker};
use super::varint::{AppendEncoded, Cursor, unzigzag, zigzag};
use crate::names::IdMap;
use crate::record::form::{self, FormedSpan};
use crate::record::{Args, Details, Entry, Span};

/// The most numbers in all the forms of a block.
pub(super) const MOST_NUMBERS: usize = 1 << 20;

/// Gathers the forms of a block.
#[derive(Default)]
pub(super) struct FormsWriter {
    forms: Vec<FormColumns>,
    /// Indices in `forms`, by flags and keys.
    known: IdMap<(u64, Vec<u8>), usize>,
    /// The same, by the recorder's id for the keys and by flags.
    known_by_id: IdMap<u64, usize>,
    last_by_id: Option<(u64, usize)>,
    /// The form of each path's last span, indexed by the low bits of the path's id. The path's next span probably has
    /// the same form.
    guesses: [u16; 32],
    /// Roughly the bytes that all of them take before they are packed.
    pub(super) bytes: usize,
}

struct FormColumns {
    flags: u64,
    /// Each argument's type, the length of its key, and the key.
    keys: Vec<u8>,
    spans: usize,
    /// For each span in turn: the values of its arguments, and then the fields of its details.
    numbers: Vec<u64>,
    texts: Vec<u8>,
}

impl FormsWriter {
    pub(super) fn is_empty(&self) -> bool {
        self.forms.is_empty()
    }

    /// Adds a span's details and arguments. Returns the number of its form, which counts from 1.
    #[inline]
    pub(super) fn add(&mut self, span: &Span<'_>) -> u32 {
        let (mut fields, mut count) = ([0; Details::MOST_NUMBERS], 0);
        if let Some(details) = span.details {
            details.to_numbers(span.start, |number| {
                fields[count % Details::MOST_NUMBERS] = number;
                count += 1;
            });
        }
        let (flags, fields) = (fields[0], fields.get(1..count).unwrap_or_default());
        let guess = span.path as usize % self.guesses.len();
        let mut index = self.guesses[guess].into();
        if !self
            .forms
            .get_mut(index)
            .is_some_and(|form: &mut FormColumns| form.add(flags, span.args))
        {
            let mut rest = span.args.0;
            let heads = std::iter::from_fn(|| Entry::take(&mut rest)).flat_map(|entry| entry.head);
            index = self.find(flags, heads.copied().collect());
            self.forms[index].add(flags, span.args);
            self.guesses[guess] = index as u16;
        }
        let numbers = &mut self.forms[index].numbers;
        fields.iter().for_each(|&field| numbers.push(field));
        self.bytes += span.args.0.len() + 8 * count;
        index as u32 + 1
    }

    /// As [`Self::add`]. The values are stored as they lie.
    #[inline(always)]
    pub(super) fn add_formed(&mut self, span: &FormedSpan<'_>, form_text: &str) -> u32 {
        let flags = span.details().flags();
        let id = u64::from(span.form) << 32 | flags;
        let index = match self.last_by_id {
            Some((last, index)) if last == id => index,
            _ => self.find_by_id(id, flags, form_text),
        };
        let form = &mut self.forms[index];
        form.spans += 1;
        form.numbers.extend_from_slice(span.values);
        for amount in span.work {
            if amount != 0 {
                form.numbers.push(amount);
            }
        }
        self.bytes += 8 * (span.values.len() + 2);
        index as u32 + 1
    }

    #[inline(never)]
    fn find_by_id(&mut self, id: u64, flags: u64, form_text: &str) -> usize {
        let index = self.known_by_id.get(&id).copied().unwrap_or_else(|| {
            let index = self.find(flags, form_text.into());
            self.known_by_id.insert(id, index);
            index
        });
        self.last_by_id = Some((id, index));
        index
    }

    #[cold]
    fn find(&mut self, flags: u64, keys: Vec<u8>) -> usize {
        *self.known.entry((flags, keys)).or_insert_with_key(|(_, keys)| {
            let (keys, numbers, texts) = (keys.clone(), Vec::new(), Vec::new());
            self.forms.push(FormColumns { flags, keys, spans: 0, numbers, texts });
            self.forms.len() - 1
        })
    }

    /// Appends each form as bytes with a length, and starts again.
    pub(super) fn move_into(&mut self, out: &mut Vec<u8>) {
        for FormColumns { flags, keys, spans, numbers, texts } in self.forms.drain(..) {
            let width = numbers.len() / spans;
            out.sized(|out| {
                out.number(flags).bytes(&keys).number(spans as u64).number(width as u64);
                let mut heads = form::heads(&keys);
                for first in 0..width {
                    if heads
                        .next()
                        .is_some_and(|head| Entry { head, word: 0, text: &[] }.is_signed())
                    {
                        packed::pack_every(&numbers[first..], width, |&word| zigzag(word), out);
                    } else {
                        packed::pack_every(&numbers[first..], width, |&word| word, out);
                    }
                }
                out.extend_from_slice(&texts);
            });
        }
        self.known.clear();
        self.known_by_id.clear();
        self.last_by_id = None;
        self.bytes = 0;
    }
}

impl FormColumns {
    /// Adds a span's arguments. Gives false, and adds nothing, if the span has another form.
    #[inline(always)]
    fn add(&mut self, flags: u64, args: Args<'_>) -> bool {
        let before = (self.numbers.len(), self.texts.len());
        let fits = flags == self.flags && self.add_values(args).is_some();
        if fits {
            self.spans += 1;
        } else {
            self.numbers.truncate(before.0);
            self.texts.truncate(before.1);
        }
        fits
    }

    /// Appends the values of `args`. Returns `None` as soon as a key differs from this form's.
    #[inline(always)]
    fn add_values(&mut self, mut args: Args<'_>) -> Option<()> {
        let mut keys = &self.keys[..];
        while let Some(entry) = Entry::take(&mut args.0) {
            let known;
            (known, keys) = keys.split_at_checked(entry.head.len())?;
            // Keys are short, so a loop compares them faster than a call to `memcmp`.
            for (a, b) in known.iter().zip(entry.head) {
                (a == b).then_some(())?;
            }
            self.numbers.push(entry.word);
            if entry.is_text() {
                self.texts.extend_from_slice(entry.text);
            }
        }
        keys.is_empty().then_some(())
    }
}

/// One form of a block that is being read.
pub(super) struct Form<'a> {
    pub(super) flags: u64,
    keys: &'a [u8],
    spans: usize,
    /// The numbers of the form's spans, one column after another.
    numbers: Vec<u64>,
    texts: &'a [u8],
    /// The number of spans that have been read.
    given: usize,
}

impl<'a> Form<'a> {
    /// Gives nothing if it is malformed, or has more numbers than are left in `room`.
    pub(super) fn read(mut body: Cursor<'a>, room: &mut usize) -> Option<Self> {
        let (flags, keys) = (body.number()?, body.bytes()?);
        let (spans, width) = (body.id().filter(|&it| it > 0)? as usize, body.id()? as usize);
        *room = room.checked_sub(spans.checked_mul(width.max(1))?)?;
        let mut numbers = Vec::with_capacity(spans * width);
        for _ in 0..width {
            let mut column = Unpacker::new(body);
            for _ in 0..spans {
                numbers.push(column.next()?);
            }
            body = column.rest;
        }
        Some(Self { flags, keys, spans, numbers, texts: body.0, given: 0 })
    }

    /// The details of its next span, which begins at `start`. Its arguments are put in `args`.
    pub(super) fn next(&mut self, start: u64, args: &mut Vec<u8>) -> Option<Details> {
        let index = Some(self.given).filter(|&given| given < self.spans)?;
        self.given += 1;
        let mut numbers = self.numbers.iter().skip(index).step_by(self.spans).copied();
        let mut keys = self.keys;
        args.clear();
        while let [_, length, ..] = *keys {
            let head;
            (head, keys) = keys.split_at_checked(2 + usize::from(length))?;
            let mut entry = Entry { head, word: numbers.next()?, text: &[] };
            if entry.is_signed() {
                entry.word = unzigzag(entry.word);
            } else if entry.is_text() {
                (entry.text, self.texts) =
                    self.texts.split_at_checked(entry.word.try_into().ok()?)?;
            }
            args.extend_from_slice(head);
            args.extend_from_slice(&entry.word.to_le_bytes());
            args.extend_from_slice(entry.text);
        }
        let mut numbers = [self.flags].into_iter().chain(numbers);
        Details::from_numbers(start, || numbers.next())
    }
}
