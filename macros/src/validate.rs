//! The errors for options that are each allowed, but have a wrong value or do not go together.

use syn::{Error, Expr, ExprLit, Lit, LitStr, Result};

use crate::parse::Options;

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
