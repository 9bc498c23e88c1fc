//! Which names a recording takes.

use wildmatch::WildMatch;

use super::Name;
use crate::Error;

#[derive(Clone, Debug, Default)]
pub(crate) struct Filter {
    include: Vec<Glob>,
    exclude: Vec<Glob>,
}

#[derive(Clone, Debug)]
struct Glob {
    domain: Option<WildMatch>,
    name: WildMatch,
}

impl Filter {
    pub(crate) fn parse(text: &str) -> Result<Self, Error> {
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

    pub(crate) fn accepts(&self, name: &Name<'_>) -> bool {
        let matches = |glob: &Glob| {
            let domain = glob.domain.as_ref();
            domain.is_none_or(|domain| domain.matches(name.domain)) && glob.name.matches(name.name)
        };
        (self.include.is_empty() || self.include.iter().any(matches))
            && !self.exclude.iter().any(matches)
    }
}

impl Glob {
    fn parse(text: &str) -> Option<Self> {
        let alone = |&at: &usize| !text[..at].ends_with(':') && !text[at + 1..].starts_with(':');
        let colon = text.match_indices(':').map(|(at, _)| at).find(alone);
        let (domain, name) = colon.map_or((None, text), |at| (Some(&text[..at]), &text[at + 1..]));
        (domain != Some("") && !name.is_empty())
            .then(|| Self { domain: domain.map(WildMatch::new), name: WildMatch::new(name) })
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
            let accepted = Filter::parse(filter).unwrap().accepts(&Name::plain(domain, name));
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
