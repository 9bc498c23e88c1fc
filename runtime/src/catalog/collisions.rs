//! Tells apart functions that have one default name in one module, such as the `B::from` of
//! `impl From<u8> for B` and of `impl From<u16> for B`.
//!
//! The functions keep their name, and their module gets a suffix or a longer spelling. Reports then show them as
//! they show functions of one name in different modules.

use std::collections::HashSet;

use once_cell::race::OnceBox;

use super::sites::{self, Site, SiteName};
use super::{IdMap, function_name};

struct Function {
    site: usize,
    name: &'static str,
    probe: &'static str,
    module: &'static str,
    line: u32,
}

/// The text to show in place of the site's module, if the site collides with another.
pub(super) fn longer_module(site: &Site) -> Option<&'static str> {
    static MODULES: OnceBox<IdMap<usize, String>> = OnceBox::new();
    MODULES
        .get_or_init(|| Box::new(survey()))
        .get(&std::ptr::from_ref(site).addr())
        .map(String::as_str)
}

fn survey() -> IdMap<usize, String> {
    let mut namesakes = IdMap::<_, Vec<Function>>::default();
    for site in sites::listed() {
        let source = (site.source)();
        if let SiteName::Function(name, probe) = source.name {
            let (site, module, line) =
                (std::ptr::from_ref(site).addr(), source.module, source.line);
            namesakes.entry((source.domain, module, name)).or_default().push(Function {
                site,
                name,
                probe,
                module,
                line,
            });
        }
    }
    // Working out whole names is the slow part, and most functions have no namesake.
    let mut modules = IdMap::default();
    for functions in namesakes.into_values().filter(|it| it.len() > 1) {
        let mut colliding = IdMap::<String, Vec<Function>>::default();
        functions.into_iter().for_each(|it| {
            colliding.entry(function_name::qualify(it.name, it.probe)).or_default().push(it)
        });
        for functions in colliding.values().filter(|it| it.len() > 1) {
            modules.extend(functions.iter().map(|it| it.site).zip(told_apart(functions)));
        }
    }
    modules
}

/// A module text for each function, in the first of three forms that tells the most of them apart. Functions from
/// one source line, as from a macro, stay one row.
fn told_apart(functions: &[Function]) -> Vec<String> {
    let forms: [fn(&Function) -> String; 3] = [
        |it| {
            function_name::implemented_trait(it.name, it.probe)
                .map_or(it.module.to_owned(), |name| format!("{}, {name}", it.module))
        },
        |it| function_name::surroundings(it.name, it.probe).unwrap_or_else(|| it.module.to_owned()),
        |it| format!("{}, line {}", it.module, it.line),
    ];
    let texts = forms.map(|form| Vec::from_iter(functions.iter().map(form)));
    // Among equally good forms, `max_by_key` returns the last, so the list is reversed.
    texts
        .into_iter()
        .rev()
        .max_by_key(|texts| HashSet::<&String>::from_iter(texts).len())
        .unwrap_or_default()
}
