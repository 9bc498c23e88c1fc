//! A live folder: the recordings in it, as one report or as traces.

mod member;
mod trace;

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use opscope_format::live::folder::{BLACK_BOX, REPORT};
use opscope_format::report::units::time;

pub use member::{Member, State, unix_ns};
pub use trace::{Part, traces};

use crate::profile::Profile;

/// What to say of a program that has left its folder empty.
pub const NOTHING_RECORDED: &str = "nothing was recorded. Build the program with `--features opscope/enable`, and check that it reaches an annotation. If it starts a recording itself, that must begin from `Config::from_env()`, or in Python and C be given the variable OPSCOPE_DIR as `dir`";

/// Processes that one warning names. It counts them all.
const NAMED: usize = 5;

/// What has been read of a folder. It can be brought up to date again and again.
pub struct Folder {
    pub path: PathBuf,
    /// Keyed by the name that a recording's files share. A recording whose files are removed stays here, so that no
    /// count falls.
    members: BTreeMap<String, Arc<Member>>,
    /// What could not be read at all, the last time.
    pub faults: Vec<String>,
}

impl Folder {
    pub fn new(path: &Path) -> Self {
        Self { path: path.to_owned(), members: BTreeMap::new(), faults: Vec::new() }
    }

    /// Reads it once. It is an error if it has no recording.
    pub fn read(path: &Path) -> Result<Self> {
        let mut folder = Self::new(path);
        folder.refresh();
        if folder.members.is_empty() {
            let none = "it is a folder with no recording: start the program with OPSCOPE_DIR set to it, or name the files in it";
            bail!("{}: {}", path.display(), folder.faults.first().map_or(none, |fault| fault));
        }
        Ok(folder)
    }

    /// Reads the recordings that are new, or that had not ended.
    pub fn refresh(&mut self) {
        self.faults.clear();
        let names = self.names().unwrap_or_else(|error| {
            self.faults.push(format!("{error:#}"));
            BTreeSet::new()
        });
        for (name, member) in &mut self.members {
            if !names.contains(name) && !member.state.has_ended() {
                Arc::make_mut(member).state = State::Silent;
            }
        }
        for name in names {
            if self.members.get(&name).is_none_or(|known| !known.is_final) {
                match Member::read(&self.path, &name) {
                    Ok(member) => _ = self.members.insert(name, Arc::new(member)),
                    Err(error) => self.faults.push(format!("{error:#}")),
                }
            }
        }
    }

    /// Leaves out the recordings that began before this time.
    pub fn forget_before(&mut self, unix_ns: u64) {
        self.members.retain(|_, member| member.process.start_unix_ns >= unix_ns);
    }

    fn names(&self) -> Result<BTreeSet<String>> {
        let entries = std::fs::read_dir(&self.path).context("the folder cannot be read")?;
        let files = entries.filter_map(|entry| entry.ok()?.file_name().into_string().ok());
        let name = |file: String| {
            Some([REPORT, BLACK_BOX].iter().find_map(|it| file.strip_suffix(it))?.to_owned())
        };
        Ok(files.filter_map(name).collect())
    }

    /// By rank, and then from the oldest.
    pub fn members(&self) -> Vec<Arc<Member>> {
        let mut members = Vec::from_iter(self.members.values().cloned());
        members.sort_by_key(|it| (it.process.rank, it.process.start_unix_ns));
        members
    }

    /// All the recordings together.
    pub fn profile(&self) -> Profile {
        let members = self.members();
        let labels = Vec::from_iter(members.iter().map(|it| it.label()));
        let parts = members.iter().zip(&labels).map(|(member, label)| {
            let mut report = member.report.clone();
            for scope in report.open.iter_mut().filter(|_| members.len() > 1) {
                scope.thread = Some(
                    scope.thread.as_ref().map_or(label.clone(), |it| format!("{label}: {it}")),
                );
            }
            (Profile::of(report), &**label)
        });
        let mut profile = Profile::side_by_side(parts.collect());
        profile.report.warnings.extend(self.faults.iter().cloned().chain(staleness(&members)));
        profile
    }
}

/// Warnings that say which figures are out of date, grouped by the state of the processes.
fn staleness(members: &[Arc<Member>]) -> Vec<String> {
    let mut groups = BTreeMap::<_, Vec<&Member>>::new();
    for member in members {
        let what = match member.state {
            State::Finished => continue,
            State::Running => "still running",
            State::Stopped => "stopped",
            State::Died => "ended without finishing",
            State::Silent => "silent, and perhaps ended",
        };
        groups.entry((what, member.is_exact)).or_default().push(member);
    }
    let describe = |((what, is_exact), group): ((&str, bool), Vec<&Member>)| {
        let mut names = Vec::from_iter(group.iter().take(NAMED).map(|it| it.label())).join("; ");
        if group.len() > NAMED {
            names += &format!("; and {} more", group.len() - NAMED);
        }
        let longest =
            |ns: fn(&Member) -> u64| time(group.iter().map(|it| ns(it)).max().unwrap_or(0));
        match is_exact {
            true => format!(
                "{what} ({names}): host calls and threads' open scopes are exact; GPU work, memory, counters, collected metrics and open futures are from the last periodic report, {} older",
                longest(|it| it.report_lag_ns)
            ),
            false => format!(
                "{what} ({names}): all figures are from the last periodic report, which is written every {}",
                longest(|it| it.status.period_ns)
            ),
        }
    };
    groups.into_iter().map(describe).collect()
}
