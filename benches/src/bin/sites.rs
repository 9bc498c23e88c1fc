//! What 1,000 sites add to a program's build time, size and start-up, beside `tracing::instrument`.
//!
//! It writes the programs under `target/sites`, and builds them with cargo. The arguments choose
//! the tables (`size`, `start`, `debug`, `release`; all by default) and the rounds of builds.

use std::fmt::Write;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Instant, SystemTime};

use opscope_benches::{median, shuffled_rounds};

const SITES: usize = 1000;
const LAUNCHES: usize = 1000;

struct Variant {
    name: &'static str,
    dependencies: &'static str,
    /// The attribute of a site, and of one that records the argument `x`.
    attributes: [&'static str; 2],
    /// What links the code that can record. No launch runs it.
    recorder: &'static str,
}

const OPSCOPE: [&str; 2] = ["#[opscope::profile_op]", "#[opscope::profile_op(args(x))]"];
const TRACING: [&str; 2] = ["#[tracing::instrument(skip_all)]", "#[tracing::instrument]"];

const VARIANTS: [Variant; 5] = [
    Variant { name: "plain", dependencies: "", attributes: ["", ""], recorder: "" },
    Variant {
        name: "opscope-off",
        dependencies: r#"opscope = { path = "RUNTIME" }"#,
        attributes: OPSCOPE,
        recorder: "",
    },
    Variant {
        name: "tracing-off",
        dependencies: r#"tracing = { version = "0.1", features = ["max_level_off"] }"#,
        attributes: TRACING,
        recorder: "",
    },
    Variant {
        name: "opscope-on",
        dependencies: r#"opscope = { path = "RUNTIME", features = ["enable"] }"#,
        attributes: OPSCOPE,
        // Any site links it, for `OPSCOPE_TRACE`.
        recorder: "",
    },
    Variant {
        name: "tracing-on",
        dependencies: "tracing = \"0.1\"\ntracing-subscriber = \"0.3\"",
        attributes: TRACING,
        recorder: "tracing_subscriber::fmt::init();",
    },
];

const MAIN: &str = r"
use std::task::{Context, Poll, Waker};

#[allow(dead_code)]
fn finish(future: impl Future<Output = u64>) -> u64 {
    match std::pin::pin!(future).poll(&mut Context::from_waker(Waker::noop())) {
        Poll::Ready(value) => value,
        Poll::Pending => 0,
    }
}

fn main() {
    let arguments = std::env::args_os().count() as u64;
    if arguments > 2 {
        RECORDER
    }
    if arguments > 1 {
        std::hint::black_box(std::hint::black_box(CALLS).iter().fold(arguments, |x, call| call(x)));
    }
}
";

impl Variant {
    /// Of ten functions, seven are plain, two record an argument and one is `async`.
    fn program(&self, sites: usize) -> String {
        let (mut text, mut calls) = (MAIN.replace("RECORDER", self.recorder), String::new());
        for index in 0..SITES {
            let (records, is_async) = (matches!(index % 10, 7 | 8), index % 10 == 9);
            let attribute = if index < sites { self.attributes[usize::from(records)] } else { "" };
            let keyword = if is_async { "async" } else { "" };
            let body = format!("(x ^ {index}).wrapping_mul(x >> 3)");
            _ = writeln!(text, "{attribute} {keyword} fn op_{index}(x: u64) -> u64 {{ {body} }}");
            _ = match is_async {
                true => write!(calls, "|x| finish(op_{index}(x)), "),
                false => write!(calls, "op_{index}, "),
            };
        }
        text + &format!("static CALLS: &[fn(u64) -> u64] = &[{calls}];\n")
    }

    /// A package with the programs `NAME-1` and `NAME-1000`, which differ only in their sites.
    fn write_package(&self) {
        let runtime = Path::new(env!("CARGO_MANIFEST_DIR")).join("../runtime");
        let dependencies = self.dependencies.replace("RUNTIME", &runtime.to_string_lossy());
        let manifest = format!(
            "[package]\nname = \"{}\"\nedition = \"2024\"\n[workspace]\n\
             [profile.release]\nstrip = true\n[dependencies]\n{dependencies}\n",
            self.name
        );
        write_if_changed(&root().join(self.name).join("Cargo.toml"), &manifest);
        for sites in [1, SITES] {
            write_if_changed(&self.source(sites), &self.program(sites));
        }
    }

