//! Shows `explain` the `tracing` spans of futures as futures.
//!
//! A report counts each entry of such a span as a call. But what a user wants explained is the request, from the span's
//! creation until it closed, of which the entries are the polls.

use opscope_format::names::IdMap;
use opscope_format::record::{Kind, NO_CALL};

use super::call::{Call, Frame};
use super::parents::Ids;
use crate::read::{Label, Role, Tables};

/// An operator with a single lifetime is left as it is. That span is more likely a stored one, whose entries are calls.
pub fn relabel_as_futures(
    tables: &mut Tables,
    calls: &mut [Call],
    ids: &[Ids],
    frames: &mut [Vec<Frame>],
) {
    if tables.labels.iter().all(|label| label.kind != Some(Kind::Lifetime)) {
        return;
    }
    let mut by_operator = IdMap::<_, Vec<u64>>::default();
    for (call, ids) in calls.iter().zip(ids).filter(|(_, ids)| ids.call != NO_CALL) {
        let label = tables.label(call.label);
        if label.kind == Some(Kind::Lifetime) {
            by_operator.entry((label.recording, label.name)).or_default().push(ids.call);
        }
    }
    let mut futures = foldhash::HashSet::default();
    for ((recording, _), ids) in by_operator.into_iter().filter(|(_, ids)| ids.len() > 1) {
        futures.extend(ids.into_iter().map(|id| (recording, id)));
    }
    for (call, ids) in calls.iter_mut().zip(ids) {
        let label = *tables.label(call.label);
        if futures.contains(&(label.recording, ids.call)) {
            let kind = if label.kind == Some(Kind::Lifetime) { Kind::Future } else { Kind::Poll };
            call.label = tables.label_id(Label { kind: Some(kind), role: Role::of(kind), ..label });
        }
    }
    for frame in frames.iter_mut().flatten() {
        frame.label = calls[frame.call as usize].label;
    }
}
