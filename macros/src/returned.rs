//! Functions that return a future. Each value that they can return is wrapped, so that its polls are timed.

use proc_macro2::TokenStream;
use quote::quote;
use syn::visit_mut::{self, VisitMut};
use syn::{
    Block, Expr, GenericArgument, Item, Macro, Path, PathArguments, ReturnType, Stmt, Type,
    TypeParamBound,
};

use crate::body::prefixed;
use crate::future::InferOpaque;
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
    output: &ReturnType,
    body: &mut Block,
    tracks_caller: bool,
) -> Option<TokenStream> {
    let ReturnType::Type(_, ty) = output else { return None };
    let (private, scope) = (&site.private, hidden("scope"));
    let ends_in_block = match body.stmts.last_mut() {
        Some(Stmt::Expr(tail, None)) => async_block(tail).is_some(),
        _ => false,
    };
    let returns = returns(ty).or_else(|| ends_in_block.then(|| fixed(ty)))?;
    let begin = site.call("begin_async", TokenStream::new());
    let make = if ends_in_block && body.stmts.len() == 1 {
        quote!(with_no_stretch)
    } else {
        quote!(begin)
    };
    let begin = quote!(let #scope = #private::Building::#make(#begin););

    let mut macros = FindMacros(false);
    macros.visit_block_mut(body);
    if matches!(returns, Returns::Opaque) && macros.0 && !ends_in_block && !tracks_caller {
        // A macro may hide a `return`, whose value would have a different type from those that are wrapped.
        return Some(quote!(#begin #scope.wrap(#private::call_body(|| #body))));
    }
    let mut wrapper = WrapReturns { private, returns: &returns };
    wrapper.visit_block_mut(body);
    match body.stmts.last_mut() {
        Some(Stmt::Expr(tail, None)) => wrapper.wrap(tail),
        Some(Stmt::Macro(tail)) if tail.semi_token.is_none() => {
            let mut value = Expr::Verbatim(quote!(#tail));
            wrapper.wrap(&mut value);
            *body.stmts.last_mut()? = Stmt::Expr(value, None);
        }
        _ => {}
    }
    Some(prefixed(&begin, body))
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

/// Wraps the operand of each `return` that belongs to the function itself.
struct WrapReturns<'a> {
    private: &'a TokenStream,
    returns: &'a Returns,
}

impl WrapReturns<'_> {
    fn wrap(&self, value: &mut Expr) {
        let (private, scope, future) = (self.private, hidden("scope"), hidden("future"));
        let (ty, wrapped) = match self.returns {
            _ if matches!(value, Expr::Return(_)) => return,
            Returns::Opaque => (quote!(_), quote!(#scope.wrap(#future))),
            Returns::Fixed(ty) => {
                // Wrapping a block before it is boxed saves a second box.
                if let Some(block) = async_block(value) {
                    *block = Expr::Verbatim(quote!(#scope.wrap(#block)));
                    return;
                }
                let timed = quote!({
                    #[allow(unused_imports)]
                    use #private::{AsBoxedFuture as _, AsOtherType as _};
                    #scope.keep_type(#future).timed()
                });
                (quote!(#ty), timed)
            }
        };
        // A `match` keeps the value's temporaries for as long as they lived before, and gives it the expected type.
        *value = Expr::Verbatim(quote!({
            #[allow(unreachable_code, clippy::diverging_sub_expression)]
            match #private::identity::<#ty>(#value) { #future => #wrapped }
        }));
    }
}

impl VisitMut for WrapReturns<'_> {
    fn visit_expr_mut(&mut self, expr: &mut Expr) {
        if !matches!(expr, Expr::Async(_) | Expr::Closure(_)) {
            visit_mut::visit_expr_mut(self, expr);
        }
        if let Expr::Return(syn::ExprReturn { expr: Some(value), .. }) = expr {
            self.wrap(value);
        }
    }

    fn visit_item_mut(&mut self, _: &mut Item) {}
}

/// Finds whether the function's own code calls a macro.
struct FindMacros(bool);

impl VisitMut for FindMacros {
    fn visit_expr_mut(&mut self, expr: &mut Expr) {
        if !matches!(expr, Expr::Async(_) | Expr::Closure(_)) {
            visit_mut::visit_expr_mut(self, expr);
        }
    }

    fn visit_macro_mut(&mut self, _: &mut Macro) {
        self.0 = true;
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
