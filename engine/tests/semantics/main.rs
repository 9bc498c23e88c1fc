//! What the engines compute, with no recording running.

#[path = "../common/mod.rs"]
mod common;
mod deferred;
mod errors;
mod order;
mod random_graph;
mod sub_operators;

use std::sync::mpsc::{Receiver, channel};

use opscope_engine::{Completion, Op, Operator, Var};

use common::{Shared, WORKERS, on_engine};

fn on_each_engine(test: fn(&Shared)) {
    WORKERS.into_iter().for_each(|workers| on_engine(workers, test));
}

fn copy(from: &Var<i64>, to: &Var<i64>) -> Operator {
    let (from, to) = (from.clone(), to.clone());
    Op::named("copy").reads(&from).writes(&to).run(move |cx| {
        *cx.write(&to)? = *cx.read(&from)?;
        Ok(())
    })
}

/// An operator that keeps its variables until the test uses the completion that it sends.
fn held(op: Op) -> (Operator, Receiver<Completion>) {
    let (sender, receiver) = channel();
    let start =
        op.deferred(move |_, completion| Ok(sender.send(completion).map_err(|_| "gone")?));
    (start, receiver)
}

fn message<T: std::fmt::Debug>(result: Result<T, opscope_engine::Error>) -> String {
    result.unwrap_err().to_string()
}
