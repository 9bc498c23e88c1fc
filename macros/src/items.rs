//! `#[profile_op]`: finds the functions in the annotated item, and the options for each.

use proc_macro2::TokenStream;
use quote::{ToTokens, quote};
use syn::visit_mut::VisitMut;
use syn::{
    Attribute, Block, Error, ImplItem, Item, Result, Signature, TraitItem, TraitItemFn, parse_quote,
};

use crate::attributes::{
    annotation_unless, conditional_annotation, inherit, naked, names_the_macro, parse_options,
    reject_repeats, take_options,
};
use crate::fragments::Ungroup;
use crate::parse::Options;
use crate::target::Target;
use crate::{Build, function};

pub fn expand(options: TokenStream, tokens: TokenStream, build: Build) -> TokenStream {
    // What does not parse is left for the compiler to explain, and stays whole for an editor.
    let Ok(mut item) = syn::parse2::<Item>(tokens.clone()) else {
        return tokens;
    };
    Ungroup.visit_item_mut(&mut item);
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
            reject_repeats(&mut function.attrs)?;
            let options = parse_options(options, Target::Function)?;
            let body = Some(&mut *function.block);
            return self.function(&options, &function.attrs, &mut function.sig, body);
        }
        if let Item::Verbatim(tokens) = item
            && let Ok(mut declaration) = syn::parse2::<TraitItemFn>(tokens.clone())
        {
            let options = parse_options(options, Target::Function)?;
            return self.function(&options, &declaration.attrs, &mut declaration.sig, None);
        }
        let Some(attributes) = container_attributes(item) else {
            let message =
                "#[profile_op] goes on a function, an impl block, a trait or an inline module";
            return Err(Error::new(proc_macro2::Span::call_site(), message));
        };
        let options = reject_repeats(attributes).and(parse_options(options, Target::Container));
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
                    } else if let Item::Use(import) = member {
                        // The import may become unused, because this walk removes the attributes that use it.
                        if names_the_macro(import.tree.to_token_stream()) {
                            import.attrs.push(parse_quote!(#[allow(unused_imports)]));
                        }
                    } else if let Some(attributes) = container_attributes(member) {
                        if let Some(condition) = attributes.iter().find_map(conditional_annotation)
                        {
                            attributes.splice(0..0, annotation_unless(&condition, &options));
                            continue;
                        }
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
            signature.constness.is_some() || body.is_none() || naked(attributes).is_some();
        if let Some(condition) = attributes.iter().find_map(conditional_annotation) {
            if !untimeable {
                attributes.extend(annotation_unless(&condition, outer));
            }
            return;
        }
        let outcome = take_options(attributes, Target::Function).and_then(|own| match own {
            None if untimeable => Ok(()),
            own => self.function(&inherit(own, outer), attributes, signature, body),
        });
        self.errors.extend(outcome.err());
    }

    fn function(
        &self,
        options: &Options,
        attributes: &[Attribute],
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
        if let Some(attribute) = naked(attributes) {
            let message = "a naked function cannot be profiled: its body must be assembly alone";
            return Err(Error::new_spanned(attribute, message));
        }
        let Some(body) = body else {
            let message = "this function has no body to profile: annotate its implementations";
            return Err(Error::new(signature.ident.span(), message));
        };
        function::annotate(options, attributes, signature, body, self.build);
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
