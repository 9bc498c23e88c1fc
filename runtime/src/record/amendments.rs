//! Work and arguments that a scope gets while it is open.

use super::Recorder;
use crate::catalog::Role;

impl Recorder {
    /// The depth of the innermost open scope with this name, if it is timed.
    pub(crate) fn open_scope_named(&self, name: &str) -> Option<usize> {
        let catalog = &self.recording.catalog;
        let has_name = |&depth: &usize| {
            let path = catalog.path(self.stack.frames()[depth].place.path());
            // A custom operator's frame is that of its body.
            let is_body = catalog.name(path.source).role == Role::Body;
            let site = if is_body { catalog.path(path.owner).source } else { path.source };
            catalog.name(site).name == name
        };
        let mut named = (1..=self.stack.depth()).rev().filter(has_name).peekable();
        // A filter may have left the scope out on purpose.
        if named.peek().is_none() && self.is_timing() && self.recording.filter.is_empty() {
            self.recording.warning_counts.unmatched_amendments.note(name);
        }
        named.find(|&depth| self.stack.frames()[depth].place().node().is_some())
    }

    /// Adds the work and arguments in `self.payload` to the timed frame at `depth`.
    pub(crate) fn amend_at(&mut self, depth: usize) {
        let Some(node) = self.stack.frames()[depth].place().node() else { return };
        self.note_late_arguments(self.recording.catalog.path(node.path).source);
        self.leave_budget(depth..=depth);
        self.give_details(depth);
        self.stack.frames()[depth].leave_fast_path();
        self.frame_details[depth].payload.amend(&self.payload);
    }

    /// As [`Self::amend_at`], for a guard's frame if that is open.
    #[cfg(feature = "tracing")]
    pub(crate) fn amend(&mut self, token: super::Token) {
        if let Some(depth) = self.stack.find(token) {
            self.amend_at(depth);
        }
    }
}
