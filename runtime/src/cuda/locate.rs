//! Where CUPTI may be.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use opscope_format::sorting::Arrange;

use crate::os;

pub(super) const VARIABLE: &str = "OPSCOPE_CUPTI_PATH";
const TOOLKIT_FOLDERS: [&str; 4] = ["extras/CUPTI/lib64", "lib64", "lib", "lib/x86_64-linux-gnu"];
/// Under `site-packages/nvidia`: the wheels for CUDA 13, and those before.
const WHEEL_FOLDERS: [&str; 2] = ["cu13/lib", "cuda_cupti/lib"];

fn variable(name: &str) -> Option<PathBuf> {
    std::env::var_os(name)
        .filter(|value| !value.is_empty() && !os::is_privileged())
        .map(PathBuf::from)
}

/// The libraries to try, best first, for a driver of this major version.
pub(super) fn candidates(driver_major: u32) -> Vec<PathBuf> {
    // A CUPTI cannot be newer than the driver.
    let names = [
        (13, "libcupti.so.13"),
        (12, "libcupti.so.12"),
        (11, "libcupti.so.11.8"),
        (0, "libcupti.so"),
    ];
    let names: Vec<_> = names
        .iter()
        .filter(|(major, _)| *major <= driver_major)
        .map(|(_, name)| Path::new(name))
        .collect();
    let inside = |folders: &[PathBuf]| {
        let files =
            names.iter().flat_map(|name| folders.iter().map(move |folder| folder.join(name)));
        Vec::from_iter(files.filter(|file| file.is_file()))
    };
    if let Some(chosen) = variable(VARIABLE) {
        return if chosen.is_dir() { inside(&[chosen]) } else { vec![chosen] };
    }
    let maps = std::fs::read_to_string("/proc/self/maps").unwrap_or_default();
    let mut loaded: Vec<_> =
        maps.lines().filter_map(|line| Some(Path::new(&line[line.find('/')?..]))).collect();
    loaded.dedup();
    // Two copies in one process would fight over the driver.
    if let Some(own) = loaded.iter().find(|file| starts_with(file, "libcupti")) {
        return vec![own.to_path_buf()];
    }
    // The running Python's own wheels come first. A later `import torch` would get any loaded library of the same
    // name, so the one that we load must be torch's.
    let mut found = inside(&in_wheels(&running_pythons_packages(&loaded)));
    found.extend(names.iter().map(PathBuf::from).chain(inside(&other_folders())));
    found
}

fn running_pythons_packages(loaded: &[&Path]) -> Vec<PathBuf> {
    let is_packages =
        |folder: &&Path| folder.ends_with("site-packages") || folder.ends_with("dist-packages");
    let mut packages: Vec<_> = loaded
        .iter()
        .filter_map(|file| file.ancestors().find(is_packages))
        .map(PathBuf::from)
        .collect();
    packages.dedup();
    packages
}

fn in_wheels(packages: &[PathBuf]) -> Vec<PathBuf> {
    let inside =
        |packages: &PathBuf| WHEEL_FOLDERS.map(|folder| packages.join("nvidia").join(folder));
    packages.iter().flat_map(inside).collect()
}

fn other_folders() -> Vec<PathBuf> {
    let mut toolkits: Vec<_> =
        ["CUDA_HOME", "CUDA_PATH", "CONDA_PREFIX"].into_iter().filter_map(variable).collect();
    toolkits.extend(
        entries(Path::new("/usr/local"), "cuda").chain(["/opt/cuda", "/usr"].map(PathBuf::from)),
    );

    let mut packages = Vec::new();
    let prefixes = ["VIRTUAL_ENV", "CONDA_PREFIX"].into_iter().filter_map(variable);
    for prefix in prefixes
        .chain(variable("HOME").map(|home| home.join(".local")))
        .chain(["/usr/local", "/usr"].map(PathBuf::from))
    {
        let pythons = entries(&prefix.join("lib"), "python3");
        packages.extend(
            pythons.flat_map(|python| {
                ["site-packages", "dist-packages"].map(|name| python.join(name))
            }),
        );
    }
    let in_toolkits =
        toolkits.iter().flat_map(|toolkit| TOOLKIT_FOLDERS.map(|folder| toolkit.join(folder)));
    in_toolkits.chain(in_wheels(&packages)).collect()
}

fn starts_with(path: &Path, prefix: &str) -> bool {
    path.file_name().and_then(OsStr::to_str).is_some_and(|name| name.starts_with(prefix))
}

fn entries(folder: &Path, prefix: &str) -> impl Iterator<Item = PathBuf> + use<> {
    let entries = folder.read_dir().into_iter().flatten().flatten().map(|entry| entry.path());
    let mut found: Vec<_> = entries.filter(|path| starts_with(path, prefix)).collect();
    found.arrange();
    found.into_iter()
}
