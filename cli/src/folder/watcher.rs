//! Reads a live folder again and again, so that no count falls even if someone deletes its files.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use opscope_format::folder::{Contents, Member, SUMMARY, State, Summary};

use super::contents::Folder;
use super::file::PlainFile;

/// How many recordings whose files were deleted are kept as they were. One that still runs writes its report again,
/// and must then count only once.
const DELETED_KEPT: usize = 64;

pub struct Watcher {
    path: PathBuf,
    contents: Contents,
    /// The newest recordings whose files were deleted, and not folded.
    deleted: Vec<Arc<Member>>,
    /// The figures of older ones, and of summaries that were deleted.
    forgotten: Summary,
}

fn process_count(summary: &Summary) -> u64 {
    summary.all_runs().map(|run| run.counts().processes).fold(0, u64::saturating_add)
}

impl Watcher {
    pub fn new(path: &Path) -> Self {
        let (contents, deleted, forgotten) = Default::default();
        Self { path: path.to_owned(), contents, deleted, forgotten }
    }

    pub fn read(&mut self) -> Folder {
        let now = Contents::read::<PlainFile>(&self.path, &self.contents.members);
        let before = std::mem::replace(&mut self.contents, now);
        let now = &mut self.contents;
        let mut folded_before = process_count(&before.summary);
        if now.summary.created_unix_ns == 0 && self.path.join(SUMMARY).exists() {
            // The summary cannot be read just now.
            now.summary = before.summary;
        } else if now.summary.created_unix_ns != before.summary.created_unix_ns {
            self.forgotten.add_all(before.summary);
            folded_before = 0;
        }

        // The summary does not name all that it holds. But if it has grown by fewer recordings than have gone, the rest
        // were deleted.
        let is_there = |name: &str| now.members.iter().any(|it| it.name == name);
        let is_in_last_fold = |name: &str| now.summary.last_fold.iter().any(|it| it.name == name);
        self.deleted.retain(|it| !is_there(&it.name) && !is_in_last_fold(&it.name));
        let gone = Vec::from_iter(before.members.into_iter().filter(|it| !is_there(&it.name)));
        let folded = process_count(&now.summary).saturating_sub(folded_before);
        let deleted = (gone.len() as u64).saturating_sub(folded) as usize;
        for mut member in gone.into_iter().filter(|it| !is_in_last_fold(&it.name)).take(deleted) {
            if !member.state.has_ended() {
                Arc::make_mut(&mut member).state = State::Silent;
            }
            self.deleted.push(member);
        }
        for member in self.deleted.drain(..self.deleted.len().saturating_sub(DELETED_KEPT)) {
            self.forgotten.add(&member, false);
        }
        self.forgotten.compact(&[]);

        let mut all = Contents { summary: self.forgotten.clone(), ..Contents::default() };
        all.summary.last_fold.clone_from(&now.summary.last_fold);
        all.summary.add_all(now.summary.clone());
        all.members = [&self.deleted[..], &now.members].concat();
        all.faults.clone_from(&now.faults);
        all.sort();
        Folder::of(vec![self.path.clone()], all)
    }
}
