//! What `/proc` says of a running process. A process that has ended, or is hidden, has no threads and no mappings.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use opscope_format::folder::unix_ns;

use super::mappings::Mapping;

fn read(pid: u32, tid: u32, file: &str) -> String {
    let bytes = fs::read(format!("/proc/{pid}/task/{tid}/{file}")).unwrap_or_default();
    String::from_utf8_lossy(&bytes).trim_end().to_owned()
}

/// The ids of its threads, with the main thread's first.
pub fn threads(pid: u32) -> Vec<u32> {
    let entries = fs::read_dir(format!("/proc/{pid}/task")).into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect()
}

/// The processes that a thread has started.
pub fn children(pid: u32, tid: u32) -> Vec<u32> {
    read(pid, tid, "children").split(' ').filter_map(|child| child.parse().ok()).collect()
}

pub fn thread_name(pid: u32, tid: u32) -> String {
    read(pid, tid, "comm")
}

pub fn is_asleep(pid: u32, tid: u32) -> bool {
    // The state follows the name, which is in parentheses and may have any in it.
    read(pid, tid, "stat").rsplit_once(") ").is_some_and(|(_, rest)| !rest.starts_with('R'))
}

/// The kernel's function that a thread sleeps in. Reading it does not disturb the thread.
pub fn wait_channel(pid: u32, tid: u32) -> Option<String> {
    Some(read(pid, tid, "wchan")).filter(|name| !matches!(&**name, "" | "0"))
}

/// Its mappings of code.
pub fn mappings(pid: u32) -> Vec<Mapping> {
    let made_unix_ns = unix_ns();
    let parse = |line: &[u8]| {
        let mut fields = line.splitn(6, |&byte| byte == b' ');
        let mut field = || str::from_utf8(fields.next()?).ok();
        let hex = |text| u64::from_str_radix(text, 16).ok();
        let (start, end) = field()?.split_once('-')?;
        let (start, end) = (hex(start)?, hex(end)?);
        field().filter(|permissions| permissions.contains('x'))?;
        let offset = hex(field()?)?;
        let _device = field()?;
        let inode = field()?.parse().ok()?;
        let path = Path::new(OsStr::from_bytes(fields.next()?.trim_ascii_start())).into();
        Some(Mapping { start, end, offset, path, inode, made_unix_ns })
    };
    let maps = fs::read(format!("/proc/{pid}/maps")).unwrap_or_default();
    maps.split(|&byte| byte == b'\n').filter_map(parse).collect()
}

/// Whether `pid` is, here, the process that has this black box mapped. In another container it is some other process's id.
/// A recording with no black box is known only by the name of its program.
pub fn is_process_of(pid: u32, black_box: Option<&str>, program: &str) -> bool {
    let Some(black_box) = black_box else {
        let path = fs::read_link(format!("/proc/{pid}/exe")).unwrap_or_default();
        return path.file_name().is_some_and(|name| name == program);
    };
    let maps = fs::read(format!("/proc/{pid}/maps")).unwrap_or_default();
    memchr::memmem::find(&maps, black_box.as_bytes()).is_some()
}
