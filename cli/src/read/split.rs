//! `--split-by`: a row for each value of some arguments.

use std::fmt::Write;

use opscope_format::chrome::keys;
use opscope_format::record::{Args, ArgsWriter, Value};

use super::json::{Json, Raw, for_each_member, text};
use super::warning::Warning;

#[derive(Default)]
pub struct Splitter {
    /// The keys to split by, each with whether any call has had it.
    keys: Vec<(String, bool)>,
}

impl Splitter {
    pub fn new(keys: &[String]) -> Self {
        let is_first = |&(index, key): &(usize, &String)| !keys[..index].contains(key);
        let distinct = keys.iter().enumerate().filter(is_first);
        Self { keys: distinct.map(|(_, key)| (key.clone(), false)).collect() }
    }

    #[inline]
    pub fn is_on(&self) -> bool {
        !self.keys.is_empty()
    }

    /// The variant of a call with these arguments, spelled as a live split spells it. `recorded` is
    /// the variant that its row has already. Gives nothing if the arguments add nothing to that.
    pub fn variant(&mut self, recorded: Option<&str>, args: Args<'_>) -> Option<String> {
        let recorded = recorded.unwrap_or_default();
        let mut variant = recorded.to_owned();
        for (key, was_seen) in &mut self.keys {
            let Some((_, value)) = args.into_iter().find(|(given, _)| given == key) else {
                continue;
            };
            *was_seen = true;
            let pair = format!("{key}={value}");
            if !format!(", {recorded}, ").contains(&format!(", {pair}, ")) {
                let comma = if variant.is_empty() { "" } else { ", " };
                // Writing to a string cannot fail.
                let _ = write!(variant, "{comma}{pair}");
            }
        }
        (variant.len() > recorded.len()).then_some(variant)
    }

    /// Packs those of an event's `args` that rows are split by.
    pub fn pack(&self, args: Raw<'_>, is_own: bool) -> ArgsWriter {
        let is_wanted = |key: &str| self.keys.iter().any(|(wanted, _)| wanted == key);
        pack_wanted(args.filter(|_| self.is_on()), is_own, is_wanted)
    }

    pub fn warnings(&self) -> impl Iterator<Item = Warning> {
        let unseen = self.keys.iter().filter(|(_, was_seen)| !was_seen);
        unseen.map(|(key, _)| Warning::NothingSplit(key.clone()))
    }
}

/// Gives the program's arguments among an event's `args`. In one of opscope's own events, the keys
/// that opscope adds are not arguments, and a program's key may have been escaped.
pub fn for_each_argument<'a>(args: Raw<'a>, is_own: bool, mut visit: impl FnMut(&str, Json<'a>)) {
    for_each_member(args, |key, value| {
        let is_added = |key: &&str| is_own && keys::ALL.contains(key);
        if !is_added(&key) {
            visit(key.strip_prefix(keys::ESCAPE).filter(is_added).unwrap_or(key), value);
        }
    });
}

pub fn pack_wanted(args: Raw<'_>, is_own: bool, is_wanted: impl Fn(&str) -> bool) -> ArgsWriter {
    let mut packed = ArgsWriter::default();
    for_each_argument(args, is_own, |key, value| {
        if is_wanted(key) {
            pack_value(&mut packed, key, value);
        }
    });
    packed
}

fn pack_value(packed: &mut ArgsWriter, key: &str, value: Json<'_>) {
    let spelling = value.0;
    match spelling.parse() {
        // So that `1.0` reads `1`, as it does in a live split.
        Ok(float) if spelling.contains(['.', 'e', 'E']) => packed.push(key, Value::Float(float)),
        _ => packed.push(key, Value::Text(&text(Some(value)))),
    }
}
