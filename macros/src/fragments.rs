//! Keeps the meaning of the fragments that `macro_rules!` puts into an annotated item.
//!
//! A fragment such as `$factor` stands in an invisible group, which the compiler ignores once a
//! procedural macro has taken apart the tokens round it: `x * $factor` would become `x * 1 + 2`.
//! So parsed code gets parentheses where it needs them, and the input of a macro call, which cannot
//! be parsed, is never taken apart.

use proc_macro2::{Delimiter, Group, Ident, Span, TokenStream, TokenTree};
use quote::quote;
use syn::visit_mut::{self, VisitMut};
use syn::{Expr, Type};

const SHIELD: &str = "__opscope_shield";

/// Runs `expand` on the streams, with the input of each macro call in them hidden from the parser.
pub fn preserving<const N: usize>(
    streams: [TokenStream; N],
    expand: impl FnOnce([TokenStream; N]) -> TokenStream,
) -> TokenStream {
    if streams.iter().cloned().any(has_fragment) {
        restore(expand(streams.map(shield)))
    } else {
        expand(streams)
    }
}

fn has_fragment(tokens: TokenStream) -> bool {
    tokens.into_iter().any(|token| match token {
        TokenTree::Group(group) => {
            group.delimiter() == Delimiter::None || has_fragment(group.stream())
        }
        _ => false,
    })
}

fn refilled(group: &Group, tokens: TokenStream) -> TokenTree {
    let mut refilled = Group::new(group.delimiter(), tokens);
    refilled.set_span(group.span());
    refilled.into()
}

/// Turns `m!(input)` into `m!(SHIELD! { (input) })`. The parser leaves such an inner group whole.
/// This is just as valid where the `!` is a negation.
fn shield(tokens: TokenStream) -> TokenStream {
    let tokens = Vec::from_iter(tokens);
    let shielded = |(index, token): (usize, &TokenTree)| {
        let TokenTree::Group(group) = token else {
            return token.clone();
        };
        let is_fragment = group.delimiter() == Delimiter::None;
        match &tokens[..index] {
            before if is_fragment && needs_parentheses(before.last(), group) => {
                Group::new(Delimiter::Parenthesis, shield(group.stream())).into()
            }
            [.., TokenTree::Ident(_), TokenTree::Punct(bang)]
                if bang.as_char() == '!' && !is_fragment && has_fragment(group.stream()) =>
            {
                let marker = Ident::new(SHIELD, Span::call_site());
                refilled(group, quote!(#marker! { #group }))
            }
            _ => refilled(group, shield(group.stream())),
        }
    };
    tokens.iter().enumerate().map(shielded).collect()
}

/// Whether a fragment needs parentheses because the parser ignores its invisible group, as in `x @ $pattern` and
/// `dyn A + B`.
fn needs_parentheses(before: Option<&TokenTree>, fragment: &Group) -> bool {
    matches!(before, Some(TokenTree::Punct(punct)) if punct.as_char() == '@')
        || match syn::parse2(fragment.stream()) {
            Ok(Type::TraitObject(object)) => object.dyn_token.is_some() && object.bounds.len() > 1,
            Ok(Type::ImplTrait(opaque)) => opaque.bounds.len() > 1,
            _ => false,
        }
}

fn restore(tokens: TokenStream) -> TokenStream {
    let restored = |token: TokenTree| {
        let TokenTree::Group(group) = &token else {
            return token;
        };
        match &Vec::from_iter(group.stream())[..] {
            [TokenTree::Ident(marker), _, TokenTree::Group(held)] if marker == SHIELD => {
                held.stream().into_iter().next().unwrap_or(token)
            }
            _ => refilled(group, restore(group.stream())),
        }
    };
    tokens.into_iter().map(restored).collect()
}

/// Removes the invisible groups of a syntax tree, whose printer then adds the parentheses that
/// precedence calls for.
pub struct Ungroup;

impl VisitMut for Ungroup {
    fn visit_expr_mut(&mut self, expr: &mut Expr) {
        while let Expr::Group(group) = expr {
            *expr = std::mem::replace(&mut *group.expr, Expr::PLACEHOLDER);
        }
        visit_mut::visit_expr_mut(self, expr);
    }
}