    fn source(&self, sites: usize) -> PathBuf {
        root().join(format!("{0}/src/bin/{0}-{sites}.rs", self.name))
    }

    fn binary(&self, sites: usize) -> PathBuf {
        root().join(format!("target/release/{}-{sites}", self.name))
    }

    fn build(&self, profile: &str, sites: usize) -> f64 {
        let mut cargo = Command::new(env!("CARGO"));
        cargo.current_dir(root().join(self.name)).env("CARGO_INCREMENTAL", "0");
        cargo.args(["build", "--quiet", "--target-dir", "../target", "--profile", profile]);
        seconds(cargo.arg(format!("--bin={}-{sites}", self.name)))
    }

    /// Builds the program again, and none of its dependencies.
    fn rebuild(&self, profile: &str) -> f64 {
        let source = fs::File::options().append(true).open(self.source(SITES));
        source.and_then(|file| file.set_modified(SystemTime::now())).expect("the source exists");
        self.build(profile, SITES)
    }
}

fn root() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("target/sites")
}

fn write_if_changed(path: &Path, text: &str) {
    if fs::read_to_string(path).ok().as_deref() != Some(text) {
        fs::create_dir_all(path.parent().expect("a folder")).expect("the folder is writable");
        fs::write(path, text).expect("the folder is writable");
    }
}

fn seconds(command: &mut Command) -> f64 {
    let start = Instant::now();
    assert!(command.status().expect("it starts").success(), "{command:?} failed");
    start.elapsed().as_secs_f64()
}

fn print_row(title: &str, decimals: usize, values: impl IntoIterator<Item = f64>) {
    print!("{title:<34}");
    values.into_iter().for_each(|value| print!("{value:>13.decimals$}"));
    println!();
}

fn print_sizes() {
    for sites in [1, SITES] {
        let bytes = |variant: &Variant| fs::metadata(variant.binary(sites)).expect("built").len();
        let sizes = VARIANTS.iter().map(|variant| bytes(variant) as f64 / 1024.0);
        print_row(&format!("size, {sites} sites (KiB)"), 0, sizes);
    }
}

fn print_launches() {
    let cases: [(_, _, &[&str]); 3] = [
        ("start-up, 1 site (µs)", 1, &[]),
        ("start-up, 1000 sites (µs)", SITES, &[]),
        ("and a first call of each (µs)", SITES, &["call"]),
    ];
    let times = shuffled_rounds(LAUNCHES, cases.len() * VARIANTS.len(), |index| {
        let (_, sites, arguments) = cases[index / VARIANTS.len()];
        let mut program = Command::new(VARIANTS[index % VARIANTS.len()].binary(sites));
        seconds(program.env_clear().args(arguments)) * 1e6
    });
    for ((title, ..), times) in cases.iter().zip(times.chunks(VARIANTS.len())) {
        print_row(title, 0, times.iter().cloned().map(median));
    }
}

fn main() {
    let (numbers, tables): (Vec<_>, Vec<_>) =
        std::env::args().skip(1).partition(|argument| argument.parse::<usize>().is_ok());
    let rounds = numbers.first().and_then(|rounds| rounds.parse().ok()).unwrap_or(3).max(1);
    let known = ["size", "start", "debug", "release"];
    if let Some(unknown) = tables.iter().find(|table| !known.contains(&table.as_str())) {
        eprintln!("`{unknown}` is neither a number of rounds nor one of {known:?}");
        std::process::exit(2);
    }
    let wanted = |table| tables.is_empty() || tables.iter().any(|chosen| chosen == table);

    VARIANTS.iter().for_each(Variant::write_package);
    print!("{:<34}", "");
    VARIANTS.iter().for_each(|variant| print!("{:>13}", variant.name));
    println!();
    if wanted("size") || wanted("start") {
        for variant in &VARIANTS {
            variant.build("release", 1);
            variant.build("release", SITES);
        }
    }
    if wanted("size") {
        print_sizes();
    }
    if wanted("start") {
        print_launches();
    }
    for (table, profile) in [("debug", "dev"), ("release", "release")] {
        if wanted(table) {
            // This builds the dependencies.
            VARIANTS.iter().for_each(|variant| _ = variant.build(profile, 1));
            let times =
                shuffled_rounds(rounds, VARIANTS.len(), |index| VARIANTS[index].rebuild(profile));
            print_row(&format!("{table} build (s)"), 2, times.into_iter().map(median));
        }
    }
}
