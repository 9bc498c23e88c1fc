//! Runs the GPU's checks in a child process, because a bad driver can crash or hang its caller.
//!
//! The child prints each check as a line of JSON when it is done, in the order of [`gpu::CHECKS`].
//! So if it stops early, the first check that is missing is the one that stopped it.

use std::ffi::OsString;
use std::io::{self, BufRead, BufReader, Write};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::mpsc;
use std::time::{Duration, Instant};

use super::check::{Check, Status};
use super::gpu;

/// In the child: hands a check to the parent.
pub fn send(check: Check) {
    // The driver may have printed something with no end of line.
    let _ = writeln!(io::stdout(), "\n{}", serde_json::json!(check));
}

pub fn run(this_command: &[OsString], limit: Duration) -> Vec<Check> {
    let mut checks = Vec::new();
    let ending = match start(this_command).and_then(|child| follow(child, limit, &mut checks)) {
        Ok(Some(status)) if status.success() && checks.len() == gpu::CHECKS.len() => return checks,
        Ok(Some(status)) => format!("the process that checks the GPU ended here ({status})"),
        Ok(None) => {
            format!("the process that checks the GPU had not ended after {} s", limit.as_secs())
        }
        Err(error) => format!("cannot run the process that checks the GPU: {error}"),
    };
    let mut missing = gpu::CHECKS.iter().skip(checks.len());
    let remedy = "see whether nvidia-smi works and the GPU is free, or raise --time-limit; OPSCOPE_GPU=0 keeps opscope away from the GPU";
    checks.push(
        Check::new(missing.next().unwrap_or(&"exit"), Status::Failed, ending).with_remedy(remedy),
    );
    checks.extend(missing.map(|name| Check::new(name, Status::Absent, "not checked")));
    checks
}

fn start(this_command: &[OsString]) -> io::Result<Child> {
    let (program, arguments) = this_command.split_first().ok_or(io::ErrorKind::NotFound)?;
    let mut command = Command::new(program);
    command
        .args(arguments)
        .args(["doctor", "--as-child"])
        .stdin(Stdio::null())
        .stdout(Stdio::piped());
    // Other `OPSCOPE_` variables would make the child record into the user's own files.
    for (name, _) in std::env::vars_os() {
        if name.as_encoded_bytes().starts_with(b"OPSCOPE_") && name != "OPSCOPE_CUPTI_PATH" {
            command.env_remove(name);
        }
    }
    command.spawn()
}

/// Collects the child's checks. Gives no status if it ran out of time, and was killed.
fn follow(
    mut child: Child,
    limit: Duration,
    checks: &mut Vec<Check>,
) -> io::Result<Option<ExitStatus>> {
    let (deadline, (sender, sent)) = (Instant::now() + limit, mpsc::channel());
    let lines = BufReader::new(child.stdout.take().ok_or(io::ErrorKind::BrokenPipe)?).split(b'\n');
    std::thread::Builder::new().spawn(move || {
        let mut checks =
            lines.map_while(Result::ok).filter_map(|it| serde_json::from_slice(&it).ok());
        checks.try_for_each(|check: Check| sender.send(check))
    })?;
    while let Ok(check) = sent.recv_timeout(deadline.saturating_duration_since(Instant::now())) {
        checks.push(check);
    }
    while child.try_wait()?.is_none() {
        if Instant::now() >= deadline {
            // It is not waited for, since a process that is stuck in the driver may never die.
            return child.kill().map(|()| None);
        }
        std::thread::sleep(Duration::from_millis(5));
    }
    child.try_wait()
}
