//! Adds statements to a function's body without changing the meaning of the body's own statements.

use proc_macro2::TokenStream;
use quote::{quote, quote_spanned};
use syn::{Block, Stmt};

/// `prefix`, and then the statements of `body`.
pub fn prefixed(prefix: &TokenStream, body: &Block) -> TokenStream {
    let statements = &body.stmts;
    // A body that declares items stays in a block of its own, so that they neither shadow a name in the prefix nor
    // trigger `items_after_statements`. Other bodies are inlined, because an extra block might trigger `unused_braces`.
    if statements.iter().any(|statement| matches!(statement, Stmt::Item(_))) {
        quote!(#prefix #body)
    } else {
        quote!(#prefix #(#statements)*)
    }
}

/// `statements` in the braces of `body`. It is the braces' edition that decides when the
/// temporaries of a block's last expression are dropped.
pub fn in_braces_of(body: &Block, statements: &TokenStream) -> TokenStream {
    quote_spanned!(body.brace_token.span.join()=> { #statements })
}
