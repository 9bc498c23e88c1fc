//! Checks PyTorch's layouts on two calls whose every part is known.
//!
//! A pointer is followed only after the numbers beside it have been found right. So another layout fails the check, and
//! does not crash it.

use std::cell::Cell;

use super::callbacks::{Observer, RecordKind, Subscription};
use super::record::{
    CUSTOM_SIZES, FORWARD_THREAD, INPUT_COUNT, INPUTS, NodeLayout, RawValue, Record,
    SEQUENCE_NUMBER, Value, ValueLayout, field,
};
use super::symbols::Symbols;

/// The offsets in a `TensorImpl` at which its dispatch keys are looked for.
const KEY_OFFSETS: [usize; 3] = [160, 168, 176];

/// What Python says of the calls: `torch.sum(tensor, [1, 0], True)`, and the tensor's own autograd node.
#[derive(Clone, Copy, pyo3::FromPyObject)]
pub(in crate::torch) struct Known {
    /// The `TensorImpl` of a tensor of 2 by 3 floats, and its dispatch keys.
    tensor: usize,
    dispatch_keys: u64,
    /// The number of its node, which this thread made last.
    node: u64,
    /// The `TensorImpl` of a tensor whose sizes come from Python.
    custom_tensor: usize,
}

/// The parts that have passed.
#[derive(Clone, Copy, Default)]
pub(in crate::torch) struct Layout {
    pub(in crate::torch) nodes: Option<NodeLayout>,
    pub(in crate::torch) values: Option<ValueLayout>,
}

thread_local! {
    /// Set on the thread that makes the known calls, while it does.
    static CHECK: Cell<Option<(Known, Layout)>> = const { Cell::new(None) };
}

impl Layout {
    pub(in crate::torch) fn check(
        symbols: &'static Symbols,
        known: Known,
        call: impl FnOnce(),
    ) -> Self {
        let _operators = Subscription::new::<KnownOperator>(symbols, true);
        let _nodes = Subscription::new::<KnownNode>(symbols, false);
        CHECK.set(Some((known, Self::default())));
        call();
        CHECK.take().map(|(_, layout)| layout).unwrap_or_default()
    }
}

struct KnownNode;

impl Observer for KnownNode {
    const KIND: RecordKind = RecordKind::AutogradNode;

    fn start(record: &Record<'_>) {
        let Some(((known, layout), symbols)) = CHECK.get().zip(Symbols::get()) else { return };
        // SAFETY: the record is on this thread's stack, so these bytes are readable whatever it has there.
        let found =
            unsafe { [SEQUENCE_NUMBER, FORWARD_THREAD].map(|at| field::<u64>(record.raw, at)) };
        let is_right =
            found == [known.node, (symbols.this_thread)()] && (symbols.next_node)() > known.node;
        CHECK.set(Some((known, Layout { nodes: is_right.then_some(NodeLayout(())), ..layout })));
    }

    fn end(_: usize) {}
}

struct KnownOperator;

impl Observer for KnownOperator {
    const KIND: RecordKind = RecordKind::Operator;

    fn start(record: &Record<'_>) {
        if let Some((known, layout)) = CHECK.get()
            && record.name() == b"aten::sum"
        {
            let reads_back = |values: &ValueLayout| {
                matches!(record.inputs(values).get(0), Value::Tensor([2, 3], 6))
            };
            let values = value_layout(record, known).filter(reads_back);
            CHECK.set(Some((known, Layout { values, ..layout })));
        }
    }

    fn end(_: usize) {}
}

fn value_layout(record: &Record<'_>, known: Known) -> Option<ValueLayout> {
    // SAFETY: the record is on this thread's stack. Its pointer is followed only if the numbers on both sides of it are
    // right, and the list's only if the values on both sides are. The tensor is then the live one that Python named, and
    // so is the other, which it keeps alive too.
    unsafe {
        let numbers = [SEQUENCE_NUMBER, INPUT_COUNT].map(|at| field::<u64>(record.raw, at));
        let [tensor, list, keeps, _] = (numbers == [known.node + 1, 4])
            .then(|| &*field::<*const [RawValue; 4]>(record.raw, INPUTS))?;
        let is_right = tensor.payload::<usize>() == known.tensor && keeps.payload::<u8>() == 1;
        let (items, _) = is_right.then(|| list.items()).filter(|&(_, count)| count == 2)?;
        let [one, zero] = &*items.cast::<[RawValue; 2]>();
        let [plain, custom] =
            [known.tensor, known.custom_tensor].map(std::ptr::with_exposed_provenance::<u8>);
        let keys =
            KEY_OFFSETS.into_iter().find(|&at| field::<u64>(plain, at) == known.dispatch_keys)?;
        let size_flags = keys - 2;
        let flags = [plain, custom].map(|it| field::<u8>(it, size_flags) & CUSTOM_SIZES);
        let is_right =
            [one, zero].map(|it| it.payload::<i64>()) == [1, 0] && flags == [0, CUSTOM_SIZES];
        is_right.then_some(ValueLayout {
            tensor_tag: tensor.tag,
            integer_tag: one.tag,
            bool_tag: keeps.tag,
            list_tag: list.tag,
            size_flags,
        })
    }
}
