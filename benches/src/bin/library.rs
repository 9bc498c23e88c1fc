//! The CPU time of a library's cold release build with opscope, beside one with `tracing`.
//!
//! It writes the libraries under `target/library`. The argument is the number of rounds.

use std::fs;
use std::path::Path;
use std::process::Command;

use opscope_benches::{cpu_time_of_children, median, shuffled_rounds};

/// Each library's name, its dependency and its one attribute.
const LIBRARIES: [(&str, &str, &str); 3] = [
    ("tracing", r#"tracing = "0.1""#, "tracing::instrument"),
    (
        "no default features",
        r#"opscope = { path = "RUNTIME", default-features = false }"#,
        "opscope::profile_op",
    ),
    ("default features", r#"opscope = { path = "RUNTIME" }"#, "opscope::profile_op"),
];

fn cargo(folder: &Path, arguments: &str) -> String {
    let mut command = Command::new("cargo");
    let output =
        command.args(arguments.split(' ')).current_dir(folder).output().expect("cargo runs");
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8_lossy(&output.stdout).into_owned()
}

fn main() {
    let rounds = std::env::args().nth(1).map_or(3, |it| it.parse().expect("a number of rounds"));
    let benches = Path::new(env!("CARGO_MANIFEST_DIR"));
    let folders = LIBRARIES.map(|(name, dependency, attribute)| {
        let folder = benches.join("target/library").join(name);
        let dependency = dependency.replace("RUNTIME", &benches.join("../runtime").to_string_lossy());
        let manifest = format!("[package]\nname = \"library\"\nedition = \"2024\"\n[workspace]\n[dependencies]\n{dependency}\n");
        fs::create_dir_all(folder.join("src")).expect("a folder");
        fs::write(folder.join("Cargo.toml"), manifest).expect("a manifest");
        fs::write(folder.join("src/lib.rs"), format!("#[{attribute}] pub fn op() {{}}\n")).expect("a source");
        cargo(&folder, "fetch");
        folder
    });
    let seconds = shuffled_rounds(rounds, folders.len(), |index| {
        cargo(&folders[index], "clean");
        let before = cpu_time_of_children();
        cargo(&folders[index], "build --release --offline");
        (cpu_time_of_children() - before).as_secs_f64()
    });
    let seconds = Vec::from_iter(seconds.into_iter().map(median));
    println!("| | Crates | CPU, s | Over `tracing`'s |\n|---|---|---|---|");
    for (index, folder) in folders.iter().enumerate() {
        let tree = cargo(folder, "tree -e normal,build --prefix none --no-dedupe");
        let crates = std::collections::BTreeSet::from_iter(tree.lines()).len() - 1;
        let (name, cpu) = (LIBRARIES[index].0, seconds[index]);
        println!("| {name} | {crates} | {cpu:.1} | {:.2} |", cpu / seconds[0]);
    }
}
