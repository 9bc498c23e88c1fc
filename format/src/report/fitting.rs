//! Fits the names in a table's column to its width, without cutting what tells them apart.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

/// The lines to show in place of each text that is wider than `width`.
///
/// Such a text loses its middle, since names tend to differ at their ends. There are two exceptions, and each may take
/// more than one line. A name that has several variants, as `gemm [m=2]` may, stays whole. Texts that would look the
/// same once shortened keep the part in which they differ, or stay whole if even that is not enough. With
/// `keeps_all`, every text stays whole.
pub(super) fn fit(texts: &[String], width: usize, keeps_all: bool) -> HashMap<&str, Vec<String>> {
    let distinct = BTreeSet::from_iter(texts.iter().map(String::as_str));
    let mut variants = HashMap::<&str, usize>::new();
    distinct.iter().for_each(|text| *variants.entry(without_variant(text)).or_default() += 1);

    let (mut fitted, mut alike) = (HashMap::new(), BTreeMap::<String, Vec<&str>>::new());
    for text in distinct.into_iter().filter(|text| text.width() > width) {
        if keeps_all || variants[without_variant(text)] > 1 {
            fitted.insert(text, wrapped(text, width));
        } else {
            alike.entry(without_middle(text, width)).or_default().push(text);
        }
    }
    // Texts of different groups can be given the same differing part, so those are grouped once more.
    let mut shown = BTreeMap::<String, Vec<&str>>::new();
    for (shortened, group) in alike {
        for (index, text) in group.iter().enumerate() {
            let part = match group.len() {
                1 => shortened.clone(),
                _ => differing_part(&group, index, width),
            };
            shown.entry(part).or_default().push(text);
        }
    }
    for (part, group) in &shown {
        for &text in group {
            fitted.insert(text, wrapped(if group.len() == 1 { part } else { text }, width));
        }
    }
    fitted
}

/// The name without its variant. Both opscope's variants and the shapes in other tools' names follow ` [`.
fn without_variant(text: &str) -> &str {
    text.split_once(" [").map_or(text, |(name, _)| name).trim_start()
}

/// The length in bytes of as many of `chars` as fit in `room` columns.
fn bytes_within(chars: impl Iterator<Item = char>, mut room: usize) -> usize {
    let fits = |c: &char| room.checked_sub(c.width().unwrap_or(0)).map(|it| room = it).is_some();
    chars.take_while(fits).map(char::len_utf8).sum()
}

fn without_middle(text: &str, width: usize) -> String {
    let head = bytes_within(text.chars(), width / 2);
    let tail = bytes_within(text.chars().rev(), width.saturating_sub(width / 2 + 1));
    format!("{}…{}", &text[..head], &text[text.len() - tail..])
}

/// Shortens `group[index]` to its start and the words in which it first differs from each other text. `group` must be
/// sorted.
fn differing_part(group: &[&str], index: usize, width: usize) -> String {
    let shared = |a: &str, b: &str| -> usize {
        a.chars().zip(b.chars()).take_while(|(a, b)| a == b).map(|(c, _)| c.len_utf8()).sum()
    };
    let is_word = |c: char| c.is_alphanumeric() || c == '_';
    let text = group[index];
    let neighbours = [index.wrapping_sub(1), index + 1].into_iter().filter_map(|it| group.get(it));
    // In a sorted list, the first and last texts have the shortest common prefix, and a text has its longest with a
    // neighbour.
    let first = shared(group[0], group[group.len() - 1]);
    let last = neighbours.map(|other| shared(text, other)).max().unwrap_or(first);

    let head = bytes_within(text.chars(), width / 3);
    let start = text[..first].trim_end_matches(is_word).len();
    let mut rest = text[last..].chars();
    rest.next();
    let end = text.len() - rest.as_str().trim_start_matches(is_word).len();
    let beginning =
        if start > head { format!("{}…", &text[..head]) } else { text[..start].into() };
    beginning + &text[start..end] + if end < text.len() { "…" } else { "" }
}

/// Breaks a text into lines, after spaces where it can. Lines after the first are indented.
fn wrapped(text: &str, width: usize) -> Vec<String> {
    let (mut lines, mut rest, mut indent) = (Vec::new(), text, "");
    while let Some(first) = rest.chars().next() {
        let room = bytes_within(rest.chars(), width.saturating_sub(indent.len()));
        let mut end = room.max(first.len_utf8());
        if end < rest.len() {
            end = rest[..end].rfind(' ').filter(|&space| space > end / 2).map_or(end, |it| it + 1);
        }
        lines.push(format!("{indent}{}", &rest[..end]));
        (rest, indent) = (&rest[end..], "  ");
    }
    lines
}

#[cfg(test)]
mod tests {
    use super::*;

    fn fitted(texts: &[&str], width: usize) -> Vec<String> {
        let texts = Vec::from_iter(texts.iter().map(|&it| it.to_owned()));
        let lines = fit(&texts, width, false);
        assert!(lines.values().flatten().all(|line| line.width() <= width), "{lines:?}");
        texts.iter().map(|it| lines.get(&**it).map_or(it.clone(), |it| it.join("|"))).collect()
    }

    #[test]
    fn a_name_that_is_like_no_other_loses_its_middle() {
        assert_eq!(fitted(&["encoder::attention::softmax", "gelu"], 13), ["encode…oftmax", "gelu"]);
    }

    #[test]
    fn variants_stay_whole() {
        let shapes = ["FusedMatMul [shapes=8x64, 64x32]", "FusedMatMul [shapes=9x64, 64x32]"];
        assert_eq!(
            fitted(&shapes, 28),
            ["FusedMatMul [shapes=8x64, |  64x32]", "FusedMatMul [shapes=9x64, |  64x32]"]
        );
    }

    #[test]
    fn names_that_would_read_alike_keep_the_word_in_which_they_differ() {
        let kernel =
            |it| format!("void native::elementwise_kernel<4, {it}<float>, Array<char*, 3>>(int)");
        let kernels = ["AddFunctor", "AbsFunctor", "Mul"].map(kernel);
        assert_eq!(
            fitted(&kernels.each_ref().map(String::as_str), 24),
            ["void nat…AddFunctor…", "void nat…AbsFunctor…", "void nat…Mul…"]
        );
    }

    #[test]
    fn no_two_texts_read_alike_at_any_width() {
        let parts = ["", "a", "a ", "界", " [é", "/x/", "aaaaaaaaaaaa"];
        let mut texts = BTreeSet::new();
        for (a, b) in parts.iter().flat_map(|a| parts.iter().map(move |b| (a, b))) {
            texts.extend(parts.map(|c| format!("some_start{a}middle{b}{c}the_same_end")));
        }
        let texts = Vec::from_iter(texts.iter().map(String::as_str));
        for width in 4..60 {
            assert_eq!(BTreeSet::from_iter(fitted(&texts, width)).len(), texts.len(), "{width}");
        }
    }
}
