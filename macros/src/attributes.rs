//! The attributes on an annotated item and on its members.

use proc_macro2::{TokenStream, TokenTree};
use syn::parse::{ParseStream, Parser};
use syn::{Attribute, Error, Meta, Result, parse_quote};

use crate::function::runtime_path;
use crate::parse::{Options, mentions};
use crate::target::Target;
use crate::validate;

const MACRO: &str = "profile_op";

pub fn parse_options(tokens: TokenStream, target: Target) -> Result<Options> {
    let options = (|input: ParseStream| Options::parse(input, target)).parse2(tokens)?;
    validate::options(&options)?;
    Ok(options)
}

fn is_ours(attribute: &Attribute) -> bool {
    attribute.path().segments.last().is_some_and(|segment| segment.ident == MACRO)
}

/// Removes a member's own `#[profile_op]`, which need not be in scope where the member stands.
pub fn take_options(attributes: &mut Vec<Attribute>, target: Target) -> Result<Option<Options>> {
    let Some(index) = attributes.iter().position(is_ours) else {
        return Ok(None);
    };
    let own = attributes.remove(index);
    reject_repeats(attributes)?;
    let tokens = match own.meta {
        Meta::Path(_) => TokenStream::new(),
        Meta::List(list) => list.tokens,
        Meta::NameValue(pair) => {
            return Err(Error::new(pair.eq_token.span, "write `#[profile_op(name = ...)]`"));
        }
    };
    parse_options(tokens, target).map(Some)
}

/// Removes any further `#[profile_op]`, which would count each call twice.
pub fn reject_repeats(attributes: &mut Vec<Attribute>) -> Result<()> {
    let repeats: Vec<_> = attributes.extract_if(.., |attribute| is_ours(attribute)).collect();
    repeats.first().map_or(Ok(()), |repeat| {
        Err(Error::new_spanned(repeat, "#[profile_op] is given twice: put all the options in one"))
    })
}

/// A member's options, with its block's where it gives none.
pub fn inherit(own: Option<Options>, outer: &Options) -> Options {
    let Some(mut own) = own else {
        return outer.clone();
    };
    if !own.has("custom") {
        own.domain = own.domain.or_else(|| outer.domain.clone());
    }
    own.runtime = own.runtime.or_else(|| outer.runtime.clone());
    own
}

/// The condition of a `#[cfg_attr(condition, profile_op…)]`.
pub fn conditional_annotation(attribute: &Attribute) -> Option<TokenStream> {
    let list = attribute.meta.require_list().ok().filter(|list| list.path.is_ident("cfg_attr"))?;
    let mut tokens = list.tokens.clone().into_iter();
    let is_comma = |token: &TokenTree| matches!(token, TokenTree::Punct(p) if p.as_char() == ',');
    let condition = tokens.by_ref().take_while(|token| !is_comma(token)).collect();
    names_the_macro(tokens.collect()).then_some(condition)
}

/// The attribute that gives a member its block's annotation when `condition` is false. It is for a member whose own
/// annotation is under a `cfg_attr`, which only the compiler can evaluate.
pub fn annotation_unless(condition: &TokenStream, outer: &Options) -> Option<Attribute> {
    let (runtime, domain) = (runtime_path(outer), outer.domain.iter());
    (!outer.has("skip")).then(|| {
        parse_quote! {
            #[cfg_attr(not(#condition), #runtime::profile_op(crate = #runtime #(, domain = #domain)*))]
        }
    })
}

pub fn names_the_macro(tokens: TokenStream) -> bool {
    mentions(tokens, MACRO)
}

pub fn naked(attributes: &[Attribute]) -> Option<&Attribute> {
    attributes.iter().find(|attribute| {
        let list = attribute.meta.require_list();
        list.is_ok_and(|list| list.path.is_ident("unsafe") && list.tokens.to_string() == "naked")
    })
}
