//! Starts and steers the subject.

use std::io::{BufRead, BufReader, Read, Write};
use std::path::PathBuf;
use std::process::{Child, ChildStdout, Command, ExitStatus, Stdio};
use std::sync::atomic::Ordering::SeqCst;

use opscope::Report;
use opscope_tests::{Trace, eventually};

use crate::support::{Folder, read};
use crate::system;

pub const SUBJECT: [&str; 5] =
    ["--exact", "subject::subject", "--ignored", "--nocapture", "--test-threads=1"];

/// A child that a failed test must not leave behind.
pub struct Running(pub Child);

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

pub struct Subject {
    child: Running,
    answers: BufReader<ChildStdout>,
}

impl Subject {
    /// It records into `live`. `variables` is as in `TRACE=t.json ON_FULL=ring`, and may have `RANK`.
    pub fn start(folder: &Folder, variables: &str) -> Self {
        let mut command = Command::new(std::env::current_exe().unwrap());
        command.args(SUBJECT).env_clear().env("OPSCOPE_DIR", "live").env("OPSCOPE_GPU", "0");
        for (name, value) in variables.split(' ').filter_map(|it| it.split_once('=')) {
            command.env(
                if name == "RANK" { name.to_owned() } else { format!("OPSCOPE_{name}") },
                value,
            );
        }
        let stderr = std::fs::File::options().create(true).append(true).open(folder.path("stderr"));
        Self::of(command.current_dir(folder.path("")).stderr(stderr.unwrap()))
    }

    pub fn of(command: &mut Command) -> Self {
        let mut child = command
            .env("SUBJECT", "1")
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        Self { answers: BufReader::new(child.stdout.take().unwrap()), child: Running(child) }
    }

    pub fn pid(&self) -> u32 {
        self.child.0.id()
    }

    fn send(&mut self, line: &str) {
        writeln!(self.child.0.stdin.as_ref().unwrap(), "{line}").unwrap();
    }

    /// Has it obey these lines, which have semicolons between them, and gives its last answer.
    #[track_caller]
    pub fn obey(&mut self, lines: &str) -> String {
        let mut answer = String::new();
        for line in lines.split("; ") {
            self.send(line);
            let mut printed = self.answers.by_ref().lines().map(Result::unwrap);
            answer = printed.find_map(|it| Some(it.strip_prefix("done ")?.to_owned())).expect(line);
        }
        answer
    }

    pub fn end_by(mut self, line: &str) -> ExitStatus {
        self.send(line);
        self.wait()
    }

    pub fn signal(&self, signal: i32) {
        system::signal(self.pid(), signal);
    }

    pub fn wait(mut self) -> ExitStatus {
        eventually("the subject ends", || self.child.0.try_wait().unwrap().is_some());
        self.child.0.wait().unwrap()
    }
}

impl Folder {
    pub fn empty() -> Self {
        Self::with(&[])
    }

    #[track_caller]
    pub fn live_report(&self) -> Report {
        read(self.ok("report live -f json"))
    }

    #[track_caller]
    pub fn live_trace(&self) -> Trace {
        Trace::parse(self.ok("export live -o -").into_bytes())
    }

    /// What the subject has counted by itself.
    pub fn count(&self, index: usize) -> u64 {
        system::shared_counts(&self.path("counts"))[index].load(SeqCst)
    }

    /// The live folder's files that end so.
    pub fn live_files(&self, ending: &str) -> Vec<PathBuf> {
        let paths =
            std::fs::read_dir(self.path("live")).into_iter().flatten().map(|it| it.unwrap().path());
        paths.filter(|path| path.to_string_lossy().ends_with(ending)).collect()
    }

    /// Waits for a periodic report in the folder that passes the test.
    #[track_caller]
    pub fn await_periodic(&self, is_so: impl Fn(&Report) -> bool) {
        let report = |path| Report::from_json(&std::fs::read_to_string(path).ok()?).ok();
        eventually("a periodic report has it", || {
            self.live_files(".live.json").into_iter().filter_map(report).any(|it| is_so(&it))
        });
    }
}

/// The argument `n` of each finished span of this name, in the file's order.
pub fn numbers(trace: &Trace, name: &str) -> Vec<u64> {
    trace.named(name).filter_map(|span| span["args"]["n"].as_u64()).collect()
}
