//! Puts statements into a function's body without changing what its own mean.

use proc_macro2::TokenStream;
use quote::{quote, quote_spanned};
use syn::{Block, Stmt};

/// `prefix`, and then the statements of `body`.
pub fn prefixed(prefix: &TokenStream, body: &Block) -> TokenStream {
    let statements = &body.stmts;
    // A body's items keep a block of their own, where they neither shadow a name in the prefix nor
    // trip `items_after_statements`. Any other block might trip `unused_braces`.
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
