//! What a call tells the recorder beyond its site: a run-time name, its work and its arguments.

use std::cell::Cell;
use std::fmt;
use std::marker::PhantomData;

use super::values::{Argument, Quantity};

/// Takes the arguments and the work of one call of an object.
///
/// ```
/// # let (gemm, m, shape) = (opscope::Domain::default().event("gemm"), 8, [8, 8]);
/// let _scope = gemm.enter_with(|call| {
///     call.flops(2 * m * m * m);
///     call.value("m", &m);
///     call.debug("shape", &shape);
/// });
/// ```
///
/// Annotations that are reached inside the closure record nothing.
pub struct Details<'a> {
    #[cfg(recording)]
    pub(crate) call: super::gathering::Gathered<'a>,
    /// It gives the type the same variance and automatic traits in every build, and so keeps it on its thread.
    pub(super) borrows_recorder: PhantomData<*mut &'a Cell<()>>,
}

/// The closure of a site that has no details.
pub fn no_details(_: &mut Details<'_>) {}

impl Details<'_> {
    /// Gives false if the filter leaves the name out.
    #[doc(hidden)]
    #[inline]
    pub fn name(&mut self, name: &(impl AsRef<str> + ?Sized)) -> bool {
        if_recording!(self.call.set_name(name.as_ref()), false)
    }

    #[doc(hidden)]
    #[inline]
    pub fn is_timed(&self) -> bool {
        if_recording!(self.call.is_timed, false)
    }

    /// Whether arguments are wanted: for a trace, or to split the row.
    #[inline]
    pub fn wants_args(&self) -> bool {
        if_recording!(self.call.wants_args(), false)
    }

    /// The call's floating-point operations, as any integer or float.
    #[inline]
    pub fn flops(&mut self, flops: impl Quantity) {
        if_recording!(self.call.work.flops = flops.amount());
    }

    /// The bytes that the call moves, as any integer or float.
    #[inline]
    pub fn bytes(&mut self, bytes: impl Quantity) {
        if_recording!(self.call.work.bytes = bytes.amount());
    }

    /// An argument that is a number, a `bool` or text.
    #[inline(always)]
    pub fn value(&mut self, key: &str, value: &(impl Argument + ?Sized)) {
        if_recording!(self.call.push(key, value.value()));
    }

    /// An argument in its `Debug` form.
    pub fn debug(&mut self, key: &str, value: &(impl fmt::Debug + ?Sized)) {
        if_recording!(self.call.formatted(key, format_args!("{value:?}")));
    }

    /// An argument in its `Display` form.
    pub fn display(&mut self, key: &str, value: &(impl fmt::Display + ?Sized)) {
        if_recording!(self.call.formatted(key, format_args!("{value}")));
    }
}
