//! The types that arguments, amounts of work and counters accept.

use std::borrow::Cow;
use std::rc::Rc;
use std::sync::Arc;

use crate::Number;
use opscope_format::Value;

/// A value that a trace keeps as it is: a number, a `bool` or text, or a reference or a smart pointer to one.
///
/// The trait is sealed. It is for the bounds of your own generic functions:
///
/// ```
/// fn launch(shape: impl opscope::Argument, flops: impl opscope::Quantity + Copy) {
///     opscope::profile_scope!("launch", args(shape), flops = flops);
/// }
/// launch("8x64", 1024);
/// ```
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a number, a `bool` or text",
    label = "write `?` before this to record its `Debug` form, or `%` for `Display`"
)]
pub trait Argument: ToValue {}

/// A counter's operand, or an amount of work: an integer or a float, or a reference to one.
///
/// The trait is sealed, as [`Argument`] is.
#[diagnostic::on_unimplemented(message = "`{Self}` is not an integer or a float")]
pub trait Quantity: ToNumber {}

#[diagnostic::do_not_recommend]
impl<T: ToValue + ?Sized> Argument for T {}

#[diagnostic::do_not_recommend]
impl<T: ToNumber> Quantity for T {}

// The methods are in traits that users cannot name. So `use opscope::*` adds none to their numbers.

pub trait ToValue {
    fn value(&self) -> Value<'_>;
}

pub trait ToNumber {
    /// Integers beyond 64 signed bits saturate.
    fn number(self) -> Number;
    /// What is negative counts as nothing.
    fn amount(self) -> u128;
}

macro_rules! integers {
    ($($integer:ty)*) => {$(
        #[allow(clippy::unnecessary_fallible_conversions, irrefutable_let_patterns)]
        impl ToValue for $integer {
            #[inline]
            fn value(&self) -> Value<'_> {
                let unsigned = || u64::try_from(*self).map_or(Value::Float(*self as f64), Value::Unsigned);
                i64::try_from(*self).map_or_else(|_| unsigned(), Value::Signed)
            }
        }

        #[allow(clippy::unnecessary_fallible_conversions)]
        impl ToNumber for $integer {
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
        impl ToValue for $float {
            #[inline]
            fn value(&self) -> Value<'_> {
                Value::Float((*self).into())
            }
        }

        impl ToNumber for $float {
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

impl<T: ToNumber + Copy> ToNumber for &T {
    fn number(self) -> Number {
        (*self).number()
    }

    fn amount(self) -> u128 {
        (*self).amount()
    }
}

impl ToValue for bool {
    fn value(&self) -> Value<'_> {
        Value::Bool(*self)
    }
}

macro_rules! texts {
    ($($text:ty),*) => {$(
        impl ToValue for $text {
            fn value(&self) -> Value<'_> {
                Value::Text(self)
            }
        }
    )*};
}
texts!(str, String, Cow<'_, str>);

macro_rules! pointers {
    ($($pointer:ty),*) => {$(
        impl<T: ToValue + ?Sized> ToValue for $pointer {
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

impl ToNumber for Number {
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
