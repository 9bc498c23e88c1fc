//! Refuses an input while there is still memory to say so. A failed allocation would abort the command, and a
//! container's limit would have it killed.

use std::fs::read_to_string;

use anyhow::{Result, ensure};
use opscope_format::report::units::bytes;

/// Left free for what does not grow with the input, such as an output's buffers and a second thread's stack and heap.
const MARGIN_BYTES: u64 = 160 << 20;

/// Pushes onto a vector that may hold most of the command's memory. It grows by an eighth, since doubling would take
/// address space that a limit may not have.
#[inline(always)]
pub fn push<T>(items: &mut Vec<T>, item: T) {
    if items.len() == items.capacity() {
        grow(items);
    }
    items.push(item);
}

#[cold]
fn grow<T>(items: &mut Vec<T>) {
    items.reserve_exact((items.len() / 8).max(items.len().clamp(1, 4096)));
}

/// Takes the last item, and now and then gives the freed memory back.
#[inline]
pub fn pop<T>(items: &mut Vec<T>) -> Option<T> {
    if items.len().is_multiple_of(1 << 16) {
        items.shrink_to_fit();
    }
    items.pop()
}

/// The memory that one reading may take. Only Linux says how much that is.
pub struct Room {
    /// Each limit: the line of `/proc/self/status` that it applies to, that line's value at the start, and the bytes
    /// that were free then.
    limits: Vec<(&'static str, u64, u64)>,
}

/// The number after `key`, in a file of `/proc` or `/sys`. A file that has only a number has an empty key.
fn number_in(file: &str, key: &str) -> Option<u64> {
    let text = read_to_string(file).ok()?;
    let mut words = text.lines().find_map(|line| line.strip_prefix(key))?.split_whitespace();
    let number: u64 = words.next()?.parse().ok()?;
    Some(if words.next() == Some("kB") { number << 10 } else { number })
}

fn used(key: &str) -> Option<u64> {
    number_in("/proc/self/status", key)
}

/// The least that the process's control groups have free, of version 1 or 2. Cached files give way, so they count as free.
fn free_in_control_groups() -> Option<u64> {
    let groups = read_to_string("/proc/self/cgroup").ok()?;
    let free = |line: &str| {
        let (controllers, path) = line.split_once(':')?.1.split_once(':')?;
        let (root, limit, held) = match controllers {
            "" => ("/sys/fs/cgroup", "memory.max", "anon "),
            "memory" => ("/sys/fs/cgroup/memory", "memory.limit_in_bytes", "total_rss "),
            _ => return None,
        };
        let folders =
            std::path::Path::new(path).ancestors().map(|it| format!("{root}{}", it.display()));
        let free_in = |folder: String| {
            let held = number_in(&format!("{folder}/memory.stat"), held)?;
            Some(number_in(&format!("{folder}/{limit}"), "")?.saturating_sub(held))
        };
        folders.filter_map(free_in).min()
    };
    groups.lines().filter_map(free).min()
}

impl Room {
    pub fn now() -> Self {
        let under =
            |limit, key| Some(number_in("/proc/self/limits", limit)?.saturating_sub(used(key)?));
        let swap = number_in("/proc/meminfo", "SwapFree:").unwrap_or(0);
        let free = [
            ("VmSize:", under("Max address space", "VmSize:")),
            ("VmData:", under("Max data size", "VmData:")),
            ("RssAnon:", number_in("/proc/meminfo", "MemAvailable:").map(|free| free + swap)),
            ("RssAnon:", free_in_control_groups()),
        ];
        let limits = free.into_iter().filter_map(|(key, free)| Some((key, used(key)?, free?)));
        Self { limits: limits.collect() }
    }

    /// Fails unless the memory that has been taken so far can still grow by the factor `growth`.
    pub fn check(&self, growth: f64) -> Result<()> {
        for &(key, at_start, free) in &self.limits {
            let taken = used(key).unwrap_or(0).saturating_sub(at_start);
            let room = free - MARGIN_BYTES.min(free / 4);
            ensure!(
                (taken as f64 * growth) < room as f64,
                "it is too large for the {} of memory that the command may use. Give the command more. Of opscope's own traces, `report` and `explain` can also read a part, with --from and --to",
                bytes(free.into())
            );
        }
        Ok(())
    }
}
