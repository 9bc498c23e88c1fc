//! Which names a recording takes, or a view shows.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use wildmatch::WildMatch;

use crate::Error;

/// Globs on `name` or `domain:name`, some of which may exclude.
#[derive(Debug, Default)]
pub struct Filter {
    include: Vec<Glob>,
    exclude: Vec<Glob>,
}

#[derive(Debug)]
struct Glob {
    text: String,
    domain: Option<WildMatch>,
    name: WildMatch,
    has_matched: AtomicBool,
}

impl Filter {
    /// Reads globs with commas between them.
    ///
    /// # Errors
    /// If one is empty.
    pub fn parse(text: &str) -> Result<Self, Error> {
        let mut filter = Self::default();
        for entry in text.split(',').map(str::trim).filter(|entry| !entry.is_empty()) {
            let (list, glob) = match entry.strip_prefix('-') {
                Some(glob) => (&mut filter.exclude, glob.trim_start()),
                None => (&mut filter.include, entry),
            };
            let expected = "globs on `name` or `domain:name`, each with an optional `-` before it";
            list.push(Glob::parse(glob).ok_or_else(|| Error::setting("filter", entry, expected))?);
        }
        Ok(filter)
    }

    /// Whether it has no glob, and so lets every name pass.
    pub fn is_empty(&self) -> bool {
        self.include.is_empty() && self.exclude.is_empty()
    }

    /// Whether the name passes.
    pub fn accepts(&self, domain: &str, name: &str) -> bool {
        // Every including glob is tried, even after one matches, so that `warnings` knows which have never matched.
        let included = self.include.iter().filter(|glob| glob.matches(domain, name)).count();
        (self.include.is_empty() || included > 0) && !self.excludes(domain, name)
    }

    /// Whether a glob with `-` before it matches the name.
    pub fn excludes(&self, domain: &str, name: &str) -> bool {
        self.exclude.iter().any(|glob| glob.matches(domain, name))
    }

    /// A warning for each including glob that has matched nothing.
    pub fn warnings(&self) -> impl Iterator<Item = String> {
        let unused = self.include.iter().filter(|glob| !glob.has_matched.load(Relaxed));
        unused.map(|Glob { text, .. }| {
            format!("the filter's `{text}` has matched nothing{}", prefix_hint(text))
        })
    }
}

/// A hint to append to a message, if `globs` contain `::` and so may have been copied from the name of a custom
/// operator's row.
pub fn prefix_hint(globs: &str) -> &'static str {
    match globs.contains("::") {
        true => "; names are matched without the prefix that a custom operator gives them",
        false => "",
    }
}

impl Glob {
    fn matches(&self, domain: &str, name: &str) -> bool {
        let is_match =
            self.domain.as_ref().is_none_or(|glob| glob.matches(domain)) && self.name.matches(name);
        if is_match && !self.has_matched.load(Relaxed) {
            self.has_matched.store(true, Relaxed);
        }
        is_match
    }

    fn parse(text: &str) -> Option<Self> {
        let alone = |&at: &usize| !text[..at].ends_with(':') && !text[at + 1..].starts_with(':');
        let colon = text.match_indices(':').map(|(at, _)| at).find(alone);
        let (domain, name) = colon.map_or((None, text), |at| (Some(&text[..at]), &text[at + 1..]));
        (domain != Some("") && !name.is_empty()).then(|| Self {
            text: text.to_owned(),
            domain: domain.map(WildMatch::new),
            name: WildMatch::new(name),
            has_matched: false.into(),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn globs_select_by_name_and_domain() {
        for (filter, domain, name, expected) in [
            ("", "io", "load", true),
            ("gemm*", "blas", "gemm_nt", true),
            ("gemm*", "blas", "axpy", false),
            ("blas:*, -*:axpy", "blas", "gemm", true),
            ("blas:*, -*:axpy", "blas", "axpy", false),
            ("-io:*", "blas", "axpy", true),
            ("Linear::*", "default", "Linear::forward", true),
            ("nn:Linear::f?rward", "nn", "Linear::forward", true),
            ("nn:Linear::forward", "default", "Linear::forward", false),
        ] {
            let accepted = Filter::parse(filter).unwrap().accepts(domain, name);
            assert_eq!(accepted, expected, "{filter} on {domain}:{name}");
        }
    }

    #[test]
    fn an_empty_glob_is_an_error_that_names_it() {
        for entry in ["-", "blas:", ":gemm"] {
            let error = Filter::parse(&format!("a,{entry}")).unwrap_err().to_string();
            assert!(error.contains(&format!("{entry:?}")), "{error}");
        }
    }
}
