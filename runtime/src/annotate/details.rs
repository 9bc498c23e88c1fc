//! What a call tells the recorder beyond its site: a run-time name, its work and its arguments.

use std::fmt;

use super::values::{Argument, Quantity};
use crate::catalog::NameId;
use crate::catalog::sites::{FRESH, IDLE, Site, UNNAMED};
use crate::record::{Busy, Recorder};
use crate::session;

/// Given to the closure that a macro writes. Sites reached inside that record nothing.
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
pub(super) fn with_details<R>(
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
    let mut details = Details { site, is_timed: recorder.is_timing(), recorder, name };
    describe(&mut details);
    Some((details.recorder, details.name?))
}

#[allow(missing_docs, reason = "only the macros call these")]
impl Details<'_> {
    /// Gives false if the filter leaves the name out.
    #[inline]
    pub fn name(&mut self, name: &(impl AsRef<str> + ?Sized)) -> bool {
        self.name = self.recorder.resolve(self.site.named(name.as_ref()));
        self.name.is_some()
    }

    #[inline]
    pub fn is_timed(&self) -> bool {
        self.is_timed
    }

    #[inline]
    pub fn is_traced(&self) -> bool {
        self.is_timed && self.recorder.has_trace()
    }

    #[inline]
    pub fn flops(&mut self, flops: impl Quantity) {
        self.recorder.payload.work.flops = flops.amount();
    }

    #[inline]
    pub fn bytes(&mut self, bytes: impl Quantity) {
        self.recorder.payload.work.bytes = bytes.amount();
    }

    #[inline]
    pub fn value(&mut self, key: &str, value: &(impl Argument + ?Sized)) {
        self.recorder.payload.args.push(key, value.value());
    }

    pub fn debug(&mut self, key: &str, value: &(impl fmt::Debug + ?Sized)) {
        self.formatted(key, format_args!("{value:?}"));
    }

    pub fn display(&mut self, key: &str, value: &(impl fmt::Display + ?Sized)) {
        self.formatted(key, format_args!("{value}"));
    }

    fn formatted(&mut self, key: &str, text: fmt::Arguments<'_>) {
        self.recorder.payload.args.push_text(key, |out| out.write_fmt(text));
    }
}
