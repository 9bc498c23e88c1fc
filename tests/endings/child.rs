//! Runs a scenario in a folder of its own.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{Read, Seek};
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus, Stdio};
use std::sync::LazyLock;

use opscope::Report;
use opscope_tests::{Trace, eventually};
use tempfile::TempDir;

pub struct Child {
    command: Command,
    stderr: File,
    folder: TempDir,
}

pub struct Ended {
    pub status: ExitStatus,
    pub pid: u32,
    pub stdout: String,
    pub stderr: String,
    folder: TempDir,
}

/// Where the guest package is, built with `panic = "abort"`.
pub static GUEST: LazyLock<PathBuf> = LazyLock::new(|| {
    // The same target folder has the procedural macros built already.
    let target = Path::new(env!("CARGO_TARGET_TMPDIR")).parent().unwrap();
    let mut cargo = Command::new(env!("CARGO"));
    cargo.args(["build", "-p", "opscope-tests-guest", "--config", "profile.dev.panic='abort'"]);
    let built = cargo.arg("--target-dir").arg(target).output().unwrap();
    assert!(built.status.success(), "{}", String::from_utf8_lossy(&built.stderr));
    target.join("debug")
});

/// With no variable set.
pub fn scenario(arguments: &[&str]) -> Child {
    Child::new(env!("CARGO_BIN_EXE_scenario").as_ref(), arguments)
}

/// Kills a child that a failed test would leave behind.
struct Running(std::process::Child);

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

impl Child {
    pub fn new(program: &Path, arguments: &[&str]) -> Self {
        let (mut command, folder) = (Command::new(program), TempDir::new().unwrap());
        command.args(arguments).env_clear().env("OPSCOPE_GPU", "0").current_dir(folder.path());
        command.envs(std::env::var_os("PATH").map(|path| ("PATH", path)));
        Self { command, stderr: tempfile::tempfile().unwrap(), folder }
    }

    pub fn env(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.command.env(name, value);
        self
    }

    /// Asks for `trace.json` and `report.json`.
    pub fn recorded(self) -> Self {
        self.env("OPSCOPE_TRACE", "trace.json").env("OPSCOPE_REPORT", "report.json")
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// The file that the child's stderr goes to.
    pub fn stderr(&self) -> File {
        self.stderr.try_clone().unwrap()
    }

    #[track_caller]
    pub fn succeeds(self) -> Ended {
        let ended = self.run();
        assert!(ended.status.success(), "{}\n{}", ended.status, ended.stderr);
        ended
    }

    pub fn run(self) -> Ended {
        self.run_with(|_| {})
    }

    /// The child's input ends when `meanwhile`, which gets the folder, returns.
    pub fn run_with(mut self, meanwhile: impl FnOnce(&Path)) -> Ended {
        self.command.stderr(self.stderr());
        let spawned = self.command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn();
        let Running(child) = &mut Running(spawned.unwrap());
        meanwhile(self.folder.path());
        drop(child.stdin.take());
        eventually("the child ends", || child.try_wait().unwrap().is_some());
        self.stderr.rewind().unwrap();
        Ended {
            status: child.wait().unwrap(),
            pid: child.id(),
            stdout: text(child.stdout.take().unwrap()),
            stderr: text(self.stderr),
            folder: self.folder,
        }
    }
}

fn text(stream: impl Read) -> String {
    std::io::read_to_string(stream).unwrap()
}

impl Ended {
    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn text(&self, name: &str) -> String {
        std::fs::read_to_string(self.path(name)).unwrap()
    }

    #[track_caller]
    pub fn trace(&self) -> Trace {
        Trace::read(&self.path("trace.json"))
    }

    #[track_caller]
    pub fn report(&self) -> Report {
        Report::from_json(&self.text("report.json")).unwrap()
    }

    /// The names in the folder that start so, in order.
    pub fn files(&self, start: &str) -> Vec<String> {
        let entries = std::fs::read_dir(self.folder.path()).unwrap();
        let names = entries.map(|entry| entry.unwrap().file_name().into_string().unwrap());
        let mut names: Vec<_> = names.filter(|name| name.starts_with(start)).collect();
        names.sort();
        names
    }
}
