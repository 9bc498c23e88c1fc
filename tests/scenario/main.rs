//! The child process of the tests in `endings`: `scenario NAME [ARGUMENT]`, run in a folder of its
//! own. Most scenarios start no recording, and leave that to the `OPSCOPE_*` variables.

#[cfg(target_os = "linux")]
mod linux;

fn main() {
    #[cfg(target_os = "linux")]
    linux::run();
}
