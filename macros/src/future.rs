//! Functions whose work happens in a future, which is timed poll by poll.

use proc_macro2::TokenStream;
use quote::{ToTokens, quote};
use syn::visit_mut::{self, VisitMut};
use syn::{
    Attribute, Block, Expr, FnArg, Ident, Pat, ReturnType, Signature, Stmt, Type, parse_quote,
};

use crate::function::nested;
use crate::site::{Site, hidden};
use crate::validate::ungrouped;

/// The body of an `async fn`, moved into an inner future that the scope wraps. The arguments move
/// with it, and must still be dropped last to first, after the body's own variables.
pub fn async_function(site: &Site, signature: &mut Signature, body: &Block) -> TokenStream {
    let (private, scope) = (&site.private, hidden("scope"));
    let begin = site.call("begin_async", TokenStream::new());
    let output = output_hint(private, &signature.output);
    let body = nested(body);
    let captures: Option<Vec<_>> = signature.inputs.iter().rev().map(capture).collect();
    if let Some(captures) = captures {
        // A future drops its captures in the order of their first mention. Binding them again, as
        // below, would store each of them once more.
        return quote! {
            let #scope = #begin;
            #scope.wrap(async move { #(#captures)* #output #body }).await
        };
    }
    // The names that a pattern binds exist only inside the future, so the scope begins there.
    let bindings = signature.inputs.iter_mut().enumerate().map(bind_inside);
    quote! {
        let #scope = &#private::Handover::new();
        #scope.wrap(async move { #(#bindings)* #output #scope.give(#begin).await; #body }).await
    }
}

/// A mention that moves the whole argument into the future, or nothing if it is a pattern.
fn capture(input: &FnArg) -> Option<TokenStream> {
    let (attributes, name) = match input {
        FnArg::Receiver(receiver) => (&receiver.attrs, receiver.self_token.to_token_stream()),
        FnArg::Typed(typed) => (&typed.attrs, plain_name(&typed.pat)?.to_token_stream()),
    };
    let conditions = conditions(attributes);
    Some(quote!(#conditions let _ = &#name;))
}

/// Gives the argument a name, and binds its pattern inside the future as the compiler would.
fn bind_inside((index, input): (usize, &mut FnArg)) -> TokenStream {
    let FnArg::Typed(typed) = input else {
        return capture(input).unwrap_or_default();
    };
    let conditions = conditions(&typed.attrs);
    let plain = plain_name(&typed.pat).cloned();
    let name = plain.clone().unwrap_or_else(|| hidden(&format!("argument_{index}")));
    let pattern = std::mem::replace(&mut *typed.pat, parse_quote!(#name));
    let whole = plain.is_none().then(|| quote!(#conditions let mut #name = #name;));
    quote!(#whole #conditions let #pattern = #name;)
}

fn plain_name(pattern: &Pat) -> Option<&Ident> {
    match pattern {
        Pat::Ident(name) if name.by_ref.is_none() && name.subpat.is_none() => Some(&name.ident),
        _ => None,
    }
}

fn conditions(attributes: &[Attribute]) -> TokenStream {
    let conditions = attributes.iter().filter(|attribute| attribute.path().is_ident("cfg"));
    quote!(#(#conditions)*)
}

/// An `async` block has no return type. A `return` that never happens gives it one, so that `?`
/// and coercions work as they did in the function.
fn output_hint(private: &TokenStream, output: &ReturnType) -> Option<TokenStream> {
    struct InferOpaque;
    impl VisitMut for InferOpaque {
        fn visit_type_mut(&mut self, ty: &mut Type) {
            match ty {
                Type::ImplTrait(_) => *ty = parse_quote!(_),
                _ => visit_mut::visit_type_mut(self, ty),
            }
        }
    }
    let mut ty = match output {
        ReturnType::Default => parse_quote!(()),
        ReturnType::Type(_, ty) => Type::clone(ty),
    };
    while let Type::Group(group) = ty {
        ty = *group.elem;
    }
    if matches!(ty, Type::Never(_)) {
        return None;
    }
    InferOpaque.visit_type_mut(&mut ty);
    let value = hidden("output");
    Some(quote!(if let #private::Some(#value) = #private::no_value::<#ty>() { return #value; }))
}

/// The body of a function that ends in `async { … }` or `Box::pin(async { … })`, which is what
/// `#[async_trait]` writes. What comes before the block counts as the first poll.
pub fn returned_future(site: &Site, body: &Block) -> Option<TokenStream> {
    let mut body = body.clone();
    let only_the_future = body.stmts.len() == 1;
    let Some(Stmt::Expr(tail, None)) = body.stmts.last_mut() else {
        return None;
    };
    let future = async_block(tail)?;
    let (private, scope) = (&site.private, hidden("scope"));
    *future = Expr::Verbatim(quote!(#scope.wrap(#future)));
    let mut begin = site.call("begin_async", TokenStream::new());
    if !only_the_future {
        begin = quote!(#private::Prelude::enter(#begin));
    }
    let body = nested(&body);
    Some(quote!(let #scope = #begin; #body))
}

fn async_block(expr: &mut Expr) -> Option<&mut Expr> {
    match expr {
        Expr::Async(_) => Some(expr),
        Expr::Group(group) => async_block(&mut group.expr),
        Expr::Call(call) if is_box_pin(&call.func) => async_block(call.args.first_mut()?),
        _ => None,
    }
}

fn is_box_pin(function: &Expr) -> bool {
    let Expr::Path(function) = ungrouped(function) else {
        return false;
    };
    let names = function.path.segments.iter().rev().map(|segment| segment.ident.to_string());
    names.take(2).eq(["pin", "Box"])
}
