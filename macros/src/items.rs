//! `#[profile_op]`: finds the functions in the annotated item, and the options for each.

use proc_macro2::{TokenStream, TokenTree};
use quote::quote;
use syn::parse::{ParseStream, Parser};
use syn::{
    Attribute, Block, Error, ImplItem, Item, Meta, Result, Signature, TraitItem, TraitItemFn,
};

use crate::parse::Options;
use crate::validate::{self, Target};
use crate::{Build, function};

pub fn expand(options: TokenStream, tokens: TokenStream, build: Build) -> TokenStream {
    // What does not parse is left for the compiler to explain, and stays whole for an editor.
    let Ok(mut item) = syn::parse2::<Item>(tokens.clone()) else {
        return tokens;
    };
    let mut walk = Walk { build, errors: Vec::new() };
    let outcome = walk.annotated_item(options, &mut item);
    walk.errors.extend(outcome.err());
    let errors = walk.errors.into_iter().map(Error::into_compile_error);
    quote!(#(#errors)* #item)
}

struct Walk {
    build: Build,
    errors: Vec<Error>,
}

impl Walk {
    fn annotated_item(&mut self, options: TokenStream, item: &mut Item) -> Result<()> {
        if let Item::Fn(function) = item {
            let options = parse_options(options, Target::Function)?;
            return self.function(&options, &mut function.sig, Some(&mut function.block));
        }
        if let Item::Verbatim(tokens) = item
            && let Ok(mut declaration) = syn::parse2::<TraitItemFn>(tokens.clone())
        {
            let options = parse_options(options, Target::Function)?;
            return self.function(&options, &mut declaration.sig, None);
        }
        if container_attributes(item).is_none() {
            let message =
                "#[profile_op] goes on a function, an impl block, a trait or an inline module";
            return Err(Error::new(proc_macro2::Span::call_site(), message));
        }
        let options = parse_options(options, Target::Container);
        self.container(options, item);
        Ok(())
    }

    /// Walks the members even after an error, to take off their own attributes.
    fn container(&mut self, options: Result<Options>, item: &mut Item) {
        let options = options.unwrap_or_else(|error| {
            self.errors.push(error);
            Options::default()
        });
        match item {
            Item::Impl(block) => {
                for member in &mut block.items {
                    if let ImplItem::Fn(f) = member {
                        self.member(&options, &mut f.attrs, &mut f.sig, Some(&mut f.block));
                    }
                }
            }
            Item::Trait(definition) => {
                for member in &mut definition.items {
                    if let TraitItem::Fn(f) = member {
                        self.member(&options, &mut f.attrs, &mut f.sig, f.default.as_mut());
                    }
                }
            }
            Item::Mod(module) => {
                for member in module.content.iter_mut().flat_map(|(_, items)| items) {
                    if let Item::Fn(f) = member {
                        self.member(&options, &mut f.attrs, &mut f.sig, Some(&mut f.block));
                    } else if let Some(attributes) = container_attributes(member) {
                        let own = take_options(attributes, Target::Container);
                        let inner = own.map(|own| inherit(own, &options));
                        self.container(inner, member);
                    }
                }
            }
            _ => {}
        }
    }

    fn member(
        &mut self,
        outer: &Options,
        attributes: &mut Vec<Attribute>,
        signature: &mut Signature,
        body: Option<&mut Block>,
    ) {
        let untimeable =
            signature.constness.is_some() || body.is_none() || attributes.iter().any(is_naked);
        if let Some(condition) = attributes.iter().find_map(conditional_annotation) {
            // Only the compiler knows whether the function's own annotation applies.
            if !untimeable && !outer.has("skip") {
                let runtime = function::runtime_path(outer);
                let domain = outer.domain.iter();
                attributes.push(syn::parse_quote! {
                    #[cfg_attr(not(#condition), #runtime::profile_op(crate = #runtime #(, domain = #domain)*))]
                });
            }
            return;
        }
        let outcome = take_options(attributes, Target::Function).and_then(|own| match own {
            None if untimeable => Ok(()),
            own => self.function(&inherit(own, outer), signature, body),
        });
        self.errors.extend(outcome.err());
    }

    fn function(
        &self,
        options: &Options,
        signature: &mut Signature,
        body: Option<&mut Block>,
    ) -> Result<()> {
        if options.has("skip") {
            return Ok(());
        }
        if let Some(keyword) = signature.constness {
            let message = "a `const fn` cannot be profiled: it may run at compile time";
            return Err(Error::new(keyword.span, message));
        }
        let Some(body) = body else {
            let message = "this function has no body to profile: annotate its implementations";
            return Err(Error::new(signature.ident.span(), message));
        };
        function::annotate(options, signature, body, self.build);
        Ok(())
    }
}

fn container_attributes(item: &mut Item) -> Option<&mut Vec<Attribute>> {
    match item {
        Item::Impl(block) => Some(&mut block.attrs),
        Item::Trait(definition) => Some(&mut definition.attrs),
        Item::Mod(module) if module.content.is_some() => Some(&mut module.attrs),
        _ => None,
    }
}

fn parse_options(tokens: TokenStream, target: Target) -> Result<Options> {
    let options = (|input: ParseStream| Options::parse(input, target)).parse2(tokens)?;
    validate::options(&options)?;
    Ok(options)
}

/// Removes a member's own `#[profile_op]`, which need not be in scope where the member stands.
fn take_options(attributes: &mut Vec<Attribute>, target: Target) -> Result<Option<Options>> {
    let is_ours = |attribute: &Attribute| {
        let last = attribute.path().segments.last();
        last.is_some_and(|segment| segment.ident == "profile_op")
    };
    let Some(index) = attributes.iter().position(is_ours) else {
        return Ok(None);
    };
    let tokens = match attributes.remove(index).meta {
        Meta::Path(_) => TokenStream::new(),
        Meta::List(list) => list.tokens,
        Meta::NameValue(pair) => {
            return Err(Error::new(pair.eq_token.span, "write `#[profile_op(name = ...)]`"));
        }
    };
    parse_options(tokens, target).map(Some)
}

fn inherit(own: Option<Options>, outer: &Options) -> Options {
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
fn conditional_annotation(attribute: &Attribute) -> Option<TokenStream> {
    let list = attribute.meta.require_list().ok()?;
    let mut tokens = list.tokens.clone().into_iter();
    let is_comma = |token: &TokenTree| matches!(token, TokenTree::Punct(p) if p.as_char() == ',');
    let condition = tokens.by_ref().take_while(|token| !is_comma(token)).collect();
    let ours = tokens.any(|token| matches!(token, TokenTree::Ident(name) if name == "profile_op"));
    (ours && list.path.is_ident("cfg_attr")).then_some(condition)
}

fn is_naked(attribute: &Attribute) -> bool {
    let list = attribute.meta.require_list();
    list.is_ok_and(|list| list.path.is_ident("unsafe") && list.tokens.to_string() == "naked")
}
