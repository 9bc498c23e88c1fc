//! Reads a live folder so that each recording counts once, even while processes fold it. A reader takes no lock, so a
//! reader that is stopped holds nobody up.

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::Arc;

use super::member::{open_if_there, read_text};
use super::{BLACK_BOX, FolderFile, Member, REPORT, SUMMARY, Summary};
use crate::sorting::Arrange;

/// How often the summary is opened again, if each time a fold replaces it within the next few system calls.
const ATTEMPTS: usize = 1000;

/// What a live folder held at one moment.
#[derive(Clone, Default)]
pub struct Contents {
    /// The recordings that were folded.
    pub summary: Summary,
    /// The others, in the order in which they ended, with those that are alive last.
    pub members: Vec<Arc<Member>>,
    /// What could not be read at all.
    pub faults: Vec<String>,
}

impl Contents {
    /// Reads a folder. `known` are members from an earlier reading, and those that are final are not read again.
    pub fn read<F: FolderFile>(folder: &Path, known: &[Arc<Member>]) -> Self {
        let mut contents = Self::default();
        let files = F::list(folder).unwrap_or_else(|error| {
            contents.faults.push(format!("the folder cannot be read: {error}"));
            Vec::new()
        });
        let read = |name| match known.iter().find(|it| it.is_final() && it.name == name) {
            Some(member) => Ok(Arc::clone(member)),
            None => Member::read::<F>(folder, name).map(Arc::new),
        };
        let mut members = Vec::from_iter(Self::names(&files).into_iter().map(|it| (it, read(it))));

        // The summary is opened after the members are read. A member is not in that summary if its files are still
        // there while the summary is in place, unless the summary says that the last fold has yet to remove them.
        let path = folder.join(SUMMARY);
        let has_files = |name: &str| {
            let exists = |suffix| folder.join(format!("{name}{suffix}")).symlink_metadata().is_ok();
            exists(REPORT) || exists(BLACK_BOX)
        };
        let mut opened = Ok(None);
        for _ in 0..ATTEMPTS {
            opened = open_if_there::<F>(&path);
            members.retain(|(name, _)| has_files(name));
            match &opened {
                Ok(Some(file)) if file.is_removed() => {}
                Ok(None) if path.exists() => {}
                _ => break,
            }
        }
        let summary = opened.and_then(|file| file.map(|mut it| read_text(&mut it)).transpose());
        let summary = summary.map_err(|error| error.to_string()).and_then(|text| {
            text.map(|it| Summary::from_json(&it)).transpose().map_err(|error| error.to_string())
        });
        match summary {
            Ok(summary) => contents.summary = summary.unwrap_or_default(),
            Err(error) => contents.faults.push(format!(
                "{SUMMARY} cannot be used, so processes that have ended are missing: {error}"
            )),
        }
        let folded = BTreeSet::from_iter(contents.summary.last_fold.iter().map(|it| &*it.name));
        for (_, member) in members.into_iter().filter(|(name, _)| !folded.contains(name)) {
            match member {
                Ok(member) => contents.members.push(member),
                Err(fault) => contents.faults.push(fault),
            }
        }
        contents.sort();
        contents
    }

    /// The names of the recordings that have a report or a black box among these files.
    pub fn names(files: &[String]) -> BTreeSet<&str> {
        let names = files.iter().map(|file| [REPORT, BLACK_BOX].map(|it| file.strip_suffix(it)));
        names.flatten().flatten().collect()
    }

    /// Puts the members in their order.
    pub fn sort(&mut self) {
        self.members.arrange_by_key(|it| (it.state.is_alive(), it.last_seen_unix_ns));
    }

    /// The summary, with the members added as a fold would add them.
    pub fn runs(&self) -> Summary {
        let mut summary = self.summary.clone();
        for member in &self.members {
            summary.add(member, false);
        }
        summary
    }
}
