//! Systems that have no signals to pass on.

use std::io;
use std::process::{Child, Command, ExitStatus};

/// Gives the program's exit status.
pub fn run_in_foreground(spawn: impl FnOnce() -> io::Result<Child>) -> io::Result<u8> {
    Ok(spawn()?.wait()?.code().and_then(|code| code.try_into().ok()).unwrap_or(1))
}

pub struct Interruptions;

impl Interruptions {
    pub fn catch() -> io::Result<Self> {
        Ok(Self)
    }

    pub fn caught(&mut self) -> Option<i32> {
        None
    }

    pub fn end_if_caught(self) {}
}

/// A program that is killed when this is dropped.
pub struct Job(Child);

impl Job {
    pub fn start(command: &mut Command) -> io::Result<Self> {
        command.spawn().map(Self)
    }

    pub fn try_wait(&mut self) -> io::Result<Option<ExitStatus>> {
        self.0.try_wait()
    }
}

impl Drop for Job {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}
