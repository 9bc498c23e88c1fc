//! The types that arguments, amounts of work and counters accept.

use std::borrow::Cow;
use std::rc::Rc;
use std::sync::Arc;

use crate::Number;
use opscope_format::record::Value;

/// A value that a trace keeps as it is.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a number, a `bool` or text",
    label = "write `?` before this to record its `Debug` form, or `%` for `Display`"
)]
pub trait Argument {
    /// The value.
    fn value(&self) -> Value<'_>;
}

/// A counter's operand, or an amount of work.
#[diagnostic::on_unimplemented(message = "`{Self}` is not an integer or a float")]
pub trait Quantity {
    /// Integers beyond 64 signed bits saturate.
    fn number(self) -> Number;
    /// What is negative counts as nothing.
    fn amount(self) -> u128;
}

macro_rules! integers {
    ($($integer:ty)*) => {$(
        #[diagnostic::do_not_recommend]
        #[allow(clippy::unnecessary_fallible_conversions, irrefutable_let_patterns)]
        impl Argument for $integer {
            #[inline]
            fn value(&self) -> Value<'_> {
                let unsigned = || u64::try_from(*self).map_or(Value::Float(*self as f64), Value::Unsigned);
                i64::try_from(*self).map_or_else(|_| unsigned(), Value::Signed)
            }
        }

        #[diagnostic::do_not_recommend]
        #[allow(clippy::unnecessary_fallible_conversions)]
        impl Quantity for $integer {
            #[inline]
            fn number(self) -> Number {
                Number::Int(self.try_into().unwrap_or(if self > 0 { i64::MAX } else { i64::MIN }))
            }

            #[inline]
            fn amount(self) -> u128 {
                self.try_into().unwrap_or(0)
            }
        }
    )*};
}
integers!(i8 i16 i32 i64 i128 isize u8 u16 u32 u64 u128 usize);

macro_rules! floats {
    ($($float:ty)*) => {$(
        #[diagnostic::do_not_recommend]
        impl Argument for $float {
            #[inline]
            fn value(&self) -> Value<'_> {
                Value::Float((*self).into())
            }
        }

        #[diagnostic::do_not_recommend]
        impl Quantity for $float {
            #[inline]
            fn number(self) -> Number {
                Number::Float(self.into())
            }

            #[inline]
            fn amount(self) -> u128 {
                self.round() as u128
            }
        }
    )*};
}
floats!(f32 f64);

#[diagnostic::do_not_recommend]
impl<T: Quantity + Copy> Quantity for &T {
    fn number(self) -> Number {
        (*self).number()
    }

    fn amount(self) -> u128 {
        (*self).amount()
    }
}

#[diagnostic::do_not_recommend]
impl Argument for bool {
    fn value(&self) -> Value<'_> {
        Value::Bool(*self)
    }
}

macro_rules! texts {
    ($($text:ty),*) => {$(
        #[diagnostic::do_not_recommend]
        impl Argument for $text {
            fn value(&self) -> Value<'_> {
                Value::Text(self)
            }
        }
    )*};
}
texts!(str, String, Cow<'_, str>);

macro_rules! pointers {
    ($($pointer:ty),*) => {$(
        #[diagnostic::do_not_recommend]
        impl<T: Argument + ?Sized> Argument for $pointer {
            fn value(&self) -> Value<'_> {
                T::value(self)
            }
        }
    )*};
}
pointers!(&T, &mut T, Box<T>, Rc<T>, Arc<T>);

/// A counter's operand.
#[inline(always)]
pub fn number(operand: impl Quantity) -> Number {
    operand.number()
}

#[diagnostic::do_not_recommend]
impl Quantity for Number {
    #[inline]
    fn number(self) -> Number {
        self
    }

    fn amount(self) -> u128 {
        match self {
            Self::Int(integer) => integer.amount(),
            Self::Float(float) => float.amount(),
        }
    }
}

/// A counter's name.
#[inline(always)]
pub fn text(name: &(impl AsRef<str> + ?Sized)) -> &str {
    name.as_ref()
}
