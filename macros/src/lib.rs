//! The procedural macros of `opscope`, which documents and re-exports them.
//!
//! Each macro has two entry points, and the runtime re-exports the one that fits its own build.
//! Both parse and validate alike, so a misuse gives the same error on and off.

mod call;
mod function;
mod future;
mod items;
mod parse;
mod site;
mod validate;

use proc_macro::TokenStream;

/// Whether the runtime that the expansion calls is compiled in.
#[derive(Clone, Copy, PartialEq)]
enum Build {
    On,
    Off,
}

#[allow(missing_docs, reason = "documented where it is re-exported")]
#[proc_macro_attribute]
pub fn profile_op(options: TokenStream, item: TokenStream) -> TokenStream {
    items::expand(options.into(), item.into(), Build::On).into()
}

#[allow(missing_docs, reason = "documented where it is re-exported")]
#[proc_macro_attribute]
pub fn profile_op_off(options: TokenStream, item: TokenStream) -> TokenStream {
    items::expand(options.into(), item.into(), Build::Off).into()
}

#[doc(hidden)]
#[proc_macro]
pub fn site(input: TokenStream) -> TokenStream {
    call::expand(input.into(), Build::On).into()
}

#[doc(hidden)]
#[proc_macro]
pub fn site_off(input: TokenStream) -> TokenStream {
    call::expand(input.into(), Build::Off).into()
}
