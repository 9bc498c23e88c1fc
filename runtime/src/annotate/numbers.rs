//! Hands a site's arguments to the recorder as the values of a form, where all of them are numbers or booleans.

#[cfg(recording)]
use opscope_format::record::number_as_word;

use super::details::Details;
use super::values::Argument;

/// The `N` arguments of one call, so far. Its state is known when a site is compiled, so only the stores of the values remain.
#[cfg_attr(not(recording), expect(dead_code))]
pub struct Numbers<const N: usize> {
    /// With commas between them.
    keys: &'static str,
    words: [u64; N],
    /// Three bits for each word's type, with the first in the lowest.
    types: u64,
    count: usize,
    /// Whether one has been text, so that all are packed with their keys.
    has_text: bool,
}

impl<const N: usize> Numbers<N> {
    /// `keys` has commas between them.
    #[inline(always)]
    pub fn new(keys: &'static str) -> Self {
        Self { keys, words: [0; N], types: 0, count: 0, has_text: false }
    }

    /// Takes the next argument.
    #[inline(always)]
    pub fn value(
        &mut self,
        details: &mut Details<'_>,
        key: &str,
        value: &(impl Argument + ?Sized),
    ) {
        if_recording!(match number_as_word(value.value()) {
            Some((kind, word)) if !self.has_text => {
                self.words[self.count] = word;
                self.types |= u64::from(kind) << (3 * self.count);
                self.count += 1;
            }
            _ => {
                if self.count > 0 {
                    let words = self.words;
                    details.call.push_numbers(self.keys, self.types, &words[..self.count]);
                }
                (self.has_text, self.count) = (true, 0);
                details.value(key, value);
            }
        });
    }

    /// Gives the call its arguments.
    #[inline(always)]
    pub fn finish(self, details: &mut Details<'_>) {
        if_recording!(if !self.has_text
            && details.call.try_set_values(self.types, self.words).is_none()
        {
            let words = self.words;
            details.call.define_form(self.keys, self.types);
            details.call.push_numbers(self.keys, self.types, &words);
        });
    }
}
