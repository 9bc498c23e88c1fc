//! Gathers a call's details for the recorder and for vendors' tools.

use std::fmt;
use std::marker::PhantomData;

use opscope_format::record::form::{self, FORM_DOMAIN};
use opscope_format::record::{ArgsWriter, Work};

use super::details::Details;
use crate::catalog::sites::{FRESH, IDLE, Site, SiteKind, UNNAMED, WATCHED};
use crate::catalog::{Name, NameId, names};
use crate::os::MayLock;
use crate::record::{Busy, Form, Recorder, Token, recording};
use crate::{session, vendor};

/// What a [`Details`] holds.
pub(crate) struct Gathered<'a> {
    /// None for a scope that is open already.
    site: Option<&'static Site>,
    may_lock: MayLock,
    /// None if only a vendor's tool wants the call.
    recorder: Option<&'a mut Recorder>,
    name: Option<NameId>,
    shown: Option<NameId>,
    pub(super) work: Work,
    pub(super) is_timed: bool,
    /// Whether an argument chooses its row.
    is_split: bool,
    has_trace: bool,
    /// Whether it is for a scope that the fast path will try to open. Only then may its arguments have a form.
    pub(super) is_fast: bool,
    form: Form,
}

/// A site's state, with `WATCHED` and `FRESH` read as `IDLE`. On its first use the site is registered first.
#[inline]
pub(super) fn state(site: &'static Site, busy: &Busy) -> u32 {
    if site.state() == FRESH && recording::may_allocate() {
        session::first_use(site, busy.may_lock());
    }
    match site.state() {
        WATCHED | FRESH => IDLE,
        state => state,
    }
}

/// A call whose details are known.
pub(crate) struct DescribedCall<'a> {
    recorded: Option<(&'a mut Recorder, NameId)>,
    /// Its name, if a vendor's tool is attached.
    pub(crate) shown: Option<NameId>,
}

impl DescribedCall<'_> {
    /// Calls `record`, unless there is no recording or the filter leaves the call out.
    #[inline]
    pub(crate) fn record<R>(
        self,
        record: impl FnOnce(&mut Recorder, NameId) -> Option<R>,
    ) -> Option<R> {
        self.recorded.and_then(|(recorder, name)| record(recorder, name))
    }
}

impl<'a> Details<'a> {
    /// Details for a recorder whose `is_ready_for_details` is true. `name` is the site's, if it has one.
    #[inline(always)]
    pub(super) fn of_ready(
        recorder: &'a mut Recorder,
        site: Option<&'static Site>,
        name: Option<NameId>,
    ) -> Self {
        recorder.payload.args.clear();
        let may_lock = recorder.may_lock;
        let (has_trace, recorder, work) = (recorder.has_trace(), Some(recorder), Work::default());
        Self::of(Gathered {
            site,
            may_lock,
            recorder,
            name,
            shown: None,
            work,
            is_timed: true,
            is_split: false,
            has_trace,
            is_fast: false,
            form: Form::default(),
        })
    }

    #[inline(always)]
    fn of(call: Gathered<'a>) -> Self {
        Self { call, borrows_recorder: PhantomData }
    }

    /// Leaves what `describe` gives in the recorder's `payload`, for a scope that is open already.
    pub(super) fn gather_late(recorder: &mut Recorder, describe: &mut dyn FnMut(&mut Details<'_>)) {
        let mut details = Details::of_ready(recorder, None, None);
        describe(&mut details);
        recorder.payload.work = details.call.work;
    }
}

impl Gathered<'_> {
    /// Opens the scope, unless the filter leaves its name out.
    #[inline(always)]
    pub(super) fn open(&mut self) -> Option<Token> {
        self.recorder.as_mut()?.open_with_work(self.name?, &self.work, self.form)
    }
}

