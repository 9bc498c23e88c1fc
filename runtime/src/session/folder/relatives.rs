//! Which of a folder's other recordings this one runs beside, comes from, and has started.

use std::path::PathBuf;
use std::sync::Arc;

use opscope_format::folder::{self, Contents, FileName, Run, Status, read_report};

use super::Folder;
use crate::Report;
use crate::os::{self, OwnFile};
use crate::report::{Memory, Process};

/// The recording whose process started this one.
#[derive(Clone, Debug)]
pub(in crate::session) struct Parent {
    pub(in crate::session) folder: PathBuf,
    pub(in crate::session) name: String,
}

impl Folder {
    /// Fills in the recording's place among the others. Its own files must exist by now, so that of two processes that
    /// start together at least one sees the other. `parent` is known after a fork, and is otherwise looked for.
    pub(in crate::session) fn relate(
        &self,
        status: &mut Status,
        process: &Process,
        parent: Option<&Parent>,
    ) -> Option<Parent> {
        status.pid_namespace = os::pid_namespace();
        let living = self.survey().living;
        let living = Vec::from_iter(living.iter().filter_map(|name| FileName::parse(name)));
        let mut parent = parent.filter(|parent| parent.folder == self.path).cloned();
        // A fork ends as a worker does, even if it has given itself a rank.
        status.is_worker = parent.is_some();
        if parent.is_none()
            && let Some((ancestor, rank)) = self.recording_ancestor(&living, status, process)
        {
            status.is_worker = rank == process.rank;
            parent = Some(ancestor);
        }
        let parents_name = parent.as_ref().and_then(|parent| FileName::parse(&parent.name));
        let starts = living.iter().chain(&parents_name).map(|name| name.start_unix_ns);
        status.together_since_unix_ns = starts.chain(status.together_since_unix_ns).min();
        status.parent = parent.as_ref().map(|parent| parent.name.clone());
        parent
    }

    /// The nearest ancestor of this process that records into the folder, or that ancestor's own parent. It comes with
    /// the ancestor's rank.
    fn recording_ancestor(
        &self,
        living: &[FileName<'_>],
        own: &Status,
        process: &Process,
    ) -> Option<(Parent, Option<u32>)> {
        let as_parent = |name: &FileName<'_>| {
            let path = self.path.join(format!("{}{}", name.recording, folder::REPORT));
            let (report, status, _) = read_report::<OwnFile>(&path).ok()??;
            let ancestor = report.process.filter(|it| it.host == process.host)?;
            let name = status.parent.unwrap_or_else(|| name.recording.to_owned());
            let parent = Parent { folder: self.path.clone(), name };
            let rank = ancestor.rank.or(status.later_rank);
            (status.pid_namespace == own.pid_namespace).then_some((parent, rank))
        };
        os::ancestors().take_while(|_| !living.is_empty()).find_map(|pid| {
            living.iter().filter(|name| u64::from(name.pid) == pid).find_map(as_parent)
        })
    }

    /// Adds the figures of the processes that this recording's process has started, whether they live or have ended.
    pub(in crate::session) fn add_workers_to(&self, report: &mut Report) {
        let mut contents = Contents::read::<OwnFile>(&self.path, &[]);
        if let Some(own) = contents.members.iter_mut().find(|it| it.name == self.name) {
            // The folder has this process's memory only as of its last periodic report.
            Arc::make_mut(own).report.memory.clone_from(&report.memory);
        }
        let runs = contents.runs();
        for run in runs.all_runs() {
            self.add_workers_memory_to(report, run);
        }
        let subtotals = runs.all_runs().flat_map(|run| &run.subtotals);
        let mut died = 0;
        for workers in subtotals.filter(|it| it.parent.as_ref() == Some(&self.name)) {
            let own = (report.wall_ns, report.process.clone(), report.unfinished);
            let mut sum = workers.report.clone();
            // The process's own report comes last, so that its counters keep their last values.
            sum.merge(report);
            *report = sum;
            (report.wall_ns, report.process, report.unfinished) = own;
            died += workers.counts.died;
        }
        if died > 0 {
            report.warnings.push(format!(
                "{died} of its workers died; `opscope report` on the live folder shows where"
            ));
        }
    }

    /// A run sums its processes' memory, and cannot say which part is whose.
    fn add_workers_memory_to(&self, report: &mut Report, run: &Run) {
        let subtotals = run.subtotals.iter().filter(|it| it.parent.as_ref() == Some(&self.name));
        let workers: u64 = subtotals.map(|it| it.counts.processes).sum();
        if workers == 0 {
            return;
        }
        let allocations = |memory: &Option<Memory>| {
            let devices = memory.iter().flat_map(|it| &it.devices);
            devices.fold(0_u64, |sum, device| sum.saturating_add(device.allocations))
        };
        let memory = run.memory();
        if allocations(&memory) <= allocations(&report.memory) {
            return;
        }
        if run.counts().processes == workers + 1 {
            report.memory = memory;
        } else {
            report.warnings.push(format!(
                "the memory of {workers} of its workers is left out, because other processes share the live folder; `opscope report` on that has all the memory"
            ));
        }
    }
}
