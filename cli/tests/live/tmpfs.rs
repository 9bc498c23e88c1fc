//! Runs a test with its live folder on a small file system of its own.

use std::io::Write;
use std::process::Command;

use crate::support::Folder;

const INSIDE: &str = "OPSCOPE_TEST_OWNS_MOUNTS";

/// A test's folder, in which `live` is a tmpfs.
pub struct Tmpfs(pub Folder);

impl Tmpfs {
    /// Only a process with a namespace of its own may mount anything. So this runs the calling test again in such a
    /// process, and gives it the folder there. In the first process it gives nothing, once that run has passed.
    pub fn of(megabytes: u64) -> Option<Self> {
        if std::env::var_os(INSIDE).is_some() {
            let folder = Folder::empty();
            std::fs::create_dir(folder.path("live")).unwrap();
            let size = format!("size={megabytes}m");
            let mut mount = Command::new("mount");
            mount.args(["-t", "tmpfs", "-o", &size, "none"]).arg(folder.path("live"));
            assert!(mount.status().unwrap().success());
            return Some(Self(folder));
        }
        if let Some(mut unshare) = unshare("--mount") {
            let test = std::thread::current().name().unwrap().to_owned();
            unshare.arg(std::env::current_exe().unwrap()).args(["--exact", &test, "--nocapture"]);
            let ran = unshare.env(INSIDE, "1").output().unwrap();
            let said = String::from_utf8_lossy(&[ran.stdout, ran.stderr].concat()).into_owned();
            assert!(ran.status.success() && said.contains("1 passed"), "{said}");
            println!("{said}");
        }
        None
    }

    pub fn used_bytes(&self) -> u64 {
        let status = rustix::fs::statvfs(self.0.path("live")).unwrap();
        (status.f_blocks - status.f_bfree) * status.f_frsize
    }
}

impl Drop for Tmpfs {
    fn drop(&mut self) {
        let _ = Command::new("umount").arg("--lazy").arg(self.0.path("live")).status();
    }
}

/// A command that runs its arguments in new namespaces. Where that is not allowed, it says that the test is skipped,
/// or fails it under `OPSCOPE_TEST_REQUIRE_TOOLS`.
pub fn unshare(options: &str) -> Option<Command> {
    let command = || {
        let mut command = Command::new("unshare");
        command.arg("--map-root-user").args(options.split(' '));
        command
    };
    if command().arg("true").status().is_ok_and(|status| status.success()) {
        return Some(command());
    }
    assert!(std::env::var_os("OPSCOPE_TEST_REQUIRE_TOOLS").is_none(), "unshare is refused");
    // Unlike `eprintln!`, this is not captured.
    let _ = writeln!(std::io::stderr(), "skipped: unshare is refused");
    None
}
