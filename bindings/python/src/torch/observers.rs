//! Turns PyTorch's records into scopes.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::hash::BuildHasher;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use foldhash::HashMap;
use opscope::{Details, Domain, Event, Running, Scope};
use opscope_bindings::PerProcess;

use super::abi::{Layout, Observer, Record, RecordKind, Subscription, Symbols, Values};
use super::flops::Formula;
use super::shapes::Description;
use super::{backward, places};

/// The records that would repeat a row: autograd's wrapper of each node, and the labels that have rows from Python.
const REPEATS: [&str; 5] = [
    "autograd::engine::evaluate_function",
    "Optimizer.step#",
    "Optimizer.zero_grad#",
    "enumerate(DataLoader)#",
    "ProfilerStep#",
];
/// A thread forgets the names that it has looked up when it has this many.
const MOST_NAMES: usize = 4096;

static LAYOUT: OnceLock<Layout> = OnceLock::new();
/// Whether operators, nodes and labels get rows. Collectives always do.
static HAS_OPERATORS: AtomicBool = AtomicBool::new(false);
/// The records that may end on any thread, by their ids.
static COLLECTIVES: PerProcess<BTreeMap<usize, Running>> = PerProcess::new(|_| BTreeMap::new());

pub(super) fn set_layout(layout: Layout) {
    let _ = LAYOUT.set(layout);
}

pub(super) fn subscribe(symbols: &'static Symbols, operators: bool) -> Vec<Subscription> {
    HAS_OPERATORS.store(operators, Relaxed);
    let needs_inputs = operators && LAYOUT.get().is_some_and(|it| it.values.is_some());
    let always = [
        Subscription::new::<Nodes>(symbols, false),
        Subscription::new::<Labels>(symbols, needs_inputs),
    ];
    always
        .into_iter()
        .chain(operators.then(|| Subscription::new::<Operators>(symbols, needs_inputs)))
        .collect()
}

pub(super) fn subscribe_to_device_threads(symbols: &'static Symbols) -> Subscription {
    Subscription::new::<NodesWithNoRows>(symbols, false)
}

#[derive(Clone, Copy)]
struct Row {
    event: Event,
    formula: Option<&'static Formula>,
}

/// A record that has started on this thread.
struct Open {
    id: usize,
    /// Its work, unless an operator inside it has turned out to do that.
    work: Option<(&'static Formula, u128)>,
    _scope: Scope,
}

#[derive(Default)]
struct Thread {
    open: Vec<Open>,
    /// By a hash of the name and of whether it is a label's. A name that gets no row has none.
    ///
    /// Comparing the name itself would miss the cache once more for each operator. With so few names, the chance that two
    /// share these 64 bits is under one in 10^12.
    rows: HashMap<u64, Option<Row>>,
    hasher: foldhash::quality::RandomState,
    description: Description,
}

thread_local! {
    static THREAD: RefCell<Thread> = RefCell::default();
    static MUTES: Cell<usize> = const { Cell::new(0) };
}

pub(super) fn mute() {
    MUTES.set(MUTES.get() + 1);
}

pub(super) fn unmute() {
    MUTES.set(MUTES.get() - 1);
}

#[inline]
fn with_thread<R>(action: impl FnOnce(&mut Thread) -> R) -> Option<R> {
    THREAD.try_with(|thread| thread.try_borrow_mut().ok().map(|mut it| action(&mut it))).ok()?
}

fn inputs<'a>(record: &Record<'a>) -> Option<Values<'a>> {
    Some(record.inputs(LAYOUT.get()?.values.as_ref()?))
}

fn describe(record: &Record<'_>, description: &mut Description, call: &mut Details<'_>) {
    let Some(inputs) = inputs(record).filter(|_| call.wants_args()) else { return };
    description.set(inputs);
    if !description.shapes.is_empty() {
        call.value("shapes", description.shapes.as_str());
        call.value("types", description.types.as_str());
    }
}

