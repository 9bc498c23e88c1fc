//! Rewrites the body of one function.

use proc_macro2::TokenStream;
use quote::{ToTokens, quote};
use syn::{Attribute, Block, Expr, Signature, Stmt};

use crate::body::prefixed;
use crate::parse::{Options, mentions};
use crate::site::{Naming, Site, hidden};
use crate::{Build, future, returned};

pub fn runtime_path(options: &Options) -> TokenStream {
    match &options.runtime {
        Some(path) => path.to_token_stream(),
        None => quote!(::opscope),
    }
}

pub fn annotate(
    options: &Options,
    attributes: &[Attribute],
    signature: &mut Signature,
    body: &mut Block,
    build: Build,
) {
    let (runtime, ident) = (runtime_path(options), signature.ident.clone());
    let site = Site {
        private: quote!(__opscope),
        options,
        naming: match options.name {
            Some(_) => Naming::Constant,
            None => Naming::Function(&ident),
        },
        kind: "Scope",
        location: ident.span(),
    };
    let tracks_caller = attributes.iter().any(|it| mentions(it.to_token_stream(), "track_caller"));
    let statements = if build == Build::Off {
        prefixed(&site.check(), body)
    } else if signature.asyncness.is_some() {
        future::async_function(&site, signature, body)
    } else if let Some(wrapped) = returned::future(&site, signature, body, tracks_caller) {
        wrapped
    } else {
        // The body stays in the function itself, not in a closure, so `return`, `?`, the caller's
        // location and the order of drops are untouched.
        let (guard, enter) = (hidden("guard"), site.enter());
        prefixed(&quote!(let #guard = #enter;), body)
    };
    // The runtime is reached through one import, so that a wrong path to it gives only one error.
    let statements = quote!(use #runtime::__macros as __opscope; #statements);
    body.stmts = vec![Stmt::Expr(Expr::Verbatim(statements), None)];
}
