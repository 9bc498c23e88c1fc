//! An `async fn`, which is timed poll by poll.

use proc_macro2::TokenStream;
use quote::{ToTokens, quote};
use syn::visit_mut::{self, VisitMut};
use syn::{Attribute, Block, FnArg, Ident, Pat, ReturnType, Signature, Type, parse_quote};

use crate::body::{in_braces_of, prefixed};
use crate::parse::mentions;
use crate::site::{Site, hidden};

/// The body of an `async fn`, moved into an inner future that the scope wraps. The arguments move
/// with it, and must still be dropped last to first, after the body's own variables.
pub fn async_function(site: &Site, signature: &mut Signature, body: &Block) -> TokenStream {
    let (private, scope) = (&site.private, hidden("scope"));
    let begin = site.call("begin_async", TokenStream::new());
    let output = output_hint(private, &signature.output);
    let captures: Option<Vec<_>> = signature.inputs.iter().rev().map(capture).collect();
    if let Some(captures) = captures {
        // A future drops its captures in the order of their first mention, so mentioning them in reverse is enough.
        // Binding them again, as the general case below does, would store each of them twice.
        let body = in_braces_of(body, &prefixed(&quote!(#(#captures)* #output), body));
        // A variable that has been borrowed takes room in the future until its block ends, even if
        // it has been moved. So the arguments that the details borrow end with this block.
        let is_borrowed = |name: &Ident| {
            site.options.evaluated().any(|expr| mentions(expr.to_token_stream(), &name.to_string()))
        };
        let borrowed = signature.inputs.iter_mut().enumerate().filter(|(_, input)| {
            matches!(input, FnArg::Typed(typed) if plain_name(&typed.pat).is_some_and(is_borrowed))
        });
        let bindings = borrowed.map(bind_again);
        return quote!({ #(#bindings)* #private::wrap_body(#begin, async move #body) }.await);
    }
    // The names that a pattern binds exist only inside the future, so the scope begins there.
    let bindings = signature.inputs.iter_mut().enumerate().map(bind_again);
    let body = in_braces_of(body, &prefixed(&quote!(#output #scope.give(#begin).await;), body));
    quote! {
        let #scope = &#private::CallSlot::new();
        #scope.wrap(async move { #(#bindings)* #body }).await
    }
}

/// A statement that mentions the argument, and so moves all of it into the future. `None` if the argument is a pattern.
fn capture(input: &FnArg) -> Option<TokenStream> {
    let (attributes, name) = match input {
        FnArg::Receiver(receiver) => (&receiver.attrs, receiver.self_token.to_token_stream()),
        FnArg::Typed(typed) => (&typed.attrs, plain_name(&typed.pat)?.to_token_stream()),
    };
    let attributes = statement_attributes(attributes, &name.to_string());
    Some(quote!(#attributes let _ = &#name;))
}

/// Gives the argument a name, and binds its pattern in a `let` as the compiler would.
pub fn bind_again((index, input): (usize, &mut FnArg)) -> TokenStream {
    let FnArg::Typed(typed) = input else {
        return capture(input).unwrap_or_default();
    };
    let plain = plain_name(&typed.pat).cloned();
    let name = plain.clone().unwrap_or_else(|| hidden(&format!("argument_{index}")));
    let attributes = statement_attributes(&typed.attrs, &name.to_string());
    let pattern = std::mem::replace(&mut *typed.pat, parse_quote!(#name));
    let whole = plain.is_none().then(|| quote!(#attributes let mut #name = #name;));
    quote!(#whole #attributes let #pattern = #name;)
}

fn plain_name(pattern: &Pat) -> Option<&Ident> {
    match pattern {
        Pat::Ident(name) if name.by_ref.is_none() && name.subpat.is_none() => Some(&name.ident),
        _ => None,
    }
}

/// The attributes for a generated statement that uses the argument `name`, given the argument's own `attributes`.
fn statement_attributes(attributes: &[Attribute], name: &str) -> TokenStream {
    let conditions = attributes.iter().filter(|attribute| attribute.path().is_ident("cfg"));
    let is_marked_unused = name.starts_with('_') && !name.starts_with("__");
    let allow = is_marked_unused.then(|| quote!(#[allow(clippy::used_underscore_binding)]));
    quote!(#(#conditions)* #allow)
}

/// An `async` block has no return type. A `return` that never happens gives it one, so that `?`
/// and coercions work as they did in the function.
fn output_hint(private: &TokenStream, output: &ReturnType) -> Option<TokenStream> {
    let mut ty = match output {
        ReturnType::Default => parse_quote!(()),
        ReturnType::Type(_, ty) => Type::clone(ty),
    };
    if matches!(ty, Type::Never(_)) {
        return None;
    }
    InferOpaque.visit_type_mut(&mut ty);
    let value = hidden("output");
    Some(quote!(if let #private::Some(#value) = #private::no_value::<#ty>() { return #value; }))
}

/// Replaces each `impl Trait` with `_`, so that a type from a signature can stand in a body.
pub struct InferOpaque;

impl VisitMut for InferOpaque {
    fn visit_type_mut(&mut self, ty: &mut Type) {
        match ty {
            Type::ImplTrait(_) => *ty = parse_quote!(_),
            _ => visit_mut::visit_type_mut(self, ty),
        }
    }
}
