//! Turns `forward` into `Linear::forward`.
//!
//! A macro on a method cannot see the `impl` round it, but the type name of an item declared in
//! the method's body spells it out. That spelling is not promised: what is not understood leaves
//! the bare name.

/// Puts the type's name before `function`. `probe` is the type name of an item in its body, such as
/// `<model::Linear<_> as model::Layer>::forward::Here`.
pub(super) fn qualify(function: &str, probe: &str) -> String {
    let owner = segments_before(function, probe).and_then(|segments| owner(&segments));
    owner.map_or_else(|| function.to_owned(), |owner| format!("{owner}::{function}"))
}

/// The trait whose method the function is, without its module: `From<u8>`.
pub(super) fn implemented_trait(function: &str, probe: &str) -> Option<String> {
    let inside = segments_before(function, probe)?.pop()?.strip_prefix('<')?.strip_suffix('>')?;
    let (parts, place) = match inside.strip_prefix("impl ") {
        Some(header) => (split_outside_brackets(header, " for "), 0),
        None => (split_outside_brackets(inside, " as "), 1),
    };
    (parts.len() == 2).then(|| shorten(parts[place]))
}

/// The full path of the modules and the `impl` that enclose the function.
pub(super) fn surroundings(function: &str, probe: &str) -> Option<String> {
    Some(segments_before(function, probe)?.join("::"))
}

fn segments_before<'a>(function: &str, probe: &'a str) -> Option<Vec<&'a str>> {
    let mut segments = split_outside_brackets(probe, "::");
    segments.truncate(segments.iter().rposition(|&segment| segment == function)?);
    Some(segments)
}

fn owner(segments: &[&str]) -> Option<String> {
    let last = *segments.last()?;
    let Some(inside) = last.strip_prefix('<').and_then(|rest| rest.strip_suffix('>')) else {
        // Anything else is a module, a closure or an enclosing function.
        return last.starts_with(char::is_uppercase).then(|| shorten(last));
    };
    let parts = match inside.strip_prefix("impl ") {
        Some(header) => split_outside_brackets(header, " for ").into_iter().rev().collect(),
        None => split_outside_brackets(inside, " as "),
    };
    // The type, or the trait where it is implemented for any type.
    parts.into_iter().find(|part| part.trim_start_matches('&') != "_").map(shorten)
}

/// Drops module paths, and a list of generic arguments in which none is a concrete type.
fn shorten(ty: &str) -> String {
    let mut short = String::new();
    for (index, piece) in ty.split("::").enumerate() {
        if index > 0 {
            short.truncate(short.trim_end_matches(|c: char| c.is_alphanumeric() || c == '_').len());
        }
        short.push_str(piece);
    }
    let is_parameter = |argument: &str| {
        argument.starts_with('\'') || argument.chars().all(|c| c.is_uppercase() || c == '_')
    };
    match short.strip_suffix('>').and_then(|open| open.split_once('<')) {
        Some((bare, arguments)) if arguments.split(", ").all(is_parameter) => bare.to_owned(),
        _ => short,
    }
}

fn split_outside_brackets<'a>(text: &'a str, separator: &str) -> Vec<&'a str> {
    let (mut parts, mut start, mut depth) = (Vec::new(), 0, 0);
    for (at, c) in text.char_indices() {
        match c {
            '<' => depth += 1,
            '>' if !text[..at].ends_with('-') => depth -= 1,
            _ if depth == 0 && at >= start && text[at..].starts_with(separator) => {
                parts.push(&text[start..at]);
                start = at + separator.len();
            }
            _ => {}
        }
    }
    parts.push(&text[start..]);
    parts
}

#[cfg(test)]
mod tests {
    #[test]
    fn names_carry_their_type_and_no_module() {
        for (probe, expected) in [
            ("app::f::Here", "f"),
            ("app::outer::f::{{closure}}::Here", "f"),
            ("app::Linear<'_, _, N>::f::Here", "Linear::f"),
            ("app::Linear<half::f16>::f::Here", "Linear<f16>::f"),
            ("<app::Linear<_> as app::Layer>::f::{{closure}}::Here", "Linear::f"),
            ("app::m::<impl app::Layer for u8>::f::Here", "u8::f"),
            ("app::m::<impl app::Linear<u8>>::f::Here", "Linear<u8>::f"),
            ("<_ as app::Layer>::f::Here", "Layer::f"),
            ("<fn() -> u8 as app::Layer>::f::Here", "fn() -> u8::f"),
            ("<&[alloc::vec::Vec<u8>] as app::Layer>::f::Here", "&[Vec<u8>]::f"),
            ("something else", "f"),
        ] {
            assert_eq!(super::qualify("f", probe), expected);
        }
    }
}