/// Evaluates a call's details and passes the call to `take`, unless neither a recording nor a vendor's tool wants
/// it.
#[inline]
pub(crate) fn with_details<R>(
    site: &'static Site,
    describe: impl FnOnce(&mut Details<'_>),
    take: impl FnOnce(DescribedCall<'_>) -> Option<R>,
) -> Option<R> {
    let mut describe = Some(describe);
    let mut busy = Busy::enter()?;
    // Through `dyn`, so that a site adds only its own closure to the binary.
    let Gathered { recorder, name, shown, .. } = gather(&mut busy, site, &mut |details| {
        describe.take().into_iter().for_each(|f| f(details))
    })?;
    take(DescribedCall { recorded: recorder.zip(name), shown: shown.filter(|_| vendor::BUILT) })
}

fn gather<'a>(
    busy: &'a mut Busy,
    site: &'static Site,
    describe: &mut dyn FnMut(&mut Details<'_>),
) -> Option<Gathered<'a>> {
    let may_lock = busy.may_lock();
    let (mut recorder, name) = match state(site, busy) {
        IDLE => (None, None),
        UNNAMED => (busy.recorder(), None),
        id => (busy.recorder(), Some(NameId(id))),
    };
    let is_watched = vendor::is_attached();
    let is_timed = match &mut recorder {
        Some(recorder) => {
            recorder.payload.clear();
            recorder.payload.is_python = site.kind == SiteKind::PythonCustom;
            recorder.is_timing()
        }
        None if is_watched => false,
        None => return None,
    };
    let shown = site.id().filter(|_| is_watched);
    let has_trace = recorder.as_ref().is_some_and(|recorder| recorder.has_trace());
    let work = Work::default();
    let mut details = Gathered {
        site: Some(site),
        may_lock,
        recorder,
        name,
        shown,
        work,
        is_timed,
        is_split: false,
        has_trace,
        is_fast: false,
        form: Form::default(),
    };
    details.look_for_split();
    let mut public = Details::of(details);
    describe(&mut public);
    let mut details = public.call;
    details.recorder.iter_mut().for_each(|recorder| recorder.payload.work = details.work);
    if details.is_split && is_timed {
        let named = details.recorder.as_mut().zip(details.name);
        details.name = named.map(|(recorder, name)| recorder.variant_of(name));
    }
    Some(details)
}

impl Gathered<'_> {
    #[inline]
    fn look_for_split(&mut self) {
        let kind = self.site.map(|site| site.kind);
        let has_row = !matches!(kind, Some(SiteKind::Counter | SiteKind::Marker));
        let named = self.recorder.as_mut().zip(self.name);
        self.is_split = named.is_some_and(|(recorder, name)| recorder.is_split(name)) && has_row;
    }

    #[inline(never)]
    pub(super) fn set_name(&mut self, text: &str) -> bool {
        // On the fast path no row is split, and no tool is attached.
        if let (true, Some(site), Some(recorder)) = (self.is_fast, self.site, &self.recorder)
            && let Some(name) = recorder.cached_name(site, text)
        {
            self.name = name;
            return name.is_some();
        }
        self.set_any_name(text)
    }

    #[inline(never)]
    fn set_any_name(&mut self, text: &str) -> bool {
        let Some(site) = self.site else { return false };
        self.name = match &mut self.recorder {
            Some(recorder) => recorder.resolve(site, text),
            None => None,
        };
        if vendor::is_attached() {
            self.shown = Some(names::lasting(self.may_lock, site.named(text)));
        }
        self.look_for_split();
        self.name.is_some()
    }

    #[inline]
    pub(super) fn wants_args(&self) -> bool {
        self.is_timed & (self.is_split | self.has_trace)
    }

    #[inline(always)]
    pub(super) fn push(&mut self, key: &str, value: opscope_format::Value<'_>) {
        if let Some(recorder) = &mut self.recorder {
            recorder.payload.args.push(key, value);
        }
    }

    /// Takes all the arguments, if the site has a form with these `types`. See `Numbers`.
    #[inline(always)]
    pub(super) fn try_set_values<const N: usize>(
        &mut self,
        types: u64,
        words: [u64; N],
    ) -> Option<()> {
        let id = self.site.filter(|_| self.is_fast)?.form_with(types)?;
        *self.recorder.as_mut()?.values.first_chunk_mut()? = words;
        self.form = Form::new(id.0, N);
        Some(())
    }

    /// Gives the site a form, if it has none yet. Later calls with other types are packed with their keys.
    #[inline(never)]
    pub(super) fn define_form(&mut self, keys: &str, types: u64) {
        if let Some(site) = self.site.filter(|site| self.is_fast && !site.has_form())
            && !crate::os::interrupts_allocator()
            && let Some(text) = form::text(keys.split(',').zip(each_type(types)))
        {
            site.set_form(names::constant(Name::plain(FORM_DOMAIN, &text)), types);
        }
    }

    /// Packs the first arguments with their keys.
    #[inline(never)]
    pub(super) fn push_numbers(&mut self, keys: &str, types: u64, words: &[u64]) {
        if let Some(recorder) = &mut self.recorder {
            for (key, value) in keys.split(',').zip(each_type(types).zip(words.iter().copied())) {
                recorder.payload.args.push_word(key, value);
            }
        }
    }

    /// The writer for the call's arguments, if a trace or a split row needs them.
    #[inline]
    pub(crate) fn traced_args(&mut self) -> Option<&mut ArgsWriter> {
        let wants_args = self.wants_args();
        Some(&mut self.recorder.as_mut().filter(|_| wants_args)?.payload.args)
    }

    pub(super) fn formatted(&mut self, key: &str, text: fmt::Arguments<'_>) {
        if let Some(args) = self.traced_args() {
            args.push_text(key, |out| out.write_fmt(text));
        }
    }
}

fn each_type(types: u64) -> impl Iterator<Item = u8> {
    (0..form::MOST_VALUES).map(move |index| (types >> (3 * index)) as u8 & 7)
}
