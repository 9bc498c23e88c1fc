//! Builds an annotated library and application for release, and takes the binary apart with
//! binutils. The build with profiling on shows that each check can fail.

use std::ffi::OsStr;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use opscope::Report;
use opscope_tests::counts;
use tempfile::TempDir;

const TWINS: [&str; 5] = ["dot", "early_exit", "statements", "async", "adapter"];

/// Sites' texts, sites' statics, and the one way to start a thread.
const REMNANTS: [&str; 3] = ["SITE_", "__OPSCOPE_SITE", "pthread_create"];

fn output(command: &mut Command) -> String {
    let output = command.output().unwrap_or_else(|error| panic!("{command:?}: {error}"));
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

/// Constructors that run before `main`, in bytes of pointers.
fn constructors(binary: &Path) -> u64 {
    let sections = output(Command::new("objdump").arg("--section-headers").arg(binary));
    let size = |line: &str| match line.split_whitespace().collect::<Vec<_>>()[..] {
        [_, ".init_array" | ".preinit_array" | ".ctors", size, ..] => Some(hexadecimal(size)),
        _ => None,
    };
    sections.lines().filter_map(size).sum()
}

fn hexadecimal(digits: &str) -> u64 {
    u64::from_str_radix(digits, 16).unwrap()
}

/// A build of the application, copied to a folder of its own.
struct Build(TempDir);

impl Build {
    fn new(features: &str, flags: &str) -> Self {
        // All builds share one folder, and so their dependencies and the names of their binaries.
        static TURN: std::sync::Mutex<()> = std::sync::Mutex::new(());
        let _turn = TURN.lock().unwrap_or_else(std::sync::PoisonError::into_inner);
        let target = Path::new(env!("CARGO_TARGET_TMPDIR")).join("compile-out");
        // With a target named, the flags do not rebuild the procedural macros.
        let host = output(Command::new("rustc").arg("--print=host-tuple"));
        let mut cargo = Command::new(env!("CARGO"));
        cargo.args(["build", "--release", "-p", "fixture-application", "--features", features]);
        cargo.args(["--target", host.trim(), "--target-dir"]).arg(&target);
        // Other people's crates are not what is examined, and build faster unoptimised.
        cargo.args(["--config", "profile.release.package.'*'.opt-level=0"]);
        output(cargo.env("CARGO_ENCODED_RUSTFLAGS", flags));

        let build = Self(TempDir::new().unwrap());
        for name in ["fixture-application", "fixture-empty"] {
            let built = target.join(host.trim()).join("release").join(name);
            // A copy made by this process could be held open by another test's child as it starts.
            output(Command::new("cp").arg(built).arg(build.path(name)));
        }
        build
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn binary(&self) -> PathBuf {
        self.path("fixture-application")
    }

    /// The instructions of one of the library's functions, with nothing that depends on its place.
    fn machine_code(&self, function: &str) -> Vec<String> {
        let symbols = output(Command::new("nm").args(["-S", "-C"]).arg(self.binary()));
        let name = format!(" fixture_library::{function}");
        let symbol = symbols.lines().find(|line| line.ends_with(&name));
        let mut numbers = symbol.unwrap_or_else(|| panic!("no{name}")).split(' ').map(hexadecimal);
        let (start, size) = (numbers.next().unwrap(), numbers.next().unwrap());

        let mut objdump = Command::new("objdump");
        objdump.args(["-d", "-C", "--no-addresses", "--no-show-raw-insn"]);
        objdump.arg(format!("--start-address={start}"));
        objdump.arg(format!("--stop-address={}", start + size));
        let listing = output(objdump.arg(self.binary()));
        let instructions = listing.lines().filter(|line| line.starts_with('\t'));
        let code = Vec::from_iter(instructions.map(|line| line.replace("annotated_", "plain_")));
        assert!(code.len() > 1, "{listing}");
        code
    }

    fn twins(&self, name: &str) -> (Vec<String>, Vec<String>) {
        let code = |prefix| self.machine_code(&format!("{prefix}_{name}"));
        (code("annotated"), code("plain"))
    }

    fn holds(&self, text: &str) -> bool {
        fs::read(self.binary()).unwrap().windows(text.len()).any(|bytes| bytes == text.as_bytes())
    }

    fn has_constructors(&self) -> bool {
        constructors(&self.binary()) > constructors(&self.path("fixture-empty"))
    }

    /// Asks for a recording through the environment, and in the program too if `arguments` say so.
    fn run(&self, arguments: &[&str]) -> String {
        let mut application = Command::new(self.binary());
        application.current_dir(&self.0).args(arguments.iter().map(OsStr::new)).env_clear();
        application.envs([("OPSCOPE_TRACE", "trace.json"), ("OPSCOPE_REPORT", "report.json")]);
        output(&mut application)
    }

    fn assert_nothing_is_left(&self) {
        for name in TWINS {
            let (annotated, plain) = self.twins(name);
            assert_eq!(annotated, plain, "the machine code of {name}");
        }
        for text in REMNANTS {
            assert!(!self.holds(text), "the binary holds {text}");
        }
        assert!(!self.has_constructors());
        for arguments in [&[][..], &["asked.json"]] {
            assert_eq!(self.run(arguments), "agree: true\nthreads: 1\n");
        }
        assert_eq!(fs::read_dir(&self.0).unwrap().count(), 2, "a file was written");
    }
}

#[test]
#[ignore = "it makes a release build, so .ci/run runs it"]
fn without_the_feature_nothing_is_left() {
    Build::new("", "").assert_nothing_is_left();
}

#[test]
#[ignore = "it makes a release build, so .ci/run runs it"]
fn with_the_feature_and_the_override_nothing_is_left() {
    Build::new("enable", "--cfg=opscope_off").assert_nothing_is_left();
}

#[test]
#[ignore = "it makes a release build, so .ci/run runs it"]
fn with_the_feature_the_same_checks_find_the_sites() {
    let build = Build::new("enable", "");
    for name in TWINS {
        let (annotated, plain) = build.twins(name);
        assert_ne!(annotated, plain, "the machine code of {name}");
    }
    for text in REMNANTS {
        assert!(build.holds(text), "the binary lacks {text}");
    }
    assert!(build.has_constructors());
    // One thread writes the trace, and one the reports.
    assert_eq!(build.run(&[]), "SITE_evaluated\nSITE_evaluated\nagree: true\nthreads: 3\n");

    let report = Report::from_json(&fs::read_to_string(build.path("report.json")).unwrap());
    let rows = [
        "SITE_adapter",
        "SITE_application",
        "SITE_custom",
        "SITE_custom::body",
        "SITE_dot",
        "SITE_layer3",
        "SITE_renamed",
        "SITE_renamed_scope",
        "SITE_scope",
        "Steps::annotated",
        "annotated_statements",
    ];
    assert_eq!(counts(&report.unwrap()), rows.map(|name| (name, 1)));
}
