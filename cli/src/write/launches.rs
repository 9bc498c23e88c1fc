//! Finds the path in the call tree that each of a kernel's launchers stands for.

use foldhash::HashMap;
use opscope_format::limits::PATH_DEPTH;
use opscope_format::report::{Kernel, PathRow};
use opscope_format::text::with_variant;
use serde::Serialize;

/// The runs of one kernel that one path launched. Both are given by their indices.
#[derive(Serialize)]
pub struct Launch {
    path: usize,
    kernel: usize,
    count: u64,
    total_ns: u64,
}

/// A path's names, joined as a launcher's are. That text cannot be split, since a name may hold a `/`.
fn joined(paths: &[PathRow], path: &PathRow) -> String {
    let steps = std::iter::successors(Some(path), |step| paths.get(step.parent?));
    let name = |step: &PathRow| with_variant(step.name.clone(), step.variant.as_deref());
    let mut names = Vec::from_iter(steps.take(usize::from(PATH_DEPTH) + 1).map(name));
    names.reverse();
    names.join("/")
}

/// Matches each kernel's launchers to paths. A launcher whose text matches two paths is left out, because the report
/// does not say how its time is divided between them.
pub fn launches(paths: &[PathRow], kernels: &[Kernel]) -> Vec<Launch> {
    let mut places = HashMap::default();
    for (index, path) in paths.iter().enumerate().filter(|(_, it)| it.gpu_self_ns > Some(0)) {
        let entry = places.entry((joined(paths, path), &*path.domain));
        entry.and_modify(|place| *place = None).or_insert(Some(index));
    }
    let mut launches = Vec::new();
    for (kernel, figures) in kernels.iter().enumerate() {
        for it in &figures.launchers {
            if let Some(&Some(path)) = places.get(&(it.path.clone(), &*it.domain)) {
                launches.push(Launch { path, kernel, count: it.count, total_ns: it.total_ns });
            }
        }
    }
    launches
}
