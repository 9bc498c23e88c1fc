//! The procedural macros of `opscope`, which documents and re-exports them.
//!
//! Each macro has two entry points, and the runtime re-exports the one that fits its own build. Both parse and validate
//! alike, so a misuse gives the same error whether or not profiling is compiled in.

mod attributes;
mod body;
mod call;
mod fragments;
mod function;
mod future;
mod items;
mod parse;
mod returned;
mod site;
mod target;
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
    attribute(options, item, Build::On)
}

#[allow(missing_docs, reason = "documented where it is re-exported")]
#[proc_macro_attribute]
pub fn profile_op_off(options: TokenStream, item: TokenStream) -> TokenStream {
    attribute(options, item, Build::Off)
}

#[doc(hidden)]
#[proc_macro]
pub fn site(input: TokenStream) -> TokenStream {
    statement(input, Build::On)
}

#[doc(hidden)]
#[proc_macro]
pub fn site_off(input: TokenStream) -> TokenStream {
    statement(input, Build::Off)
}

fn attribute(options: TokenStream, item: TokenStream, build: Build) -> TokenStream {
    let expand = |[options, item]: [_; 2]| items::expand(options, item, build);
    fragments::preserving([options.into(), item.into()], expand).into()
}

fn statement(input: TokenStream, build: Build) -> TokenStream {
    fragments::preserving([input.into()], |[input]| call::expand(input, build)).into()
}