impl Thread {
    #[inline]
    fn row(&mut self, name: &[u8], is_label: bool) -> Option<Row> {
        let key = self.hasher.hash_one((name, is_label));
        match self.rows.get(&key) {
            Some(&known) => known,
            None => self.add_row(key, name, is_label),
        }
    }

    #[cold]
    fn add_row(&mut self, key: u64, name: &[u8], is_label: bool) -> Option<Row> {
        let text = String::from_utf8_lossy(name);
        let row = (!REPEATS.iter().any(|start| text.starts_with(start))).then(|| Row {
            event: Domain::new(if is_label { "" } else { "aten" }).event(&text),
            formula: Formula::of(&text).filter(|_| !is_label),
        });
        if self.rows.len() == MOST_NAMES {
            self.rows.clear();
        }
        self.rows.insert(key, row);
        row
    }

    #[inline]
    fn start(&mut self, record: &Record<'_>, is_label: bool) {
        let Some(Row { event, formula }) = self.row(record.name(), is_label) else { return };
        let work = formula.and_then(|formula| self.claim_work(formula, record));
        let _scope = event.enter_with(|call| describe(record, &mut self.description, call));
        self.open.push(Open { id: record.id(), work, _scope });
    }

    /// Operators nest, and their work counts once. A convolution or an attention has it, whatever it calls. A product
    /// gives it to a product inside, which has the real shapes under `vmap` or for a sharded tensor.
    fn claim_work(
        &mut self,
        formula: &'static Formula,
        record: &Record<'_>,
    ) -> Option<(&'static Formula, u128)> {
        if let Some(outer) = self.open.iter_mut().rfind(|open| open.work.is_some()) {
            outer.work.take_if(|(formula, _)| formula.is_product)?;
        }
        Some((formula, (formula.flops)(inputs(record)?)?))
    }

    /// Gives false if the record is not open on this thread.
    #[inline]
    fn end(&mut self, id: usize) -> bool {
        let Some(index) = self.open.iter().rposition(|open| open.id == id) else { return false };
        if let Some((formula, flops)) = self.open[index].work {
            opscope::amend(formula.operator, |call| call.flops(flops));
        }
        self.open.remove(index);
        true
    }
}

fn is_wanted() -> bool {
    HAS_OPERATORS.load(Relaxed) && MUTES.get() == 0
}

struct Operators;

impl Observer for Operators {
    const KIND: RecordKind = RecordKind::Operator;

    fn start(record: &Record<'_>) {
        if is_wanted() {
            with_thread(|thread| thread.start(record, false));
        }
    }

    fn end(id: usize) {
        with_thread(|thread| thread.end(id));
    }
}

struct Nodes;

impl Observer for Nodes {
    const KIND: RecordKind = RecordKind::AutogradNode;

    fn start(record: &Record<'_>) {
        backward::begin_node(|| {
            let (thread, number) =
                record.node(LAYOUT.get()?.nodes?).filter(|_| MUTES.get() == 0)?;
            Some(places::of_node(thread, number))
        });
        Operators::start(record);
    }

    fn end(id: usize) {
        Operators::end(id);
        backward::end_node();
    }
}

struct NodesWithNoRows;

impl Observer for NodesWithNoRows {
    const KIND: RecordKind = RecordKind::AutogradNode;

    fn start(_: &Record<'_>) {
        backward::begin_node(|| None);
    }

    fn end(_: usize) {
        backward::end_node();
    }
}

struct Labels;

impl Observer for Labels {
    const KIND: RecordKind = RecordKind::Label;

    fn start(record: &Record<'_>) {
        if record.is_async() {
            let event = Domain::new("collective").event(String::from_utf8_lossy(record.name()));
            let running =
                event.start_with(|call| describe(record, &mut Description::default(), call));
            COLLECTIVES.lock().insert(record.id(), running);
        } else if is_wanted() {
            with_thread(|thread| {
                // A label with this id is still open here only if it ended on another thread.
                thread.end(record.id());
                thread.start(record, true);
            });
        }
    }

    fn end(id: usize) {
        let collective = COLLECTIVES.lock().remove(&id);
        if collective.is_none() {
            Operators::end(id);
        }
    }
}
