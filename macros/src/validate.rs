//! Which options go where, and the errors for those that do not.

use proc_macro2::Ident;
use syn::{Error, Expr, ExprLit, Lit, LitStr, Result};

use crate::parse::Options;

/// What a list of options is attached to.
#[derive(Clone, Copy, PartialEq)]
pub enum Target {
    Function,
    /// An `impl` block, a trait or an inline module.
    Container,
    Scope,
    Counter,
    Marker,
}

impl Target {
    fn keys(self) -> &'static [&'static str] {
        match self {
            Self::Function => {
                &["name", "domain", "args", "flops", "bytes", "custom", "skip", "crate"]
            }
            Self::Container => &["domain", "skip", "crate"],
            Self::Scope => &["domain", "args", "flops", "bytes", "custom"],
            Self::Counter => &["domain"],
            Self::Marker => &["domain", "args", "scope"],
        }
    }

    pub fn usage(self) -> String {
        let subject = match self {
            Self::Function => "a function",
            Self::Container => "an impl block, trait or module",
            Self::Scope => "a scope",
            Self::Counter => "a counter",
            Self::Marker => "a marker",
        };
        format!("{subject} takes `{}`", self.keys().join("`, `"))
    }

    pub fn check_key(self, key: &Ident, earlier: &Options) -> Result<()> {
        let name = key.to_string();
        let message = if !self.keys().contains(&name.as_str()) {
            format!("`{name}` is not an option here; {}", self.usage())
        } else if earlier.has(&name) {
            format!("`{name}` is given twice")
        } else {
            return Ok(());
        };
        Err(Error::new(key.span(), message))
    }
}

pub fn options(options: &Options) -> Result<()> {
    if let (Some(skip), 2..) = (options.key("skip"), options.keys.len()) {
        return Err(Error::new(skip.span(), "`skip` takes no other options"));
    }
    if let (Some(domain), true) = (options.key("domain"), options.has("custom")) {
        let message = "a `custom` operator always stands in the domain \"Custom Operator\"";
        return Err(Error::new(domain.span(), message));
    }
    for (what, text) in [("name", &options.name), ("domain", &options.domain)] {
        match text.as_ref().and_then(literal) {
            Some(Lit::Str(text)) if !text.value().is_empty() => {}
            Some(other) => {
                let message = format!("a {what} must be a string that is not empty");
                return Err(Error::new(other.span(), message));
            }
            None => {}
        }
    }
    for (index, argument) in options.args.iter().enumerate() {
        let key = &argument.key;
        if options.args[..index].iter().any(|seen| seen.key == *key) {
            let message = format!("the argument `{key}` is given twice");
            return Err(Error::new(key.span(), message));
        }
    }
    match &options.scope {
        Some(scope) if scope != "thread" && scope != "process" && scope != "global" => {
            Err(Error::new(scope.span(), "expected `thread`, `process` or `global`"))
        }
        _ => Ok(()),
    }
}

fn literal(expr: &Expr) -> Option<&Lit> {
    match expr {
        Expr::Lit(ExprLit { lit, .. }) => Some(lit),
        _ => None,
    }
}

pub fn string_literal(expr: &Expr) -> Option<&LitStr> {
    match literal(expr) {
        Some(Lit::Str(text)) => Some(text),
        _ => None,
    }
}
