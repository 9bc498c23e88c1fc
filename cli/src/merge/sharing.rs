//! Finds another tool's trace of a process that opscope recorded too. Their threads are then the same threads.

use super::survey::Survey;

/// For each file of another tool, the index of opscope's file that recorded the same process, if there is one.
/// `last_time` reads one of opscope's files to its end, so it is called only for files that could match.
pub fn partners(
    surveys: &[Survey],
    mut last_time: impl FnMut(usize) -> Option<i64>,
) -> Vec<Option<usize>> {
    let mut ends = vec![None; surveys.len()];
    let mut partner = |other: &Survey| {
        let (start, end) = other.extent_unix_ns().filter(|_| !other.is_own)?;
        let agree = |own: &Survey| {
            let is_same_process =
                own.part.as_ref().is_some_and(|part| other.pids.contains(part.pid()));
            // Most tools do not name their host. Ranks in containers may all have one process id.
            let hosts = own.part.as_ref().map(|part| part.host()).zip(other.host.as_deref());
            is_same_process
                && hosts.is_none_or(|(own, other)| own == other)
                && own.rank.zip(other.rank).is_none_or(|(own, other)| own == other)
        };
        let mut found =
            (0..surveys.len()).filter(|&index| agree(&surveys[index])).filter(|&index| {
                let Some(zero) = surveys[index].start_unix_ns() else { return false };
                let last = *ends[index].get_or_insert_with(|| last_time(index));
                zero <= end && last.is_some_and(|last| zero.saturating_add(last) >= start)
            });
        let first = found.next()?;
        let recording = |index: usize| {
            surveys[index].part.as_ref().map(|part| (part.host(), part.start_unix_ns()))
        };
        found.all(|other| recording(other) == recording(first)).then_some(first)
    };
    surveys.iter().map(&mut partner).collect()
}
