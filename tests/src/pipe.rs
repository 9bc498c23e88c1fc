//! A named pipe, as an output that stalls until the test reads it.

use std::fs::{File, OpenOptions};
use std::io::Read;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::thread::JoinHandle;

/// The reading end. Dropping it closes the pipe.
pub struct Pipe {
    path: PathBuf,
    reader: File,
}

impl Pipe {
    /// Makes the pipe and opens it, and reads nothing.
    pub fn new(path: &Path) -> Self {
        let made = std::process::Command::new("mkfifo").arg(path).status().expect("mkfifo runs");
        assert!(made.success());
        let reader = OpenOptions::new().read(true).custom_flags(libc::O_NONBLOCK).open(path);
        Self { path: path.to_owned(), reader: reader.expect("the pipe opens") }
    }

    /// Waits for a writer to send something, and then closes the pipe on it.
    pub fn close_after_first_data(mut self) {
        crate::eventually("data arrives", || self.reader.read(&mut [0]).is_ok_and(|read| read > 0));
    }

    /// Reads on another thread, until the writer, which must have opened the pipe, closes it.
    pub fn drain(self) -> JoinHandle<Vec<u8>> {
        let mut blocking = File::open(&self.path).expect("the pipe opens");
        std::thread::spawn(move || {
            let mut bytes = Vec::new();
            blocking.read_to_end(&mut bytes).expect("the pipe can be read");
            bytes
        })
    }
}
