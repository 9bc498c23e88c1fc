//! Rewrites the body of one function.

use proc_macro2::{Span, TokenStream};
use quote::{ToTokens, quote, quote_spanned};
use syn::{Block, Expr, Signature, Stmt};

use crate::parse::Options;
use crate::site::{Naming, Site, hidden};
use crate::{Build, future};

pub fn runtime_path(options: &Options) -> TokenStream {
    match &options.runtime {
        Some(path) => path.to_token_stream(),
        None => quote!(::opscope),
    }
}

pub fn annotate(options: &Options, signature: &mut Signature, body: &mut Block, build: Build) {
    let (runtime, ident) = (runtime_path(options), signature.ident.clone());
    let site = Site {
        private: quote!(#runtime::__private),
        options,
        naming: match options.name {
            Some(_) => Naming::Constant,
            None => Naming::Function(&ident),
        },
        kind: "Scope",
    };
    let tokens = if build == Build::Off {
        let (check, body) = (site.check(), nested(body));
        quote!(#check #body)
    } else if signature.asyncness.is_some() {
        future::async_function(&site, signature, body)
    } else if let Some(tokens) = future::returned_future(&site, body) {
        tokens
    } else {
        // The body stays in the function itself, not in a closure, so `return`, `?`, the caller's
        // location and the order of drops are untouched.
        let (guard, enter, body) = (hidden("guard"), site.enter(), nested(body));
        quote!(let #guard = #enter; #body)
    };
    body.stmts = vec![Stmt::Expr(Expr::Verbatim(tokens), None)];
}

/// The user's block, marked as generated so that its braces raise no lint.
pub fn nested(body: &Block) -> TokenStream {
    let statements = &body.stmts;
    let span = body.brace_token.span.join().resolved_at(Span::mixed_site());
    quote_spanned!(span=> { #(#statements)* })
}
