//! Arguments that are stored as a form's id and their values, without their keys.
//!
//! A *form* is the keys and the types of a site's arguments, if all are numbers or booleans. It is defined once, as a name
//! whose text has each argument's type, the length of its key, and the key. Those are the bytes that come before each value
//! in [`Args`](super::Args), and each value is the word that it would be there.

use super::{ArgsWriter, Details, Span, Work};
use crate::names::Catalog;

/// The domain of the names that are forms.
pub const FORM_DOMAIN: &str = "opscope form";
/// The most arguments in a form.
pub const MOST_VALUES: usize = 10;
/// Stands for the form that has no arguments.
pub const NO_FORM: u32 = 0;

/// A form's text, from each key and its [type](super::number_as_word). Gives nothing if a key is too long for that.
pub fn text<'a>(arguments: impl Iterator<Item = (&'a str, u8)>) -> Option<String> {
    let mut text = String::new();
    for (key, kind) in arguments {
        let length = u8::try_from(key.len()).ok().filter(u8::is_ascii)?;
        text.extend([char::from(kind), char::from(length)]);
        text.push_str(key);
    }
    Some(text)
}

/// Each argument's type and key, in a form's text.
pub(crate) fn heads(mut text: &[u8]) -> impl Iterator<Item = &[u8]> {
    std::iter::from_fn(move || {
        let head;
        (head, text) = text.split_at_checked(2 + usize::from(*text.get(1)?))?;
        Some(head)
    })
}

/// A scope that has only its work, and the values of a form.
#[derive(Clone, Copy)]
pub struct FormedSpan<'a> {
    /// It has no details or arguments.
    pub span: Span<'a>,
    /// Its flops and its bytes.
    pub work: [u64; 2],
    /// The id of the form's name, or [`NO_FORM`].
    pub form: u32,
    /// One for each of the form's arguments.
    pub values: &'a [u64],
}

impl FormedSpan<'_> {
    /// Gives `take` the same span with its keys. `args` is only a buffer.
    pub fn with_keys(&self, form_text: &str, args: &mut ArgsWriter, take: impl FnOnce(Span<'_>)) {
        args.clear();
        args.push_values(form_text, self.values.iter().copied());
        let details = self.details();
        let details = Some(&details).filter(|_| self.work != [0, 0]);
        take(Span { details, args: args.args(), ..self.span });
    }

    #[inline(always)]
    pub(crate) fn details(&self) -> Details {
        let [flops, bytes] = self.work.map(u128::from);
        Details { work: Work { flops, bytes }, ..Details::default() }
    }
}

/// The text of the form with this id. It is empty if the id is not a form's.
pub fn text_in(catalog: &impl Catalog, form: u32) -> &str {
    let name = catalog.name(form);
    if name.domain == FORM_DOMAIN { name.name } else { "" }
}
