//! The tokens of one site: its static, and the closure that evaluates its run-time details.

use proc_macro2::{Ident, Span, TokenStream};
use quote::{ToTokens, quote, quote_spanned};
use syn::ext::IdentExt;
use syn::spanned::Spanned;

use crate::parse::{Format, Options};
use crate::validate::string_literal;

/// The runtime's limit, which this crate cannot import.
const MOST_VALUES_IN_FORM: usize = 10;

/// Where a site's name comes from.
pub enum Naming<'a> {
    /// `options.name`, a constant.
    Constant,
    /// `options.name`, evaluated at each call.
    RunTime,
    /// The enclosing function, which the runtime qualifies with its type.
    Function(&'a Ident),
}

pub struct Site<'a> {
    /// The path of the runtime's `__macros` module.
    pub private: TokenStream,
    pub options: &'a Options,
    pub naming: Naming<'a>,
    /// A variant of the runtime's `SiteKind`.
    pub kind: &'static str,
    /// The token whose file and line the site reports.
    pub location: Span,
}

/// A local variable that the user's code can neither see nor shadow.
pub fn hidden(name: &str) -> Ident {
    Ident::new(&format!("__opscope_{name}"), Span::mixed_site())
}

impl Site<'_> {
    /// An expression that declares the static and gives a reference to it. Items have no hygiene,
    /// so they stand in a block that holds none of the user's run-time code.
    pub fn declare(&self) -> TokenStream {
        let private = &self.private;
        let custom = self.options.has("custom");
        let kind = Ident::new(if custom { "Custom" } else { self.kind }, Span::call_site());
        let domain = match &self.options.domain {
            Some(domain) => self.constant(domain),
            None if custom => quote!(#private::CUSTOM_DOMAIN),
            None => quote!(#private::DEFAULT_DOMAIN),
        };
        let (probe, name) = match self.naming {
            Naming::Constant => {
                let name = self.options.name.as_ref().map(|name| self.constant(name));
                (None, quote!(Constant(#name)))
            }
            Naming::RunTime => (None, quote!(RunTime)),
            Naming::Function(ident) => {
                let name = ident.unraw().to_string();
                (
                    Some(quote!(
                        enum __OpscopeHere {}
                    )),
                    quote!(Function(#name, #private::type_name::<__OpscopeHere>())),
                )
            }
        };
        // `line!()` would give every member of an annotated block the line of the attribute.
        let location = self.location.unwrap();
        let (file, line) = (location.file(), location.line() as u32);
        quote!({
            #probe
            static __OPSCOPE_SITE: #private::Site = #private::Site::new(
                #private::SiteKind::#kind,
                || #private::Source {
                    name: #private::SiteName::#name,
                    domain: #domain,
                    module: #private::module_path!(),
                    file: #file,
                    line: #line,
                },
            );
            #private::submit!(#private::Listed(&__OPSCOPE_SITE));
            &__OPSCOPE_SITE
        })
    }

    /// The tokens for a constant name or domain. An invalid one gives the same error here as in `check`.
    fn constant(&self, text: &syn::Expr) -> TokenStream {
        let private = &self.private;
        match string_literal(text) {
            Some(literal) => literal.to_token_stream(),
            None => {
                quote!({ const __OPSCOPE_TEXT: [#private::Text; 1] = [#text]; __OPSCOPE_TEXT[0] })
            }
        }
    }

    /// The closure that hands over the run-time name, work and arguments, if there are any.
    pub fn details(&self) -> Option<TokenStream> {
        let (private, options) = (&self.private, self.options);
        let details = hidden("details");
        let mut body = TokenStream::new();
        if let (Naming::RunTime, Some(name)) = (&self.naming, &options.name) {
            let name = borrowed(name);
            body.extend(quote!(if !#details.name(#name) { return; }));
        }
        let mut timed = TokenStream::new();
        for (method, amount) in [("flops", &options.flops), ("bytes", &options.bytes)] {
            let method = Ident::new(method, Span::call_site());
            timed.extend(amount.iter().map(|amount| quote!(#details.#method(#amount);)));
        }
        if !timed.is_empty() {
            body.extend(quote!(if #details.is_timed() { #timed }));
        }
        let (count, numbers) = (options.args.len(), hidden("numbers"));
        let may_have_form = count <= MOST_VALUES_IN_FORM
            && options.args.iter().all(|it| matches!(it.format, Format::Value));
        let keys =
            Vec::from_iter(options.args.iter().map(|argument| argument.key.unraw().to_string()));
        // Each argument is a statement of its own, so that its temporaries, such as a lock's guard, end before the next.
        let arguments = options.args.iter().zip(&keys).map(|(argument, key)| {
            let value = borrowed(&argument.value);
            match argument.format {
                Format::Value if may_have_form => quote!(#numbers.value(#details, #key, #value);),
                Format::Value => quote!(#details.value(#key, #value);),
                Format::Debug => quote!(#details.debug(#key, #value);),
                Format::Display => quote!(#details.display(#key, #value);),
            }
        });
        let mut arguments = TokenStream::from_iter(arguments);
        if may_have_form {
            let keys = keys.join(",");
            arguments = quote! {
                let mut #numbers = #private::Numbers::<#count>::new(#keys);
                #arguments
                #numbers.finish(#details);
            };
        }
        if count > 0 {
            body.extend(quote!(if #details.wants_args() { #arguments }));
        }
        (!body.is_empty()).then(|| quote!(#private::borrowing(|#details| { #body })))
    }

    /// Calls `method` on the site with its details.
    pub fn call(&self, method: &str, leading: TokenStream) -> TokenStream {
        let (private, site) = (&self.private, self.declare());
        let method = Ident::new(method, Span::call_site());
        let details = self.details().unwrap_or_else(|| quote!(#private::no_details));
        quote!(#private::#method(#site, #leading #details))
    }

    /// An expression that opens a scope and gives its guard.
    pub fn enter(&self) -> TokenStream {
        if self.options.has("custom") || self.details().is_some() {
            return self.call("enter_with", TokenStream::new());
        }
        let (private, site) = (&self.private, self.declare());
        quote!(#private::enter(#site))
    }

    /// Statements for a compiled-out build: they run nothing, and reject what `declare` and
    /// `details` would reject, a wrong path to the runtime included.
    pub fn check(&self) -> TokenStream {
        let private = &self.private;
        let name = self.options.name.iter();
        let name = name.filter(|_| matches!(self.naming, Naming::Constant));
        let constants = name.chain(&self.options.domain);
        let constants = constants.filter(|text| string_literal(text).is_none());
        let details = self.details().into_iter();
        // The constant has a name, because Rust 1.88 reports items that only a `const _` uses as dead code. The
        // `if false` branch diverges, or else an `async fn` would keep what the branch borrows across each await.
        quote! {
            { const __OPSCOPE_TEXTS: &[#private::Text] = &[#(#constants),*]; let _ = __OPSCOPE_TEXTS; }
            #(if false { #private::check_details(#details); #private::never() })*
        }
    }
}

/// `&(expr)`, placed so that a type error points at the user's expression.
pub fn borrowed(expr: &syn::Expr) -> TokenStream {
    quote_spanned!(expr.span().resolved_at(Span::mixed_site())=> &(#expr))
}
