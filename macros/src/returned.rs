//! Functions that return a future, which is wrapped so that its polls are timed.

use proc_macro2::{Ident, TokenStream, TokenTree};
use quote::{ToTokens, quote};
use syn::visit_mut::VisitMut;
use syn::{
    Block, Expr, GenericArgument, Path, PathArguments, ReturnType, Signature, Stmt, Type,
    TypeParamBound,
};

use crate::body::{in_braces_of, prefixed};
use crate::future::{InferOpaque, bind_again};
use crate::site::{Site, hidden};

/// The bounds that our wrapper has whenever the future has them.
const KEPT_BOUNDS: [&str; 7] =
    ["Future", "Send", "Sync", "Sized", "Unpin", "UnwindSafe", "RefUnwindSafe"];

/// What a signature says of its future.
enum Returns {
    /// `impl Future`, which may become any other future.
    Opaque,
    /// A type that must stay. The runtime wraps it if it turns out to be a boxed future.
    Fixed(Box<Type>),
}

/// The statements of the annotated body, or `None` if the function does not seem to return a future.
pub fn future(
    site: &Site,
    signature: &mut Signature,
    body: &mut Block,
    tracks_caller: bool,
) -> Option<TokenStream> {
    let ReturnType::Type(_, ty) = &signature.output else { return None };
    let (private, scope) = (&site.private, hidden("scope"));
    let call = site.call("begin_async", TokenStream::new());
    let is_one_statement = body.stmts.len() == 1;
    let last_block = match body.stmts.last_mut() {
        Some(Stmt::Expr(tail, None)) => async_block(tail),
        _ => None,
    };
    let ends_in_block = last_block.is_some();
    let returns = returns(ty).or_else(|| ends_in_block.then(|| fixed(ty)))?;
    // A block is wrapped where it stands, which saves a second box and works for any type of pointer.
    if let Some(block) = last_block {
        *block = Expr::Verbatim(quote!(#scope.wrap(#block)));
    }
    if ends_in_block && is_one_statement {
        return Some(prefixed(&quote!(let #scope = #call;), body));
    }
    let building = quote!(let #scope = &#private::Building::idle(););
    let is_opaque = matches!(returns, Returns::Opaque);
    // An `impl Future` that is a block can have no other `return`. The other two cases cannot have a closure, which
    // would be a different caller, or would make the future's type contain itself.
    if is_opaque && (ends_in_block || calls(body.to_token_stream(), &signature.ident))
        || tracks_caller
    {
        let warn = (!ends_in_block).then(|| quote!(#scope.note_unwrapped();));
        return Some(prefixed(&quote!(#building #scope.begin(#call); #warn), body));
    }
    // A closure catches every `return`, even one in a macro. The arguments move into it, and keep their order of drops.
    let bindings = signature.inputs.iter_mut().enumerate().map(bind_again);
    // The body keeps its own braces, so that its last temporaries are dropped before the arguments in any edition.
    let body = in_braces_of(body, &prefixed(&quote!(#scope.begin(#call);), body));
    let body = quote!({ #(#bindings)* #body });
    Some(match returns {
        Returns::Opaque => quote!(#building #scope.wrap(#private::call_body(move || #body))),
        Returns::Fixed(ty) => quote! {
            #[allow(unused_imports)]
            use #private::{AsBoxedFuture as _, AsOtherType as _};
            #building
            #scope.keep_type(#private::call_body(move || -> #ty #body)).timed()
        },
    })
}

/// Whether the tokens have `name(…)`, `Self::name(…)` or `self.name(…)`.
fn calls(tokens: TokenStream, name: &Ident) -> bool {
    use TokenTree::{Group, Ident, Punct};
    let tokens = Vec::from_iter(tokens);
    tokens.iter().enumerate().any(|(index, token)| match (&tokens[..index], token) {
        (_, Group(group)) => calls(group.stream(), name),
        (_, Ident(ident)) if ident != name || !matches!(tokens.get(index + 1), Some(Group(_))) => {
            false
        }
        ([.., Ident(owner), Punct(_), Punct(last)], Ident(_)) if last.as_char() == ':' => {
            owner == "Self"
        }
        ([.., receiver, Punct(dot)], Ident(_)) if dot.as_char() == '.' => {
            matches!(receiver, Ident(it) if it == "self")
        }
        ([.., Punct(_), Punct(_), Punct(last)], Ident(_)) if last.as_char() == ':' => false,
        (_, token) => matches!(token, Ident(_)),
    })
}

fn last_name(path: &Path) -> String {
    path.segments.last().map(|segment| segment.ident.to_string()).unwrap_or_default()
}

fn fixed(ty: &Type) -> Returns {
    let mut ty = ty.clone();
    InferOpaque.visit_type_mut(&mut ty);
    Returns::Fixed(Box::new(ty))
}

fn returns(ty: &Type) -> Option<Returns> {
    let is_kept = |bound: &TypeParamBound| match bound {
        TypeParamBound::Trait(bound) => KEPT_BOUNDS.contains(&&*last_name(&bound.path)),
        _ => true,
    };
    match ty {
        _ if !names_future(ty) => None,
        Type::Group(inner) => returns(&inner.elem),
        Type::Paren(inner) => returns(&inner.elem),
        Type::ImplTrait(opaque) if opaque.bounds.iter().all(is_kept) => Some(Returns::Opaque),
        _ => Some(fixed(ty)),
    }
}

/// Whether a type is named as a future is: `impl Future`, `BoxFuture`, `Self::Future` or `Pin<Box<dyn Future>>`.
fn names_future(ty: &Type) -> bool {
    let is_future = |bound: &TypeParamBound| matches!(bound, TypeParamBound::Trait(it) if last_name(&it.path).ends_with("Future"));
    match ty {
        Type::Group(inner) => names_future(&inner.elem),
        Type::Paren(inner) => names_future(&inner.elem),
        Type::ImplTrait(opaque) => opaque.bounds.iter().any(is_future),
        Type::TraitObject(object) => object.bounds.iter().any(is_future),
        Type::Path(named) => match (&*last_name(&named.path), named.path.segments.last()) {
            ("Pin" | "Box", Some(last)) => match &last.arguments {
                PathArguments::AngleBracketed(list) => {
                    matches!(list.args.first(), Some(GenericArgument::Type(it)) if names_future(it))
                }
                _ => false,
            },
            (name, _) => name.ends_with("Future"),
        },
        _ => false,
    }
}

/// The block in `async { … }`, or in `Box::pin(async { … })`, which is what `#[async_trait]` writes.
fn async_block(expr: &mut Expr) -> Option<&mut Expr> {
    match expr {
        Expr::Async(_) => Some(expr),
        Expr::Cast(cast) => async_block(&mut cast.expr),
        // The adapters of the `futures` crate that stand for `Box::pin`.
        Expr::MethodCall(call) if call.method == "boxed" || call.method == "boxed_local" => {
            async_block(&mut call.receiver)
        }
        Expr::Call(call) if is_box_pin(&call.func) => async_block(call.args.first_mut()?),
        _ => None,
    }
}

fn is_box_pin(function: &Expr) -> bool {
    let Expr::Path(function) = function else {
        return false;
    };
    let names = function.path.segments.iter().rev().map(|segment| segment.ident.to_string());
    names.take(2).eq(["pin", "Box"])
}
