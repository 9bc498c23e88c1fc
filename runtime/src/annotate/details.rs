//! What a call tells the recorder beyond its site: a run-time name, its work and its arguments.

use std::fmt;

use super::values::{Argument, Quantity};
use crate::catalog::NameId;
use crate::catalog::sites::{FRESH, IDLE, Site, SiteKind, UNNAMED};
use crate::record::{Busy, Recorder};
use crate::session;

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
    site: &'static Site,
    recorder: &'a mut Recorder,
    name: Option<NameId>,
    is_timed: bool,
}

/// The closure of a site that has no details.
pub fn no_details(_: &mut Details<'_>) {}

/// Type-checks a compiled-out site.
#[inline(always)]
pub fn check_details(_: impl FnOnce(&mut Details<'_>)) {}

/// The state of a site, which it gets now if this is its first use. The caller is [`Busy`].
#[inline]
pub(super) fn state(site: &'static Site) -> u32 {
    if site.state() == FRESH {
        session::first_use(site);
    }
    site.state()
}

/// Evaluates a call's details and hands it to `record`, unless its site or its name is left out.
#[inline]
pub(crate) fn with_details<R>(
    site: &'static Site,
    describe: impl FnOnce(&mut Details<'_>),
    record: impl FnOnce(&mut Recorder, NameId) -> Option<R>,
) -> Option<R> {
    let mut describe = Some(describe);
    let mut busy = Busy::enter()?;
    // Through `dyn`, so that a site adds only its own closure to the binary.
    let (recorder, name) = gather(&mut busy, site, &mut |details| {
        describe.take().into_iter().for_each(|f| f(details))
    })?;
    record(recorder, name)
}

fn gather<'a>(
    busy: &'a mut Busy,
    site: &'static Site,
    describe: &mut dyn FnMut(&mut Details<'_>),
) -> Option<(&'a mut Recorder, NameId)> {
    let name = match state(site) {
        IDLE => return None,
        UNNAMED => None,
        id => Some(NameId(id)),
    };
    let recorder = busy.recorder()?;
    recorder.payload.clear();
    recorder.payload.is_python = site.kind == SiteKind::PythonCustom;
    let mut details = Details { site, is_timed: recorder.is_timing(), recorder, name };
    describe(&mut details);
    Some((details.recorder, details.name?))
}

impl Details<'_> {
    /// Gives false if the filter leaves the name out.
    #[doc(hidden)]
    #[inline]
    pub fn name(&mut self, name: &(impl AsRef<str> + ?Sized)) -> bool {
        self.name = self.recorder.resolve(self.site.named(name.as_ref()));
        self.name.is_some()
    }

    #[doc(hidden)]
    #[inline]
    pub fn is_timed(&self) -> bool {
        self.is_timed
    }

    /// Whether a trace is being written. Without one, arguments go nowhere.
    #[inline]
    pub fn is_traced(&self) -> bool {
        self.is_timed && self.recorder.has_trace()
    }

    /// The call's floating-point operations.
    #[inline]
    pub fn flops(&mut self, flops: impl Quantity) {
        self.recorder.payload.work.flops = flops.amount();
    }

    /// The bytes that the call moves.
    #[inline]
    pub fn bytes(&mut self, bytes: impl Quantity) {
        self.recorder.payload.work.bytes = bytes.amount();
    }

    /// An argument that is a number, a `bool` or text.
    #[inline]
    pub fn value(&mut self, key: &str, value: &(impl Argument + ?Sized)) {
        self.recorder.payload.args.push(key, value.value());
    }

    /// An argument in its `Debug` form.
    pub fn debug(&mut self, key: &str, value: &(impl fmt::Debug + ?Sized)) {
        self.formatted(key, format_args!("{value:?}"));
    }

    /// An argument in its `Display` form.
    pub fn display(&mut self, key: &str, value: &(impl fmt::Display + ?Sized)) {
        self.formatted(key, format_args!("{value}"));
    }

    fn formatted(&mut self, key: &str, text: fmt::Arguments<'_>) {
        if self.is_traced() {
            self.recorder.payload.args.push_text(key, |out| out.write_fmt(text));
        }
    }
}
