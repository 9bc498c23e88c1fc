//! The options that all the macros share, from tokens to [`Options`].

use proc_macro2::{Ident, Span, TokenStream, TokenTree};
use syn::ext::IdentExt;
use syn::parse::{Parse, ParseStream};
use syn::visit_mut::VisitMut;
use syn::{Error, Expr, Path, Result, Token, parenthesized};

use crate::fragments::Ungroup;
use crate::target::Target;

#[derive(Clone, Default)]
pub struct Options {
    /// Every option as written, for errors that point at it.
    pub keys: Vec<Ident>,
    pub name: Option<Expr>,
    pub domain: Option<Expr>,
    pub args: Vec<Argument>,
    pub flops: Option<Expr>,
    pub bytes: Option<Expr>,
    pub scope: Option<Ident>,
    pub runtime: Option<Path>,
}

#[derive(Clone)]
pub struct Argument {
    pub key: Ident,
    pub format: Format,
    pub value: Expr,
}

#[derive(Clone, Copy)]
pub enum Format {
    Value,
    Debug,
    Display,
}

impl Options {
    pub fn key(&self, name: &str) -> Option<&Ident> {
        self.keys.iter().find(|key| *key == name)
    }

    pub fn has(&self, name: &str) -> bool {
        self.key(name).is_some()
    }

    /// The expressions that are evaluated at each call, but for a run-time name.
    pub fn evaluated(&self) -> impl Iterator<Item = &Expr> {
        self.args.iter().map(|argument| &argument.value).chain(&self.flops).chain(&self.bytes)
    }

    pub fn parse(input: ParseStream, target: Target) -> Result<Self> {
        let mut options = Self::default();
        while !input.is_empty() {
            let Ok(key) = input.fork().call(Ident::parse_any) else {
                return Err(input.error(format!("expected an option; {}", target.usage())));
            };
            input.call(Ident::parse_any)?;
            target.check_key(&key, options.has(&key.to_string()))?;
            options.parse_value(&key, input)?;
            options.keys.push(key);
            if !input.is_empty() {
                input.parse::<Token![,]>()?;
            }
        }
        Ok(options)
    }

    fn parse_value(&mut self, key: &Ident, input: ParseStream) -> Result<()> {
        match key.to_string().as_str() {
            "name" => self.name = Some(assigned(key, input, expression)?),
            "domain" => self.domain = Some(assigned(key, input, expression)?),
            "flops" => self.flops = Some(assigned(key, input, expression)?),
            "bytes" => self.bytes = Some(assigned(key, input, expression)?),
            "scope" => self.scope = Some(assigned(key, input, Parse::parse)?),
            "crate" => self.runtime = Some(assigned(key, input, Parse::parse)?),
            "args" if input.peek(syn::token::Paren) => {
                let list;
                parenthesized!(list in input);
                self.args = Vec::from_iter(list.parse_terminated(Argument::parse, Token![,])?);
            }
            "args" => return Err(Error::new(key.span(), "write `args(a, b = value)`")),
            _ if input.is_empty() || input.peek(Token![,]) => {}
            _ => return Err(input.error(format!("`{key}` takes no value"))),
        }
        Ok(())
    }
}

pub fn mentions(tokens: TokenStream, name: &str) -> bool {
    tokens.into_iter().any(|token| match token {
        TokenTree::Ident(ident) => ident == name,
        TokenTree::Group(group) => mentions(group.stream(), name),
        _ => false,
    })
}

pub fn expression(input: ParseStream) -> Result<Expr> {
    let mut expr = input.parse()?;
    Ungroup.visit_expr_mut(&mut expr);
    Ok(expr)
}

fn assigned<T>(key: &Ident, input: ParseStream, parse: fn(ParseStream) -> Result<T>) -> Result<T> {
    if input.parse::<Option<Token![=]>>()?.is_none() || input.is_empty() {
        let message = format!("`{key}` needs a value: write `{key} = ...`");
        return Err(Error::new(key.span(), message));
    }
    parse(input)
}

impl Parse for Format {
    fn parse(input: ParseStream) -> Result<Self> {
        Ok(if input.parse::<Option<Token![?]>>()?.is_some() {
            Self::Debug
        } else if input.parse::<Option<Token![%]>>()?.is_some() {
            Self::Display
        } else {
            Self::Value
        })
    }
}

impl Parse for Argument {
    fn parse(input: ParseStream) -> Result<Self> {
        let misuse = |span: Span| {
            let forms =
                "an argument is `variable`, `key = value`, `key = ?debug` or `key = %display`";
            Error::new(span, forms)
        };
        let mut format = input.parse()?;
        let start = input.span();
        let key = input.call(Ident::parse_any).map_err(|_| misuse(start))?;
        let value = if input.is_empty() || input.peek(Token![,]) {
            Expr::Verbatim(quote::quote!(#key))
        } else if matches!(format, Format::Value) && input.parse::<Token![=]>().is_ok() {
            format = input.parse()?;
            expression(input)?
        } else {
            return Err(misuse(start));
        };
        Ok(Self { key, format, value })
    }
}
