//! The events of several traces, aligned by the wall clock and with their ids kept apart.

use anyhow::{Context, Result};
use serde_json::json;

use super::events::{Events, Trailer, VisitEvent, visit_metadata, visit_portable, visit_window};
use super::native::for_each_event;
use super::rewrite::Rewriter;
use crate::progress;
use crate::read::json::{Event, Visitor};
use crate::read::{Identity, Piece, Warning, Window};
use crate::trace::Inputs;
use crate::write::ids::Ids;

pub struct Timeline<'a> {
    pub inputs: &'a Inputs<'a>,
    /// Whether it is one file, whose times and ids stay as they are. Otherwise it starts at zero.
    pub is_copy: bool,
}

impl Timeline<'_> {
    /// The pieces of other tools' traces. They are stored, so that the result is known to hold them.
    pub fn others(&self) -> Vec<Piece> {
        let mut others = Vec::new();
        for (file, (_, survey)) in self.inputs.files.iter().enumerate() {
            let shift = if self.is_copy { 0 } else { self.inputs.shift_to_origin(file) };
            let hashed =
                survey.pieces.iter().filter(|it| matches!(it.recording, Identity::Hashed(_)));
            others.extend(hashed.map(|it| {
                Piece::new(
                    it.recording.clone(),
                    it.zero_ns.saturating_add(shift),
                    it.from_ns,
                    it.length_ns,
                )
            }));
        }
        others
    }

    /// The window that every file was cut to, on the merged timeline.
    fn common_window(&self) -> Option<Window> {
        let of_file = |file: usize| {
            Some(self.inputs.files[file].1.window?.later_by(self.inputs.shift_to_origin(file)))
        };
        of_file(0)
            .filter(|&first| (1..self.inputs.files.len()).all(|file| of_file(file) == Some(first)))
    }

    /// Gives the file's warnings, with its name.
    fn read(&self, file: usize, visitor: &mut impl Visitor) -> Result<Vec<Warning>> {
        let (source, survey) = &self.inputs.files[file];
        let mut warnings = Vec::new();
        if !self.is_copy {
            warnings.extend(survey.origin_unix_ns().is_none().then_some(Warning::NoAnchor));
            warnings.extend(
                survey
                    .window
                    .filter(|_| self.common_window().is_none())
                    .map(|_| Warning::MergedWindow),
            );
        }
        let more = source.open().and_then(|bytes| for_each_event(bytes, visitor));
        warnings.extend(more.with_context(|| source.name.clone())?);
        Ok(warnings.into_iter().map(|warning| warning.in_file(&source.name)).collect())
    }

    fn merge(&self, visit: &mut VisitEvent<'_>) -> Result<Vec<Warning>> {
        let inputs = self.inputs;
        let head = json!({
            "version": opscope_format::chrome::VERSION,
            "start_unix_ns": inputs.origin_unix_ns,
            "files": Vec::from_iter(inputs.files.iter().map(|(source, _)| &source.name)),
            "others": self.others(),
        });
        if let Some(window) = self.common_window() {
            visit_window(visit, window, 0, &[])?;
        }
        visit_metadata(visit, "opscope_merge", 0, &head)?;
        let mut ids = Ids::default();
        let mut warnings = Vec::new();
        let bar = progress::count("files", inputs.files.len());
        for group in &inputs.groups {
            for (place, &file) in group.iter().enumerate() {
                ids.next_file(place > 0);
                let shared_pid = inputs.shared_pid(group).map(|pid| ids.task(&pid.to_string()));
                if let Some(pid) = shared_pid.filter(|_| place == 0) {
                    visit_metadata(visit, "opscope_shared", pid, &json!({}))?;
                }
                let label = inputs.label(file);
                let mut rewriter = Rewriter::new(
                    &mut *visit,
                    &mut ids,
                    inputs.shift_to_origin(file),
                    label.as_deref(),
                );
                warnings.extend(self.read(file, &mut rewriter)?);
                rewriter.name_processes(shared_pid)?;
                bar.inc(1);
            }
        }
        Ok(warnings)
    }
}

impl Events for Timeline<'_> {
    fn for_each(&self, visit: &mut VisitEvent<'_>) -> Result<Trailer> {
        if !self.is_copy {
            return Ok(Trailer { warnings: self.merge(visit)?, members: Vec::new() });
        }
        let mut copier = Copier { visit, members: Vec::new() };
        Ok(Trailer { warnings: self.read(0, &mut copier)?, members: copier.members })
    }

    fn has_members(&self) -> bool {
        self.is_copy && self.inputs.files[0].1.has_members
    }
}

struct Copier<'a> {
    visit: &'a mut VisitEvent<'a>,
    members: Vec<(String, String)>,
}

impl Visitor for Copier<'_> {
    fn event(&mut self, event: &Event<'_>) -> Result<()> {
        visit_portable(self.visit, event.text)
    }

    fn member(&mut self, key: &str, value: &str) {
        self.members.push((key.to_owned(), value.to_owned()));
    }
}
