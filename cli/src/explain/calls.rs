//! The calls that `--within` names, each with the work under it.

use opscope_format::names::IdMap;

use super::graph::Graph;
use crate::read::{NONE, Role};

pub struct Calls {
    pub name: String,
    /// For each span, the call that it is under. A wanted call inside another counts only as a part of the outer one.
    pub of_span: Vec<u32>,
    /// In the order of their starts.
    pub all: Vec<WholeCall>,
}

#[derive(Clone, Copy)]
pub struct WholeCall {
    pub call: u32,
    /// The work under it that ended last, and when all of it had ended.
    pub last: Option<u32>,
    pub end: i64,
}

/// Whether a path can end at a span. Nothing is known of what a task does.
pub fn can_end_path(graph: &Graph, span: u32) -> bool {
    graph.role(span) != Role::Task
        && !graph.label(span).is_unfinished
        && !graph.is_on_dormant_thread(span)
}

impl Calls {
    /// `is_wanted` is indexed by operator.
    pub fn of(graph: &Graph, name: &str, is_wanted: &[bool]) -> Self {
        let mut of_span = vec![NONE; graph.spans.len()];
        let mut wholes = IdMap::default();
        for &span in &graph.top_down {
            let (label, end) = (graph.label(span), graph.span(span).end);
            let is_call =
                is_wanted[label.operator as usize] && label.role.is_call() && !label.is_unfinished;
            let above = graph.parent(span).map(|it| of_span[it as usize]).filter(|&it| it != NONE);
            let Some(call) = above.or(is_call.then_some(span)) else { continue };
            of_span[span as usize] = call;
            let whole = wholes.entry(call).or_insert(WholeCall { call, last: None, end });
            if can_end_path(graph, span) && whole.last.is_none_or(|last| graph.span(last).end < end)
            {
                whole.last = Some(span);
            }
            if !label.is_unfinished {
                whole.end = whole.end.max(end);
            }
        }
        let mut all = Vec::from_iter(wholes.into_values());
        all.sort_unstable_by_key(|it| it.call);
        Self { name: name.to_owned(), of_span, all }
    }
}
