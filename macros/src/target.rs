//! Which options go where.

use proc_macro2::Ident;
use syn::{Error, Result};

/// What a list of options is attached to.
#[derive(Clone, Copy, PartialEq)]
pub enum Target {
    Function,
    /// An `impl` block, a trait or an inline module.
    Container,
    Scope,
    Counter,
    Marker,
}

impl Target {
    fn keys(self) -> &'static [&'static str] {
        match self {
            Self::Function => {
                &["name", "domain", "args", "flops", "bytes", "custom", "skip", "crate"]
            }
            Self::Container => &["domain", "skip", "crate"],
            Self::Scope => &["domain", "args", "flops", "bytes", "custom"],
            Self::Counter => &["domain"],
            Self::Marker => &["domain", "args", "scope"],
        }
    }

    pub fn usage(self) -> String {
        let subject = match self {
            Self::Function => "a function",
            Self::Container => "an impl block, trait or module",
            Self::Scope => "a scope",
            Self::Counter => "a counter",
            Self::Marker => "a marker",
        };
        format!("{subject} takes `{}`", self.keys().join("`, `"))
    }

    pub fn check_key(self, key: &Ident, is_repeated: bool) -> Result<()> {
        let name = key.to_string();
        let message = if !self.keys().contains(&name.as_str()) {
            format!("`{name}` is not an option here; {}", self.usage())
        } else if is_repeated {
            format!("`{name}` is given twice")
        } else {
            return Ok(());
        };
        Err(Error::new(key.span(), message))
    }
}
