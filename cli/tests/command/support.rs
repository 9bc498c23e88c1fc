use std::io::Write;
use std::path::PathBuf;
use std::process::{Command, Output, Stdio};

use opscope::{Config, Report};
use opscope_cli::Profile;
use opscope_tests::Bench;
use serde_json::{Value, json};
use tempfile::TempDir;

pub const MXNET: &str = include_str!("../fixtures/mxnet.json");
pub const PYTORCH: &str = include_str!("../fixtures/pytorch.json");
pub const TRACING: &str = include_str!("../fixtures/tracing.json");

/// The folder in which the command runs.
pub struct Folder(TempDir);

pub struct Ran {
    pub status: i32,
    pub out: String,
    pub err: String,
}

impl From<Output> for Ran {
    fn from(output: Output) -> Self {
        let text = |bytes| String::from_utf8(bytes).unwrap();
        Self {
            status: output.status.code().unwrap(),
            out: text(output.stdout),
            err: text(output.stderr),
        }
    }
}

impl Folder {
    pub fn with(files: &[(&str, &str)]) -> Self {
        let folder = Self(TempDir::new().unwrap());
        files.iter().for_each(|(name, text)| std::fs::write(folder.path(name), text).unwrap());
        folder
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn text(&self, name: &str) -> String {
        std::fs::read_to_string(self.path(name)).unwrap()
    }

    /// Arguments are split at spaces.
    pub fn command(&self, line: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_opscope"));
        command.args(line.split(' ')).current_dir(self.0.path()).env("COLUMNS", "200");
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
        command
    }

    pub fn run(&self, line: &str) -> Ran {
        self.command(line).output().unwrap().into()
    }

    pub fn pipe(&self, line: &str, input: &[u8]) -> Ran {
        let mut child = self.command(line).stdin(Stdio::piped()).spawn().unwrap();
        child.stdin.take().unwrap().write_all(input).unwrap();
        child.wait_with_output().unwrap().into()
    }

    #[track_caller]
    pub fn ok(&self, line: &str) -> String {
        let ran = self.run(line);
        assert_eq!(ran.status, 0, "{line}: {}{}", ran.out, ran.err);
        ran.out
    }

    #[track_caller]
    pub fn json(&self, line: &str) -> Value {
        serde_json::from_str(&self.ok(line)).unwrap()
    }

    #[track_caller]
    pub fn report(&self, arguments: &str) -> Report {
        Report::from_json(&self.ok(&format!("report {arguments} -f json"))).unwrap()
    }

    #[track_caller]
    pub fn refuses(&self, line: &str, cause: &str) {
        let ran = self.run(line);
        assert_eq!((ran.status, &*ran.out), (2, ""), "{line}: {}", ran.err);
        assert!(ran.err.contains(cause), "{line}: {}", ran.err);
    }
}

#[track_caller]
pub fn read(bytes: impl AsRef<[u8]>) -> Report {
    Profile::read(bytes.as_ref()).unwrap().report
}

#[track_caller]
pub fn recompute(bytes: impl AsRef<[u8]>) -> Report {
    Profile::from_events(bytes.as_ref()).unwrap().report
}

/// Records `work` into a file of this name, and gives the live report and the file.
pub fn record_as(name: &str, config: Config, work: impl FnOnce()) -> (Report, Vec<u8>) {
    let bench = Bench::take();
    let profiler = config.gpu(false).trace(bench.path(name)).start().unwrap();
    work();
    (profiler.finish().unwrap(), std::fs::read(bench.path(name)).unwrap())
}

/// The error under `--strict`.
#[track_caller]
pub fn refusal(bytes: impl AsRef<[u8]>) -> String {
    let error = opscope_cli::check_strictly(bytes.as_ref()).err();
    format!("{:#}", error.or_else(|| Profile::read(bytes.as_ref()).err()).expect("an error"))
}

pub fn span(name: &str, ts: u64, dur: u64) -> Value {
    json!({"name": name, "ph": "X", "pid": 1, "tid": 1, "ts": ts, "dur": dur})
}

/// Spans one after another, with their microseconds.
pub fn sequence(spans: &[(&str, u64)]) -> String {
    let mut now = 0;
    let place = |&(name, dur): &(&str, u64)| {
        now += dur;
        span(name, now - dur, dur)
    };
    let events: Vec<_> = spans.iter().map(place).collect();
    json!(events).to_string()
}

/// The first word of each line of the table under `heading`.
pub fn column(text: &str, heading: &str) -> Vec<String> {
    let lines = text.lines().skip_while(|line| !line.starts_with(heading)).skip(2);
    lines.map_while(|line| Some(line.split_whitespace().next()?.to_owned())).collect()
}

/// The first of these programs that is installed. Without one, says that the test is skipped,
/// or fails it under `OPSCOPE_TEST_REQUIRE_TOOLS`.
pub fn tool(names: &[&'static str]) -> Option<&'static str> {
    let runs = |name: &&str| {
        Command::new(name).arg("--version").output().is_ok_and(|ran| ran.status.success())
    };
    let found = names.iter().copied().find(runs);
    if found.is_none() {
        assert!(
            std::env::var_os("OPSCOPE_TEST_REQUIRE_TOOLS").is_none(),
            "{} is missing",
            names[0]
        );
        // Unlike `eprintln!`, this is not captured.
        let _ = writeln!(std::io::stderr(), "skipped: {} is not installed", names[0]);
    }
    found
}

pub fn is_root() -> bool {
    Command::new("id").arg("-u").output().is_ok_and(|id| id.stdout == b"0\n")
}
