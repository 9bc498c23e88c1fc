//! The function-like macros. The runtime's `macro_rules!` wrappers pass `$crate`, the macro's
//! own name and then the user's tokens.

use proc_macro2::{Ident, Span, TokenStream, TokenTree};
use quote::quote;
use syn::parse::{ParseStream, Parser};
use syn::spanned::Spanned;
use syn::{Error, Expr, Result, Token};

use crate::Build;
use crate::parse::{Options, expression};
use crate::site::{Naming, Site, borrowed};
use crate::target::Target;
use crate::validate;

#[derive(Clone, Copy)]
enum Call {
    Scope,
    AsyncScope,
    Counter,
    Marker,
}

pub fn expand(input: TokenStream, build: Build) -> TokenStream {
    let mut input = input.into_iter();
    let (Some(runtime), Some(TokenTree::Ident(call))) = (input.next(), input.next()) else {
        return Error::new(Span::call_site(), "use opscope's own macros").into_compile_error();
    };
    let call = match call.to_string().as_str() {
        "scope" => Call::Scope,
        "async_scope" => Call::AsyncScope,
        "counter" => Call::Counter,
        _ => Call::Marker,
    };
    let private = quote!(#runtime::__macros);
    let parser = |input: ParseStream| call.expand(input, &private, build);
    parser.parse2(input.collect()).unwrap_or_else(|error| {
        // A value of the right type keeps further errors from following this one.
        let (error, value) = (error.into_compile_error(), call.idle_value(&private));
        quote!({ #error #value })
    })
}

impl Call {
    fn expand(
        self,
        input: ParseStream,
        private: &TokenStream,
        build: Build,
    ) -> Result<TokenStream> {
        if input.is_empty() {
            return Err(Error::new(Span::call_site(), "expected a name, such as \"decode\""));
        }
        let name = expression(input)?;
        if let Expr::Assign(option) = &name {
            return Err(Error::new_spanned(option, "the name comes first, with no `name =`"));
        }
        let update = match self {
            Self::Counter => Some(parse_update(&name, input)?),
            _ => None,
        };
        if !input.is_empty() {
            input.parse::<Token![,]>()?;
        }
        let (target, kind) = match self {
            Self::Scope | Self::AsyncScope => (Target::Scope, "Scope"),
            Self::Counter => (Target::Counter, "Counter"),
            Self::Marker => (Target::Marker, "Marker"),
        };
        let naming = match validate::string_literal(&name) {
            Some(_) => Naming::Constant,
            None => Naming::RunTime,
        };
        let mut options = Options::parse(input, target)?;
        options.name = Some(name.clone());
        validate::options(&options)?;
        let location = name.span();
        let site = Site { private: private.clone(), options: &options, naming, kind, location };

        if let Some(update) = update {
            return Ok(counter(site, &name, update, build));
        }
        Ok(match (build, self) {
            (Build::Off, _) => {
                let (check, value) = (site.check(), self.idle_value(private));
                quote!({ #check #value })
            }
            (Build::On, Self::AsyncScope) => site.call("begin_async", TokenStream::new()),
            (Build::On, Self::Marker) => {
                let scope = match options.scope.as_ref().map(Ident::to_string).as_deref() {
                    Some("process") => quote!(Process),
                    Some("global") => quote!(Global),
                    _ => quote!(Thread),
                };
                site.call("mark", quote!(#private::MarkerScope::#scope,))
            }
            (Build::On, _) => site.enter(),
        })
    }

    fn idle_value(self, private: &TokenStream) -> TokenStream {
        match self {
            Self::Scope => quote!(#private::idle_scope()),
            Self::AsyncScope => quote!(#private::idle_async_scope()),
            Self::Counter | Self::Marker => TokenStream::new(),
        }
    }
}

/// A variant of the runtime's `Update`, and its operand.
type Update = (TokenStream, Expr);

fn parse_update(name: &Expr, input: ParseStream) -> Result<Update> {
    if input.parse::<Option<Token![,]>>()?.is_none() || input.is_empty() {
        let message = "a counter needs an update after its name: `value`, `+= n` or `-= n`";
        return Err(Error::new_spanned(name, message));
    }
    let operation = if input.parse::<Option<Token![+=]>>()?.is_some() {
        quote!(Add)
    } else if input.parse::<Option<Token![-=]>>()?.is_some() {
        quote!(Subtract)
    } else {
        quote!(Set)
    };
    match expression(input)? {
        Expr::Assign(option) => {
            let message = "expected the counter's update here: `value`, `+= n` or `-= n`";
            Err(Error::new_spanned(option, message))
        }
        value => Ok((operation, value)),
    }
}

fn counter(site: Site, name: &Expr, (operation, value): Update, build: Build) -> TokenStream {
    let private = site.private.clone();
    let (name, update) = (borrowed(name), quote!(#private::Update::#operation));
    // The values are converted outside the call, so that a wrong type gives the same error whether or not profiling is
    // compiled in.
    let (name, value) = (quote!(#private::text(#name)), quote!(#private::number(#value)));
    match (build, &site.naming) {
        (Build::On, Naming::Constant) => {
            let site = site.declare();
            quote!(#private::count(#site, #update, #value))
        }
        (Build::On, _) => {
            let site = site.declare();
            quote!(#private::count_named(#site, #name, #update, #value))
        }
        (Build::Off, _) => {
            let options = Options { name: None, ..site.options.clone() };
            let check = Site { options: &options, ..site }.check();
            quote!({ #check if false { #private::check_count(#name, #value); } })
        }
    }
}
